"""The route policy: its schema, compiling it, and choosing a target with it."""
