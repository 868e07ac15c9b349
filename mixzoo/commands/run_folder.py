"""Where a run's results and its checkpoint go, without harm to any other file."""

import hashlib
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mixzoo import __version__
from mixzoo.commands.overwriting import refuse_input
from mixzoo.config import Config
from mixzoo.data.blocks import stored_arrays
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.readers.files import SUMMARY, run_summary
from mixzoo.data.schema import Schema
from mixzoo.data.scratch import StagedFolder, files_in, remove_leftovers
from mixzoo.inference.execution.checkpoint import is_checkpoint
from mixzoo.report.reading import printable

RESULTS = (
    SUMMARY,
    "report.html",
    "assignments.csv",
    "parameters.csv",
    "descriptions.csv",
    "selection.csv",
    "compared_shapes.csv",
    "residuals.csv",
    "config.yaml",
    "em.mixzoo",
    "svi.mixzoo",
    "mcmc.mixzoo",
)
# These are written only if one of their data keys is set. Users' own files may have such names.
_EXPLANATIONS = {
    "coefficients.csv": ("covariates", "group", "three_step_covariates"),
    "wald_tests.csv": ("covariates", "group", "three_step_covariates", "outcomes"),
    "outcomes.csv": ("outcomes",),
    **dict.fromkeys(("group_weights.csv", "invariance.csv", "item_differences.csv"), ("group",)),
    **dict.fromkeys(
        (
            f"{name}.csv"
            for name in (
                "initial",
                "transitions",
                "stays",
                "wave_shares",
                "flows",
                "transition_test",
            )
        ),
        ("time", "waves"),
    ),
}
_FOR_A_PAPER = ("results.xlsx", "methods.txt")  # which come with the report
_FIGURE = r"figures/\w+\.(png|gif)"


def results_of(config: Config) -> list[str]:
    """The files that a run may write, but for its figures."""
    wanted = (n for n, keys in _EXPLANATIONS.items() if any(getattr(config.data, k) for k in keys))
    return [*RESULTS, *wanted, *_FOR_A_PAPER * config.output.report]


def checkpoint_of(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


def _numbered(first: Path) -> tuple[list[Path], Path]:
    """Of ``first``, ``first-2`` and so on: those that are taken, and the next, which is free."""
    names = (Path(f"{first}-{n}") if n > 1 else first for n in itertools.count(1))
    used = list(itertools.takewhile(lambda p: p.exists() or checkpoint_of(p).exists(), names))
    return used, Path(f"{first}-{len(used) + 1}") if used else first


def choose_folder(out: Path | None, name: str, overwrite: bool, resume: bool) -> Path:
    if out is None:
        used, out = _numbered(Path("runs", name))
        broken = [f for f in used if (resume or overwrite) and is_checkpoint(checkpoint_of(f))]
        finished = [folder for folder in used if overwrite and folder.is_dir()]
        out = (broken or finished or [out])[-1]
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    for folder in (out, out.resolve().parent):
        remove_leftovers(folder)
    if (checkpoint := checkpoint_of(out)).exists():
        if not is_checkpoint(checkpoint):
            raise InputError(
                f"{checkpoint} is damaged, or is not a checkpoint of mixzoo, and this run needs "
                "its name; move it, or choose another --out"
            )
        if not (resume or overwrite):
            raise InputError(f"a run into {out} was interrupted; add --resume, or --overwrite")
    elif resume and not overwrite and run_summary(out) is not None:
        raise InputError(f"the run in {out} has finished, so there is nothing to resume")
    return out


def manifest(folder: Path) -> dict[str, Any]:
    """What a run's summary says of its other files, so that a later run can know them."""
    names = files_in(folder)
    return {"files": names, "sha256": {name: _digest(folder / name) for name in names}}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _earlier_results(folder: Path) -> set[str]:
    """The files that an earlier run wrote here, and that nobody has changed since."""
    if (summary := run_summary(folder)) is None:
        return set()
    digests, finished = summary.get("sha256", {}), (folder / SUMMARY).stat().st_mtime

    def unchanged(name: str) -> bool:
        if name in digests:
            return bool(digests[name] == _digest(folder / name))
        return (folder / name).stat().st_mtime <= finished  # the summary was written last

    return {SUMMARY} | {
        name
        for name in summary["files"]
        if (name in (*RESULTS, *_EXPLANATIONS, *_FOR_A_PAPER) or re.fullmatch(_FIGURE, name))
        and (folder / name).is_file()
        and unchanged(name)
    }


def replaceable(
    folder: Path, names: Iterable[str], overwrite: bool, inputs: Sequence[Path]
) -> set[str]:
    """The earlier results that make way for the files ``names``. Nothing else may have to."""
    taken = [name for name in names if os.path.lexists(folder / name)]
    earlier = _earlier_results(folder)
    for name in sorted({*taken, *earlier}):
        refuse_input(folder / name, inputs)
    for name in taken:
        if name not in earlier:
            raise InputError(
                f"{folder / name} is in the way: mixzoo didn't write it, or it was changed since; "
                "move it, or choose another --out"
            )
    if taken and not overwrite:
        raise InputError(
            f"{folder} already holds {taken[0]}; choose another --out, or add --overwrite"
        )
    return earlier


def place_results(
    staged: StagedFolder, folder: Path, overwrite: bool, inputs: Sequence[Path]
) -> Path:
    """Put the results in the folder or, if something got in the way during the fit, beside it."""
    try:
        if staged.is_new and folder.exists():
            raise InputError(f"{folder} was made by another program during this run")
        earlier = replaceable(folder, files_in(staged.draft), overwrite, inputs)
    except InputError as obstacle:
        print(printable(f"Not written to {folder}: {obstacle}"), file=sys.stderr)
        return Path(shutil.move(staged.draft, _numbered(staged.folder)[1]))
    staged.commit(earlier, last=SUMMARY)
    return folder


def identity(config: Config, schema: Schema, patterns: Patterns) -> dict[str, str]:
    """What must be unchanged for a run to be resumed."""
    digest = hashlib.sha256(repr((schema.columns, schema.covariates)).encode())
    for part in patterns:
        for array in (*part.arrays, part.frequency):
            for own in stored_arrays(array):
                digest.update(own.data)
    if patterns.sequences is not None:
        digest.update(repr(schema.clock).encode())
        for array in patterns.sequences.arrays:
            digest.update(array.tobytes())
    free = {"progress", "checkpoint_seconds", "device"}
    settings = config.model_dump(
        mode="json", exclude={"data": True, "output": True, "inference": free}
    )
    return {"the data": digest.hexdigest(), "the version of mixzoo": __version__} | {
        f"{section}.{key}": json.dumps(value)
        for section, values in settings.items()
        for key, value in values.items()
    }
