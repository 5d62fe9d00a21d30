"""Routing by outcomes: collecting them from targets, learning from them, and judging the result."""
