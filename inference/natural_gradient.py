"""The ELBO and the optimiser that let a stock ``pyro.infer.SVI`` take natural-gradient steps."""

from collections.abc import Callable, Iterable
from typing import Any

import pyro
import torch
from pyro.infer import TraceEnum_ELBO
from pyro.optim import PyroOptim
from pyro.poutine.messenger import Messenger
from torch import Tensor

from mixzoo.guides.posterior import Posterior
from mixzoo.inference.workers import ALONE, Workers
from mixzoo.models.rows import Rows


class ChunkedELBO(TraceEnum_ELBO):
    """``TraceEnum_ELBO`` summed over chunks of rows, and over workers.

    Each chunk is a subsample, so its ELBO estimates the whole one; they are averaged by size.
    On the way it collects the expected ``statistics`` [K, F], which are the gradient of the ELBO
    with respect to the likelihood's coefficients, and the ``entropy`` of the assignments.
    """

    def __init__(self, posterior: Posterior, n_components: int, workers: Workers = ALONE) -> None:
        super().__init__(max_plate_nesting=1)  # type: ignore[no-untyped-call]
        self.workers = workers
        self.posterior = posterior
        width = posterior.layout.n_features
        self.statistics = posterior.weight_prior.concentration.new_zeros(n_components, width)
        self.entropy = self.statistics.new_zeros(())

    def loss_and_grads(
        self,
        model: Callable[..., Any],
        guide: Callable[..., Any],
        chunks: Iterable[Rows],
        size: int,
    ) -> float:
        """``size`` is the number of rows in all workers' chunks together."""
        loss, entropy = torch.zeros_like(self.entropy), torch.zeros_like(self.entropy)
        statistics = torch.zeros_like(self.statistics)
        leaves = [pyro.param(name).unconstrained() for name in self.posterior.constraints]  # type: ignore[attr-defined]
        for rows in chunks:
            share = len(rows) / size
            with _Tap() as tap:
                part = share * self.differentiable_loss(model, guide, rows)  # type: ignore[no-untyped-call]
            tap.coefficients.retain_grad()
            part.backward()
            assert tap.coefficients.grad is not None
            statistics -= tap.coefficients.grad
            entropy += share * tap.entropy
            loss += part.detach()
        # A Dirichlet over one level is a constant, and torch gives it the gradient NaN.
        own = [torch.zeros_like(p) if p.grad is None else p.grad.nan_to_num() for p in leaves]
        loss, self.entropy, self.statistics, *gradients = self.workers.add_up(
            loss, entropy, statistics, *own
        )
        for leaf, gradient in zip(leaves, gradients, strict=True):
            leaf.grad = gradient
        self.gradient_norms = torch.stack([gradient.norm() for gradient in gradients])
        return float(loss)


class _Tap(Messenger):
    """Picks the likelihood's coefficients and the entropy of q(z) out of one run of the pair."""

    coefficients: Tensor
    entropy: Tensor

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] == "x":
            self.coefficients = msg["fn"].coefficients
        elif msg["name"] == "z" and not hasattr(self, "entropy"):  # the guide runs first
            logits = msg["fn"].logits.T  # [K, N]
            self.entropy = -((logits.exp() * logits).sum(0) * msg["scale"]).sum()


class NaturalGradient(PyroOptim):
    """In a conjugate family, the ELBO's natural gradient is ``prior + statistics - current``.

    A step of size ``rho`` therefore sets the guide to the prior plus a running average of the
    statistics, in which the newest have the share ``rho``.
    """

    def __init__(self, elbo: ChunkedELBO, step_size: float = 1.0) -> None:
        self.elbo, self.step_size = elbo, step_size
        self.average: Tensor | None = None

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        posterior, newest = self.elbo.posterior, self.elbo.statistics
        if self.average is None or self.step_size == 1:
            self.average = newest
        else:
            self.average = self.average.lerp(newest, self.step_size)
        current = read_store(posterior)
        self.latest = posterior.update(self.average, current)
        change = posterior.named((self.latest - current) / self.step_size)
        self.gradient_norms = torch.stack([part.norm() for part in change.values()])
        write_store(posterior, self.latest)


def read_store(posterior: Posterior) -> Tensor:
    store = pyro.get_param_store()
    return posterior.joined({name: store[name].detach() for name in posterior.constraints})


def write_store(posterior: Posterior, phi: Tensor) -> None:
    store = pyro.get_param_store()
    for name, value in posterior.named(phi).items():
        if name in store:
            store[name] = value.clone()
        else:
            store.setdefault(name, value.clone(), posterior.constraints[name])
