"""How many starts a fit gets, and where they are."""

import numpy as np
import torch

from mixzoo.data.schema import Schema
from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import Stream, random_stream
from mixzoo.inference.search.initial import given_for, with_given
from mixzoo.inference.settings import Settings
from mixzoo.models.batch import Batch
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.seeding import PILOT_ROWS, Seeder
from mixzoo.models.spaces import Parameters, stacked


def seeder_for(data: Dataset, seed: int) -> Seeder:
    """It serves any number of components."""
    pilot, own = data.patterns.draw(PILOT_ROWS, random_stream(seed, Stream.PILOT)), data.feature_map
    return Seeder(Batch(FeatureMap(own.membership, own.families, [pilot]), pilot))


class Starts:
    """``n_first`` are drawn at first, and more up to ``cap`` while the best is in doubt."""

    def __init__(
        self, model: MixtureModel, schema: Schema, data: Dataset, settings: Settings
    ) -> None:
        self.model, self.schema, self.data, self.seed = model, schema, data, settings.seed
        self.given = given_for(settings.init, model.n_components)
        self._seeder, self._n_waves = seeder_for(data, settings.seed), 0
        if settings.n_init != "auto":
            self.n_first = self.cap = settings.n_init
        elif model.n_components == 1 or self.given:
            self.n_first = self.cap = 1
        else:
            sample = data.for_search
            work = sample.n_cells + thresholds.CELLS_PER_PATTERN * sample.patterns.n_patterns
            work += thresholds.CELLS_PER_TABULATED * sum(sample.feature_map.n_tabulated.values())
            work *= model.n_components
            plans = (plan for most, *plan in thresholds.AUTO_STARTS if work < most)
            self.n_first, self.cap = map(int, next(plans))

    def draw(self, n_starts: int) -> Parameters:
        """Random starts, but for the values that the user gave."""
        starts = self._seeder.draw(n_starts, self.model.n_components, self._rng(Stream.STARTS))
        return with_given(self.model, self.schema, starts, self.given) if self.given else starts

    def repair(self, parameters: Parameters, n_starts: int) -> Parameters | None:
        """Starts in which a component that these parameters waste splits another, if one is."""
        if (spare := self._spare_component(parameters)) is None:
            return None
        return self._seeder.split(parameters, spare, n_starts, self._rng(Stream.SPLITS))

    def _rng(self, stream: Stream) -> np.random.Generator:
        self._n_waves += 1
        return random_stream(self.seed, stream, self.model.n_components, self._n_waves - 1)

    def _spare_component(self, parameters: Parameters) -> int | None:
        """A component that the likelihood can do without."""
        size, sample = self.model.n_components, self.data.for_search
        feature_map = sample.feature_map
        if size > thresholds.MOST_COMPONENTS_TO_REPAIR:
            return None
        # Copy k lacks component k, and the last keeps them all. Each gets one EM step.
        copies = {name: torch.cat([own] * (size + 1)) for name, own in stacked(parameters).items()}
        of_z, *of_cells = feature_map.naturals(copies)
        of_z.eta[:-1].diagonal(dim1=0, dim2=1).fill_(-1e100)
        statistics = sample.e_step(feature_map.assemble([of_z, *of_cells])).statistics
        stepped = feature_map.maximize(statistics, copies)
        values = sample.e_step(feature_map.coefficients(stepped)).log_likelihood
        spare = int(values[:-1].argmax())
        worth = (self.model.n_parameters + 1) / size  # a nat for each of its parameters
        return spare if values[spare] > values[-1] - worth else None
