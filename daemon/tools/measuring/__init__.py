"""Timing targets, and collecting and scoring their replies."""
