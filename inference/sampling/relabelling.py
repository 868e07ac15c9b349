"""Undo label switching: number each draw's components as the fit that the chains began at does.

A draw's components are matched to the fit's by how well each explains the rows of each.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.spaces import Parameters, stacked

_NUMBERS = 1 << 22  # coefficients at a time
_TIE = 1e-6  # of a row; so the fit's empty components take the rest in order of falling weight


def affinities(coefficients: Tensor, statistics: Tensor) -> Tensor:
    """[..., j, k]: the log-probability of the rows of the fit's component j under a draw's k."""
    by_rank = torch.arange(len(statistics), 0, -1, device=statistics.device)[:, None]
    typical_row = statistics.sum(0) / statistics[:, 0].sum()
    return (statistics + _TIE * by_rank * typical_row) @ coefficients.mT


def numbered_as(estimate: Parameters, draws: Parameters, data: Dataset) -> Parameters:
    """Draws [C, T, K, ...] in the numbering of an estimate, as one chain."""
    feature_map = data.feature_map
    statistics = data.e_step(feature_map.coefficients(stacked(estimate))).statistics[0]
    pooled = {name: own.flatten(end_dim=1) for name, own in draws.items()}
    size, pieces = max(1, _NUMBERS // statistics.numel()), []
    for first in range(0, len(next(iter(pooled.values()))), size):
        some = {n: own[first : first + size].to(feature_map.device) for n, own in pooled.items()}
        pieces.append(affinities(feature_map.coefficients(some), statistics).cpu())
    return stacked(relabelled(pooled, torch.cat(pieces)))


def relabelled(draws: Parameters, affinity: Tensor) -> dict[str, Tensor]:
    """The draws [M, K, ...] with their components in the order of most ``affinity`` [M, K, K]."""
    n_draws, size = affinity.shape[:2]
    order = torch.arange(size, device="cpu").repeat(n_draws, 1)
    scores = affinity.nan_to_num(-1e100, 1e100, -1e100).cpu()
    for draw in (scores.argmax(2) != order).any(1).nonzero()[:, 0].tolist():
        order[draw] = torch.from_numpy(linear_sum_assignment(scores[draw].numpy(), True)[1])
    order = order.to(affinity.device)
    each = torch.arange(n_draws, device=affinity.device)[:, None]
    return {name: value[each, order] for name, value in draws.items()}
