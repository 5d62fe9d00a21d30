"""Labelled requests: reading them, scoring a model on them, and timing targets with them."""
