"""What a family of whole rows does otherwise than a family of single cells."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.models.families.base import ExponentialFamily
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class JointFamily(ExponentialFamily):
    """Its ``distribution`` is of rows [D], and each component has one copy of its parameters."""

    is_joint = True

    def batch_shape(self, n_components: int) -> tuple[int, ...]:
        return (n_components,)

    @abstractmethod
    def rows(
        self, own: Parameters, exposure: Tensor | None = None, observed: Tensor | None = None
    ) -> Distribution: ...

    @abstractmethod
    def cells(self, own: Parameters, exposure: Tensor | None = None) -> Distribution: ...

    def total(self, of_features: Tensor) -> Tensor:
        return of_features.sum(-1)

    def column_of_features(self, n_columns: int) -> NDArray[np.intp]:
        return np.zeros(self.n_features, np.intp)

    def expected_log_likelihood(self, natural: Natural, statistics: Statistics) -> Tensor:
        fit = self.total(natural.eta * statistics.sums)
        if natural.log_normalizer is None:
            return fit
        return fit - natural.log_normalizer[..., 0] * statistics.n_observed[..., 0]
