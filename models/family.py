"""What a family of distributions must tell the rest of the zoo.

A family scores a block of D like columns as ``log p(x) = T(x) . eta - sum_d A_d + h(x)``, so that
all rows meet all components in one matrix product. Its parameters ``theta`` are [..., D, W]: W
numbers for each column, under any batch of starts and components.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from pyro.distributions import TorchDistribution
from torch import Tensor

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.table import Block, Kind

FLOOR = 1e-10
"""No probability or rate scores as less than this, so every valid row has a finite score."""

Matrix: TypeAlias = NDArray[Any] | scipy.sparse.csr_array
"""Features [N, F]: numbers, or indicators as a boolean or a sparse array."""

Natural = tuple[Tensor, Tensor | None]
"""``eta`` [..., F] and ``A`` [..., D]. ``A`` is None if ``eta`` are log-probabilities already."""


@dataclass(frozen=True)
class Summary:
    """A block of training data at a glance, for priors that must suit its scale."""

    sample: Block  # [n, D]
    low: NDArray[np.float64]  # [D]
    high: NDArray[np.float64]


class Family(ABC):
    name: ClassVar[str]
    kind: ClassVar[Kind]
    parameters: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Mapping[str, float]]  # the prior's settings and other constants
    signed: ClassVar[tuple[str, ...]] = ()  # those of them that may be zero or negative
    one_hot: ClassVar[bool] = False  # T(x) indicates the value, so a gap needs no feature

    def __init__(
        self, n_columns: int, n_levels: int = 0, device: torch.device | str = "cpu", **given: Any
    ) -> None:
        self.n_columns, self.n_levels, self.device = n_columns, n_levels, torch.device(device)
        for key in given.keys() - self.defaults.keys():
            raise InputError(
                f"the {self.name} prior has no {key!r}; {suggestion(key, self.defaults)}"
            )
        self.constants = {}  # each [D]
        for key, value in {**self.defaults, **given}.items():
            try:
                numbers = np.asarray(value, dtype=np.float64)
            except (TypeError, ValueError):
                numbers = np.array(np.nan)
            valid = np.isfinite(numbers) & ((numbers > 0) | (key in self.signed))
            if not valid.all() or numbers.shape not in ((), (n_columns,)):
                kind = "number" if key in self.signed else "positive number"
                raise InputError(f"{key!r} of the {self.name} prior must be one {kind}")
            self.constants[key] = self.tensor(np.full(n_columns, numbers))

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        """Defaults that follow the scale of the data."""
        return {}

    @abstractmethod
    def prior(self) -> dict[str, TorchDistribution]:
        """The prior of each parameter, with batch shape [D]."""

    @abstractmethod
    def features(self, values: Block) -> Matrix:
        """``T(x)`` [N, F], zero at gaps."""

    @abstractmethod
    def natural(self, theta: Tensor) -> Natural: ...

    @abstractmethod
    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        """The M-step, from expected ``T(x)`` [..., F] and expected observed cells [..., D]."""

    @staticmethod
    @abstractmethod
    def distribution(theta: Tensor) -> TorchDistribution:
        """The distribution of single cells, for sampling and for drawing curves."""

    def level_probabilities(self, theta: Tensor) -> Tensor:
        """[..., L], for a family of answers."""
        cells = self.distribution(theta[..., None, :])
        return cells.log_prob(self.tensor(np.arange(self.n_levels))).exp()

    def log_base(self, values: Block) -> NDArray[np.float64] | float:
        """``h(x)`` [N]."""
        return 0.0

    def for_values(self, blocks: Iterable[Block]) -> Self:
        """The family as it must be to encode these values."""
        return self

    def project(self, theta: Tensor) -> Tensor:
        """Restore what bounds alone don't, after an accelerated step."""
        return theta

    def advice(self, values: Block, membership: Tensor, theta: Tensor) -> dict[int, str]:
        """What is plainly wrong with the fit, by column, given weighted memberships [K, N]."""
        return {}

    @property
    def suits_float32(self) -> bool:
        """Whether single precision scores rows well enough to compare starts."""
        return True

    @property
    def width(self) -> int:
        return len(self.parameters)

    @property
    def n_free(self) -> int:
        """Free parameters of one component."""
        return self.n_columns * self.width

    @property
    def n_features(self) -> int:
        return self.n_columns * self.width

    @property
    def site(self) -> str:
        """The prefix of this block's Pyro sites."""
        return self.name

    def pack(self, named: Iterable[Tensor]) -> Tensor:
        return torch.stack(list(named), dim=-1)

    def unpack(self, packed: Tensor) -> tuple[Tensor, ...]:
        return packed.unbind(-1)

    def slots(self, levels: tuple[str, ...]) -> list[tuple[str, str | None]]:
        """The parameter and level that each of a column's W numbers stands for."""
        return [(name, None) for name in self.parameters]

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved.device = device
        moved.constants = {key: value.to(device) for key, value in self.constants.items()}
        return moved


def indicators(index: NDArray[Any], present: NDArray[np.bool_], width: int) -> Matrix:
    """Row n has a one at ``index[n, d]`` wherever ``present[n, d]``."""
    n_rows, n_columns = index.shape
    if present.all():
        columns, starts = index.ravel(), np.arange(n_rows + 1, dtype=np.int32) * n_columns
    else:
        columns, starts = index[present], np.zeros(n_rows + 1, np.int32)
        np.cumsum(np.count_nonzero(present, axis=1), out=starts[1:])
    ones = np.ones(len(columns), dtype=bool)
    return scipy.sparse.csr_array((ones, columns, starts), shape=(n_rows, width))


def floored_log(values: Tensor) -> Tensor:
    return values.clamp(min=FLOOR).log()


LOG_TWO_PI = math.log(2 * math.pi)
