"""The likelihood of whole rows on the kernel, as a distribution that Pyro can observe."""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex
from torch import Tensor

from mixzoo.models.batch import Batch
from mixzoo.models.spaces import Parameters


class KernelLikelihood(dist.TorchDistribution):
    """``p(x[n] | z[n])`` for the rows of a batch, without a [K, N, D] tensor.

    The batch holds the rows, so what is observed is the empty tensor ``nothing``.
    """

    arg_constraints = {}
    support = dist.constraints.real_vector

    def __init__(self, parameters: Parameters, z: Tensor, batch: Batch) -> None:
        self.z, self.batch = z, batch
        # z has a site of its own.
        self.coefficients = batch.feature_map.without_membership(parameters)  # [..., K, F]
        self.nothing = self.coefficients.new_empty(len(batch), 0)
        shape = np.broadcast_shapes(self.coefficients.shape[:-2], z.shape, (len(batch),))
        super().__init__(torch.Size(shape), torch.Size([0]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        z, batch = self.z, self.batch
        scores = batch.scores(self.coefficients)  # [..., K, N]
        scores = scores + batch.log_base if batch.feature_map.has_base else scores
        if scores.dim() > 2:  # many draws, whose last dimension of size 1 stands for the rows
            scores = scores.squeeze(-3)
        elif z.shape[-1:] == (1,) and z.numel() == len(scores) and len(batch) > 1:
            # A z that is the same for all rows is enumerated: it is just the components in order.
            return scores.view(*z.shape[:-1], -1)
        chosen: Tensor = Vindex(scores.mT)[..., z]
        return chosen
