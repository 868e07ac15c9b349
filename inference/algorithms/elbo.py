"""Pyro's ELBO for rows that have counts, come in chunks and are shared among workers."""

from collections.abc import Callable, Iterable
from typing import Any

import pyro
import torch
from pyro.infer import TraceEnum_ELBO
from pyro.poutine.messenger import Messenger
from torch import Tensor

from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.batch import Batch
from mixzoo.models.part import Natural
from mixzoo.models.spaces import Parameters


class ChunkedELBO(TraceEnum_ELBO):
    """``TraceEnum_ELBO`` summed over chunks of rows, and over workers.

    Each chunk is a subsample, so its ELBO estimates the whole one; they are averaged by size.
    On the way it collects the expected ``statistics`` [K, F], which are the gradient of the ELBO
    with respect to the likelihood's coefficients, and the ``entropy`` of the assignments.
    A ``natural`` gradient needs no more, so then the backward pass ends there.
    """

    def __init__(self, mean_field: MeanField, data: Dataset, natural: bool = True) -> None:
        super().__init__(max_plate_nesting=1)  # type: ignore[no-untyped-call]
        self.mean_field, self.data, self.natural = mean_field, data, natural
        size = mean_field.model.n_components
        shape = size, mean_field.feature_map.n_statistics(size)
        self.statistics = torch.zeros(shape, dtype=torch.float64, device=mean_field.model.device)
        self.entropy = self.statistics.new_zeros(())

    def loss_and_grads(
        self,
        model: Callable[..., Any],
        guide: Callable[..., Any],
        chunks: Iterable[Batch],
        size: int,
    ) -> float:
        """``size`` is the number of rows in all workers' chunks together."""
        names = () if self.natural else self.mean_field.space.shapes
        leaves = [pyro.param(name).unconstrained() for name in names]  # type: ignore[attr-defined]
        sums = self.data.attempt(lambda: self._own_sums(model, guide, chunks, size, leaves))
        loss, self.entropy, self.statistics, *gradients = self.data.workers.add_up(*sums)
        for leaf, gradient in zip(leaves, gradients, strict=True):
            leaf.grad = gradient
        return float(loss)

    def _own_sums(
        self,
        model: Callable[..., Any],
        guide: Callable[..., Any],
        chunks: Iterable[Batch],
        size: int,
        leaves: list[Tensor],
    ) -> list[Tensor]:
        """This worker's share of the loss, the entropy, the statistics and each leaf's gradient."""
        loss, entropy = torch.zeros_like(self.entropy), torch.zeros_like(self.entropy)
        statistics = torch.zeros_like(self.statistics)
        n_features = self.mean_field.feature_map.n_features
        for leaf in leaves:
            leaf.grad = None
        for batch in chunks:
            share = len(batch) / size
            with _RowSites(batch) as sites:
                part = share * self.differentiable_loss(model, guide, batch.counted_once)  # type: ignore[no-untyped-call]
            part.backward(inputs=[sites.coefficients, *leaves])
            assert sites.coefficients.grad is not None
            loss += part.detach()
            scale = (batch.population or len(batch)) / size
            if batch.is_summed_out:
                of_batch, of_all = self._at_expected(batch)
                statistics += scale * of_batch
                entropy += scale * of_all
                continue
            statistics[:, :n_features] -= sites.coefficients.grad
            if batch.covariates is not None:
                statistics[:, n_features:] += scale * batch.normalizer(self._of_z()).packed()[0]
            entropy += share * sites.entropy
        # A Dirichlet over one level is a constant, and torch gives it the gradient NaN.
        own = [torch.zeros_like(p) if p.grad is None else p.grad.nan_to_num() for p in leaves]
        return [loss, entropy, statistics, *own]

    def _at_expected(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The statistics, and the entropy of all that is hidden: assignments, gaps and states.

        The gradient sums the latter two out at one draw of the parameters, which is noisy.
        """
        coefficients = self.mean_field.coefficients(self._current())
        value, statistics = batch.expectation(coefficients, batch.counts)
        expected = self.mean_field.feature_map.expected_log_joint(coefficients, statistics)
        return statistics[0], (value - expected)[0]

    def _of_z(self) -> Natural:
        """The membership's natural parameters under the guide."""
        guide, own = self.mean_field.by_part(self._current())[0]
        return guide.expected_natural(**own)

    def _current(self) -> Parameters:
        """The guide's parameters, as a batch of one."""
        return {name: pyro.param(name).detach()[None] for name in self.mean_field.space.shapes}


class _RowSites(Messenger):
    """Weights each row by its count, and picks out the coefficients and the entropy of q(z).

    Scaling is exact here, because the guide enumerates z and both sides are scaled alike.
    """

    coefficients: Tensor
    entropy: Tensor

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.counts = batch.counts if batch.repeated else 1.0

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in ("z", "x"):
            msg["scale"] = msg["scale"] * self.counts

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] == "x":
            self.coefficients = msg["fn"].coefficients
        elif msg["name"] == "z" and not hasattr(self, "entropy"):  # the guide runs first
            logits = msg["fn"].logits.T  # [K, N]
            self.entropy = -((logits.exp() * logits).sum(0) * msg["scale"]).sum()
