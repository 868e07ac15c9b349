"""The missing cells of a block whose columns go together.

The kernel scores such a row as if its gaps held 0. Its true score sums over all that they could
hold, which is a function of the same coefficients. So are the statistics of the missing values.
M stands for the components of all starts, and n for the rows that have a gap.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

Sums = Callable[[Tensor, np.random.Generator | None], Tensor]


class Filled(NamedTuple):
    scores: Tensor  # [M, n], to add to the kernel's
    # From weights [M, n], what to add to the kernel's sums [M, F]: the mean, or else one draw.
    sums: Sums


class Gaps(ABC):
    rows: Tensor  # [n], their places in the batch
    size: int  # about how many numbers are held for each component

    @abstractmethod
    def filled(self, eta: Tensor) -> Filled:
        """Under the block's coefficients [M, F]."""

    @abstractmethod
    def mean_features(self, eta: Tensor) -> Tensor:
        """What each row's gaps add to its features [F, n], under one component's ``eta`` [F]."""

    @abstractmethod
    def variance(self, eta: Tensor, weights: Tensor) -> Tensor:
        """The covariance [F, F] of a row's features, summed with ``weights`` [n]."""
