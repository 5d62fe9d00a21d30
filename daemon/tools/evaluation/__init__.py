"""Measuring how well a model and a policy route."""
