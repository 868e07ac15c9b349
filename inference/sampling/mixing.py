"""R-hat and the bulk effective sample size, as Vehtari and others (2021) define them."""

from typing import NamedTuple

import torch
from pyro.ops.stats import effective_sample_size, gelman_rubin
from torch import Tensor

_AT_A_TIME = 256  # parameters


class Mixing(NamedTuple):
    r_hat: Tensor  # [P]
    ess: Tensor


def mixing_of(draws: Tensor) -> Mixing:
    """Of the draws [C, T, P]. A parameter that can't vary has mixed perfectly."""
    pieces = [_mixing_of(_halves(own)) for own in draws.split(_AT_A_TIME, dim=-1)]
    return Mixing(*map(torch.cat, zip(*pieces, strict=True)))


def slowest(draws: Tensor, count: int) -> Tensor:
    """The places of the parameters that seem to mix worst, by a quick measure."""
    r_hat: Tensor = gelman_rubin(_halves(draws)).nan_to_num(0.0)
    return r_hat.argsort(descending=True)[:count]


def _halves(draws: Tensor) -> Tensor:
    """Each chain as two, so that a drift within it shows as a difference between them."""
    half = draws.shape[1] // 2
    return torch.cat([draws[:, :half], draws[:, -half:]])


def _mixing_of(draws: Tensor) -> Mixing:
    flat = draws.flatten(end_dim=1).T.contiguous()  # [P, C * T]
    low, high = flat.aminmax(dim=1)
    distances = (flat - flat.median(1, keepdim=True).values).abs()
    bulk, spread = (_normal_scores(own).T.view_as(draws) for own in (flat, distances))
    r_hat = torch.fmax(gelman_rubin(bulk), gelman_rubin(spread))
    with draws.device:  # Pyro makes tensors on the default device
        ess = effective_sample_size(bulk)
    # For a few draws that alternate, the estimate can be negative or far past their number.
    ess = ess.where(ess > 0, flat.shape[1]).clamp(max=2 * flat.shape[1])
    return Mixing(r_hat.where(high > low, 1.0), ess.where(high > low, flat.shape[1]))


def _normal_scores(values: Tensor) -> Tensor:
    """Each row's values replaced by the normal quantiles of their ranks. Ties share a rank."""
    ordered, order = values.sort(1)
    below, through = (torch.searchsorted(ordered, ordered, right=side) for side in (False, True))
    ranks = (below + through + 1).double() / 2
    scores: Tensor = torch.special.ndtri((ranks - 0.375) / (values.shape[1] + 0.25))
    return torch.empty_like(values).scatter_(1, order, scores)
