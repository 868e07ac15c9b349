"""Slips in a family or its prior, named before the fit and not as a traceback within it."""

import inspect
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.data.errors import InputError
from mixzoo.models.spaces import limits

if TYPE_CHECKING:
    from mixzoo.models.families.base import Family


def _probe(family: "Family") -> Distribution:
    """The distribution [3, 1] at typical parameters, and on both sides of them."""
    free = family.tensor([-2.0, 0.0, 2.0]).view(3, 1, 1).expand(-1, -1, family.unconstrained.width)
    return family.distribution(**family.unconstrained.constrained(free))


def check_distribution(family: "Family") -> None:
    subject = f"the distribution of the {family.name} family"
    try:
        inspect.signature(family.distribution).bind(**family.priors)
    except TypeError:
        names = ", ".join(family.priors)
        raise InputError(f"{subject} must take what its prior names: {names}") from None
    try:
        cells = _probe(family)
    except ValueError as error:
        raise InputError(
            f"the prior of the {family.name} family allows values that its distribution "
            f"refuses: {str(error).splitlines()[0].rstrip(':')}"
        ) from error
    if not isinstance(cells, Distribution) or (cells.batch_shape, cells.event_shape) != (
        (3, 1),
        (),
    ):
        raise InputError(
            f"{subject} must return the Pyro distribution of single values, in the shape of its "
            "parameters: without to_event, and without a tensor of its own for the columns"
        )
    ends = limits(cells.support) if cells.support is not None else ()
    if any(isinstance(end, Tensor) and len(end.unique()) > 1 for end in ends):
        raise InputError(f"in {subject}, the range of values must not depend on the parameters")


def check_exposure(family: "Family") -> None:
    if "exposure" not in inspect.signature(family.distribution).parameters:
        raise InputError(
            f"the {family.name} family takes no exposure; give its distribution the argument "
            "exposure=1.0, or name only other columns in data.exposure"
        )


def impossible(family: "Family", values: Tensor) -> Tensor:
    """Which values [F] are outside the support, or on an edge with no finite density."""
    cells = _probe(family)
    if cells.support is not None and not (inside := cells.support.check(values)).all():
        outside: Tensor = ~inside.reshape(-1, len(values)).all(0)
        return outside
    log_density: Tensor = cells.log_prob(values)
    return log_density.isposinf().any(0) | ~log_density.isfinite().any(0)


@torch.enable_grad()
def check_in_use(family: "Family", key: str) -> None:
    """A number is in use if its gradient reaches a prior that the user did not replace."""
    marked = {
        k: family.constants[k].clone().requires_grad_(k == key) for k in family.prior_defaults()
    }
    with family.device:
        priors, typical = family.prior(**marked), family.typical()
    kept = priors.keys() - family.replaced.keys()
    if not any(priors[name].log_prob(typical[name]).requires_grad for name in kept):
        raise InputError(
            f"{key!r} of the {family.name} prior has no effect beside the distribution of "
            f"{next(iter(family.replaced))!r}; give one or the other"
        )
