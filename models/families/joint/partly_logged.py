"""Gaussian and lognormal columns under one ``full`` or ``tied`` covariance, such as age and income.

A row is multivariate normal once the logs of its lognormal columns are taken.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints

from mixzoo.data.blocks import Block
from mixzoo.models.families.base import Label, Summary
from mixzoo.models.families.joint.correlated import CorrelatedGaussian
from mixzoo.models.families.lognormal import rounding_unit, variance_of_rounding
from mixzoo.models.spaces import Parameters


class PartlyLogged(CorrelatedGaussian):
    name, stand_in = "gaussian", 1.0

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        logged = summary.is_positive
        sample, low, high = (_logs(x, logged) for x in (summary.sample, summary.low, summary.high))
        constants = super().calibrate(replace(summary, sample=sample, low=low, high=high))
        return constants | {"logged": logged, "unit": np.where(logged, rounding_unit(summary), 0)}

    @cached_property
    @torch.inference_mode(False)
    def logged(self) -> Tensor:
        """[D]"""
        return self.constants["logged"] > 0

    def distribution(self, mean: Tensor, covariance: Tensor) -> Distribution:
        return _with_exponentials(super().distribution(mean, covariance), self.logged)

    def by_column(self, own: Parameters) -> Parameters:
        return {**super().by_column(own), "logged": self.logged.expand_as(own["mean"])}

    def cells(self, own: Parameters, exposure: Tensor | None = None) -> Distribution:
        return _with_exponentials(dist.Normal(own["mean"], own["covariance"].sqrt()), own["logged"])

    def draws_of_columns(
        self, own: Parameters, exposure: Tensor | None, columns: list[int]
    ) -> Tensor:
        return _with_exponentials(super().distribution(**own), self.logged[columns]).sample()

    def labels(self, levels: list[tuple[str, ...]]) -> list[Label]:
        logged = {name for name, own in zip(self.columns, self.logged, strict=True) if own}
        return [
            (column, name + "_of_log" * bool(logged & {column, other}), other)
            for column, name, other in super().labels(levels)
        ]

    # The same on the kernel

    def on_normal_scale(self, values: Block) -> Block:
        return _logs(values, self.logged.cpu().numpy())

    def log_base(self, values: Block) -> NDArray[np.float64]:
        return -np.nansum(np.log(values[:, self.logged.cpu().numpy()]), axis=1, dtype=np.float64)

    natural = CorrelatedGaussian.natural  # which suits this distribution too

    def least_variance(self, mean: Tensor) -> Tensor:
        rounding = variance_of_rounding(self.constants["unit"], mean)
        return super().least_variance(mean).maximum(rounding)


class TiedPartlyLogged(PartlyLogged):
    name, covariance, shared = "gaussian", "tied", ("covariance",)


def _logs(values: Block, logged: NDArray[np.bool_]) -> Block:
    return np.log(values, out=values.copy(), where=logged)


def _with_exponentials(normal: Distribution, logged: Tensor) -> Distribution:
    found: Distribution = dist.TransformedDistribution(normal, _SomeExponentials(logged))
    return found


class _SomeExponentials(Transform):
    domain = codomain = constraints.real
    bijective, sign = True, 1

    def __init__(self, logged: Tensor) -> None:
        super().__init__()
        self.logged = logged

    def _call(self, x: Tensor) -> Tensor:
        return (x * self.logged).exp().where(self.logged, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.where(self.logged, 1.0).log().where(self.logged, y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x * self.logged
