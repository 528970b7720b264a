"""The error that users are meant to read."""


class NovadistError(Exception):
    """A problem that the user can mend. Commands print its message with no traceback."""
