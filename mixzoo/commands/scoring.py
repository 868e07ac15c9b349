"""One pass over the rows in input order, which writes assignments and tallies agreement."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.analysis.agreement import Comparison, Confusion
from mixzoo.analysis.selection import Sweep
from mixzoo.analysis.thresholds import MATCHING_ROWS, MOST_GROUPS
from mixzoo.assignments import assignment_columns, row_keys
from mixzoo.data.detect.labels import label_groups
from mixzoo.data.encoding import refuse_failed_formulas
from mixzoo.data.errors import InputError
from mixzoo.data.sheet import Frequency, Sheet
from mixzoo.data.source import Source
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Assigned, Scorer
from mixzoo.inference.decoding import assigner
from mixzoo.report.csv_files import Lines, append_lines, csv_lines


def check_keys(source: Source) -> None:
    """Refuse a bad id or label now, not after the fit."""
    options, groups = source.options, set[str]()

    def groups_in(sheet: Sheet, _: Frequency) -> list[str]:
        for name in filter(None, (options.id, options.label)):
            if sheet.frame[sheet.find(name)].dtype == object:  # a workbook's cells
                refuse_failed_formulas(sheet, name)
        if options.label is None:
            return []
        return list(label_groups(sheet, options.label).categories)

    for own in source.each(groups_in) if options.id or options.label else ():
        groups.update(own)
        if len(groups) > MOST_GROUPS:
            raise InputError(
                f"the label {options.label!r} has more than {MOST_GROUPS:,} groups, the limit; "
                "to copy it to the output, make it data.id"
            )


@dataclass
class Tallies:
    confusions: dict[tuple[str, int], Confusion]  # by method and K
    comparisons: list[Comparison]  # of the first fit with each of the others


class _Scored(NamedTuple):
    """One sheet."""

    lines: Lines
    keys: pd.DataFrame
    assigned: list[Assigned]  # by each fit
    groups: "pd.Categorical[str] | None"
    frequency: NDArray[np.float64]


def write_assignments(folder: Path, source: Source, sweep: Sweep) -> Tallies:
    """Write the clusters of the chosen fits. The others are only scored against the label.

    Every worker scores and spells out the rows that it reads, and the first joins them in a file.
    """
    label, chosen = source.options.label, sweep.chosen
    fits = list(dict.fromkeys([*chosen, *(sweep.fits if label else ())]))
    assigners = [assigner(Scorer(fit), source, fit.schema) for fit in fits]
    confusions = {(fit.method, fit.n_components): Confusion(fit) for fit in fits if label}
    comparisons = []
    if len(chosen) > 1:
        sample = chosen[0].training_data().sample(MATCHING_ROWS)
        comparisons = [Comparison(chosen[0], other, sample, most_rows=15) for other in chosen[1:]]

    def scored(sheet: Sheet, table: Table) -> _Scored:
        keys, assigned = row_keys(source, sheet), [assign(table) for assign in assigners]
        named = {f"{fit.method}_": own for fit, own in zip(chosen, assigned, strict=False)}
        groups = None if label is None else label_groups(sheet, label)
        lines = csv_lines(assignment_columns(keys, named, chosen[0]))
        return _Scored(lines, keys, assigned, groups, table.frequency)

    for own in source.each_encoded(chosen[0].schema, scored, for_all=False):
        append_lines(folder / "assignments.csv", own.lines)
        if own.groups is not None:
            for confusion, assigned in zip(confusions.values(), own.assigned, strict=True):
                confusion.add(own.groups, assigned.clusters, own.frequency)
        for comparison, other in zip(comparisons, own.assigned[1:], strict=False):
            comparison.add(own.keys, own.assigned[0], other, own.frequency)
    return Tallies(confusions, comparisons)
