"""Fit a range of K, and choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from mixzoo.data.errors import InputError
from mixzoo.inference.criteria import fit_statistics
from mixzoo.inference.fitting import fit
from mixzoo.inference.health import in_doubt
from mixzoo.inference.job import Job
from mixzoo.inference.resampling import bootstrap_test, held_out_log_likelihood
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Criterion, Method, SelectionOptions

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Sweep:
    fits: list[Fit]
    table: pd.DataFrame  # one row for each K, at the maximum likelihood if there are several
    criterion: Criterion
    selected: int
    warnings: list[str]

    @property
    def all_warnings(self) -> list[str]:
        """What bears on the selected model, or on the choice of it."""
        chosen, said = self.chosen, dict[str, list[str]]()
        for one in chosen:
            for text in one.warnings:
                said.setdefault(text, []).append(one.method.upper())
        own = [t if len(by) == len(chosen) else f"{by[0]}: {t}" for t, by in said.items()]
        others = [one for one in self.fits if one not in chosen and one.method == chosen[0].method]
        if doubted := [str(one.n_components) for one in others if in_doubt(one)]:
            own.append(
                f"At K={', '.join(doubted)} the best optimum was found only once or not reached, "
                "so the criteria there may be a little off."
            )
        return self.warnings + own

    @property
    def chosen(self) -> list[Fit]:
        """The fits at the selected K, with EM first."""
        own = [fit for fit in self.fits if fit.n_components == self.selected]
        return sorted(own, key=lambda fit: fit.method)


def sweep(
    job: Job, sizes: Sequence[int], methods: Sequence[Method], options: SelectionOptions
) -> Sweep:
    sizes, criterion = sorted(set(sizes)), options.criterion
    folds = options.folds or (DEFAULT_FOLDS if criterion == "held_out" else None)
    if criterion == "elbo" and "svi" not in methods:
        raise InputError("the criterion elbo needs svi among the methods")
    if options.bootstrap and len(sizes) == 1:
        raise InputError("the bootstrap compares numbers of components; give several, as in -k 2-3")
    # Criteria are defined at the maximum likelihood, so a choice needs EM even if unasked.
    base: Method = "em" if "em" in methods or len(sizes) > 1 else "svi"
    fits = {(k, m): fit(job, m, k) for k in sizes for m in dict.fromkeys([*methods, base])}

    table = pd.DataFrame([fit_statistics(fits[k, base]) for k in sizes]).set_index("n_components")
    table = table.drop(columns="method").astype({"elbo": float, "relative_entropy": float})
    if "svi" in methods:
        table["elbo"] = pd.Series({k: fits[k, "svi"].outcome.elbo for k in sizes})
    if folds:
        table["held_out"] = [
            held_out_log_likelihood(job, k, folds, options.n_starts) for k in sizes
        ]
    if options.bootstrap:
        table["bootstrap_p"] = pd.Series(
            {
                k: bootstrap_test(
                    job, fits[j, "em"], fits[k, "em"], options.bootstrap, options.n_starts
                )
                for j, k in pairwise(sizes)
            }
        )
    costs = -table[criterion] if criterion in ("elbo", "held_out") else table[criterion]
    selected, warnings = sizes[int(costs.argmin())], []
    if len(sizes) > 1 and (selected == sizes[-1] or selected == sizes[0] > 1):
        side = "more" if selected == sizes[-1] else "fewer"
        warnings.append(f"K={selected} is at the edge of the range; try {side} components too.")
    asked = [fits[k, method] for k in sizes for method in dict.fromkeys(methods)]
    return Sweep(asked, table, criterion, selected, warnings)
