"""One pass over the rows in input order, which writes assignments and tallies agreement."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mixzoo.analysis.agreement import Comparison, Confusion
from mixzoo.analysis.thresholds import MATCHING_ROWS, MOST_GROUPS
from mixzoo.data.detect.labels import label_groups
from mixzoo.data.encoding import refuse_failed_formulas
from mixzoo.data.errors import InputError
from mixzoo.data.sheet import Sheet
from mixzoo.data.source import Source
from mixzoo.data.spelling import spell
from mixzoo.inference.assignment import Assigned, Scorer
from mixzoo.inference.result import Fit
from mixzoo.report.csv_files import append_csv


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


def check_keys(source: Source) -> None:
    """Refuse a bad id or label now, not after the fit."""
    options, groups = source.options, set[str]()
    for sheet in source.sheets() if options.id or options.label else ():
        for name in filter(None, (options.id, options.label)):
            if sheet.frame[sheet.find(name)].dtype == object:  # a workbook's cells
                refuse_failed_formulas(sheet, name)
        if options.label is not None:
            groups |= set(label_groups(sheet, options.label, options.day_first).categories)
            if len(groups) > MOST_GROUPS:
                raise InputError(
                    f"the label {options.label!r} has more than {MOST_GROUPS:,} groups, the limit; "
                    "to copy it to the output, make it data.id"
                )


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


@dataclass
class Tallies:
    confusions: dict[Fit, Confusion]
    comparisons: list[Comparison]  # of the first fit with each of the others


def write_assignments(
    path: Path, source: Source, chosen: Sequence[Fit], others: Sequence[Fit] = ()
) -> Tallies:
    """Write the clusters of the ``chosen`` fits. The others are only scored against the label."""
    label = source.options.label
    scorers = {fit: Scorer(fit) for fit in [*chosen, *(others if label else ())]}
    confusions = {fit: Confusion(fit) for fit in scorers if label}
    comparisons = []
    if len(chosen) > 1:
        sample = chosen[0].training_data().sample(MATCHING_ROWS)
        comparisons = [Comparison(chosen[0], other, sample, most_rows=15) for other in chosen[1:]]
    for sheet, table in source.encoded(chosen[0].schema):
        keys = row_keys(source, sheet)
        assigned = {fit: scorer.assigned(table) for fit, scorer in scorers.items()}
        named = {f"{fit.method}_": assigned[fit] for fit in chosen}
        append_csv(path, assignment_columns(keys, named, chosen[0]))
        if label is not None:
            groups = label_groups(sheet, label, source.options.day_first)
            for fit, confusion in confusions.items():
                confusion.add(groups, assigned[fit].clusters, table.frequency)
        for comparison, other in zip(comparisons, chosen[1:], strict=True):
            comparison.add(keys, assigned[chosen[0]], assigned[other], table.frequency)
    return Tallies(confusions, comparisons)
