"""Random initial parameters for any family, in the manner of k-means++."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.table import Table
from mixzoo.models.layout import Layout
from mixzoo.models.rows import Rows

_TRIES = 6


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
        return self._fit(blends * weights[..., None])

    def split(self, theta: Tensor, spare: int, n_starts: int, rng: np.random.Generator) -> Tensor:
        """Starts [S, K, P] like ``theta``, in which a spare component takes half of another."""
        scores = self.rows.features.scores(self.rows.layout.coefficients(theta))
        scores[spare] = -torch.inf
        membership = scores.softmax(0).cpu().numpy()
        starts = theta.repeat(n_starts, 1, 1)
        for start in starts:
            shared = int(rng.choice(len(theta), p=membership.mean(axis=1)))
            own = membership[shared] / membership[shared].sum()
            seeds = np.eye(self.size)[rng.choice(self.size, size=2, p=own)]
            pull = rng.uniform(0.2, 0.9)
            halves = self._fit((1 - pull) * own + pull * seeds)
            halves[:, 0] = (theta[shared, 0] + theta[spare, 0]) / 2
            start[shared], start[spare] = halves
        return starts

    def _fit(self, blends: NDArray[np.float64]) -> Tensor:
        weights = torch.from_numpy(blends).to(self.rows.layout.device)
        sums = self.rows.features.sums(weights.flatten(end_dim=-2))
        return self.rows.layout.maximize(sums.unflatten(0, weights.shape[:-1]))
