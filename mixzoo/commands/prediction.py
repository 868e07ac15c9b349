"""The ``predict`` command: score a new file with a saved model."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.assignments import assignment_columns, row_keys
from mixzoo.commands.overwriting import check_output_file
from mixzoo.data.errors import InputError, Note, counted, merged
from mixzoo.data.readers.files import BINARY, is_scored_table
from mixzoo.data.scratch import staged
from mixzoo.data.spelling import fold
from mixzoo.hidden_markov import HiddenMarkov
from mixzoo.inference.decoding import assigner
from mixzoo.inference.execution.memory import plain_memory_errors
from mixzoo.inference.settings import Method
from mixzoo.loading import load
from mixzoo.models.families.base import Family
from mixzoo.report.csv_files import append_csv
from mixzoo.report.reading import printable


@plain_memory_errors()
def predict(
    model_path: Path,
    data: Path,
    out: Path | None,
    method: Method | None,
    overrides: Sequence[tuple[str, Any]],
    overwrite: bool,
    families: Sequence[type[Family]] = (),
    device: str | None = None,
    forecast: int | None = None,
) -> None:
    ending = "_scored.csv" if forecast is None else "_forecast.csv"
    out = out or Path(data.stem.replace("*", "").replace("?", "") + ending)
    if stray := [key for key, _ in overrides if not key.startswith("data.")]:
        raise InputError(f"predict takes only data keys, such as data.encoding, not {stray[0]!r}")
    model = load(model_path, method, families, device)
    fit, n_rows = model.result_, 0
    source = model.source(data, overrides=overrides, tell=_print_notes)
    inputs = [*source.paths, model_path]
    known = {"file", "row", *map(fold, source.options.reserved)}
    is_ours = partial(_holds_scores, known, fit.schema.clock is None)
    check_output_file(
        out, overwrite, inputs, "a table as predict writes it for this model", is_ours
    )
    if out.suffix.lower() in (*BINARY, ".xls"):
        raise InputError(f"predict writes CSV, so --out can't end in {out.suffix}")
    _print_notes(source.notes)
    if forecast is not None:
        if not isinstance(model, HiddenMarkov):
            raise InputError("--forecast needs a model that was trained with data.time")
        steps, clock = model.forecast_of(source, forecast), source.timeline().clock
        if clock.unit in ("day", "month"):
            name = source.first.find(clock.name)
            steps[name] = steps[name].dt.strftime("%Y-%m-%d")
        with staged(out) as draft:
            append_csv(draft, steps)
        print(f"Forecast {counted(forecast, 'step')} with the {fit.method.upper()} model, in {out}")
        return
    assign = assigner(model.scorer(), source, fit.schema)
    with staged(out) as draft:
        for sheet, table in source.each_encoded(fit.schema, lambda *both: both):
            keys = row_keys(source, sheet)
            append_csv(draft, assignment_columns(keys, {"": assign(table)}, fit))
            n_rows += len(sheet)
    print(f"Scored {counted(n_rows, 'row')} with the {fit.method.upper()} model. They are in {out}")


def _print_notes(notes: Iterable[Note]) -> None:
    for note in merged(notes, width=2000):
        print(printable(note), file=sys.stderr)


def _holds_scores(keys: set[str], is_by_row: bool, path: Path) -> bool:
    """Whether a table has no other columns than predict gives it, and no corrected cluster."""
    if not is_scored_table(path):
        return False
    try:
        with pd.read_csv(path, chunksize=1 << 18) as tables:
            return all(_is_untouched(table, keys, is_by_row) for table in tables)
    except (ValueError, TypeError, IndexError):
        return False


def _is_untouched(table: pd.DataFrame, keys: set[str], is_by_row: bool) -> bool:
    table = table.loc[:, ~table.columns.str.startswith("expected_")]  # as a forecast has them
    place = list(table).index("cluster")
    names = {fold(name).removeprefix("'").removesuffix("_input") for name in table.columns[:place]}
    probabilities = table.iloc[:, place + 1 + ("cluster_name" in table) :].to_numpy(float)
    if "cluster_name" in table and table.groupby("cluster")["cluster_name"].nunique().max() > 1:
        return False
    chosen = probabilities[np.arange(len(table)), table["cluster"].to_numpy()]
    # A path may pass through a state that is not the likeliest at that one step.
    return names <= keys and bool((chosen >= probabilities.max(axis=1) * is_by_row).all())
