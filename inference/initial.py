"""The user's own initial values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.errors import InputError, suggestion
from mixzoo.inference.job import Job


def given_for(job: Job, n_components: int) -> Mapping[str, Any] | None:
    """The entry of ``init`` for this number of components."""
    if not job.settings.init:
        return None
    for entry in job.settings.init:
        value: Any = entry
        while isinstance(value, Mapping) and value:
            value = next(iter(value.values()))
        if hasattr(value, "__len__") and len(value) == n_components:
            return entry
    raise InputError(f"init has no values for {n_components} components; give one for each")


def with_given(job: Job, theta: Tensor, given: Mapping[str, Any]) -> Tensor:
    """Starts [S, K, P] with the given values in place of the random ones."""
    layout, n_components = job.layout, theta.shape[1]
    known = ["weights", *dict.fromkeys(p for family in layout.families for p in family.parameters)]
    for name in given.keys() - set(known):
        raise InputError(f"init has no {name!r}; {suggestion(name, known)}")
    theta = theta.clone()
    weights, thetas = layout.split(theta)
    if "weights" in given:
        weights[:] = layout.families[0].tensor(
            _numbers(given["weights"], "weights", (n_components,))
        )
    targets: dict[str, dict[str, Tensor]] = {name: {} for name in known}
    for family, group, part in zip(layout.families, job.schema.groups, thetas, strict=True):
        for name, values in zip(family.parameters, family.unpack(part), strict=True):
            targets[name] |= {column.name: values[:, :, d] for d, column in enumerate(group)}
    for name in given.keys() - {"weights"}:
        columns = [column.name for column in job.schema.columns if column.name in targets[name]]
        for column, values in _by_column(given[name], name, columns).items():
            if column not in columns:
                raise InputError(
                    f"init.{name} has no column {column!r}; {suggestion(column, columns)}"
                )
            target = targets[name][column]
            target[:] = layout.families[0].tensor(_numbers(values, name, target.shape[1:]))
    lower, upper = layout.bounds
    if ((theta < lower) | (theta > upper)).any():
        raise InputError("init has a value outside its range, such as a probability above 1")
    projected = layout.project(theta)
    if not ((projected - theta).abs()[..., upper == 1] < 0.011).all():
        raise InputError("in init, the weights and each item's probabilities must add up to 1")
    return projected


def _by_column(values: Any, name: str, columns: list[str]) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return {str(column): numbers for column, numbers in values.items()}
    if len(columns) == 1:
        return {columns[0]: values}
    if not hasattr(values, "__len__") or any(
        not hasattr(row, "__len__") or len(row) != len(columns) for row in values
    ):
        raise InputError(f"init.{name} needs {len(columns)} values, one a column, per component")
    return {column: [row[d] for row in values] for d, column in enumerate(columns)}


def _numbers(values: Any, name: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    try:
        numbers = np.asarray(values, dtype=np.float64).reshape(shape)
    except (ValueError, TypeError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(f"init.{name} must be numbers of shape {list(shape)}, components first")
    return numbers
