"""Undo label switching: number each draw's components as those of an estimate are.

They are matched by how well each of the draw's explains the rows of each of the estimate's.
"""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.search.labelling import exchangeable
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import Natural
from mixzoo.models.spaces import Parameters, stacked

_NUMBERS = 1 << 22  # coefficients at a time
_TIE = 1e-6  # of a row; the estimate's empty components take the rest, the likeliest first


class Relabeller:
    def __init__(self, model: MixtureModel, data: Dataset, estimate: Parameters) -> None:
        self.feature_map, self.space = data.feature_map, model.space
        statistics = data.e_step(self.feature_map.coefficients(stacked(estimate))).statistics[0]
        statistics = statistics[:, : self.feature_map.n_features]
        by_rank = torch.arange(len(statistics), 0, -1, device=model.device)[:, None]
        typical_row = statistics.sum(0) / data.patterns.n_rows
        self.statistics = statistics + _TIE * by_rank * typical_row  # [K, F]
        # A component whose prior is its own has its number from that, and no other may take it.
        self.allowed = exchangeable(model, estimate).cpu().numpy()  # [K, K]

    def __call__(self, draws: Parameters) -> dict[str, Tensor]:
        """For draws [M, K, ...] on any device."""
        first = next(iter(draws.values()))
        size = max(1, _NUMBERS // self.statistics.numel())
        pieces = [
            self._orders({name: own[at : at + size] for name, own in draws.items()})
            for at in range(0, len(first), size)
        ]
        return self.space.reorder(draws, torch.cat(pieces).to(first.device))

    def _orders(self, draws: Parameters) -> Tensor:
        """[M, K]: the draw's component for each of the estimate's."""
        on_device = {name: own.to(self.feature_map.device) for name, own in draws.items()}
        of_z, *of_cells = self.feature_map.naturals(on_device)
        # Weights would sort the draws by size, and so make their intervals too narrow. A broken
        # stick needs them, for its spare components can look like anything.
        of_z = Natural(of_z.eta * self.feature_map.membership.leaves_empty)
        coefficients = self.feature_map.assemble([of_z, *of_cells])[
            ..., : self.feature_map.n_features
        ]
        fits = self.statistics @ coefficients.mT  # [M, estimate, draw]
        scores = np.where(self.allowed, fits.nan_to_num(0.0, 1e100, -1e100).cpu().numpy(), -np.inf)
        orders = np.tile(np.arange(len(self.allowed)), (len(scores), 1))
        for draw in np.flatnonzero((scores.argmax(2) != orders).any(1)):
            orders[draw] = linear_sum_assignment(scores[draw], maximize=True)[1]
        return torch.from_numpy(orders)
