"""The observed information of a hidden Markov model, by differences of its exact gradient.

Louis's formula would need every pair of steps. Here each parameter is nudged both ways, and all
those points go through the trellis as starts do.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mixzoo.analysis.uncertainty.information import Information, Spread, derivatives, inverse
from mixzoo.analysis.uncertainty.sandwich import design_covariances
from mixzoo.data.design import Design
from mixzoo.data.table import Table
from mixzoo.inference.algorithms.posterior import LogPosterior
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models import newton
from mixzoo.models.markov.batch import SequenceBatch
from mixzoo.models.membership.base import SHARES
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, stacked

_NUDGE, _NUMBERS = 1e-4, 1 << 22  # the second at a time


class ChainInformation(Information):
    """Its ``covariance`` [U, U] is of the log-posterior's position, which the chain begins."""

    def __init__(self, model: MixtureModel, data: Dataset, mode: Parameters, power: float) -> None:
        self.model, self.data, self.mode, self.power = model, data, mode, power
        feature_map, self._posterior = data.feature_map, LogPosterior(model, data, power)
        self._coefficients = feature_map.coefficients(mode)
        statistics = feature_map.by_part(data.e_step(self._coefficients[None]).statistics[0])
        of_cells = zip(model.families, feature_map.family_forms, statistics[1:], strict=True)
        self._of_cells = [derivatives(part, form, mode, own, power) for part, form, own in of_cells]
        self._position = self._posterior.position(stacked(mode))[0]
        slopes = [self._posterior.at(points) for points in self._nudged(self._coefficients.numel())]
        hessian = _differences([own.gradient for own in slopes])
        self.covariance = inverse(-(hessian + hessian.T) / 2)
        sizes = _differences([own.statistics[..., 0] for own in slopes])  # [U, K]
        self._slope_of_sizes = sizes.T / data.patterns.n_rows

    def _nudged(self, size: int) -> tuple[Tensor, ...]:
        """Pairs of points [2 n, U] on either side of the mode, for work of this size on each."""
        nudges = _NUDGE * torch.ones_like(self._position).diag()
        points = self._position + torch.stack([nudges, -nudges], 1).flatten(end_dim=1)
        return torch.split(points, 2 * max(1, _NUMBERS // (2 * size)))

    def spread_of_model(self) -> Spread:
        """A share is that of these very rows: uncertain by the parameters, and by the paths."""
        size, slope = self.model.n_components, self._slope_of_sizes
        # A count's variance is the slope of its mean, when its state is made likelier.
        nudged = self._coefficients.repeat(size, 2, 1, 1)
        nudged[:, :, :, 0].diagonal(dim1=0, dim2=2).add_(nudged.new_tensor([[_NUDGE], [-_NUDGE]]))
        sizes = self.data.e_step(nudged.flatten(end_dim=1)).statistics[..., 0]
        of_paths = _differences([sizes]).diagonal() / self.data.patterns.n_rows**2
        return self._spread(self.covariance, of_paths + (slope @ self.covariance * slope).sum(1))

    def _spread(self, covariance: Tensor, of_shares: Tensor) -> Spread:
        of_chain, *places = self._posterior.places
        places = [
            own.view(*x.hessian.shape[:3]) for own, x in zip(places, self._of_cells, strict=True)
        ]
        blocks = [covariance[at[..., None], at[..., None, :]] for at in places]
        own = covariance[of_chain[:, None], of_chain]
        sds = {SHARES: of_shares.clamp(min=0).sqrt(), **self._sds_of_families(blocks)}
        free = self._position[of_chain].clone().requires_grad_()
        with torch.enable_grad():
            for name, value in self.model.membership.prior_unconstrained.constrained(free).items():
                slope = newton.jacobian(value, free).flatten(1)
                sds[name] = (own @ slope * slope).sum(0).clamp(min=0).sqrt().view(value.shape)
        return Spread(sds, own, blocks)

    @cached_property
    def _of_sequences(self) -> Tensor:
        """[U + K, B]: each sequence's score, and then what it adds to the shares."""
        parts = []
        for batch in self.data:
            assert isinstance(batch, SequenceBatch)
            own = batch.sequences
            at = map(self._posterior.parameters, self._nudged(self.model.n_components * len(batch)))
            values = [batch.log_likelihoods(batch.feature_map.coefficients(x)) for x in at]
            smoothed = batch.trellis(self._coefficients[None]).smoothed()[0]
            surplus = (smoothed - self.mode[SHARES][:, None]) / self.data.patterns.n_rows
            terms = torch.cat([_differences(values), surplus * surplus.new_tensor(own.row >= 0)])
            parts.append(np.add.reduceat(terms.cpu().numpy(), own.firsts, axis=1))
        return torch.from_numpy(np.hstack(parts))

    def _terms(self, table: Table) -> list[Tensor]:
        """A design's rows hold the places of their sequences."""
        return [self._of_sequences[:, torch.from_numpy(table.blocks[0][:, 0]).long()]]

    def _spread_under(self, design: Design) -> Spread:
        bread, size = self.covariance, len(self.covariance)
        meat = design_covariances(design, self._terms, size)[0].to(bread.device)
        of_shares = self._slope_of_sizes @ bread
        of_shares = torch.cat([of_shares, torch.ones_like(of_shares[:, 0]).diag()], 1)
        return self._spread(
            bread @ meat[:size, :size] @ bread, (of_shares @ meat * of_shares).sum(1)
        )

    def design_effect(self, design: Design) -> float:
        bread, sequences = self.covariance.cpu(), self.data.patterns.sequences
        assert sequences is not None
        scores, size = self._of_sequences[: len(bread)], len(bread)
        independent = float((bread @ scores * scores).sum(0).numpy() @ sequences.frequency)
        meat = design_covariances(design, self._terms, size)[0][:size, :size]
        return float((bread * meat).sum()) / independent if independent > 0 else 1.0


def _differences(pairs: list[Tensor]) -> Tensor:
    """The slopes [n, ...], from values at pairs of nudged points [2 n, ...]."""
    values = torch.cat(pairs)
    return (values[0::2] - values[1::2]) / (2 * _NUDGE)
