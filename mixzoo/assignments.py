"""The columns of a table of assignments: whose each row is, and its clusters."""

from typing import Any

import pandas as pd

from mixzoo.data.sheet import Sheet
from mixzoo.data.source import Source
from mixzoo.data.spelling import spell
from mixzoo.inference.assignment import Assigned
from mixzoo.inference.result import Fit


def row_keys(source: Source, sheet: Sheet) -> pd.DataFrame:
    """What identifies each row: its id, or else its place; then its label and frequency."""
    options, keys = source.options, pd.DataFrame(index=sheet.frame.index)
    if options.id is None:
        keys = keys.assign(file=sheet.source) if source.several_files else keys
        keys["row"] = sheet.frame.index
    for name in options.reserved:
        column = sheet.frame[sheet.find(name)]
        if labels := sheet.declared(name).labels if name == options.label else None:
            column = column.map(lambda code: labels.get(spell(code), code), na_action="ignore")
        if column.dtype == object:  # a workbook's cells
            column = column.map(spell, na_action="ignore")
        keys[source.first.find(name)] = (
            column.to_numpy() if column.dtype.kind in "iuf" else column.astype("string").array
        )
    return keys


def assignment_columns(keys: pd.DataFrame, assigned: dict[str, Assigned], fit: Fit) -> pd.DataFrame:
    """``assigned`` is keyed by the prefix of each fit's columns. All have the names of ``fit``."""
    columns: dict[str, Any] = {}
    for prefix, (clusters, probabilities) in assigned.items():
        columns[f"{prefix}cluster"] = clusters
        if fit.names:
            columns[f"{prefix}cluster_name"] = pd.array(fit.cluster_names, "string").take(clusters)
        columns |= {f"{prefix}probability_{k}": p for k, p in enumerate(probabilities.T.round(9))}
    clashes = {name: f"{name}_input" for name in keys.columns if name in columns}
    return keys.rename(columns=clashes).assign(**columns)
