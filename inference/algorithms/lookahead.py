"""Thousands of plain steps at once, for tables so small that a step is nearly all overhead.

Further starts then cost little. So one step of a nudged copy for each parameter gives the step's
Jacobian J. If the first step moves by r, then t steps move by about (1 + J + ... + J^(t-1)) r, and
squaring J doubles t. One more step scores the end of each of those paths, and the best is taken.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.em import EM

_NUDGE, _LEAST_SCALE = 1e-6, 1e-3
_CLEAR_OF_SUBNORMALS = 1e-100  # which the powers of J would soon hold, and which are slow


class Lookahead:
    """From states [S, P] to the best place on the way that plain steps would take."""

    def __init__(self, algorithm: EM | CAVI) -> None:
        self.algorithm, self.space = replace(algorithm, dtype=torch.float64), algorithm.space
        data, size = algorithm.data, sum(self.space.sizes)
        of_step = algorithm.model.n_components * (data.n_patterns + 2 * data.feature_map.n_features)
        self._work = size * of_step + size**3 / 16  # for one start, in scores

    def is_due(self, cycle: int, n_starts: int) -> bool:
        is_cheap = n_starts * self._work < thresholds.MOST_LOOKAHEAD_WORK
        return is_cheap and cycle >= thresholds.FIRST_LOOKAHEAD

    def __call__(self, states: Tensor, tolerance: float) -> Tensor:
        space, here = self.space, states[:, None]
        nudges = _NUDGE * states.abs().clamp(min=_LEAST_SCALE)
        nudges = nudges.where(states + nudges < space.bounds[1], -nudges)
        following = self._step(torch.cat([here, here + nudges.diag_embed()], 1))[1]
        slopes = (following[:, 1:] - following[:, :1]) / nudges[..., None]  # J transposed [S, P, P]
        moves = [following[:, :1] - here]
        for _ in range(thresholds.LOOKAHEAD_DOUBLINGS):
            moves.append(moves[-1].baddbmm(moves[-1], slopes))
            slopes = slopes.bmm(slopes).add_(_CLEAR_OF_SUBNORMALS)
        ends = here + torch.cat(moves[1:], 1).nan_to_num_(0.0, 0.0, 0.0)
        ends = space.short_of_bounds(ends, here, thresholds.MOST_OF_THE_WAY)
        ends = space.flatten(self.algorithm.project(space.unflatten(ends)))
        # A straight path leaves a curved ridge, so each end is judged after a step back onto it.
        objectives, ends = self._step(self._step(ends)[1])
        best = objectives.nan_to_num(-math.inf, -math.inf).argmax(1)
        return ends.take_along_dim(best[:, None, None], 1)[:, 0]

    def _step(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The objectives [S, M] of states [S, M, P], and where each leads."""
        step = self.algorithm.step(self.space.unflatten(states.flatten(end_dim=1)))
        following = self.space.flatten(step.following)
        return step.objective.view(states.shape[:2]), following.view(states.shape)
