"""The ``predict`` command: score a new file with a saved model."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mixzoo.data.errors import InputError, Note, counted, merged
from mixzoo.data.scratch import staged
from mixzoo.estimator import load
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.settings import Method
from mixzoo.overwriting import check_output_file
from mixzoo.report.csv_files import append_csv
from mixzoo.report.reading import printable
from mixzoo.scoring import assignment_columns, row_keys


def predict(
    model_path: Path,
    data: Path,
    out: Path | None,
    method: Method | None,
    overrides: Sequence[tuple[str, Any]],
    overwrite: bool,
) -> None:
    out = out or Path(data.stem.replace("*", "").replace("?", "") + "_scored.csv")
    if stray := [key for key, _ in overrides if not key.startswith("data.")]:
        raise InputError(f"predict takes only data keys, such as data.encoding, not {stray[0]!r}")
    model = load(model_path, method)
    fit, n_rows = model.result_, 0
    source = model.source(data, overrides=overrides, tell=_print_notes)
    inputs = [*source.paths, model_path]
    check_output_file(out, overwrite, inputs, "a table that predict wrote", _holds_scores)
    _print_notes(source.notes)
    scorer = Scorer(fit)
    with staged(out) as draft:
        for sheet, table in source.encoded(fit.schema):
            keys = row_keys(source, sheet)
            append_csv(draft, assignment_columns(keys, {"": scorer.assigned(table)}))
            n_rows += len(sheet)
    print(f"Scored {counted(n_rows, 'row')} with the {fit.method.upper()} model. They are in {out}")


def _print_notes(notes: Iterable[Note]) -> None:
    for note in merged(notes, width=2000):
        print(printable(note), file=sys.stderr)


def _holds_scores(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(1 << 20)
    return re.search(rb",cluster(,probability_\d+)+\n$", header) is not None
