"""The ``predict`` command: score a new file with a saved model."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixzoo.atomic import staged
from mixzoo.data.errors import InputError
from mixzoo.estimator import load
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.settings import Method
from mixzoo.report.csv_files import append_csv
from mixzoo.report.terminal import printable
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
    if out.is_dir():
        raise InputError(f"{out} is a folder; --out names a file")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists; choose another --out, or add --overwrite")
    if stray := [key for key, _ in overrides if not key.startswith("data.")]:
        raise InputError(f"predict takes only data keys, such as data.encoding, not {stray[0]!r}")
    model = load(model_path, method)
    fit, n_rows = model.result_, 0
    source = model.source(data, **{key.removeprefix("data."): value for key, value in overrides})
    if out.resolve() in (*source.paths, model_path.resolve()):
        raise InputError(f"{out} is the input; choose another --out")
    for note in source.notes:
        print(printable(note), file=sys.stderr)
    scorer = Scorer(fit)
    with staged(out) as draft:
        for sheet, table in source.encoded(fit.schema):
            keys = row_keys(source, sheet)
            append_csv(draft, assignment_columns(keys, {"": scorer.assigned(table)}))
            n_rows += len(sheet)
    print(f"Scored {n_rows:,} rows with the {fit.method.upper()} model. They are in {out}")
