"""Continuous values that are correlated within a cluster: the covariances ``full`` and ``tied``.

mean[k]       ~ Normal(mean, spread) for each column
covariance[k] ~ InverseWishart, under which each variance is InverseGamma(shape, scale)
x[n]          ~ MultivariateNormal(mean[z[n]], covariance[z[n]])

Under ``tied``, all components have one covariance. With y = x - centre, m = mean - centre and the
precision P, the inverse of the covariance:
log p(x) = y . P m - y . P y / 2 - (m . P m + log det(2 pi covariance)) / 2
"""

import math
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block, dense
from mixzoo.data.errors import InputError
from mixzoo.data.table import Covariance
from mixzoo.models.families.base import Label, Summary
from mixzoo.models.families.forms import FittedBlock, too_narrow
from mixzoo.models.families.gaussian import LOG_TWO_PI, Gaussian
from mixzoo.models.families.joint.base import JointFamily
from mixzoo.models.families.joint.normal_gaps import NormalGaps
from mixzoo.models.families.lognormal import Lognormal
from mixzoo.models.gaps import Gaps
from mixzoo.models.kernel import Matrix, Quadratic
from mixzoo.models.matrices import (
    InverseWishart,
    Triangle,
    cholesky,
    covariance_matrix,
    diagonal,
    floored,
    inverse_and_log_det,
    outer,
    times,
    triangle,
)
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters

MAX_CORRELATED = 200  # columns, whose pairs are all features
_NEIGHBOURS, _LOCAL_SPREADS = 0.05, 1.5
_FOLLOWS = 0.1  # of a column's variance; with less unexplained, it may follow from the others
_LEAST_UNEXPLAINED = 1e-10  # of a column's variance; any less would be lost in rounding


class CorrelatedGaussian(JointFamily, Gaussian):
    name = "gaussian"
    covariance: ClassVar[Covariance] = "full"
    domains = {"mean": constraints.real_vector, "covariance": covariance_matrix}
    uncalibrated = {**Gaussian.uncalibrated, "scale": 0.5}
    takes_sparse, takes_any_prior, stand_in = False, False, 0.0

    def prior(
        self, mean: Any = None, spread: Any = None, shape: Any = 1.0, scale: Any = None
    ) -> dict[str, Distribution]:
        return self.named(
            dist.MultivariateNormal(mean, scale_tril=spread.diag_embed()),
            InverseWishart(2 * shape.mean(-1) + self.n_columns - 1, 2 * scale.diag_embed()),
        )

    def distribution(self, mean: Tensor, covariance: Tensor) -> Distribution:
        return dist.MultivariateNormal(mean, scale_tril=cholesky(covariance))

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        """The prior adds one row, with a part of a cluster's spread.

        With far less, SVI would pay for each pair of columns many times over.
        """
        if (width := len(summary.low)) > MAX_CORRELATED:
            raise InputError(
                f"the covariance {cls.covariance} is limited to {MAX_CORRELATED} columns, and "
                f"{width:,} are {cls.name}; use diag or tied_diag"
            )
        constants, sample = super().calibrate(summary), dense(summary.sample)
        sample = np.log(sample) if cls.kind == "positive" else sample
        spread = np.fmax(list(map(_local_spread, sample.T)), constants["resolution"])
        return constants | {"scale": spread**2 / 2}

    def rows(
        self, own: Parameters, exposure: Tensor | None = None, observed: Tensor | None = None
    ) -> Distribution:
        mean, covariance = (own[name] for name in self.domains)
        if observed is not None and not observed.all():
            # A gap's stand-in becomes an independent value whose density is 1.
            of_gaps = (~observed).double().diag_embed() / (2 * math.pi)
            stand_in = self.tensor(self.on_normal_scale(np.full(self.n_columns, self.stand_in)))
            mean = mean.where(observed, stand_in)
            covariance = covariance * outer(observed, observed) + of_gaps
        return self.distribution(mean, covariance)

    def by_column(self, own: Parameters) -> Parameters:
        mean, covariance = (own[name] for name in self.domains)
        return self.named(mean, diagonal(covariance).expand_as(mean))

    def cells(self, own: Parameters, exposure: Tensor | None = None) -> Distribution:
        return super().distribution(*own.values())

    def of_columns(self, own: Parameters, columns: list[int]) -> Parameters:
        mean, covariance = (own[name] for name in self.domains)
        return self.named(mean[..., columns], covariance[..., columns, :][..., columns])

    def correlation(self, own: Parameters, one: int, other: int) -> Tensor:
        _, matrix = (own[name] for name in self.domains)
        return matrix[:, one, other] / (matrix[:, one, one] * matrix[:, other, other]).sqrt()

    def numbers(self, own: Parameters) -> Tensor:
        mean, covariance = (own[name] for name in self.domains)
        packed = self.triangle.packed(covariance)
        return torch.cat([mean, packed.expand(*mean.shape[:-1], -1)], -1)

    def labels(self, levels: list[tuple[str, ...]]) -> list[Label]:
        (of_mean, of_pair), names = self.domains, self.columns
        return [(name, of_mean, None) for name in names] + [
            (name, of_pair, other) if other != name else (name, of_pair.removeprefix("co"), None)
            for d, name in enumerate(names)
            for other in names[: d + 1]
        ]

    # The same on the kernel, with T(x) = (y, the lower triangle of y y')

    @property
    def triangle(self) -> Triangle:
        return triangle(self.n_columns, self.device)

    @property
    def n_features(self) -> int:
        return self.n_columns * (self.n_columns + 3) // 2

    def row_width(self, values: Block) -> int:
        return self.n_features // 2

    @property
    def rows_fitted_exactly(self) -> int:
        return 1 if self.shared else self.n_columns

    def features(self, values: Block) -> Matrix:
        return Quadratic(self.centred(values))

    def gaps(self, values: Block) -> Gaps:
        return NormalGaps(self.centred(values), np.isnan(values), self.device)

    def natural(self, mean: Tensor, covariance: Tensor) -> Natural:
        return self.from_precision(mean, *inverse_and_log_det(covariance))

    def from_precision(self, mean: Tensor, precision: Tensor, log_det: Tensor) -> Natural:
        offset = mean - self.constants["centre"]
        pull = times(precision, offset)  # [..., K, D]
        of_pairs = self.triangle.packed(precision * (self.triangle.eye / 2 - 1))
        eta = torch.cat([pull, of_pairs.expand(*pull.shape[:-1], -1)], -1)
        log_normalizer = (pull * offset).sum(-1) + log_det + self.n_columns * LOG_TWO_PI
        return Natural(eta, log_normalizer.unsqueeze(-1) / 2)

    def moments(self, statistics: Statistics) -> tuple[Tensor, Tensor, Tensor]:
        """The rows [..., K, 1], and their sums of y [..., K, D] and of y y' [..., K, D, D]."""
        first, second = statistics.sums.tensor_split([self.n_columns], -1)
        return statistics.n_observed[..., :1], first, self.triangle.unpacked(second)

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        n_rows, first, second = self.moments(statistics)
        offset = first / n_rows
        scatter = self.pooled(second - outer(offset, offset) * n_rows.unsqueeze(-1), -3)
        covariance = scatter / self.pooled(n_rows).unsqueeze(-1)
        if previous is None:  # the correlations of all rows would explain the clusters away
            covariance = covariance * self.triangle.eye
        return self.project(offset + self.constants["centre"], covariance)

    def project(self, mean: Tensor, covariance: Tensor) -> Parameters:
        return self.named(mean, floored(covariance, self.least_variances(mean, covariance)))

    def least_variances(self, mean: Tensor, covariance: Tensor) -> Tensor:
        return self.floor(mean).maximum(_LEAST_UNEXPLAINED * diagonal(covariance))

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        mean, covariance = (fitted.parameters[name] for name in self.domains)
        alone = super().advice(fitted._replace(parameters=self.by_column(fitted.parameters)))
        unexplained = 1 / diagonal(inverse_and_log_det(covariance)[0])
        n_rows = self.pooled(fitted.responsibilities.sum(1, keepdim=True)).clamp(min=1)
        least = self.least_variances(mean, covariance) + 2 * self.constants["scale"] / n_rows
        is_flat = cholesky(covariance - 1.05 * least.diag_embed()).isnan()[..., 0]
        held = is_flat & (unexplained < _FOLLOWS * diagonal(covariance))
        text = (
            "follows from other columns in some cluster, so it has no spread of its own; "
            "leave out any sum or copy of columns, or try fewer components"
        )
        return alone or dict.fromkeys(too_narrow(held, fitted), text)


def _local_spread(values: Block) -> float:
    """From the width that holds a few of the values, however far apart the clusters are.

    It is a fifth of the SD of one normal cluster.
    """
    ordered = np.sort(values[~np.isnan(values)])
    lag = math.ceil(_NEIGHBOURS * len(ordered))
    widths = ordered[lag:] - ordered[: len(ordered) - lag]
    return _LOCAL_SPREADS * float(np.quantile(widths, 0.25)) if len(widths) else 0.0


class TiedGaussian(CorrelatedGaussian):
    name, covariance, shared = "gaussian", "tied", ("covariance",)


class CorrelatedLognormal(CorrelatedGaussian, Lognormal):
    """The same of the logs."""

    name, stand_in = "lognormal", 1.0
    domains = {"mean_of_log": constraints.real_vector, "covariance_of_log": covariance_matrix}
    uncalibrated = {**Lognormal.uncalibrated, "scale": 0.5}

    def distribution(self, mean_of_log: Tensor, covariance_of_log: Tensor) -> Distribution:
        of_logs = super().distribution(mean_of_log, covariance_of_log)
        return dist.TransformedDistribution(of_logs, dist.transforms.ExpTransform())  # type: ignore[no-any-return]

    def natural(self, mean_of_log: Tensor, covariance_of_log: Tensor) -> Natural:
        return super().natural(mean_of_log, covariance_of_log)

    def project(self, mean_of_log: Tensor, covariance_of_log: Tensor) -> Parameters:
        return super().project(mean_of_log, covariance_of_log)


class TiedLognormal(CorrelatedLognormal):
    name, covariance, shared = "lognormal", "tied", ("covariance_of_log",)
