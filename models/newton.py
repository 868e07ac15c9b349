"""Newton's method on many small problems at once, for whatever has no closed form.

The problems are independent, one for each component and column, and each has W unknowns. So W
backward passes give every Hessian.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_STEP_SIZES, _ROUNDING = (1.0, 0.25, 0.03), 1e-12
_LONGEST_LOG_STEP = 2.0


def gradient(objectives: Tensor, free: Tensor) -> Tensor:
    """[..., W], with its graph."""
    return _derivative(objectives.sum(), free, create_graph=True)


def hessian(gradient: Tensor, free: Tensor) -> Tensor:
    """[..., W, W], from a ``gradient`` [..., W] that has its graph."""
    rows = [_derivative(own.sum(), free) for own in gradient.unbind(-1)]
    return torch.stack(rows, dim=-1) if rows else gradient.detach()[..., None]


def jacobian(output: Tensor, free: Tensor) -> Tensor:
    """[W, *output shape]: each number's derivatives by the unknowns of its own problem."""
    probe = torch.zeros_like(output, requires_grad=True)
    back = gradient(output * probe, free)
    rows = [_derivative(own.sum(), probe) for own in back.unbind(-1)]
    return torch.stack(rows) if rows else output.new_zeros(0, *output.shape)


def along(output: Tensor, moves: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The derivative of ``output`` when each of these inputs moves in the direction beside it."""
    probe = torch.zeros_like(output, requires_grad=True)
    parts = [(gradient(output * probe, own) * direction).sum() for own, direction in moves]
    return _derivative(torch.stack(parts).sum(), probe)


def _derivative(total: Tensor, by: Tensor, create_graph: bool = False) -> Tensor:
    if not total.requires_grad:
        return torch.zeros_like(by)
    return torch.autograd.grad(
        total, by, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )[0]


def uphill(gradient: Tensor, curvature: Tensor) -> Tensor:
    """Newton's step [..., W], turned uphill where the ``curvature`` has the wrong sign."""
    scale = curvature.diagonal(dim1=-2, dim2=-1).abs().clamp(min=1e-200).rsqrt()
    scaled = (curvature * scale[..., None] * scale[..., None, :]).nan_to_num().clamp(-1e6, 1e6)
    values, vectors = torch.linalg.eigh(scaled)
    along = (gradient * scale)[..., None, :] @ vectors
    along = along / values.abs().clamp(min=1e-9)[..., None, :]
    step: Tensor = ((along @ vectors.mT)[..., 0, :] * scale).nan_to_num(0.0, 0.0, 0.0)
    return step


def shortened(step: Tensor, is_log: Tensor) -> Tensor:
    """The step [..., W] in the same direction, but never far on a log or logit scale."""
    longest = torch.nn.functional.pad(step.abs() * is_log, (0, 1)).amax(-1, keepdim=True)
    return step / (longest / _LONGEST_LOG_STEP).clamp(min=1)


def best(candidates: Sequence[Tensor], values: Tensor) -> list[Tensor]:
    """For each problem, the candidates [C, ..., W] at which ``values`` [C, ...] is highest."""
    # Along the first axis, max is several times as fast as argmax.
    place = values.nan_to_num(-math.inf).max(0, keepdim=True).indices[..., None]
    return [own.take_along_dim(place, dim=0)[0] for own in candidates]


@torch.no_grad()
def line_search(
    start: Tensor, value: Tensor, steps: Sequence[Tensor], value_at: Callable[[Tensor], Tensor]
) -> Tensor:
    """The best of ``start`` [..., W], whose objective is ``value``, and the steps from it.

    Shorter steps are tried only while some problem has found none that doesn't lose.
    """
    points, values = start[None], value[None]
    for size in _STEP_SIZES:
        tried = torch.stack([start + size * step for step in steps])
        points, values = torch.cat([points, tried]), torch.cat([values, value_at(tried)])
        if (values[1:] >= value - _ROUNDING * value.abs()).any(0).all():
            break
    return best([points], values)[0]
