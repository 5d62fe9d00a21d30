"""From a model's name to its files, without loading it."""
