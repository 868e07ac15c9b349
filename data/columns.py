"""Decide which columns are items, and give each its family and its levels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.cells import is_numeric
from mixzoo.data.census import MAX_LEVELS, Census
from mixzoo.data.errors import InputError, listing, suggestion
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Column, Kind

Weighted = tuple[Sheet, NDArray[np.float64] | None]
UNNAMED = "(unnamed "


@dataclass(frozen=True)
class Catalogue:
    """What this package needs to know of the families: their kinds, and which one to choose."""

    kinds: Mapping[str, Kind]
    choose: Callable[[Kind, Census], str]


def describe_columns(
    sheets: Iterable[Weighted],
    catalogue: Catalogue,
    family: str | Mapping[str, str] | None,
    names: Sequence[str] | None = None,
    reserved: Sequence[str] = (),
    rounded: bool = False,
) -> tuple[tuple[Column, ...], list[str]]:
    """The modelled columns, and notes on what was left out or merged.

    ``names`` are the items if the user listed them; else all columns but ``reserved`` are.
    """
    first, _ = next(iter(sheets))
    taken = {first.find(name) for name in reserved}
    items = [first.find(name) for name in names or first.names]
    items = list(dict.fromkeys(name for name in items if names or name not in taken))
    if both := taken.intersection(items):
        raise InputError(f"{listing(both)} can't be both an item and the id, label or frequency")
    given = _given_families(first, items, family, catalogue)
    # Whatever the user named is an item, however it looks. An array has no identifiers.
    insisted = set(items if names or not first.named else ())
    insisted |= set(given if isinstance(family, Mapping) else ())
    kinds = {name: catalogue.kinds[chosen] for name, chosen in given.items()}

    binary = bool(items) and set(kinds.values()) <= {"binary"}
    if binary and all(sheet.zeros_and_ones(items) is not None for sheet, _ in sheets):
        chosen, dtypes = catalogue.choose("binary", Census("")), dict(first.frame.dtypes.items())
        levels = {True: ("False", "True"), False: ("0", "1")}
        return tuple(
            Column(name, given.get(name, chosen), "binary", levels[dtypes[name].kind == "b"])
            for name in items
        ), []

    plain = {
        name
        for name, dtype in first.frame.dtypes.items()
        if name in insisted and kinds.get(str(name)) in ("count", "real") and is_numeric(dtype)
    }
    censuses = {name: Census(name) for name in items if name not in plain}
    notes: list[str] = []
    for sheet, frequency in sheets if censuses else ():
        sheet.read_ahead(list(censuses))
        for name, census in censuses.items():
            census.add(sheet.cells(name), frequency)
        extra = [] if names else [name for name in sheet.names if not first.has(name)]
        if extra:
            notes.append(f"Left out {listing(extra)} of {sheet.source}: not in {first.source}.")

    columns = []
    for name in items:
        if name in plain:
            columns.append(Column(name, given[name], kinds[name]))
            continue
        census = censuses[name]
        reason = census.not_an_item(as_levels=kinds.get(name) in ("binary", "choice"))
        if name.startswith(UNNAMED):
            reason = "it has no name"
        if reason and (name not in insisted or not census.filled):
            way_out = " To model it, list it in data.columns." if census.filled else ""
            notes.append(f"Left out column {name!r}: {reason}.{way_out}")
            continue
        kind = kinds.get(name) or census.kind(rounded)
        chosen = given.get(name) or catalogue.choose(kind, census)
        columns.append(Column(name, chosen, kind, _levels(census, kind, notes)))
    if not columns:
        raise InputError(" ".join(["No column is left to model.", *notes[:3]]))
    return tuple(columns), list(dict.fromkeys(notes))


def _given_families(
    sheet: Sheet, items: list[str], family: str | Mapping[str, str] | None, catalogue: Catalogue
) -> dict[str, str]:
    if isinstance(family, Mapping):
        given = {sheet.find(str(name)): chosen for name, chosen in family.items()}
    else:
        given = dict.fromkeys(items, family) if family else {}
    if stray := set(given) - set(items):
        raise InputError(f"model.family names {listing(stray)}, which is not among the items")
    for chosen in set(given.values()) - {"auto", *catalogue.kinds}:
        raise InputError(f"unknown family {chosen!r}; {suggestion(str(chosen), catalogue.kinds)}")
    return {name: chosen for name, chosen in given.items() if chosen != "auto"}


def _levels(census: Census, kind: Kind, notes: list[str]) -> tuple[str, ...]:
    if kind not in ("binary", "choice"):
        return ()
    if kind == "choice" and census.n_levels > MAX_LEVELS:
        raise InputError(
            f"column {census.name!r} has more than {MAX_LEVELS:,} levels, the limit; "
            "leave it out of data.columns or give it a family for numbers"
        )
    answers = census.answers()
    merged = [texts for texts in answers.values() if len(texts) > 1]
    if merged:
        spelt = "; ".join(listing(texts, 4) for texts in merged[:3])
        notes.append(f"In column {census.name!r}, read as one answer: {spelt}.")
    return census.binary_levels() if kind == "binary" else tuple(t[0] for t in answers.values())
