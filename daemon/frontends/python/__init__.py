"""Turnout inside a Python program."""
