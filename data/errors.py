"""The error and the warning that mixzoo addresses to its users."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in the data or the settings. Its message is one line that names the cause."""


class DataWarning(UserWarning):
    """Part of the input was left out, or read in a way that the user should know of."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Name the nearest choice, or else all of them."""
    options = list(choices)
    nearest = get_close_matches(word, options, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"the choices are {listing(options, 16)}"
