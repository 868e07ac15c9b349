"""BFGS on the objective itself, for starts that plain steps move only slowly.

Where components overlap, the optimum lies along a flat and curved ridge, which EM and CAVI need
thousands of steps to follow. That hurts most in families whose steps have no closed form.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import transform_to

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.execution.workers import ALONE
from mixzoo.models.spaces import Parameters

Slope = Callable[[Tensor], tuple[Tensor, Tensor]]  # points [S, P] to their values and gradients
_NUDGE, _FARTHEST = 1e-5, 30.0


class QuasiNewton:
    """From states [S, P] to where BFGS leads on their unconstrained scale."""

    def __init__(self, algorithm: EM | CAVI) -> None:
        # The rows are few, so each worker takes them all, and none waits on another's loop.
        data, self._workers = algorithm.data, algorithm.data.workers
        self._data = data if self._workers.count == 1 else replace(data, workers=ALONE)
        self.algorithm, self.space = algorithm, algorithm.space
        self.links = {name: transform_to(own) for name, own in self.space.supports.items()}

    def is_due(self, cycle: int, n_starts: int) -> bool:
        since = cycle - thresholds.FIRST_LEAP
        return since >= 0 and not since % thresholds.LEAP_EVERY

    def __call__(self, states: Tensor, tolerance: float) -> Tensor:
        with torch.inference_mode(False):
            named = self.space.unflatten(states.clone()).items()
            free = self.space.flatten({name: self.links[name].inv(own) for name, own in named})
            free = bfgs(self._slope, free.nan_to_num().clamp(-_FARTHEST, _FARTHEST), tolerance)
            free = self._workers.agreed({"free": free})["free"]
            return self.space.flatten(self.algorithm.project(self._state(free)))

    def _state(self, free: Tensor) -> Parameters:
        named = self.space.unflatten(free.clamp(-_FARTHEST, _FARTHEST)).items()
        return {name: self.links[name](own) for name, own in named}

    @torch.enable_grad()
    def _slope(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """By Fisher's identity, the gradient is that of Q with the statistics held fixed."""
        algorithm, free = self.algorithm, free.detach().requires_grad_()
        state = self._state(free)
        coefficients, penalty = algorithm.coefficients(state), algorithm.penalty(state)
        value, statistics = self._data.e_step(coefficients.detach())
        bound = (coefficients * statistics).sum((-1, -2)) - penalty
        (gradient,) = torch.autograd.grad(bound.sum(), free)
        return (value - penalty).detach(), gradient.nan_to_num(0.0, 0.0, 0.0)


def bfgs(slope: Slope, points: Tensor, tolerance: float) -> Tensor:
    """Climb from each of the ``points`` [S, P] until a further step promises too little."""
    value, gradient = slope(points)
    inverse, reach = _inverse_curvature(slope, points, gradient), torch.ones_like(value)
    ends, climbing = points.clone(), torch.arange(len(points), device=points.device)
    for _ in range(thresholds.MOST_BFGS_STEPS):
        direction = (inverse @ gradient[..., None])[..., 0]
        hopeful = reach * (direction * gradient).sum(1) > thresholds.BFGS_TOLERANCE * tolerance
        if not hopeful.all():
            ends[climbing] = points
            each = climbing, points, value, gradient, inverse, reach, direction
            climbing, points, value, gradient, inverse, reach, direction = (
                x[hopeful] for x in each
            )
            if not len(climbing):
                break
        longest = direction.abs().amax(1) / thresholds.LONGEST_BFGS_STEP
        step = direction * (reach / longest.clamp(min=1))[:, None]
        new_value, new_gradient = slope(points + step)
        gained = new_value > value
        updated = _updated(inverse, step, gradient - new_gradient)
        inverse = updated.where(gained[:, None, None], inverse)
        points = (points + step).where(gained[:, None], points)
        gradient = new_gradient.where(gained[:, None], gradient)
        value = new_value.where(gained, value)
        reach = (4 * reach).clamp(max=1).where(gained, reach / 3)  # the share of a step to try
    ends[climbing] = points
    return ends


def _inverse_curvature(slope: Slope, points: Tensor, gradient: Tensor) -> Tensor:
    """[S, P, P], by finite differences, and with every direction taken as downward."""
    size = points.shape[1]
    nudged = points[:, None] + _NUDGE * torch.eye(size, dtype=points.dtype, device=points.device)
    hessian = (
        slope(nudged.flatten(end_dim=1))[1].view(-1, size, size) - gradient[:, None]
    ) / _NUDGE
    values, vectors = torch.linalg.eigh(hessian + hessian.mT)
    curvatures = (values.abs() / 2).clamp(min=thresholds.LEAST_CURVATURE)
    inverse: Tensor = (vectors / curvatures[:, None]) @ vectors.mT
    return inverse


def _updated(inverse: Tensor, step: Tensor, fall: Tensor) -> Tensor:
    """BFGS's update, from a step [S, P] and the gradient's fall along it."""
    step, fall = step[..., None], fall[..., None]
    bend, moved = step.mT @ fall, inverse @ fall
    half = (step * (1 + fall.mT @ moved / bend) / 2 - moved) @ step.mT / bend
    # Where the objective curves upwards, all that is known is that the step could be longer.
    longer = step @ step.mT / (step.mT @ torch.linalg.solve_ex(inverse, step)[0])
    return inverse + (half + half.mT).where(bend > 0, longer).nan_to_num(0.0, 0.0, 0.0)
