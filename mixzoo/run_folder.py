"""Where a run's results and its checkpoint go, without harm to earlier ones."""

import hashlib
import itertools
import json
import re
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
_FIGURE = r"figures/\w+\.(png|gif)"


def checkpoint_of(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


def choose_folder(out: Path | None, name: str, overwrite: bool, resume: bool) -> Path:
    if out is None:
        names = (Path("runs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        used = list(itertools.takewhile(lambda p: p.exists() or checkpoint_of(p).exists(), names))
        broken = [folder for folder in used if checkpoint_of(folder).exists()]
        out = Path("runs", f"{name}-{len(used) + 1}" if used else name)
        if broken and (resume or overwrite):
            out = broken[-1]
        elif used and overwrite:
            out = used[-1]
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


def earlier_results(folder: Path) -> set[str]:
    """The files that an earlier run says it wrote here. Nothing else is ever removed."""
    try:
        listed = json.loads((folder / "summary.json").read_text(encoding="utf-8"))["files"]
        return {name for name in listed if name in RESULTS or re.fullmatch(_FIGURE, name)}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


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
