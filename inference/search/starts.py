"""How many starts a fit gets, and where they are."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mixzoo.data.schema import Schema
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import Stream, random_stream
from mixzoo.inference.search.growth import Clusters, Grower, GrowthRows, agreed, growth_rows
from mixzoo.inference.search.initial import given_for, with_given
from mixzoo.inference.search.ranking import lucky_gain
from mixzoo.inference.search.spectral import rare_blocks
from mixzoo.inference.settings import Method, Settings
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import EMPTY
from mixzoo.models.seeding import PILOT_ROWS, Seeder
from mixzoo.models.spaces import Parameters, n_components_of, stacked, unstacked


def seeder_for(data: Dataset, seed: int) -> Seeder:
    """It serves any number of components."""
    pilot = data.patterns.draw(PILOT_ROWS, random_stream(seed, Stream.PILOT))
    return Seeder(data.feature_map, pilot)


def padded(model: MixtureModel, own: Parameters, order: Tensor, shares: Tensor) -> Parameters:
    """The components in this order, then copies of the first. Those past ``shares`` are empty."""
    order = torch.cat([order, order[:1].expand(model.n_components - len(order))])
    shares = pad(shares, (0, model.n_components - len(shares)))
    return model.with_shares(model.space.take(own, order), shares)


class Effort(NamedTuple):
    wave_size: int  # random starts
    n_waves: int = 1  # at most,
    n_repeats: int = 1  # until the best optimum was found this often


class Starts:
    """Waves of random starts, and the starts that grow from a fit.

    ``related`` are the estimates of other fits to the same data, with any number of components.
    With ``only_related``, there are no other starts.
    """

    def __init__(
        self,
        model: MixtureModel,
        schema: Schema,
        data: Dataset,
        settings: Settings,
        method: Method,
        related: Sequence[Parameters] = (),
        only_related: bool = False,
    ) -> None:
        self.model, self.schema, self.data, self.seed = model, schema, data, settings.seed
        self.given = given_for(settings.init, model.n_components)
        self._seeder, self._n_drawn = seeder_for(data, settings.seed), 0
        self.is_auto = settings.n_init == "auto"
        if settings.n_init != "auto":
            plan = Effort(settings.n_init)
        elif model.n_components == 1 or self.given:
            plan = Effort(1)
        elif self._are_rare:  # where more random starts don't help
            plan = Effort(*thresholds.AUTO_STARTS[-1][1])
        else:
            sample = data.for_search
            work = sample.n_cells + thresholds.CELLS_PER_PATTERN * sample.n_patterns
            work += thresholds.CELLS_PER_TABULATED * sum(sample.feature_map.n_tabulated.values())
            work *= model.n_components
            plan = next(Effort(*own) for most, own in thresholds.AUTO_STARTS if work < most)
        self.wave_size, self.n_waves, self.n_repeats = plan
        self.can_grow = self.wave_size > 1 and model.n_components > 1 and not self.given
        moved = [{name: x.to(model.device) for name, x in own.items()} for own in related]
        self.related: Sequence[Parameters] = () if self.given or model.n_components == 1 else moved
        self.only_related = only_related and bool(self.related)
        # A component never lowers the likelihood, so only a prior can have it empty.
        self.can_thin = self.can_grow and method != "em"
        self._leaves_empty = self.can_thin and model.membership.leaves_empty

    def draw(self, n_starts: int) -> Parameters:
        """Random starts, but for the values that the user gave."""
        starts = self._seeder.draw(n_starts, self.model.n_components, self._rng(Stream.STARTS))
        starts = self.data.workers.agreed(starts)
        if self.given:
            return with_given(self.model, self.schema, starts, self.given)
        if self._are_rare:
            starts = {name: own.clone() for name, own in starts.items()}
            for place in range(0, n_starts, 2):
                grower = self._grower()
                own = self._start_at(grower.spectral(self.model.n_components), grower)
                for name, value in own.items():
                    starts[name][place] = value[0]
        return starts

    def ahead(self, starts: Parameters) -> Parameters:
        """On many rows, the starts after a climb on a sample, where a step costs far less."""
        if (sample := self._head_start_rows) is None:
            return starts
        em = EM(self.model, sample, sample.precision_for(self.wave_size * self.model.n_components))
        tolerance = thresholds.HEAD_START_TOLERANCE * self.model.n_parameters * sample.row_weight
        stopping = Stopping(tolerance, thresholds.MOST_HEAD_START_STEPS, record=False)
        with torch.no_grad():
            ends = ascend(em, starts, stopping).states
            statistics = sample.e_step(em.coefficients(ends), em.dtype).statistics  # [S, K, F]
            # What a component never met in the sample must not become impossible for it.
            mean_row = statistics.sum(1, keepdim=True) / self.data.patterns.n_rows
            blended = statistics + sample.row_weight * mean_row
            return self.data.workers.agreed(sample.feature_map.maximize(blended, ends))

    @cached_property
    def _head_start_rows(self) -> Dataset | None:
        data, size = self.data.for_search, self.model.n_components
        n_rows = max(thresholds.HEAD_START_ROWS, thresholds.HEAD_START_ROWS_PER_COMPONENT * size)
        is_large = data.n_patterns >= thresholds.HEAD_START_TIMES * n_rows
        suits = size > 1 and not self._are_rare and not self.model.logit
        return data.sample(n_rows) if is_large and suits else None

    def for_all_rows(self, start: Parameters) -> Parameters:
        """After a search on a sample, whose fit rules out the rare events that it didn't hold."""
        if not self._are_rare:
            return start
        grower = self._grower()
        return self._start_at(grower.smoothed(unstacked(start)), grower)

    @cached_property
    def _are_rare(self) -> bool:
        rows = next(iter(self.data.patterns))
        if self.model.n_components == 1 or not rare_blocks(self.model.families, rows):
            return False  # which is quick to tell
        return self.data.workers.first(self._growth_rows.spectrum is not None)

    def regrown(self, parameters: Parameters) -> Parameters:
        """A start that grows from these parameters, which may have fewer components."""
        grower = self._grower()
        return self._start_at(grower.regrown(parameters, self.model.n_components), grower)

    def crossed(self, one: Parameters, other: Parameters) -> Parameters:
        """A start that takes the components of two optima, and merges them down."""
        grower = self._grower()
        both = grower.at(self.model.space.joined(one, other))
        both = grower.settled(both, thresholds.GROWTH_STEPS)
        return self._start_at(grower.merged(both, self.model.n_components), grower)

    @property
    def same_size(self) -> Parameters | None:
        """The start from a related fit with as many components, if all are meant to be used."""
        alike = (own for own in self.related if n_components_of(own) == self.model.n_components)
        return None if self._leaves_empty else next(map(self.inherited, alike), None)

    def inherited(self, parameters: Parameters) -> Parameters:
        """The start that a related fit gives."""
        if (size := n_components_of(parameters)) == self.model.n_components:
            return stacked(self.model.completed(parameters))
        if size < self.model.n_components and not self.only_related:
            return self.regrown(parameters)
        grower = self._grower()
        return self._start_at(grower.merged(grower.at(parameters), self.model.n_components), grower)

    def thinned(self, parameters: Parameters) -> Parameters | None:
        """A start that leaves one more component empty, if one might not be worth its prior."""
        grower = self._grower()
        has_rows = grower.at(parameters).n_rows * self.data.patterns.n_rows > EMPTY * grower.n_rows
        used = grower.at(self.model.space.take(parameters, has_rows))
        most_loss = thresholds.THINNING_PRICES * grower.price_of_component
        fewer = grower.merged(used, max(1, used.size - 1), most_loss)
        if self.data.workers.first(fewer is used):
            return None
        return self._start_at(fewer, grower)

    def has_spare(self, parameters: Parameters) -> bool:
        """Whether some component adds no more to the likelihood than overfitting could."""
        if self.model.membership.paired:  # rows alone don't show what a chain's states are worth
            return False
        grower = self._grower()
        least = float(grower.removals(grower.at(parameters)).loss.min())
        return self.data.workers.first(least < lucky_gain(self.model, self.data.patterns.n_rows))

    def have_same_clusters(self, one: Parameters, other: Parameters) -> bool:
        """Whether each component of either holds nearly the same rows as one of the other."""
        grower = self._grower()
        first, second = (
            normalize(grower.at(own).responsibilities.double(), dim=1) for own in (one, other)
        )
        cosines = first @ second.T  # [K, K]
        least = float(torch.cat([cosines.amax(0), cosines.amax(1)]).min())
        return self.data.workers.first(least > thresholds.SAME_CLUSTER)

    def _grower(self) -> Grower:
        return Grower(self.model, self._growth_rows, self._rng(Stream.GROWTH))

    @cached_property
    def _growth_rows(self) -> GrowthRows:
        return growth_rows(self.data.for_search, self.model.n_components)

    def _start_at(self, clusters: Clusters, grower: Grower) -> Parameters:
        """With the largest component first, and with empty ones to make up the number."""
        clusters = grower.pruned(clusters) if self._leaves_empty else clusters
        order = clusters.n_rows.argsort(descending=True, stable=True)
        shares = clusters.n_rows[order] / grower.n_rows
        start = padded(self.model, clusters.parameters, order, shares)
        return stacked(agreed(start, self.data))

    def _rng(self, stream: Stream) -> np.random.Generator:
        self._n_drawn += 1
        return random_stream(self.seed, stream, self.model.n_components, self._n_drawn - 1)
