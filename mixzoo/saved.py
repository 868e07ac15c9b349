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

from mixzoo.data.errors import InputError
from mixzoo.data.readers.files import checked_members
from mixzoo.data.schema import Schema
from mixzoo.data.scratch import staged
from mixzoo.data.table import Column
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.result import Fit, Outcome
from mixzoo.models import FAMILIES, MixtureModel

FORMAT_VERSION = 2  # 2 tells more of each column; what 1 leaves out has a default in Column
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


def refuse_to_replace(path: Path) -> None:
    """Saving may replace a saved model or an empty file, and nothing else."""
    is_model = zipfile.is_zipfile(path) and "description.npy" in checked_members(path, path.name)
    if path.exists() and path.stat().st_size and not is_model:
        raise InputError(f"{path} exists and is not a saved model; choose another name")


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
        fit = _fit_from(description, arrays)
        if problem := _impossible(fit):
            raise InputError(f"{path} is damaged: {problem}")
        return fit, dict(description["settings"])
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
    return Fit(
        schema=schema,
        model=model,
        outcome=outcome,
        intervals=arrays.get("intervals"),
        **description["fit"],
    )


def _impossible(fit: Fit) -> str | None:
    """What no fit could have given, if the model holds any such thing."""
    theta, phi, layout = fit.theta, fit.outcome.phi, fit.layout
    if not _within(theta, layout.bounds):
        return "a parameter is outside its range"
    if abs(theta[:, 0].sum() - 1) > 1e-5:
        return f"its weights add up to {theta[:, 0].sum():g}"
    if not torch.allclose(layout.project(theta), theta, rtol=1e-4):
        return "its probabilities don't add up to 1, or a variance is too small"
    if (phi is None) != (fit.method == "em"):
        return "its posterior doesn't go with its method"
    if phi is not None:
        lower, upper = Posterior(layout, fit.model.weight_concentration).bounds
        if not (len(phi) == len(theta) and _within(phi, (lower, upper)) and (phi > lower).all()):
            return "a parameter of its posterior is outside its range"
    sd, lower, upper = np.zeros((3, *theta.shape)) if fit.intervals is None else fit.intervals
    if sd.shape != theta.shape or (sd < 0).any() or (lower > upper).any():
        return "its intervals are impossible"
    if fit.n_rows < 1 or not np.isfinite(fit.outcome.log_likelihood):
        return "its number of rows or its log-likelihood is impossible"
    return None


def _within(values: torch.Tensor, bounds: tuple[torch.Tensor, torch.Tensor]) -> bool:
    return bool((values.isfinite() & (values >= bounds[0]) & (values <= bounds[1])).all())
