"""The op interface that models are written against, and the backends that run it."""
