"""The Pyro guide of a mixture."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import transform_to

from mixzoo.guides.mean_field import MeanField
from mixzoo.models.batch import Batch
from mixzoo.models.markov.batch import SequenceBatch
from mixzoo.models.membership.base import LEAST_LOG_RATIO
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.seeding import PILOT_ROWS, Seeder
from mixzoo.models.spaces import Parameters, unstacked


class MixtureGuide:
    """The mean-field guide of a :class:`MixtureModel`.

        parameters ~ the guide of each part
        z[n]       ~ Categorical(r[n])               enumerated

    The responsibilities ``r`` need no parameters, for their optimum is known: ``log r[n, k]`` is
    ``E[log p(z[n] = k, x[n])]`` plus a constant.

    Its parameters begin at ``initial``, whatever another guide has left in Pyro's store under
    their names. Without that they are the store's, or a random start made from the first data.
    """

    def __init__(self, model: MixtureModel, initial: Parameters | None = None) -> None:
        self.model, self.initial = model, initial
        self._mean_field = MeanField(model)
        self._own_leaves: dict[str, Tensor] = {}

    def __call__(self, data: Batch | Tensor | None = None, n_rows: int = 1) -> None:
        batch = None if data is None else self.model.encode(data)
        if batch is not None and batch.feature_map is not self._mean_field.feature_map:
            self._mean_field = MeanField(self.model, batch.feature_map)
        variational, membership = self.parameters(batch), self.model.membership

        drawn = {
            site: pyro.sample(site, dist.Independent(factor, len(factor.batch_shape)))
            for site, factor in self._mean_field.posterior(variational).items()
        }
        if isinstance(batch, SequenceBatch):  # whose states the model sums out
            return
        if batch is None:  # rows that are yet to be drawn
            assignments: Any = membership.distribution(**membership.own(drawn))
        else:  # at its optimum, r adds nothing to the expected gradient
            fixed = {name: value.detach() for name, value in variational.items()}
            log_r = batch.scores(self._mean_field.coefficients(fixed))  # [K, N]
            # Where a chance rounds to 0, Pyro's ELBO takes a slower way round it.
            log_r = log_r.sub_(log_r.amax(0)).clamp_(min=LEAST_LOG_RATIO[log_r.dtype])
            assignments = dist.Categorical(logits=log_r.T)
        with self.model.rows(batch, n_rows):
            pyro.sample("z", assignments, infer={"enumerate": "parallel"})

    def parameters(self, batch: Batch | None) -> Parameters:
        supports, store = self._mean_field.space.supports, pyro.get_param_store()
        if self.initial is not None:
            self._claim_store(self.initial)
        elif not all(name in store for name in supports):
            for name, value in self._random_start(batch).items():
                pyro.param(name, value.clone(), constraint=supports[name])
        return {name: pyro.param(name) for name in supports}

    def _claim_store(self, initial: Parameters) -> None:
        """Put this guide's parameters in the store, as they began or as they were last trained."""
        store, supports = pyro.get_param_store(), self._mean_field.space.supports
        leaves = dict(store.named_parameters())
        for name, support in supports.items():
            own = self._own_leaves.get(name)
            if own is None or leaves.get(name) is not own:
                value = initial[name] if own is None else transform_to(support)(own)
                if name in store:
                    del store[name]
                store.setdefault(name, value.detach().clone(), support)
                self._own_leaves[name] = dict(store.named_parameters())[name]

    def _random_start(self, batch: Batch | None) -> Parameters:
        if batch is None:
            raise ValueError("the guide needs data the first time that it runs")
        rng = np.random.default_rng(int(torch.randint(2**31, (), device="cpu")))
        seeder = Seeder(
            batch.feature_map, batch.table[rng.integers(len(batch.table), size=PILOT_ROWS)]
        )
        start = unstacked(seeder.draw(1, self.model.n_components, rng))
        return self._mean_field.start(batch.statistics(start), start)
