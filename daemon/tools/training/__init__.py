"""Training a model on a user's classes or outcomes."""
