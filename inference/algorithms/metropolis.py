"""Random-walk Metropolis for a part whose prior is not conjugate.

Given the rows' components, each component of each column is a small problem of its own. All take
their steps at once, on the unconstrained scale, and each is accepted or refused alone.
"""

import math

import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.models import newton
from mixzoo.models.part import KernelForm, Part, Statistics
from mixzoo.models.spaces import Parameters


class Metropolis:
    """Its steps have the shape of the posterior at ``near``, given the ``statistics``."""

    def __init__(self, part: Part, form: KernelForm, statistics: Statistics, near: Parameters):
        self.form, self.unconstrained = form, part.prior_unconstrained
        free = self.unconstrained.free(near).requires_grad_()
        with torch.enable_grad():
            gradient = newton.gradient(self._log_density(free, statistics), free)
            curvature = newton.hessian(gradient, free)
        self.shape = _root_of_inverse(curvature, self.unconstrained.is_log)  # [..., W, W]
        # The best scale for a normal target (Roberts, Gelman and Gilks, 1997).
        self.scale = 2.38 / math.sqrt(max(1, self.unconstrained.width))

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        free = self.unconstrained.free(current)  # [C, ..., W]
        log_density = self._log_density(free, statistics)
        for _ in range(thresholds.METROPOLIS_STEPS):
            # Lengths vary, for a component's rows and so its curvature change from sweep to sweep.
            length = self.scale * (thresholds.STEP_SPREAD * torch.randn_like(log_density)).exp()
            step = (self.shape @ torch.randn_like(free)[..., None])[..., 0] * length[..., None]
            tried = self.unconstrained.within_reach(free + step)
            at_tried = self._log_density(tried, statistics)
            accepted = torch.rand_like(log_density).log() < at_tried - log_density
            accepted &= (tried == free + step).all(-1)
            free = tried.where(accepted[..., None], free)
            log_density = at_tried.where(accepted, log_density)
        return self.unconstrained.constrained(free)

    def _log_density(self, free: Tensor, statistics: Statistics) -> Tensor:
        natural = self.form.natural(**self.unconstrained.constrained(free))
        log_likelihood = self.form.expected_log_likelihood(natural, statistics)
        return log_likelihood + self.unconstrained.log_prior(free)


def _root_of_inverse(curvature: Tensor, is_log: Tensor) -> Tensor:
    """A root [..., W, W] of the covariance that this curvature implies, whatever its signs."""
    diagonal = curvature.diagonal(dim1=-2, dim2=-1).abs().nan_to_num()
    # A flat direction gets steps of about 1, and a log scale never much more.
    scale = diagonal.where(diagonal > 0, 1.0).maximum(0.25 * is_log).rsqrt()
    scaled = (curvature * scale[..., None] * scale[..., None, :]).nan_to_num().clamp(-1, 1)
    scaled.diagonal(dim1=-2, dim2=-1).fill_(-1.0)
    values, vectors = torch.linalg.eigh(scaled)
    root: Tensor = scale[..., None] * vectors * values.abs().clamp(min=1e-4).rsqrt()[..., None, :]
    return root
