"""The errors, warnings and notes that mixzoo addresses to its users."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import accumulate
from typing import NamedTuple


class InputError(ValueError):
    """A mistake in the data or the settings. Its message is one line that names the cause."""


class DataWarning(UserWarning):
    """Part of the input was left out, or read in a way that the user should know of."""


class Note(NamedTuple):
    """What was done to the input, where, and how to have it otherwise."""

    what: str
    where: str
    way_out: str = ""


def merged(notes: Iterable[Note], width: int = 100) -> list[str]:
    """One line for each thing that was done, with as many of its places as fit in ``width``."""
    places: dict[tuple[str, str], dict[str, None]] = {}
    for what, where, way_out in notes:
        places.setdefault((what, way_out), {})[where] = None
    lines = []
    for (what, way_out), own in places.items():
        fitting = sum(length <= width for length in accumulate(len(where) + 2 for where in own))
        lines.append(f"{what}: {first_few(own, max(fitting, 1))}. {way_out}".rstrip())
    return lines


def first_few(texts: Iterable[str], most: int) -> str:
    shown = list(texts)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    return first_few(map(repr, items), most)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * bool(number != 1)}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Name the nearest choice, or else all of them."""
    options = list(choices)
    nearest = get_close_matches(word, options, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"the choices are {listing(options, 16)}"
