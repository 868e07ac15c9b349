"""The user's own initial values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.schema import Schema
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS
from mixzoo.models.membership.base import SHARES
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters

_ROUNDING = 0.011  # by which probabilities as people type them may miss a sum of 1


def given_for(
    init: Sequence[Mapping[str, Any]] | None, n_components: int
) -> Mapping[str, Any] | None:
    """The entry of ``init`` for this number of components."""
    if not init:
        return None
    for entry in init:
        if _most_components(entry) == n_components:
            return entry
    raise InputError(f"init has no values for {n_components} components; give one for each")


def _most_components(values: Any) -> int:
    """A parameter that all components share has only one value."""
    if isinstance(values, Mapping):
        return max(map(_most_components, values.values()), default=0)
    return len(values) if hasattr(values, "__len__") else 0


def with_given(
    model: MixtureModel, schema: Schema, starts: Parameters, given: Mapping[str, Any]
) -> Parameters:
    """The starts with the given values in place of the random ones."""
    starts, membership = {name: value.clone() for name, value in starts.items()}, model.membership
    of_z = [*model.overall.membership.priors, *membership.priors.keys() & {INITIAL, TRANSITIONS}]
    of_columns: dict[str, dict[str, Tensor]] = {}  # views [S, K, ...] by parameter and column
    for family in model.families:
        for name, values in family.own(starts).items():
            of_columns.setdefault(name, {}).update(
                zip(family.columns, values.unbind(2), strict=True)
            )
    for name, values in given.items():
        if name in of_z:
            targets = {name: (starts[name], values)}
        elif name in of_columns:
            columns = [column.name for column in schema.columns if column.name in of_columns[name]]
            by_column = _by_column(values, name, columns)
            for column in by_column.keys() - set(columns):
                raise InputError(
                    f"init.{name} has no column {column!r}; {suggestion(column, columns)}"
                )
            targets = {f"{name} of {c!r}": (of_columns[name][c], x) for c, x in by_column.items()}
        else:
            known = [*of_z, *of_columns]
            raise InputError(
                f"init has no {name!r}; {suggestion(name, known)}. To give the parameters of "
                "another family, name it in model.family"
            )
        for title, (target, own) in targets.items():
            target.copy_(membership.tensor(_numbers(own, title, target.shape[1:])))
    if not model.space.contains(starts):
        raise InputError("init has a value outside its range, such as a probability above 1")
    projected = model.project(starts)
    change = (model.space.flatten(projected) - model.space.flatten(starts)).abs()
    if not (change[:, model.space.bounds[1] == 1] < _ROUNDING).all():
        raise InputError("in init, the weights and each item's probabilities must add up to 1")
    if not (model.logit or (membership.keeps_shares and SHARES in given)):
        return projected
    from_shares = membership.with_shares(projected[SHARES])
    return {**projected, **{n: x for n, x in from_shares.items() if model.logit or n not in given}}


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
