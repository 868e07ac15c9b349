"""The file that holds a fitted model: a NumPy .npz of plain arrays and one JSON text.

Loading it runs no code. It holds no rows of the training data.
"""

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.distributions import Distribution

from mixzoo.analysis.describing.profile import PROFILE, points_of
from mixzoo.analysis.health import FitWarning
from mixzoo.analysis.naming import with_names
from mixzoo.data.covariates import Covariates
from mixzoo.data.errors import InputError
from mixzoo.data.readers.files import checked_members
from mixzoo.data.schema import Schema
from mixzoo.data.scratch import staged
from mixzoo.data.sequences.clock import Clock
from mixzoo.data.table import Column, Exposure
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.result import NAMED_ARRAYS, Fit
from mixzoo.inference.settings import METHODS
from mixzoo.migrations import MIGRATIONS
from mixzoo.models.catalogue import (
    MEMBERSHIPS,
    Catalogue,
    family_of_block,
    model_of,
    with_covariance,
)
from mixzoo.models.markov.chain import TRANSITIONS, Markov
from mixzoo.models.markov.logit import OF_INITIAL, OF_TRANSITIONS, LogitMarkov
from mixzoo.models.membership.base import Membership
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import Logit
from mixzoo.models.priors import to_data
from mixzoo.models.spaces import Parameters, Space

FORMAT_VERSION = 2
SUFFIX = ".mixzoo"
_FACTS = (
    *("method", "log_likelihood", "elbo", "n_rows", "sizes", "converged", "n_starts", "n_best"),
    *("path_steps", "seconds", "device", "interval_ess", "design_df", "names"),
)
OWN_DATA_KEYS = (  # that the estimator takes as arguments
    *("covariates", "group", "weight", "strata", "psu", "exposure", "trials"),
    *("columns", "missing", "rounding"),
)
OF_SEQUENCES = "id", "time", "waves"  # and those that only HiddenMarkov does
# These describe the training file alone.
NOT_FOR_NEW_DATA = ("path", "dataset", "source", "digits", "labels_path", "last_row")
_BASIS = "centre", "covariance", "extent", "largest_squares"


def write_model(path: Path, fit: Fit, settings: dict[str, Any]) -> None:
    """``settings`` are the estimator's own parameters."""
    options = (settings["data_options"] or {}).items()
    kept = {key: value for key, value in options if key not in NOT_FOR_NEW_DATA}
    settings = settings | {"data_options": kept or None}
    arrays = {
        f"{group}/{name}": value
        for group in NAMED_ARRAYS
        for name, value in (getattr(fit, group) or {}).items()
    }
    for index, family in enumerate(fit.model.families):
        arrays |= {f"family{index}.{key}": value for key, value in family.constants.items()}
    of_z = fit.model.membership
    bases = {"basis": of_z.basis} if isinstance(of_z, Logit) else {}
    for name, basis in (of_z.bases if isinstance(of_z, LogitMarkov) else bases).items():
        arrays |= {f"{name}.{key}": torch.from_numpy(getattr(basis, key)) for key in _BASIS}
    arrays |= {} if fit.covariance is None else {"covariance": fit.covariance}
    description = {
        "format": "mixzoo",
        "version": FORMAT_VERSION,
        "settings": settings,
        "schema": asdict(fit.schema),
        "fit": {key: getattr(fit, key) for key in _FACTS}
        | {"warnings": list(map(str, fit.warnings))},
        "membership": {"kind": of_z.kind, "prior": of_z.given},
        "covariance": fit.model.covariance,
        "priors": [family.replaced for family in fit.model.families],
        "tables": {name: table.to_dict("list") for name, table in fit.tables.items()},
    }
    text = json.dumps(description, default=_plain).encode()
    numbers: dict[str, Any] = {key: value.numpy() for key, value in arrays.items()}
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, description=np.frombuffer(text, np.uint8), **numbers)


def _plain(value: Any) -> Any:
    if isinstance(value, Distribution):
        return to_data(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, Path) else list(value)


def refuse_to_replace(path: Path) -> None:
    """Saving may replace a saved model or an empty file, and nothing else."""
    is_model = zipfile.is_zipfile(path) and "description.npy" in checked_members(path, path.name)
    if path.exists() and path.stat().st_size and not is_model:
        raise InputError(f"{path} exists and is not a saved model; choose another name")


def read_model(path: Path, catalogue: Catalogue) -> tuple[Fit, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"there is no saved model at {path}")
    checked_members(path, str(path))
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        description = json.loads(arrays.pop("description").tobytes())
        if (version := description["version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this mixzoo reads up to "
                f"{FORMAT_VERSION}; upgrade mixzoo"
            )
        for earlier in range(version, FORMAT_VERSION):
            description, arrays = MIGRATIONS[earlier](description, arrays)
        fit = _fit_from(description, arrays, catalogue)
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


def _frozen(entries: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}


def _column_from(entries: dict[str, Any]) -> Column:
    if exposure := entries.get("exposure"):
        column = exposure["column"] and _column_from(exposure["column"])
        exposure = Exposure(**exposure | {"column": column})
    return Column(**_frozen(entries | {"exposure": exposure}))


def _with_columns(entries: dict[str, Any]) -> dict[str, Any]:
    return _frozen(entries | {"columns": list(map(_column_from, entries["columns"]))})


def _schema_from(entries: dict[str, Any]) -> Schema:
    if covariates := entries.get("covariates"):
        terms = list(map(tuple, covariates["terms"]))
        covariates = Covariates(**_with_columns(covariates | {"terms": terms}))
    clock = entries.get("clock") and Clock(**_frozen(entries["clock"]))
    return Schema(**_with_columns(entries | {"covariates": covariates, "clock": clock}))


def _fit_from(description: dict[str, Any], arrays: dict[str, Any], catalogue: Catalogue) -> Fit:
    def under(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    schema, families = _schema_from(description["schema"]), []
    catalogue = with_covariance(catalogue, description.get("covariance"))
    for index, (group, priors) in enumerate(zip(schema.groups, description["priors"], strict=True)):
        if (name := group[0].family) not in catalogue:
            raise InputError(
                f"the model has your own family {name!r}, whose code is not saved with it; pass "
                "its class to load in families=, or its file to the command in --families"
            )
        names, n_levels = [column.name for column in group], len(group[0].levels)
        family = family_of_block(group, catalogue)
        families.append(
            family(len(group), n_levels, "cpu", names, priors, under(f"family{index}."))
        )
    named: dict[str, Any] = {
        group: {name: torch.from_numpy(value) for name, value in under(f"{group}/").items()} or None
        for group in NAMED_ARRAYS
    }
    size, facts = len(named["parameters"]["weights"]), description["fit"]
    of_z = description["membership"]
    membership: Membership
    if schema.covariates is None and schema.clock is None:
        membership = MEMBERSHIPS[of_z["kind"]](size, of_z["prior"], "cpu")
    elif schema.covariates is None:
        _, *n_waves, _ = named["parameters"][TRANSITIONS].shape
        membership = Markov(size, of_z["prior"], "cpu", *n_waves)
    elif schema.clock is not None:
        bases = {
            n: Basis(schema.covariates, **under(f"{n}.")) for n in (OF_INITIAL, OF_TRANSITIONS)
        }
        membership = LogitMarkov(size, of_z["prior"], "cpu", bases)
    else:
        membership = Logit(size, of_z["prior"], "cpu", Basis(schema.covariates, **under("basis.")))
    model = model_of(families, membership)
    if "covariance" in arrays:
        named["covariance"] = torch.from_numpy(arrays["covariance"])
    named["tables"] = {n: pd.DataFrame(own) for n, own in description.get("tables", {}).items()}
    facts |= {
        "warnings": tuple(map(FitWarning, facts["warnings"])),
        "sizes": tuple(facts.get("sizes", ())),
    }
    return with_names(Fit(schema=schema, model=model, **named, **facts), facts.get("names", ()))


def _impossible(fit: Fit) -> str | None:
    """What no fit could have given, if the model holds any such thing."""
    space, parameters = fit.model.space, fit.parameters
    if not _has_shapes(parameters, space):
        return "its parameters are not those of its families, unless one of yours has changed"
    if not space.contains(parameters):
        return "a parameter is outside its range"
    if abs(fit.weights.sum() - 1) > 1e-5:
        return f"its weights add up to {fit.weights.sum():g}"
    projected = space.flatten(fit.model.project(parameters))
    if not torch.allclose(projected, space.flatten(parameters), rtol=1e-4):
        return "its probabilities don't add up to 1, or a variance is too small"
    has = {"svi": fit.posterior is not None, "mcmc": fit.draws is not None}
    if fit.method not in METHODS or any(own != (fit.method == m) for m, own in has.items()):
        return "its posterior doesn't go with its method"
    if fit.draws is not None:
        shapes = {name: tuple(own.shape[2:]) for name, own in fit.draws.items()}
        if shapes != space.shapes or not space.contains(fit.draws):
            return "its draws are impossible"
    if fit.posterior is not None:
        own = MeanField(fit.model).space
        if not (_has_shapes(fit.posterior, own) and own.contains(fit.posterior)):
            return "its posterior is impossible under its priors"
    shapes = {**space.shapes, PROFILE: (fit.n_components, len(points_of(fit.schema.columns)))}
    for name, (sd, lower, upper) in (fit.intervals or {}).items():
        if sd.shape != shapes[name] or (sd < 0).any() or (lower > upper).any():
            return "its intervals are impossible"
    if fit.covariance is not None and (
        fit.covariance.shape != 2 * space.shapes["coefficients"]
        or not fit.covariance.isfinite().all()
    ):
        return "the covariance of its coefficients is impossible"
    if fit.n_rows < 1 or not np.isfinite(fit.log_likelihood):
        return "its number of rows or its log-likelihood is impossible"
    return None


def _has_shapes(parameters: Parameters, space: Space) -> bool:
    return {name: tuple(value.shape) for name, value in parameters.items()} == space.shapes
