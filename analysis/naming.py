"""The names that a user gives to clusters, and the tables that carry them."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mixzoo.data.errors import InputError, counted
from mixzoo.data.spelling import spell
from mixzoo.inference.result import Fit


def tidy_names(names: object) -> tuple[str, ...]:
    """Each on one line. They must tell the clusters apart."""
    if isinstance(names, str | dict | set) or not hasattr(names, "__iter__"):
        raise InputError("give the clusters' names as a list, in the order of their numbers")
    tidy = tuple("" if pd.isna(name) is True else spell(name) for name in names)
    if not all(tidy):
        raise InputError(f"the name of cluster {tidy.index('')} is empty")
    if repeated := [name for name in tidy if tidy.count(name) > 1]:
        raise InputError(f"two clusters have the name {repeated[0]!r}")
    return tidy


def with_names(fit: Fit, names: object) -> Fit:
    """No names leave the clusters with their numbers. Stick-breaking's spare ones need none."""
    tidy = tidy_names(names)
    if tidy and not fit.n_clusters <= len(tidy) <= fit.n_components:
        raise InputError(
            f"the model has {counted(fit.n_clusters, 'cluster')}, and got "
            f"{counted(len(tidy), 'name')}"
        )
    cache = {key: own for key, own in fit.cache.items() if key != "checks"}
    named = replace(fit, names=tidy, cache=cache)
    tidy_names(named.cluster_names)
    return named


def named(table: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """With each component's ``name``, if it has one, and that of the one it is compared with."""
    table, names = table.copy(), fit.cluster_names
    if fit.names and "component" in table and "name" not in table:
        place = list(table).index("component") + 1
        table.insert(place, "name", [names[k] for k in table["component"]])
        if "odds_ratio" in table:  # a move is compared with staying
            table["against"] = [
                names[int(k)] for k in table.get("origin", table["component"] * 0).fillna(0)
            ]
    if fit.names and "origin" in table and "origin_name" not in table:
        origins = [None if pd.isna(k) else names[int(k)] for k in table["origin"]]
        table.insert(list(table).index("origin") + 1, "origin_name", origins)
    if fit.names and "comparison" in table:
        table["comparison"] = [_pair(text, names) for text in table["comparison"]]
    return table


def _pair(comparison: str, names: Sequence[str]) -> str:
    if comparison == "overall":
        return comparison
    return " vs ".join(names[int(k)] for k in comparison.split(" vs "))
