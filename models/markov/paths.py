"""Whole paths, chosen backwards: each state by its filtered chances and the move it makes."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from mixzoo.models.draws import chosen, tickets_for
from mixzoo.models.markov.lanes import followed
from mixzoo.models.markov.trellis import Trellis


def paths(trellis: Trellis, generator: Generator | None = None) -> Tensor:
    """The states [S, T]: a draw or, from a trellis of the likeliest, Viterbi's path.

    The state after a piece is not yet known, so a piece has a path for each of those M = K. If no
    sequence is cut, M is 1.
    """
    lanes, filtered = trellis.lanes, trellis.forward.filtered
    n_starts, _, size, n_kinds = trellis.moves.shape
    # [S, 1, from, (to, kind)]. A sequence's last step goes to a further state, from any alike.
    moves = pad(trellis.moves[:, None, 1:].flatten(-2), (0, n_kinds), value=1.0)
    width = size if lanes.is_cut else 1
    states = torch.arange(width, device=moves.device)[:, None].repeat(n_starts, 1, len(lanes.piece))
    moves, by_time = moves.expand(-1, width, -1, -1), []
    for own, (is_last, kind) in zip(reversed(filtered), reversed(lanes.exits), strict=True):
        following = states[..., : own.shape[-1]]  # [S, M, lanes]
        move = following.masked_fill(is_last, size).mul_(n_kinds).add_(kind)
        odds = moves.gather(-1, move[:, :, None].expand(-1, -1, size, -1)).mul_(own[:, None])
        if generator is None:
            by_time.append(odds.max(2).indices)
        else:
            by_time.append(chosen(odds, tickets_for(own, generator)[:, None]))
        following.copy_(by_time[-1])
    if lanes.is_cut:
        firsts = followed(states.mT[:, lanes.lane].flip(1)).flip(1)  # [S, P], by piece
        after = firsts.roll(-1, 1)[:, None, lanes.piece]
        by_time = [own.gather(1, after[..., : own.shape[-1]]) for own in by_time]
    return lanes.in_order(by_time[::-1])[:, 0]
