"""The one error that callers need to catch, and making users' text safe to show."""


class CanwardenError(Exception):
    """Bad input or a bad setup. The message is one line: the file, the cause and the remedy."""


def printable(text: str) -> str:
    """Names come from users' files, and a control character in one must not reach the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
