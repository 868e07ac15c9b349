"""Fit a range of K, and choose among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.criteria import fit_statistics
from mixzoo.analysis.health import FitWarning, diagnosed, in_doubt
from mixzoo.analysis.resampling import Resampler
from mixzoo.data.errors import InputError
from mixzoo.data.schema import Schema
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.fitting import fit
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Criterion, Method, SelectionOptions, Settings
from mixzoo.models.mixture import MixtureModel


@dataclass(frozen=True)
class Sweep:
    fits: list[Fit]
    table: pd.DataFrame  # one row for each K, at the maximum likelihood if there are several
    criterion: Criterion
    selected: int

    @property
    def warnings(self) -> list[Warning]:
        """What bears on the selected model, or on the choice of it."""
        found: list[Warning] = []
        sizes, chosen = self.table.index, self.chosen
        if len(sizes) > 1 and (self.selected == sizes[-1] or self.selected == sizes[0] > 1):
            side = "more" if self.selected == sizes[-1] else "fewer"
            found.append(
                FitWarning(
                    f"K={self.selected} is at the edge of the range; try {side} components too."
                )
            )
        said: dict[tuple[type[Warning], str], list[str]] = {}
        for one in chosen:
            for warning in one.warnings:
                said.setdefault((type(warning), str(warning)), []).append(one.method.upper())
        for (category, text), by in said.items():
            found.append(category(text if len(by) == len(chosen) else f"{by[0]}: {text}"))
        others = [one for one in self.fits if one not in chosen and one.method == chosen[0].method]
        if doubted := [str(one.n_components) for one in others if in_doubt(one)]:
            found.append(
                FitWarning(
                    f"At K={', '.join(doubted)} the best optimum was found only once or not "
                    "reached, so the criteria there may be a little off."
                )
            )
        return found

    def with_chosen(self, chosen: Sequence[Fit]) -> "Sweep":
        """The sweep with fuller versions of its chosen fits."""
        fuller = dict(zip(self.chosen, chosen, strict=True))
        return replace(self, fits=[fuller.get(one, one) for one in self.fits])

    @property
    def chosen(self) -> list[Fit]:
        """The fits at the selected K, with EM first."""
        own = [fit for fit in self.fits if fit.n_components == self.selected]
        return sorted(own, key=lambda fit: fit.method)


def sweep(
    models: Mapping[int, MixtureModel],
    schema: Schema,
    data: Dataset,
    methods: Sequence[Method],
    settings: Settings,
    options: SelectionOptions,
    monitor: Monitor,
) -> Sweep:
    sizes, criterion = sorted(models), options.criterion
    folds = options.folds or (thresholds.DEFAULT_FOLDS if criterion == "held_out" else None)
    if criterion == "elbo" and "svi" not in methods:
        raise InputError("the criterion elbo needs svi among the methods")
    if options.bootstrap and len(sizes) == 1:
        raise InputError("the bootstrap compares numbers of components; give several, as in -k 2-3")
    # Criteria are defined at the maximum likelihood, so a choice needs EM even if unasked.
    base: Method = "em" if "em" in methods or len(sizes) > 1 else "svi"
    resampler = (
        Resampler(data, settings, options.n_starts, monitor) if folds or options.bootstrap else None
    )
    fits = {
        (k, method): diagnosed(fit(method, models[k], schema, data, settings, monitor), settings)
        for k in sizes
        for method in dict.fromkeys([*methods, base])
    }

    table = pd.DataFrame([fit_statistics(fits[k, base]) for k in sizes]).set_index("n_components")
    table = table.drop(columns="method").astype({"elbo": float, "relative_entropy": float})
    if "svi" in methods:
        table["elbo"] = pd.Series({k: fits[k, "svi"].elbo for k in sizes})
    if resampler and folds:
        table["held_out"] = [resampler.held_out_log_likelihood(models[k], folds) for k in sizes]
    if resampler and options.bootstrap:
        tests = {
            k: resampler.bootstrap_p(fits[j, "em"], fits[k, "em"], options.bootstrap)
            for j, k in pairwise(sizes)
        }
        table["bootstrap_p"] = pd.Series(tests)
    costs = -table[criterion] if criterion in ("elbo", "held_out") else table[criterion]
    asked = [fits[k, method] for k in sizes for method in dict.fromkeys(methods)]
    return Sweep(asked, table, criterion, sizes[int(costs.argmin())])
