"""Sequences on a device. The kernel scores their distinct rows, and the trellis does the rest."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from mixzoo.data.sequences.steps import Sequences
from mixzoo.models.batch import Batch, Expectation
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.gaps import Filled
from mixzoo.models.markov.chain import Chain, as_columns, as_table
from mixzoo.models.markov.lanes import Lanes
from mixzoo.models.markov.paths import paths
from mixzoo.models.markov.trellis import Counts, Trellis
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.precision import all_digits

# Far less likely than any transition, but clear of the slow subnormal numbers.
_LEAST_LOG_RATIO = {torch.float32: -40.0, torch.float64: -200.0}


class ChainFeatureMap(FeatureMap):
    """Coefficients and statistics go on past the features, with the chain's table of moves."""

    membership: Chain

    def n_statistics(self, n_components: int) -> int:
        return self.n_features + (1 + n_components) * self.membership.n_kinds

    def assemble(self, naturals: Sequence[Natural]) -> Tensor:
        constant, moves = naturals[0].eta.tensor_split([1], -1)
        return torch.cat([super().assemble([Natural(constant), *naturals[1:]]), moves], -1)

    def by_part(self, statistics: Tensor) -> list[Statistics]:
        of_rows, moves = statistics.tensor_split([self.n_features], -1)
        of_z, *of_cells = super().by_part(of_rows)
        return [of_z._replace(sums=torch.cat([of_z.sums, moves], -1)), *of_cells]


class _Emissions(NamedTuple):
    chances: Tensor  # [S, K, U + 1], over each row's greatest
    log_scale: Tensor  # [S, U]: the log of that
    moves: Tensor  # [S, 1 + K, K, G]
    filled: list[Filled]


class SequenceBatch(Batch):
    """Its ``table`` holds the distinct rows with their counts, and its length is in steps.

    Its methods take coefficients [S, K, F] for S sets of parameters.
    """

    feature_map: ChainFeatureMap

    def __init__(
        self, feature_map: ChainFeatureMap, sequences: Sequences, population: int | None = None
    ) -> None:
        super().__init__(feature_map, sequences.counted_rows, population)
        self.sequences = sequences

    def __len__(self) -> int:
        return self.sequences.n_steps

    @property
    def counted_once(self) -> "SequenceBatch":
        """Its likelihood has the sequences' frequencies in it."""
        return self

    @cached_property
    def repeated(self) -> bool:
        return False

    @property
    def is_summed_out(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        return super().nbytes + 40 * len(self)

    def scores_at_a_time(self, most: int) -> int:
        """The recursions keep only one time's steps in cache."""
        return 8 * most // len(self) if self.feature_map.device.type == "cpu" else most // len(self)

    @cached_property
    def lanes(self) -> Lanes:
        kinds = self.feature_map.membership.kinds(self.sequences)
        return Lanes(self.sequences, kinds, self.feature_map.device)

    def _emissions(self, coefficients: Tensor) -> _Emissions:
        of_rows, of_moves = coefficients.tensor_split([self.feature_map.n_features], -1)
        scores = self.scores(of_rows, filled := self.filled(of_rows))
        top = scores.amax(1, keepdim=True)
        chances = scores.sub_(top).clamp_(min=_LEAST_LOG_RATIO[scores.dtype]).exp_()
        moves = as_table(of_moves).clamp(min=_LEAST_LOG_RATIO[scores.dtype] / 2).exp()
        return _Emissions(pad(chances, (0, 1), value=1.0), top[:, 0], moves, filled)

    def trellis(self, coefficients: Tensor, likeliest: bool = False) -> Trellis:
        own = self._emissions(coefficients)
        return Trellis(self.lanes, own.chances, own.moves, likeliest)

    def expectation(
        self, coefficients: Tensor, counts: Tensor, generator: Generator | None = None
    ) -> Expectation:
        """With a ``generator``, the statistics are those of one draw of every copy's path."""
        if generator is not None and (self.sequences.frequency != 1).any():
            return self._copies.expectation(coefficients, counts, generator)
        own = self._emissions(coefficients)
        trellis = Trellis(self.lanes, own.chances, own.moves)
        with all_digits(coefficients):
            value = trellis.log_likelihood() + own.log_scale.double() @ self.counts
            found = trellis.counts() if generator is None else self._drawn(trellis, generator)
        sums = self.sums(found.of_rows[..., :-1], own.filled, generator)
        return Expectation(value, torch.cat([sums, as_columns(found.of_moves)], -1).double())

    @cached_property
    def _copies(self) -> "SequenceBatch":
        return SequenceBatch(self.feature_map, self.sequences.copies())

    def log_likelihoods(self, coefficients: Tensor) -> Tensor:
        """[S, T]: of each step's row, given those before it."""
        own = self._emissions(coefficients)
        totals = self.lanes.in_order(Trellis(self.lanes, own.chances, own.moves).forward.totals)
        return (
            totals[:, 0].log() + pad(own.log_scale + self.log_base, (0, 1))[:, self.lanes.steps.row]
        )

    def pairs(self, trellis: Trellis) -> Tensor:
        """[S, K, K, T]: the chances of the states before and at each step."""
        filtered, steps = self.lanes.in_order(trellis.forward.filtered), self.lanes.steps
        ways = filtered.roll(1, -1)[:, :, None] * trellis.moves[:, 1:][..., steps.kind]
        return ways.div_(ways.sum(1, keepdim=True)).mul_(trellis.smoothed()[:, None])

    def _drawn(self, trellis: Trellis, generator: Generator) -> Counts:
        z, steps = paths(trellis, generator), self.lanes.steps
        (_, size, n_rows), n_kinds = trellis.emissions.shape, trellis.moves.shape[-1]
        origin = (1 + z.roll(1, 1)).masked_fill_(steps.is_first, 0)

        def tallied(like: Tensor, places: Tensor) -> Tensor:
            totals = like.new_zeros(len(like), like[0].numel())
            return totals.scatter_add_(1, places, like.new_ones(()).expand_as(places)).view(
                like.shape
            )

        of_rows = tallied(trellis.emissions, z * n_rows + steps.row)
        return Counts(of_rows, tallied(trellis.moves, (origin * size + z) * n_kinds + steps.kind))
