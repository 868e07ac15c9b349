"""Random initial parameters for any family, in the manner of k-means++."""

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.data.table import Table
from mixzoo.models.batch import Batch
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.membership.base import SHARES
from mixzoo.models.spaces import Parameters

PILOT_ROWS = 256
_PARTING_STEPS = 8  # of EM on the pilot rows, with independent columns
_TRIES = 6  # seed rows that a greedy start chooses among


class Seeder:
    """Each component starts as a blend of one seed row and a random average of the pilot rows."""

    def __init__(self, feature_map: FeatureMap, rows: Table) -> None:
        self.membership, plain = feature_map.membership, feature_map.overall
        pilot = Batch(FeatureMap(plain.membership, plain.families, [rows]), rows)
        self.pilot = pilot = pilot.for_proposals
        self.size = len(rows)
        # distance[s, n]: how much worse row n fits a component seeded by row s than its own.
        blends = 0.5 * np.eye(self.size) + 0.5 / self.size
        scores = pilot.log_joint(self._fit(blends[:, None]))[:, 0].cpu().numpy()
        self.distance = np.maximum(scores.max(axis=0) - scores, 0) + 1e-12

    def draw(self, n_starts: int, n_components: int, rng: np.random.Generator) -> Parameters:
        """Parameters for S starts. Covariates have no effect in them."""
        starts, shape = np.arange(n_starts), (n_starts, n_components)
        # Unequal averages keep components apart even when their seeds are the same row.
        blends = rng.exponential(size=(*shape, self.size)) ** 2
        blends /= blends.sum(axis=-1, keepdims=True)
        weights = np.ones(shape)
        pull = np.exp(rng.uniform(np.log(0.03), np.log(0.4), size=(n_starts, 1))) * weights
        # Every third start looks for small clusters: uneven weights, and near its seeds.
        uneven = starts % 3 == 2
        weights[uneven] = rng.exponential(size=shape)[uneven] ** 2 + 0.01
        pull[uneven] = rng.uniform(0.4, 0.9, size=shape)[uneven]
        blends *= 1 - pull[..., None]

        nearest = np.ones((n_starts, self.size))
        for component in range(n_components):
            chances = nearest.cumsum(axis=1)[:, None]
            tried = (chances < rng.random((n_starts, _TRIES, 1)) * chances[..., -1:]).sum(axis=-1)
            after = self.distance[tried]  # [S, tries, n]
            after = np.minimum(nearest[:, None], after) if component else after
            # Every other start keeps the try that leaves the rows nearest to some seed.
            kept = after.sum(axis=-1).argmin(axis=1) * (starts % 2 == 0) * ~uneven * (component > 0)
            blends[starts, component, tried[starts, kept]] += pull[:, component]
            nearest = after[starts, kept]
        starts_at = self._fit(blends * weights[..., None])
        # Correlations would explain clusters away while those still overlap, so part them first.
        for _ in range(
            _PARTING_STEPS * any(own.correlates for own in self.pilot.feature_map.families)
        ):
            starts_at = self._fit(
                blends + self.pilot.responsibilities(starts_at).values.cpu().numpy()
            )
        if not self.membership.keeps_shares:
            return starts_at
        return {**starts_at, **self.membership.at_random(starts_at[SHARES], rng)}

    def _fit(self, blends: NDArray[np.float64]) -> Parameters:
        weights = torch.from_numpy(blends).to(self.pilot.feature_map.device)
        return self.pilot.feature_map.maximize(self.pilot.sums(weights))
