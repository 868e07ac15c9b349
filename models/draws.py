"""Random components for many rows at once. Odds are [..., K, N], and need not add up to 1."""

from itertools import pairwise

import torch
from torch import Generator, Tensor


def tickets_for(odds: Tensor, generator: Generator) -> Tensor:
    """Uniform numbers [..., 1, N]."""
    return odds.new_empty(*odds.shape[:-2], 1, odds.shape[-1]).uniform_(generator=generator)


def chosen(odds: Tensor, tickets: Tensor) -> Tensor:
    """A component [..., N] for each ticket. It overwrites the ``odds``."""
    for before, own in pairwise(odds.unbind(-2)):  # twice as fast as cumsum along this axis
        own.add_(before)
    return odds[..., :-1, :].le_(tickets * odds[..., -1:, :]).sum(-2).long()


def tallies(odds: Tensor, counts: Tensor, generator: Generator) -> Tensor:
    """How many of each row's ``counts`` [N] fall in each component. It overwrites the ``odds``."""
    repeated = (counts > 1).nonzero()[:, 0]
    if 2 * len(repeated) > len(counts):
        return _multinomial(odds, counts, generator)
    places = repeated.expand(*odds.shape[:-1], -1)
    of_repeated = _multinomial(odds.gather(-1, places), counts[repeated], generator)
    z = chosen(odds, tickets_for(odds, generator)).unsqueeze(-2)
    return odds.zero_().scatter_(-2, z, 1.0).scatter_(-1, places, of_repeated)


def _multinomial(odds: Tensor, counts: Tensor, generator: Generator) -> Tensor:
    """Each component takes a binomial share of what those before it have left."""
    shares = (odds / odds.flip(-2).cumsum(-2).flip(-2)).double().unbind(-2)
    left, taken = counts.expand_as(shares[0]), []
    for share in shares[:-1]:
        taken.append(torch.binomial(left, share, generator))
        left = left - taken[-1]
    return torch.stack([*taken, left], -2).to(odds.dtype)
