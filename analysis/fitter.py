"""Fits of one data set by any method and with any K, which build on each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pandas as pd
import torch

from mixzoo.analysis import thresholds
from mixzoo.analysis.agreement import matching
from mixzoo.analysis.criteria import fit_statistics
from mixzoo.analysis.health import diagnosed
from mixzoo.analysis.uncertainty.design_effect import design_criteria, design_effect
from mixzoo.data.errors import InputError
from mixzoo.data.schema import Schema
from mixzoo.inference import fitting
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.sampling.mcmc import check_sampling
from mixzoo.inference.search.labelling import priors_differ
from mixzoo.inference.search.sizing import likely_clusters
from mixzoo.inference.settings import MAX_COMPONENTS, METHODS, Climber, Criterion, Method, Settings
from mixzoo.models.catalogue import MAX_PARAMETERS, MAX_STATES
from mixzoo.models.membership.logit import MAX_COEFFICIENTS
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, n_components_of


@dataclass
class Fitter:
    models: dict[int, MixtureModel]  # by K
    schema: Schema
    data: Dataset
    settings: Settings
    monitor: Monitor
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # that every fit carries
    _fits: dict[tuple[Method, int], Fit] = field(default_factory=dict)
    _design_effect: float | None = None

    def fit(self, method: Method, size: int) -> Fit:
        """Made once. Among several K, EM builds on the K before, and the other methods on EM."""
        if (method, size) in self._fits:
            return self._fits[method, size]
        if method == "mcmc":
            self.check_sampling(size)
            optimum = self._optimum(size)
            found = fitting.sampled(optimum, self.data, self.settings, self.monitor, renumber=True)
            return self._keep(found, self.settings)
        related = []
        has_searched = ("em", size) in self._fits and self.settings.n_init == "auto"
        if method != "em" and (len(self.models) > 1 or has_searched):
            related = [self.fit("em", size).parameters]
        elif smaller := [k for k in self.models if k < size]:
            related = [self.fit("em", max(smaller)).parameters]
        return self._run(method, size, self.settings, related)

    def svi_after_em(self, size: int) -> Fit:
        """For a K that was passed over. It sets out only from EM's fit and SVI's smaller one."""
        own, is_done = self.settings, ("svi", size) in self._fits
        is_prescribed = own.n_init != "auto" or own.n_steps is not None
        if is_done or is_prescribed or self.models[size].membership.leaves_empty:
            return self.fit("svi", size)
        smaller = sorted(k for method, k in self._fits if method == "svi" and k < size)[-1:]
        related = [self.fit("em", size), *(self._fits["svi", k] for k in smaller)]
        return self._run("svi", size, own, [fit.parameters for fit in related], only_related=True)

    def numbered_alike(self, methods: Sequence[Method], size: int) -> list[Fit]:
        """The fits by these methods, in which a number means the same cluster.

        The numbers are EM's, except that a posterior is tied to priors that differ by component.
        """
        fits = {method: self.fit(method, size) for method in methods}
        is_tied = "svi" in fits and priors_differ(self.models[size])
        leader = fits["svi" if is_tied else min(fits, key=METHODS.index)]
        for method, fit in fits.items():
            if fit is not leader and size > 1:
                sample = self.data.patterns.sample(thresholds.MATCHING_ROWS)
                order = self.data.workers.first(matching(leader, fit, sample).tolist())
                if order != sorted(order):
                    found = fitting.renumbered(fit, torch.tensor(order, device="cpu"), self.data)
                    fits[method] = diagnosed(found, self.settings)  # for warnings give numbers
        return list(fits.values())

    def as_plain_mixtures(self) -> "Fitter":
        """For the same rows, without their times and covariates."""
        models = {size: model.overall for size, model in self.models.items()}
        data = self.data
        rows = Dataset(
            data.feature_map.overall, data.patterns, data.workers, data.memory, max(models)
        )
        schema = replace(self.schema, covariates=None, clock=None)
        settings = self.settings.model_copy(update={"init": None, "n_steps": None})
        if settings.n_init == "auto":
            settings = settings.model_copy(update={"n_init": thresholds.PLAIN_STARTS})
        return Fitter(models, schema, rows, settings, self.monitor)

    def check_sampling(self, size: int) -> None:
        check_sampling(self.models[size], self.data.patterns, self.settings)

    def criterion(self, asked: Criterion | Literal["auto"] = "auto") -> Criterion:
        has_design = self.data.patterns.design is not None
        if asked in ("dbic", "daic") and not has_design:
            raise InputError(f"the criterion {asked} is for a sampling design; use {asked[1:]}")
        return ("dbic" if has_design else "bic") if asked == "auto" else asked

    def statistics(self, method: Method) -> dict[int, dict[str, Any]]:
        """For each K. Under a design, one design effect serves all: that of the likeliest K."""
        fits = {size: self.fit(method, size) for size in sorted(self.models)}
        rows, design = (
            {k: fit_statistics(fit) for k, fit in fits.items()},
            self.data.patterns.design,
        )
        if design is None:
            return rows

        def criteria(fit: Fit, effect: float) -> dict[str, float]:
            return design_criteria(fit.log_likelihood, fit.n_parameters, fit.n_rows, effect)

        if self._design_effect is None:
            likeliest = min(
                fits.values(), key=lambda f: criteria(f, design.effect_of_weights)["dbic"]
            )
            self._design_effect = design_effect(likeliest)
        effect = self._design_effect
        return {k: rows[k] | {"design_effect": effect} | criteria(fits[k], effect) for k in fits}

    def find_size(self, criterion: Criterion) -> int:
        """A K that beats both its neighbours. Those that were tried become the ``models``."""
        if criterion in ("elbo", "held_out"):
            raise InputError(f"the criterion {criterion} needs a range of K, and not auto")
        if self.settings.init:
            raise InputError("init needs a number of components, and not auto")
        if self.models[1].membership.leaves_empty:
            raise InputError("stick_breaking finds K itself; give n_components the most it may use")
        single, self.models = self.models[1], {}
        single.with_components(2)  # which refuses a prior that suits only one K
        most = MAX_PARAMETERS // single.n_parameters_of_component
        most = min(most, MAX_STATES if self.schema.clock else MAX_COMPONENTS, self.data.n_patterns)
        most = min(most, MAX_COEFFICIENTS // single.membership.n_features)
        guess = likely_clusters(single, self.data, self.settings.seed, most)
        best, before = n_components_of(guess), None
        # A neighbour sets out from the best fit so far, which finds any cluster that would count.
        brief = self.settings
        if brief.n_init == "auto":
            brief = brief.model_copy(update={"n_init": thresholds.NEIGHBOUR_STARTS})
        while best != before:
            self.models[best] = single.with_components(best)
            related = [guess] if before is None else [self._fits["em", best].parameters]
            related = [self._run("em", best, self.settings, related).parameters]
            for size in sorted({max(1, best - 1), min(most, best + 1)} - self.models.keys()):
                self.models[size] = single.with_components(size)
                self._run("em", size, brief, related)
            costs = {k: row[criterion] for k, row in self.statistics("em").items()}
            best, before = self.data.workers.first(min(costs, key=costs.__getitem__)), best
        return best

    def _optimum(self, size: int) -> Fit:
        """Where the sampler sets out. Only SVI's has the empty components that a stick expects."""
        model = self.models[size]
        method: Climber = "svi" if model.membership.leaves_empty else "em"
        if self.settings.n_steps is None:
            return self.fit(method, size)
        to_the_top = self.settings.model_copy(update={"n_steps": None})
        return fitting.fit(method, model, self.schema, self.data, to_the_top, self.monitor)

    def _run(
        self,
        method: Climber,
        size: int,
        settings: Settings,
        related: list[Parameters],
        only_related: bool = False,
    ) -> Fit:
        given = self.models[size], self.schema, self.data, settings, self.monitor
        found = fitting.fit(method, *given, related, only_related)
        return self._keep(found, settings)

    def _keep(self, fit: Fit, settings: Settings) -> Fit:
        self._fits[fit.method, fit.n_components] = diagnosed(
            replace(fit, tables=self.tables), settings
        )
        return self._fits[fit.method, fit.n_components]
