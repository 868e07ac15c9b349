"""Pyro distributions as priors: on the model's device, checked, and as plain data."""

import copy
import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints
from torch.distributions.constraints import Constraint

from mixzoo.data.errors import InputError, suggestion
from mixzoo.models.spaces import is_simplex, limits

_KEYS = {"distribution": (dist, Distribution), "transform": (dist.transforms, Transform)}


def moved[T](value: T, device: torch.device) -> T:
    """A copy of a distribution with all its numbers in double precision on the device."""
    found: Any = value
    if isinstance(value, Tensor):
        dtype = torch.float64 if value.is_floating_point() else None
        found = value.detach().to(device, dtype, copy=True)
    elif type(value) in (list, tuple):
        found = type(value)(moved(item, device) for item in found)  # type: ignore[call-arg]
    elif isinstance(value, Distribution | Transform):
        found = copy.copy(value)
        vars(found).update({key: moved(item, device) for key, item in vars(found).items()})
    return found  # type: ignore[no-any-return]


def checked_support(prior: Any, where: str, within: Constraint | None = None) -> Constraint:
    """The support of a prior that is sound, and that stays ``within`` its parameter's."""
    if not isinstance(prior, Distribution) or prior.support is None or prior.support.is_discrete:
        raise InputError(f"{where} must be a continuous Pyro distribution")
    for name, constraint in prior.arg_constraints.items():
        value = vars(prior).get(name, getattr(prior, name, None))
        if not isinstance(value, Tensor) or constraints.is_dependent(constraint):
            continue
        if not bool(constraint.check(value).all() & value.isfinite().all()):
            raise unsound(where)
    ends = [
        torch.as_tensor(end, dtype=torch.float64, device="cpu").unique()
        for end in limits(prior.support)
    ]
    if any(len(end) > 1 for end in ends):
        raise InputError(f"{where} must have the same bounds for every component and column")
    low, high = map(float, ends)
    if within is not None:
        least, most = map(float, limits(within))
        alike = is_simplex(within) == is_simplex(prior.support)
        if low < least or high > most or not alike:
            raise InputError(f"{where} allows values that the parameter can't take")
    support: Constraint = prior.support
    if not any(isinstance(end, Tensor) for end in limits(support)):
        return support
    if math.isfinite(high - low):  # the same bounds, as plain numbers
        support = constraints.interval(low, high)
    else:
        support = constraints.greater_than(low) if high == math.inf else constraints.less_than(high)
    return constraints.independent(support, len(prior.event_shape))


def unsound(where: str) -> InputError:
    return InputError(f"{where} has a number out of range; all but locations must be positive")


def is_distribution(value: Any) -> bool:
    """Whether a setting is a distribution, or describes one."""
    return isinstance(value, Distribution) or (
        isinstance(value, Mapping) and "distribution" in value
    )


def from_data(described: Any) -> Any:
    """The distribution that a config or a saved model describes. Only Pyro's own can be named."""
    if isinstance(described, list) and any(isinstance(item, Mapping) for item in described):
        return [from_data(item) for item in described]
    if not isinstance(described, Mapping):
        numbers = isinstance(described, list | float | int) and not isinstance(described, bool)
        return torch.tensor(described, dtype=torch.float64, device="cpu") if numbers else described
    key = "distribution" if "distribution" in described else "transform"
    (module, base), name = _KEYS[key], str(described.get(key))
    classes = {n: c for n, c in vars(module).items() if isinstance(c, type) and issubclass(c, base)}
    if name not in classes:
        raise InputError(f"Pyro has no {key} {name!r}; {suggestion(name, classes)}")
    try:
        # The numbers of dimensions are no tensors.
        arguments = {
            k: v if k.endswith(("_ndims", "_dim")) else from_data(v)
            for k, v in described.items()
            if k != key
        }
        return classes[name](**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the prior {name} can't be made: {' '.join(str(error).split())}"
        ) from None


def to_data(value: Any) -> Any:
    """The inverse of :func:`from_data`."""
    if isinstance(value, list):
        return [to_data(item) for item in value]
    if not isinstance(value, Distribution | Transform):
        return value.tolist() if isinstance(value, Tensor) else value
    key = "distribution" if isinstance(value, Distribution) else "transform"
    name = type(value).__name__
    wanted = list(inspect.signature(type(value).__init__).parameters.values())[1:]
    stored = {"base_distribution": "base_dist"}
    # Of probs and logits, a distribution takes only one.
    optional = vars(value).keys() - {"logits" if "probs" in vars(value) else ""}
    described = {key: name} | {
        p.name: to_data(getattr(value, stored.get(p.name, p.name), None))
        for p in wanted
        if p.kind == p.POSITIONAL_OR_KEYWORD and (p.default is p.empty or p.name in optional)
    }
    with suppress(InputError):
        if isinstance(from_data(described), type(value)):
            return described
    raise InputError(
        f"a prior with a {name} can't be saved, for Pyro can't make it from numbers; return it "
        "from the prior method of a family of your own, and pass that family to load"
    )
