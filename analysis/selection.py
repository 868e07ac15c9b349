"""Fit a range of K, and choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.fitter import Fitter
from mixzoo.analysis.health import FitWarning, in_doubt
from mixzoo.analysis.resampling import Resampler
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import METHODS, Criterion, Method, SelectionOptions

_NEEDS_INDEPENDENCE = "takes the rows as independent, and under a sampling design they are not"


@dataclass(frozen=True)
class Sweep:
    fits: list[Fit]
    table: pd.DataFrame  # one row for each K, at the maximum likelihood if there are several
    criterion: Criterion
    selected: int
    is_auto: bool = False  # so the other K are only its neighbours, and were searched briefly
    withheld: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[Warning]:
        """What bears on the selected model, or on the choice of it."""
        found: list[Warning] = [*map(FitWarning, self.withheld)]
        sizes, chosen = self.table.index, self.chosen
        at_edge = self.selected == sizes[-1] or self.selected == sizes[0] > 1
        if len(sizes) > 1 and at_edge and not self.is_auto:
            side = "more" if self.selected == sizes[-1] else "fewer"
            found.append(
                FitWarning(
                    f"K={self.selected} is at the edge of the range; try {side} components too, "
                    "or let n_components be auto."
                )
            )
        said: dict[tuple[type[Warning], str], list[str]] = {}
        for one in chosen:
            for warning in one.warnings:
                said.setdefault((type(warning), str(warning)), []).append(one.method.upper())
        for (category, text), by in said.items():
            found.append(category(text if len(by) == len(chosen) else f"{by[0]}: {text}"))
        others = [one for one in self.fits if one not in chosen and one.method == chosen[0].method]
        doubted = [str(one.n_components) for one in others if in_doubt(one)]
        if doubted and not self.is_auto:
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
        return sorted(own, key=lambda fit: METHODS.index(fit.method))


def sweep(
    fitter: Fitter, auto: bool, methods: Sequence[Method], options: SelectionOptions
) -> Sweep:
    """Over the fitter's models or, with ``auto``, over the likeliest K and its neighbours."""
    criterion, methods = fitter.criterion(options.criterion), list(dict.fromkeys(methods))
    folds = options.folds or (thresholds.DEFAULT_FOLDS if criterion == "held_out" else None)
    if criterion == "elbo" and "svi" not in methods:
        raise InputError("the criterion elbo needs svi among the methods")
    if options.bootstrap and len(fitter.models) == 1 and not auto:
        raise InputError("the bootstrap compares numbers of components; give several, as in -k 2-3")
    if "mcmc" in methods:  # before the other methods have taken their time
        fitter.check_sampling(min(fitter.models))
    if fitter.schema.clock is not None and (folds or options.bootstrap):
        raise InputError(
            "the bootstrap and held-out folds draw rows, and can't be used on sequences"
        )
    withheld: tuple[str, ...] = ()
    if fitter.data.patterns.design is not None and (folds or options.bootstrap):
        if criterion == "held_out":
            raise InputError(f"the criterion held_out {_NEEDS_INDEPENDENCE}; use dbic")
        asked_for = {"The bootstrap test": options.bootstrap, "The held-out likelihood": folds}
        names = [name for name, wanted in asked_for.items() if wanted]
        withheld = tuple(f"{name} is withheld: it {_NEEDS_INDEPENDENCE}." for name in names)
    resampler = None
    if (folds or options.bootstrap) and not withheld:
        resampler = Resampler(fitter.data, fitter.settings, options.n_starts, fitter.monitor)
    found = fitter.find_size(criterion) if auto else None
    sizes = sorted(fitter.models)
    # Criteria are defined at the maximum likelihood, so a choice needs EM even if unasked.
    base: Method = "em" if len(sizes) > 1 else min(methods, key=METHODS.index)
    svi_sizes = [] if "svi" not in methods else [found] if found else sizes

    table = pd.DataFrame(fitter.statistics(base).values())
    table = table.set_index("n_components").drop(columns="method")
    # EM's search serves both methods, unless SVI's fits decide or are all that was asked for.
    searched = svi_sizes if criterion == "elbo" or "em" not in methods else []
    table["elbo"] = pd.Series({k: fitter.fit("svi", k).elbo for k in searched})
    table = table.astype({"elbo": float, "relative_entropy": float})
    if fitter.schema.clock is not None and fitter.data.patterns.design is None:
        plain = fitter.as_plain_mixtures().statistics("em")
        table["mixture_bic"] = [plain[k]["bic"] for k in sizes]
    if resampler and folds:
        scores = [resampler.held_out_log_likelihood(fitter.models[k], folds) for k in sizes]
        table["held_out"] = scores
    if resampler and options.bootstrap:
        tests = {
            k: resampler.bootstrap_p(fitter.fit("em", j), fitter.fit("em", k), options.bootstrap)
            for j, k in pairwise(sizes)
        }
        table["bootstrap_p"] = pd.Series(tests)
    costs = -table[criterion] if criterion in ("elbo", "held_out") else table[criterion]
    selected = found or fitter.data.workers.first(sizes[int(costs.argmin())])
    for k in svi_sizes:
        fit = fitter.fit("svi", k) if k == selected else fitter.svi_after_em(k)
        table.loc[k, "elbo"] = fit.elbo
    # With too many components a sampler mixes slowly, and no criterion needs it.
    sizes_of = {"em": sizes, "svi": svi_sizes, "mcmc": [selected]}
    methods_at = {k: [own for own in methods if k in sizes_of[own]] for k in sizes}
    asked = [fit for k, own in methods_at.items() if own for fit in fitter.numbered_alike(own, k)]
    return Sweep(asked, table, criterion, selected, auto, withheld)
