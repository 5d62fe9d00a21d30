"""The error for whatever stops Turnout from starting."""


class SetupError(Exception):
    """Its message gives the cause and the remedy, and is shown with no traceback."""
