"""Where a run's results and its checkpoint go, without harm to earlier ones."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

from mixzoo import __version__
from mixzoo.config import Config
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema

RESULTS = (
    "summary.json",
    "report.html",
    "figures",
    "assignments.csv",
    "parameters.csv",
    "selection.csv",
    "residuals.csv",
    "config.yaml",
    "em.mixzoo",
    "svi.mixzoo",
)


def checkpoint_of(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


def choose_folder(out: Path | None, name: str, overwrite: bool, resume: bool) -> Path:
    if out is None:
        names = (Path("runs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        out = Path("runs", name)
        for candidate in () if overwrite else names:
            if not (candidate.exists() or checkpoint_of(candidate).exists()):
                out = out if resume and checkpoint_of(out).exists() else candidate
                break
            out = candidate if checkpoint_of(candidate).exists() else out
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    taken = [name for name in RESULTS if (out / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{out} already holds {taken[0]}; choose another --out, or add --overwrite"
        )
    if checkpoint_of(out).exists() and not (resume or overwrite):
        raise InputError(f"a run into {out} was interrupted; add --resume, or --overwrite")
    return out


def remove_stale(folder: Path, written: set[str]) -> None:
    """After an overwrite, no result of the earlier run may pass for one of this run."""
    for name in set(RESULTS) - written:
        if (folder / name).is_dir():
            shutil.rmtree(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def identity(config: Config, schema: Schema, patterns: Patterns) -> dict[str, str]:
    """What must be unchanged for a run to be resumed."""
    digest = hashlib.sha256(repr(schema.columns).encode())
    for part in patterns:
        for array in (*part.blocks, part.frequency):
            digest.update(array.data)
    free = {"progress", "checkpoint_seconds", "device"}
    settings = config.model_dump(
        mode="json", exclude={"data": True, "output": True, "inference": free}
    )
    return {"the data": digest.hexdigest(), "the version of mixzoo": __version__} | {
        f"{section}.{key}": json.dumps(value)
        for section, values in settings.items()
        for key, value in values.items()
    }
