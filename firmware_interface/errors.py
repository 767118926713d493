"""The one error that callers need to catch."""


class CanwardenError(Exception):
    """Bad input or a bad setup. The message is one line: the file, the cause and the remedy."""
