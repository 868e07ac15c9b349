"""A paragraph for the methods section of a paper, from what was really done."""

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from torch.distributions import Distribution, Independent

from mixzoo.analysis.checks import missingness
from mixzoo.data.errors import counted
from mixzoo.data.sequences.steps import NOTHING
from mixzoo.data.table import CONTINUOUS, Column
from mixzoo.inference.result import Fit
from mixzoo.models.markov.chain import Chain
from mixzoo.models.markov.logit import OF_INITIAL, OF_TRANSITIONS, LogitMarkov
from mixzoo.report.run import Results, Run
from mixzoo.report.tables import TITLES

_FAMILIES = {"bernoulli": "binary", "gaussian": "normal", "lognormal": "log-normal"}
_COVARIANCES = {
    "diag": "were independent, with variances that differed between clusters",
    "tied_diag": "were independent, with variances that were equal across clusters",
    "tied": "were correlated, with one covariance matrix for all clusters",
    "full": "were correlated, with a covariance matrix for each cluster",
}
_CORRECTIONS = {
    "bch": "with the BCH correction for classification error",
    "ml": "with the maximum-likelihood correction for classification error",
    "none": "without a correction for classification error",
}
_CRITERIA = {"dbic": "design-adjusted BIC", "daic": "design-adjusted AIC"}


def methods_text(results: Results) -> str:
    fit = results.fit
    libraries = f"Pyro {version('pyro-ppl')}, PyTorch {version('torch').partition('+')[0]}"
    sentences = [
        *_model(fit),
        *_rows(results),
        _missing(fit),
        *_estimation(fit),
        *_choice(results),
        *_intervals(fit),
        *_three_steps(results),
        f"The analysis used mixzoo {results.version} with {libraries} and Python "
        f"{platform.python_version()}.",
    ]
    return " ".join(sentences)


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _family(column: Column) -> str:
    name = _FAMILIES.get(column.family, column.family.replace("zero_", "zero-").replace("_", " "))
    has_exposure = column.exposure is not None and not column.exposure.is_trials
    return name.replace("poisson", "Poisson") + " with an exposure" * has_exposure


def _model(fit: Fit) -> Iterator[str]:
    columns, covariance = fit.schema.columns, fit.model.covariance
    kind = "finite mixture"
    if all(column.levels for column in columns):
        kind = "latent class"
    elif all(column.kind in CONTINUOUS for column in columns):
        kind = "latent profile"
    if fit.schema.clock is not None:
        kind = "latent transition" if kind == "latent class" else "hidden Markov"
    families = Counter(map(_family, columns))
    each = _joined([f"{n:,} " * (len(families) > 1) + name for name, n in families.items()])
    yield f"We fitted a {kind} model to {counted(len(columns), 'indicator')} ({each})."
    if covariance and sum(column.kind in CONTINUOUS for column in columns) > 1:
        yield f"Within a cluster, the continuous indicators {_COVARIANCES[covariance]}."
    if any(family.shares_a_total for family in fit.model.families):
        yield "The multinomial counts were modelled given each observation's total."
    alone = [own for own in fit.model.families if not (own.is_joint or own.covariance)]
    if len(columns) > 1 and alone:
        which = "The other indicators" if len(alone) < len(fit.model.families) else "Indicators"
        yield f"{which} were assumed to be independent given the cluster."
    chain, predicted = fit.model.membership, "Membership was"
    if isinstance(chain, Chain):
        how = "differed between waves" if chain.n_kinds > 1 else "were the same at all times"
        yield f"Clusters followed a first-order Markov chain, whose transitions {how}."
    if isinstance(chain, LogitMarkov):
        parts = {OF_INITIAL: "the initial cluster", OF_TRANSITIONS: "the transitions"}
        used = [text for name, text in parts.items() if chain.bases[name].width > 1]
        predicted = f"The odds of {_joined(used or ['the clusters'])} were"
    if (covariates := fit.schema.covariates) is not None:
        terms = _joined(list(dict.fromkeys(own.term for own in covariates.regressors)))
        yield f"{predicted} predicted from {terms} by a multinomial logit in the same model."


def _rows(results: Results) -> Iterator[str]:
    fit = results.fit
    yield f"The analysis included {counted(fit.n_rows, 'observation')}."
    if fit.patterns is not None and (sequences := fit.patterns.sequences) is not None:
        yield f"They formed {counted(sequences.frequency.sum(), 'sequence')}."
        if (sequences.row == NOTHING).any():
            yield "Skipped times were kept as steps without an observation."
        entries = results.plan.entries if isinstance(results, Run) else ()
        if any(own.role == "covariate" and own.n_missing for own in entries):
            yield (
                "A missing covariate took the person's last value, or else the next, and people "
                "without any value were excluded."
            )
    if fit.schema.clock is not None:
        return
    needed = {"a covariate": fit.model.logit, "a positive weight": fit.design_df is not None}
    lacked = " or ".join(what for what, is_needed in needed.items() if is_needed)
    # With frequencies, the file's rows are not the observations.
    if isinstance(results, Run) and all(own.role != "frequency" for own in results.plan.entries):
        n_left_out = results.plan.n_rows - fit.n_rows
        if lacked and n_left_out > 0:
            yield f"Another {n_left_out:,} lacked {lacked} and were excluded."


def _missing(fit: Fit) -> str:
    handling = (
        "handled by full-information likelihood, which assumes that they are missing at random"
    )
    if fit.patterns is None:
        return f"Any missing indicator values were {handling}."
    share, n_blank = missingness(fit)
    if not share:
        return "No indicator value was missing."
    amount = "under 0.1%" if share < 0.001 else f"{share:.1%}"
    weighted = ", weighted" * (fit.design_df is not None)
    blank = f" In {counted(n_blank, 'observation')}, all were missing." * bool(n_blank)
    return f"Missing indicator values ({amount}{weighted}) were {handling}.{blank}"


def _kind_of(prior: Distribution) -> str:
    return _kind_of(prior.base_dist) if isinstance(prior, Independent) else type(prior).__name__


def _estimation(fit: Fit) -> Iterator[str]:
    likelihood = "likelihood" if fit.design_df is None else "pseudo-likelihood"
    yield {
        "em": f"Parameters were estimated by maximum {likelihood} with the EM algorithm.",
        "svi": f"The posterior under this {likelihood} was approximated by mean-field variational "
        "inference.",
        "mcmc": "The posterior was sampled by Markov chain Monte Carlo.",
    }[fit.method]
    if fit.method != "em":
        priors = (own for part in fit.model.parts for own in part.priors.items())
        kinds = dict.fromkeys(
            f"{_kind_of(own)} for {name.replace('_', ' ')}" for name, own in priors
        )
        yield f"The priors were {_joined(list(kinds))}."
    if fit.n_starts > 1:
        yield (
            f"The best solution was reached by {fit.n_best:,} of {fit.n_starts:,} sets of starting "
            "values, which were random or derived from earlier solutions."
        )
    elif fit.n_components > 1:
        yield "One set of starting values was used."
    if fit.draws is not None:
        n_chains, n_draws = fit.model.shares(fit.draws).shape[:2]
        yield (
            f"From that solution, {n_chains} chains gave {n_draws:,} draws each "
            f"(largest R-hat {fit.r_hat:.3f}, smallest effective sample size {fit.ess:,.0f})."
        )
    elif not fit.converged:
        yield f"The algorithm was stopped after {fit.n_steps:,} iterations, before convergence."


def _choice(results: Results) -> Iterator[str]:
    fit, sweep = results.fit, results.sweep
    sizes, chosen = list(sweep.table.index), counted(fit.n_clusters, "cluster")
    criterion = _CRITERIA.get(sweep.criterion, TITLES[sweep.criterion])
    if (shapes := fit.tables.get("shapes")) is not None:
        yield f"The form of the distributions was chosen by BIC among {len(shapes)} candidates."
    if sweep.is_auto:
        yield f"A stepwise search that added and merged clusters selected {chosen} by {criterion}."
    elif len(sizes) > 1:
        is_range = len(sizes) == sizes[-1] - sizes[0] + 1 > 2
        tried = f"{sizes[0]} to {sizes[-1]}" if is_range else _joined(list(map(str, sizes)))
        yield f"We compared models with {tried} clusters, and selected {chosen} by {criterion}."
    elif fit.model.membership.leaves_empty:
        yield f"A stick-breaking prior truncated at {fit.n_components} components left {chosen}."
    else:
        yield f"The number of clusters was set to {fit.n_clusters}."
    if fit.n_components > 1 and "relative_entropy" in sweep.table:
        yield f"Relative entropy was {sweep.table['relative_entropy'][sweep.selected]:.2f}."


def _intervals(fit: Fit) -> Iterator[str]:
    opening = "Standard errors and 95% intervals"
    if fit.intervals is None:
        yield "The estimates' standard errors were not computed."
    elif fit.design_df is not None:
        yield (
            f"{opening} came from a sandwich estimator that follows the sampling design "
            f"({fit.design_df:,} degrees of freedom)."
        )
    elif fit.interval_ess is None:
        prior = ", with a weak prior that keeps estimates off the boundary" * (fit.method == "em")
        yield f"{opening} came from the observed information{prior}."
    elif fit.method == "mcmc":
        yield f"{opening} are the standard deviations and central intervals of the draws."
    else:
        yield (
            f"{opening} came from posterior draws by Markov chain Monte Carlo (smallest effective "
            f"sample size {fit.interval_ess:,.0f}), as some clusters were small or overlapped. "
            "An interval was widened where that was needed to include its estimate."
        )


def _three_steps(results: Results) -> Iterator[str]:
    if (relations := results.relations) is None:
        return
    covariates = relations.tests["variable"][relations.tests["role"] != "outcome"].unique()
    for role, names in (
        ("covariates", covariates),
        ("outcomes", relations.outcomes["outcome"].unique()),
    ):
        if len(names):
            how = _CORRECTIONS[relations.corrections[role]]
            used = (
                sorted(set(relations.outcomes["n_rows"]))
                if role == "outcomes"
                else [relations.n_rows]
            )
            rows = " to ".join(dict.fromkeys(f"{n:,}" for n in (used[0], used[-1])))
            which = f"{role} ({_joined(list(names))}; N = {rows})"
            yield f"The clusters were related to {which} in three steps, {how}."
