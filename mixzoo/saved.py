"""The file that holds a fitted model: a NumPy .npz of plain arrays and one JSON text.

Loading it runs no code. It holds no rows of the training data.
"""

import json
import zipfile
import zlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mixzoo.atomic import staged
from mixzoo.data.errors import InputError
from mixzoo.data.files import checked_members
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column
from mixzoo.inference.result import Fit, Outcome
from mixzoo.models import FAMILIES, MixtureModel

FORMAT_VERSION = 1
SUFFIX = ".mixzoo"
_TENSORS = ("theta", "path", "phi")


def write_model(path: Path, fit: Fit, settings: dict[str, Any]) -> None:
    """``settings`` are the estimator's own parameters."""
    outcome = {field.name: getattr(fit.outcome, field.name) for field in fields(Outcome)}
    arrays = {name: outcome.pop(name) for name in _TENSORS} | {"intervals": fit.intervals}
    records = outcome.pop("records")
    arrays["records"] = torch.stack(list(records.values()))
    for index, family in enumerate(fit.layout.families):
        arrays |= {f"family{index}.{key}": value for key, value in family.constants.items()}
    description = {
        "format": "mixzoo",
        "version": FORMAT_VERSION,
        "settings": settings,
        "schema": asdict(fit.schema),
        "outcome": outcome,
        "records": list(records),
        "weight_concentration": float(fit.model.weight_concentration[0]),
        "fit": {k: getattr(fit, k) for k in ("method", "n_rows", "seconds", "device", "warnings")},
    }
    text = json.dumps(description, default=_plain).encode()
    present: dict[str, Any] = {k: np.asarray(v) for k, v in arrays.items() if v is not None}
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, description=np.frombuffer(text, np.uint8), **present)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, Path) else list(value)


def read_model(path: Path) -> tuple[Fit, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"there is no saved model at {path}")
    checked_members(path, str(path))
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        description = json.loads(arrays.pop("description").tobytes())
        if description["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {description['version']}, and this mixzoo reads up "
                f"to {FORMAT_VERSION}; upgrade mixzoo"
            )
        return _fit_from(description, arrays), dict(description["settings"])
    except InputError:
        raise
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a saved mixzoo model") from error


def _fit_from(description: dict[str, Any], arrays: dict[str, Any]) -> Fit:
    def frozen(entries: dict[str, Any]) -> dict[str, Any]:
        return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}

    columns = tuple(Column(**frozen(column)) for column in description["schema"]["columns"])
    schema = Schema(**frozen(description["schema"] | {"columns": columns}))
    families = []
    for index, group in enumerate(schema.groups):
        family = FAMILIES[group[0].family]
        constants = {key: arrays[f"family{index}.{key}"] for key in family.defaults}
        families.append(family(len(group), len(group[0].levels), **constants))
    tensors: dict[str, Any] = {
        name: torch.from_numpy(arrays[name]) for name in _TENSORS if name in arrays
    }
    records = dict(zip(description["records"], torch.from_numpy(arrays["records"]), strict=True))
    outcome = Outcome(records=records, **tensors, **description["outcome"])
    model = MixtureModel(families, len(outcome.theta), description["weight_concentration"])
    lower, upper = model.layout.bounds
    if not ((outcome.theta >= lower) & (outcome.theta <= upper)).all():
        raise ValueError("parameters out of range")
    return Fit(
        schema=schema,
        model=model,
        outcome=outcome,
        intervals=arrays.get("intervals"),
        **description["fit"],
    )
