"""The first state and the transitions depend on covariates, by a multinomial logit for each.

initial_coefficients[k, c], transition_coefficients[j, k, c] ~ Normal(0, spread)
z[0] ~ Categorical(softmax(initial_coefficients @ covariates[0]))
z[t] ~ Categorical(softmax(transition_coefficients[z[t - 1]] @ covariates[t]))

Given the counts of the moves, these are 1 + K logits like a mixture's, and take the same steps.
"""

import copy
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from mixzoo.data.covariates import Covariates
from mixzoo.data.patterns import Patterns
from mixzoo.data.sequences.steps import Indices, Sequences
from mixzoo.data.table import COVARIATES, Table
from mixzoo.models.markov.chain import Chain
from mixzoo.models.membership.base import SHARES
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import RIDGE, Logit, centred
from mixzoo.models.membership.normalizer import CovariateRows
from mixzoo.models.part import FLOOR, Statistics, floored_log, normalized
from mixzoo.models.spaces import Parameters

OF_INITIAL, OF_TRANSITIONS = "initial_coefficients", "transition_coefficients"
CovariatesOn = Literal["both", "initial", "transitions"]


class Choice(NamedTuple):
    """The counts [..., K, G] of the states that a logit chose at each kind of step."""

    counts: Tensor
    rows: CovariateRows

    def statistics(self, means: Tensor, variances: Tensor | None = None) -> Statistics:
        """As a mixture's E-step would give them at these coefficients [..., K, C]."""
        flat = means.reshape(-1, *means.shape[-2:])
        spread = torch.zeros_like(flat) if variances is None else variances.reshape(flat.shape)
        n_chosen = self.counts.sum(-2).reshape(len(flat), 1, -1)
        normalizer = self.rows.expansion(flat, spread, n_chosen).packed()
        sums = self.counts @ self.rows.values.T
        return Statistics(sums, sums[..., :1], normalizer.view(*means.shape[:-1], -1))


class LogitMarkov(Chain):
    """``prior`` is the spread, and ``bases`` has the standard covariates of each parameter."""

    name, kind = "coefficients", "logit_markov"
    paired, takes_tensors = {OF_TRANSITIONS: -2}, False

    def __init__(
        self, n_components: int, prior: Any, device: torch.device | str, bases: Mapping[str, Basis]
    ) -> None:
        self.n_components, self.given, self.device = n_components, prior, torch.device(device)
        self.bases, self._rows = bases, dict[str, CovariateRows]()
        self.logits = {name: Logit(n_components, prior, device, bases[name]) for name in bases}
        normal = dist.Normal(self.tensor(0.0), self.tensor(float(prior)))
        self.priors, self.supports = {}, {}
        for name, rank in (OF_INITIAL, 2), (OF_TRANSITIONS, 3):
            shape = [*[n_components] * (rank - 1), bases[name].width]
            self.priors[name] = normal.expand(shape).to_event(rank)
            self.supports[name] = constraints.independent(constraints.real, rank)
        self.prior_supports = self.supports

    def like(self, n_components: int, device: torch.device) -> Self:
        return type(self)(n_components, self.given, device, self.bases)

    @property
    def n_parameters(self) -> int:
        first, later = (self.bases[name].width for name in (OF_INITIAL, OF_TRANSITIONS))
        return (self.n_components - 1) * (first + self.n_components * later)

    @property
    def n_parameters_of_component(self) -> int:
        first, later = (self.bases[name].width for name in (OF_INITIAL, OF_TRANSITIONS))
        return first + 2 * self.n_components * later

    def on(self, sequences: Sequences) -> Self:
        values = sequences.covariates
        assert values is not None
        bound = copy.copy(self)
        bound.n_kinds = len(values)
        bound._rows = {
            n: CovariateRows.of(own, values, self.device) for n, own in self.bases.items()
        }
        return bound

    def kinds(self, sequences: Sequences) -> Indices | None:
        return sequences.kind

    def log_table(self, *args: Any, **parameters: Any) -> Tensor:
        return self.expected_table(parameters)

    def expected_table(self, means: Parameters, variances: Parameters | None = None) -> Tensor:
        """With ``variances``, a bound on its mean under independent normals, as in a mixture."""
        tables = []
        for name, rows in self._rows.items():
            logits = highest = means[name] @ rows.values  # [..., K, G]
            if variances is not None:
                highest = logits + variances[name] @ rows.values**2 / 2
            tables.append(logits - highest.logsumexp(-2, keepdim=True))
        return torch.cat([tables[0].unsqueeze(-3), tables[1]], -3).clamp(min=np.log(FLOOR))

    def choices(self, counts: Tensor) -> dict[str, Choice]:
        """For each parameter, from the counts of the moves."""
        split = {OF_INITIAL: counts[..., 0, :, :], OF_TRANSITIONS: counts[..., 1:, :, :]}
        return {name: Choice(own, self._rows[name]) for name, own in split.items()}

    def with_chances(self, initial: Tensor, transitions: Tensor) -> Parameters:
        chances = {OF_INITIAL: initial, OF_TRANSITIONS: transitions}
        return {name: self._as_intercepts(name, own) for name, own in chances.items()}

    def favouring(self, own: Parameters, factors: Tensor) -> Parameters:
        return {name: own[name] + self._as_intercepts(name, factors) for name in self.priors}

    def _as_intercepts(self, name: str, odds: Tensor) -> Tensor:
        return pad(centred(floored_log(odds)[..., None]), (0, self.bases[name].width - 1))

    def fitted_to(self, counts: Tensor, previous: Parameters | None) -> Parameters:
        found, previous = {}, previous or self.pooled(counts)
        for name, choice in self.choices(counts).items():
            logit, before = self.logits[name], previous[name]
            found[name] = logit.towards(
                before, logit.newton_goal(choice.statistics(before), RIDGE)[0]
            )
        return found

    def pooled(self, counts: Tensor) -> Parameters:
        """The fit in which the covariates have no effect."""
        chances = normalized(counts.sum(-1))
        return self.with_chances(chances[..., 0, :], chances[..., 1:, :])

    def penalty(self, *args: Any, **parameters: Any) -> Tensor:
        first, later = (logit.penalty(parameters[name]) for name, logit in self.logits.items())
        return first + later.sum(-1)

    def project(self, *args: Any, **parameters: Any) -> Parameters:
        return {n: normalized(own) if n == SHARES else own for n, own in parameters.items()}


def bases_of(covariates: Covariates, sequences: Sequences, on: CovariatesOn) -> dict[str, Basis]:
    """What doesn't vary over a logit's own steps has no coefficient in it."""
    assert sequences.covariates is not None and sequences.kind is not None
    values, is_first, bases = sequences.covariates, sequences.wave == 0, {}
    for name, steps, is_used in (
        (OF_INITIAL, is_first, on != "transitions"),
        (OF_TRANSITIONS, ~is_first, on != "initial" and not is_first.all()),
    ):
        counts = np.bincount(sequences.kind, sequences.of_steps * steps, len(values))
        table = Table((), counts if is_used else np.ones(len(values)), {COVARIATES: values})
        bases[name] = Basis.of(covariates, Patterns.held(table if is_used else table[:1]))
    return bases
