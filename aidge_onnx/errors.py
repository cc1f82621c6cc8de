"""The errors that are raised on purpose. NodeError stands beside Node."""

import difflib
from collections.abc import Iterable, Sequence


class AidgeError(Exception):
    """Something could not be done. The message gives the cause and the way out."""


class ModelError(AidgeError):
    """The file or the graph is not a valid model."""


class InputError(AidgeError):
    """The data or the options given do not fit the model."""


class UnsupportedError(AidgeError):
    """The model may be valid, but it cannot be handled exactly."""


class LimitError(AidgeError):
    """The model asks for more than a limit allows."""


MALFORMED = ValueError, IndexError, TypeError, ArithmeticError
"""What code that reads a node's attributes and constants raises where they make no sense."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(text: str) -> str:
    """Text from a model, with control characters spelled out so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
