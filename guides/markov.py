"""The guides of a chain: a Dirichlet for each row of chances, or a normal for each coefficient.

The states have no site in the guide, for the model sums them out. A natural-gradient step takes
their counts from the forward and backward passes at the expected log-chances.
"""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive, real

from mixzoo.guides.base import ConjugateGuide, Guide
from mixzoo.guides.dirichlet import expected_log
from mixzoo.guides.logit import LogitGuide
from mixzoo.models.markov.chain import (
    INITIAL,
    TRANSITIONS,
    Markov,
    as_natural,
    counts_in,
    shares_in,
)
from mixzoo.models.markov.logit import OF_INITIAL, LogitMarkov
from mixzoo.models.membership.base import SHARES
from mixzoo.models.part import KernelForm, Natural, Part, Statistics, normalized
from mixzoo.models.spaces import Parameters


class MarkovGuide(ConjugateGuide[Markov]):
    paired = {"concentration": -1}

    @classmethod
    def suits(cls, part: Part, form: KernelForm) -> bool:
        return isinstance(part, Markov)

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"initial_concentration": positive, "concentration": positive}

    def event_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.priors[TRANSITIONS if name in self.paired else INITIAL].event_shape)

    def posterior(
        self, initial_concentration: Tensor, concentration: Tensor
    ) -> dict[str, Distribution]:
        moves = dist.Dirichlet(concentration).to_event(len(self.event_shape("concentration")) - 1)
        return {INITIAL: dist.Dirichlet(initial_concentration), TRANSITIONS: moves}

    def expected_natural(self, initial_concentration: Tensor, concentration: Tensor) -> Natural:
        logs = expected_log(initial_concentration), expected_log(concentration)
        return as_natural(self.part.table_of(*logs))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        counts, prior = self.part.by_parameter(counts_in(statistics)), self.priors
        return {
            "initial_concentration": prior[INITIAL].concentration + counts[INITIAL],
            "concentration": prior[TRANSITIONS].base_dist.concentration + counts[TRANSITIONS],
        }

    def estimate(self, initial_concentration: Tensor, concentration: Tensor) -> Parameters:
        """The shares are of the steps into each state, with the prior's."""
        entered = concentration.flatten(initial_concentration.dim() - 1, -2).sum(-2)
        own = {INITIAL: initial_concentration, TRANSITIONS: concentration}
        return self.part.project(**own, weights=initial_concentration + entered)

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        return shares_in(statistics) | {**super().draw(statistics, current)}


class LogitMarkovGuide(Guide[LogitMarkov]):
    """Each of its logits takes the steps of a mixture's."""

    paired = {"transition_loc": -2, "transition_scale": -2}
    form: LogitMarkov

    def __init__(self, part: LogitMarkov, form: KernelForm) -> None:
        super().__init__(part, form)
        self._guides = {name: LogitGuide(own, own) for name, own in part.logits.items()}

    @classmethod
    def suits(cls, part: Part, form: KernelForm) -> bool:
        return isinstance(part, LogitMarkov)

    @property
    def supports(self) -> dict[str, Constraint]:
        kinds = {"loc": real, "scale": positive}
        return {_named(name, kind): own for name in self.priors for kind, own in kinds.items()}

    def event_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.priors[f"{name.partition('_')[0]}_coefficients"].event_shape)

    def _each(self, kind: str, variational: Parameters) -> dict[str, Tensor]:
        return {name: variational[_named(name, kind)] for name in self.priors}

    def posterior(self, *args: Any, **variational: Any) -> dict[str, Distribution]:
        scales = self._each("scale", variational)
        return {
            name: dist.Normal(loc, scales[name]).to_event(self.priors[name].event_dim)
            for name, loc in self._each("loc", variational).items()
        }

    def expected_natural(self, *args: Any, **variational: Any) -> Natural:
        variances = {name: own**2 for name, own in self._each("scale", variational).items()}
        return as_natural(self.form.expected_table(self._each("loc", variational), variances))

    def estimate(self, *args: Any, **variational: Any) -> Parameters:
        """The shares are those of the first step, at the covariates' means."""
        locs = self._each("loc", variational)
        return {SHARES: normalized(locs[OF_INITIAL][..., 0].softmax(-1)), **locs}

    def start(self, statistics: Statistics, near: Parameters) -> Parameters:
        found: dict[str, Tensor] = {}
        for name, choice in self.form.choices(counts_in(statistics)).items():
            own = self._guides[name].start(
                choice.statistics(near[name]), {"coefficients": near[name]}
            )
            found |= {_named(name, kind): value for kind, value in own.items()}
        return found

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        if previous is None:
            return self.start(statistics, self.form.pooled(counts_in(statistics)))
        found: dict[str, Tensor] = {}
        for name, choice in self.form.choices(counts_in(statistics)).items():
            loc, scale = (previous[_named(name, kind)] for kind in ("loc", "scale"))
            at = choice.statistics(loc, torch.square(scale))
            own = self._guides[name].update(at, {"loc": loc, "scale": scale})
            found |= {_named(name, kind): value for kind, value in own.items()}
        return found


def _named(parameter: str, kind: str) -> str:
    return parameter.replace("coefficients", kind)
