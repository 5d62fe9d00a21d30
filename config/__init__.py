"""Data that ships with Turnout: the built-in policy, model pins and the default classifier."""

from pathlib import Path

FOLDER = Path(__file__).parent
