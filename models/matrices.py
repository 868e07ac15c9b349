"""Covariance matrices: their algebra, their unconstrained scale and their conjugate prior.

A matrix that isn't positive definite gives NaN and no error, so that one start among many may fail.
"""

import math
from functools import lru_cache
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, register_kl, transform_to


class Triangle:
    """Symmetric matrices [..., D, D] as the D (D + 1) / 2 numbers of their lower triangles."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.rows, self.columns = torch.tril_indices(size, size, device=device)
        self.eye = torch.eye(size, dtype=torch.float64, device=device)
        self._lower = self.rows * size + self.columns
        each = torch.arange(size, device=device)
        later, earlier = each.maximum(each[:, None]), each.minimum(each[:, None])
        self._places = (later * (later + 1) // 2 + earlier).flatten()

    def packed(self, matrix: Tensor) -> Tensor:
        return matrix.flatten(-2).index_select(-1, self._lower)

    def unpacked(self, numbers: Tensor) -> Tensor:
        return torch.unflatten(numbers.index_select(-1, self._places), -1, self.eye.shape)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def triangle(size: int, device: torch.device) -> Triangle:
    return Triangle(size, device)


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def outer(one: Tensor, other: Tensor) -> Tensor:
    return one.unsqueeze(-1) * other.unsqueeze(-2)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector.unsqueeze(-2)).sum(-1)


def cholesky(matrix: Tensor) -> Tensor:
    root, failed = torch.linalg.cholesky_ex(matrix)
    found: Tensor = root.masked_fill(failed.bool()[..., None, None], math.nan)
    return found


def inverse_and_log_det(matrix: Tensor) -> tuple[Tensor, Tensor]:
    root = cholesky(matrix)
    eye = triangle(matrix.shape[-1], matrix.device).eye
    inverse_root = torch.linalg.solve_triangular(root, eye, upper=False)
    return inverse_root.mT @ inverse_root, 2 * diagonal(root).log().sum(-1)


def floored(matrix: Tensor, least: Tensor) -> Tensor:
    """The nearest covariance that is in no direction narrower than the variances ``least``."""
    is_narrow = torch.linalg.cholesky_ex(matrix - least.diag_embed()).info.bool()
    if not is_narrow.any():
        return matrix
    units = outer(least.sqrt(), least.sqrt()).expand_as(matrix)[is_narrow]
    values, vectors = torch.linalg.eigh((matrix[is_narrow] / units).nan_to_num(0.0, 0.0, 0.0))
    widened = (vectors * values.clamp(min=1).unsqueeze(-2)) @ vectors.mT
    return matrix.index_put((is_narrow,), (widened + widened.mT) / 2 * units)


class _Covariance(type(constraints.positive_definite)):  # type: ignore[misc]
    """Positive definite. Unlike torch's own constraint, it has a bijection to free numbers."""


covariance_matrix = _Covariance()


class CovarianceTransform(Transform):
    """From the logs of a Cholesky root's diagonal, and the rest of each row over its diagonal.

    A change of a column's unit then only shifts one number.
    """

    domain, codomain, bijective = constraints.real_vector, covariance_matrix, True

    def _call(self, x: Tensor) -> Tensor:
        own = triangle(self.forward_shape(x.shape)[-1], x.device)
        matrix = own.unpacked(x)
        root = (matrix.tril(-1) + own.eye) * diagonal(matrix).exp().unsqueeze(-1)
        return root @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        root = cholesky(y)
        matrix = root.tril(-1) / diagonal(root).unsqueeze(-1) + diagonal(root).log().diag_embed()
        return triangle(y.shape[-1], y.device).packed(matrix)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        logs = diagonal(triangle(size, x.device).unpacked(x))
        return size * math.log(2) + (size + 1) * logs.sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        size = math.isqrt(2 * shape[-1])
        return torch.Size([*shape[:-1], size, size])

    def inverse_shape(self, shape: Any) -> Any:
        return torch.Size([*shape[:-2], shape[-1] * (shape[-1] + 1) // 2])


for _registry in (biject_to, transform_to):
    _registry.register(_Covariance, lambda _: CovarianceTransform())


class InverseWishart(dist.TorchDistribution):
    """The covariance of which ``scale`` [..., D, D] is the scatter of ``df`` rows."""

    arg_constraints = {"df": constraints.positive, "scale": covariance_matrix}
    support, has_rsample = covariance_matrix, True

    def __init__(self, df: Tensor, scale: Tensor, validate_args: bool | None = None) -> None:
        self.df, self.scale = df, scale
        batch_shape = torch.broadcast_shapes(df.shape, scale.shape[:-2])
        super().__init__(batch_shape, scale.shape[-2:], validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return InverseWishart(self.df.expand(batch_shape), self.scale, self._validate_args)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """By Bartlett's decomposition."""
        shape = self._extended_shape(sample_shape)
        squares = dist.Gamma(self._half_dfs.expand(shape[:-1]), self.df.new_tensor(0.5)).rsample()
        root = self.scale.new_empty(shape).normal_().tril(-1) + squares.sqrt().diag_embed()
        factor = torch.linalg.solve_triangular(root, cholesky(self.scale).mT, upper=False)
        drawn: Tensor = factor.mT @ factor
        return drawn

    def log_prob(self, value: Tensor) -> Tensor:
        return self._mean_log_prob(*inverse_and_log_det(value))

    def moments(self) -> tuple[Tensor, Tensor]:
        """The means of the precision [..., D, D], and of the covariance's log-determinant."""
        inverse, log_det = inverse_and_log_det(self.scale / 2)
        return self.df[..., None, None] / 2 * inverse, log_det - self._half_dfs.digamma().sum(-1)

    def _mean_log_prob(self, precision: Tensor, log_det: Tensor) -> Tensor:
        size, half_scale = self.event_shape[0], self.scale / 2
        log_gamma = self._half_dfs.lgamma().sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        constant = self.df * diagonal(cholesky(half_scale)).log().sum(-1) - log_gamma
        return (
            constant - (self.df + size + 1) / 2 * log_det - (half_scale * precision).sum((-1, -2))
        )

    @property
    def _half_dfs(self) -> Tensor:
        """[..., D]"""
        return (self.df[..., None] - torch.arange(self.event_shape[0], device=self.df.device)) / 2


@register_kl(InverseWishart, InverseWishart)  # type: ignore[untyped-decorator]
def _divergence(q: InverseWishart, p: InverseWishart) -> Tensor:
    moments = q.moments()
    return q._mean_log_prob(*moments) - p._mean_log_prob(*moments)
