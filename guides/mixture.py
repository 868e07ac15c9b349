"""The Pyro guide of a finite mixture."""

from functools import lru_cache

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from mixzoo.guides.posterior import WEIGHTS, Posterior
from mixzoo.models.layout import Layout
from mixzoo.models.mixture import MixtureModel, enumerated, row_plate
from mixzoo.models.rows import Rows
from mixzoo.models.seeding import Seeder


class MixtureGuide:
    """The mean-field guide of a :class:`MixtureModel`.

        weights  ~ Dirichlet(concentration)
        theta[k] ~ the guide of each family
        z[n]     ~ Categorical(r[n])               enumerated

    ``r`` needs no parameters, for its optimum is known: ``log r[n, k] = E[log weights[k] +
    log p(x[n] | theta[k])]`` plus a constant. Enumerating ``z`` here, rather than in the model
    alone, is what lets rows have frequencies.

    The parameters begin at ``initial`` [K, Q] or else at a random start made from the first data.
    """

    def __init__(self, model: MixtureModel, initial: Tensor | None = None) -> None:
        self.model = model
        self.initial = initial

    def __call__(self, data: Rows | Tensor | None = None, n_rows: int = 1) -> None:
        rows = None if data is None else self.model.encode(data)
        posterior = self.posterior(self.model.layout if rows is None else rows.layout)
        phi = self.parameters(posterior, rows)  # [K, Q]
        concentration, parts = posterior.split(phi)

        weights = pyro.sample("weights", dist.Dirichlet(concentration))
        for guide, part in parts:
            for name, factor in guide.posterior(part).items():
                pyro.sample(f"{guide.family.site}.{name}", factor.to_event(2))

        if rows is None:  # rows that are yet to be drawn
            log_r = weights.log()
        else:  # at its optimum, r adds nothing to the expected gradient
            log_r = rows.features.scores(posterior.coefficients(phi.detach())).T  # [N, K]
        with row_plate(rows, n_rows, phi.device):
            pyro.sample("z", dist.Categorical(logits=log_r), infer=enumerated())

    def parameters(self, posterior: Posterior, rows: Rows | None) -> Tensor:
        if WEIGHTS not in pyro.get_param_store():
            start = self.initial if self.initial is not None else self._start(posterior, rows)
            for name, value in posterior.named(start).items():
                pyro.param(name, value.clone(), constraint=posterior.constraints[name])
        return posterior.joined({name: pyro.param(name) for name in posterior.constraints})

    def posterior(self, layout: Layout) -> Posterior:
        return _posterior(layout, self.model)

    def _start(self, posterior: Posterior, rows: Rows | None) -> Tensor:
        if rows is None:
            raise ValueError("the guide needs data the first time that it runs")
        rng = np.random.default_rng(int(torch.randint(2**31, (), device="cpu")))
        pilot = rows.table[rng.integers(len(rows), size=Seeder.PILOT_ROWS)]
        theta = Seeder(self.model.layout, pilot).draw(1, self.model.n_components, rng)[0]
        membership = rows.features.scores(rows.layout.coefficients(theta)).softmax(0)  # [K, N]
        return posterior.update(rows.features.sums(membership * rows.frequency))


@lru_cache(maxsize=4)
def _posterior(layout: Layout, model: MixtureModel) -> Posterior:
    return Posterior(layout, model.weight_concentration)
