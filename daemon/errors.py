"""The error for whatever stops Turnout from starting."""


class SetupError(Exception):
    """Turnout cannot start. The message gives the cause and the remedy, and needs no traceback."""
