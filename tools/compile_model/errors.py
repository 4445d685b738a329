"""Failures that the user can act on."""


class CompileError(Exception):
    """A model could not be compiled. The message is one line."""


def last_line(text: str) -> str:
    """The last line that says something: compilers put the cause after a long trace."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return lines[-1] if lines else "no message"
