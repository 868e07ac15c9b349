"""Random initial parameters for any family, in the manner of k-means++."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.table import Table
from mixzoo.models.layout import Layout
from mixzoo.models.rows import Rows


class Seeder:
    """Each component starts as a blend of one seed row and a random average of the pilot rows."""

    PILOT_ROWS = 256

    def __init__(self, layout: Layout, pilot: Table) -> None:
        self.rows = Rows.encode(layout, pilot)
        self.size = len(pilot)
        # distance[s, n]: how much worse row n fits a component seeded by row s than its own.
        blends = 0.5 * np.eye(self.size) + 0.5 / self.size
        coefficients = self.rows.layout.coefficients(self._fit(blends[:, None])[:, 0])
        scores = self.rows.features.scores(coefficients).cpu().numpy()
        self.distance = np.maximum(scores.max(axis=0) - scores, 0) + 1e-12

    def draw(self, n_starts: int, n_components: int, rng: np.random.Generator) -> Tensor:
        """Parameters [S, K, P]."""
        starts = np.arange(n_starts)
        # Unequal averages keep components apart even when their seeds are the same row.
        blends = rng.exponential(size=(n_starts, n_components, self.size)) ** 2
        blends /= blends.sum(axis=-1, keepdims=True)
        pull = rng.uniform(0.1, 0.6, size=n_starts)
        blends *= (1 - pull)[:, None, None]
        nearest = np.ones((n_starts, self.size))
        for component in range(n_components):
            chances = nearest.cumsum(axis=1)
            seeds = (chances < rng.random((n_starts, 1)) * chances[:, -1:]).sum(axis=1)
            blends[starts, component, seeds] += pull
            distance = self.distance[seeds]
            nearest = np.minimum(nearest, distance) if component else distance
        # Every third start has uneven weights, which is how small clusters get found.
        blends[2::3] *= rng.exponential(size=(len(blends[2::3]), n_components, 1)) + 0.01
        return self._fit(blends)

    def _fit(self, blends: NDArray[np.float64]) -> Tensor:
        weights = torch.from_numpy(blends).to(self.rows.layout.device)
        sums = self.rows.features.sums(weights.flatten(end_dim=-2))
        return self.rows.layout.maximize(sums.unflatten(0, weights.shape[:-1]))
