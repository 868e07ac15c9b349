"""Results as tables of text, for the terminal and the page alike."""

from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.analysis.agreement import Comparison
from mixzoo.analysis.checks import Goodness
from mixzoo.analysis.criteria import fit_statistics
from mixzoo.analysis.describing.label import label_summary
from mixzoo.analysis.selection import Sweep
from mixzoo.data.errors import counted, first_few
from mixzoo.data.schema import Schema
from mixzoo.inference.result import Fit
from mixzoo.models.membership.base import SHARES
from mixzoo.report.run import Run

TITLES = {
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "aic": "AIC",
    "bic": "BIC",
    "mixture_bic": "plain mixture's BIC",
    "sabic": "SABIC",
    "caic": "CAIC",
    "icl": "ICL",
    "design_effect": "design effect",
    "daic": "dAIC",
    "dbic": "dBIC",
    "elbo": "ELBO",
    "relative_entropy": "entropy",
    "smallest_cluster": "smallest as assigned",
    "held_out": "held-out log-likelihood",
    "bootstrap_p": "bootstrap p",
}
_FORMATS = {
    "n_parameters": ",",
    "design_effect": ".2f",
    "relative_entropy": ".3f",
    "smallest_cluster": ".1%",
    "bootstrap_p": ".3f",
}


def shown(value: Any, spec: str) -> str:
    return "" if pd.isna(value) else format(value, spec)


def beside(*parts: Any) -> pd.DataFrame:
    """Tables or mappings as one table. A cluster may have the name of another heading."""
    columns = [pd.Series(list(own), name=name) for part in parts for name, own in part.items()]
    return pd.concat(columns, axis="columns")


def estimate(value: float) -> str:
    """Three decimals, or as many digits as a very large or small number needs."""
    size = abs(value)
    spec = ".3g" if size >= 1e9 or 1e-8 < size < 1e-3 else ",.1f" if size >= 100 else ".3f"
    return shown(value, spec)


def _rounded(value: float) -> str:
    return shown(value, ",.1f") if abs(value) >= 10 else estimate(value)


def selection_table(sweep: Sweep) -> pd.DataFrame:
    table = sweep.table.dropna(axis="columns", how="all")
    text = {
        title: [shown(value, _FORMATS.get(key, ",.1f")) for value in table[key]]
        for key, title in TITLES.items()
        if key in table
    }
    text["best of starts"] = [f"{b}/{n}" for b, n in zip(table.n_best, table.n_starts, strict=True)]
    sizes = [f"{k} *" if k == sweep.selected and len(table) > 1 else f"{k}" for k in table.index]
    return pd.DataFrame({"K": sizes, **text})


def shapes_table(fit: Fit) -> pd.DataFrame | None:
    """The families and covariances that were compared, if any were."""
    if (table := fit.tables.get("shapes")) is None:
        return None
    table = table.replace(np.inf, np.nan)
    text = {
        "family": [table["families"][0] + " *", *table["families"][1:]],
        "covariance": table["covariance"],
        "K": table["n_components"].astype(str),
    }
    for key, title in TITLES.items():
        if key in table:
            text[title] = [shown(value, _FORMATS.get(key, ",.1f")) for value in table[key]]
    text["search"] = table["dropped"].map({True: "dropped", False: ""})
    shapes = pd.DataFrame(text)
    return shapes.loc[:, (shapes != "").any()]


def shapes_in_words(fit: Fit) -> str:
    table = fit.tables["shapes"]
    criterion, n_compared = (
        TITLES["dbic" if "dbic" in table else "bic"],
        table["n_rows_compared"][0],
    )
    rows = f"a sample of {n_compared:,} rows" if n_compared < fit.n_rows else "the rows"
    dropped = " One that was clearly behind was dropped early." * bool(table["dropped"].any())
    has_totals = table["families"].str.contains("multinomial").any()
    totals = " Here a multinomial includes the chance of the rows' totals." * bool(has_totals)
    return f"* chosen by {criterion}, in brief trials on {rows}.{dropped}{totals}"


def methods_table(run: Run) -> pd.DataFrame:
    """The selected fits, with a column for each method."""
    rows: dict[str, Callable[[Fit], str]] = {
        "log-likelihood": lambda fit: f"{fit.log_likelihood:,.3f}",
        "per row": lambda fit: f"{fit.log_likelihood / fit.n_rows:,.4f}",
        "BIC": lambda fit: f"{fit_statistics(fit)['bic']:,.3f}",
        "ELBO": lambda fit: shown(fit.elbo, ",.3f"),
        "accuracy": lambda fit: shown(run.accuracy(fit), ".1%"),
        "starts at the best": lambda fit: f"{fit.n_best}/{fit.n_starts}",
        "steps": lambda fit: f"{fit.n_steps:,}",
        "largest R-hat": lambda fit: shown(fit.r_hat, ".3f"),
        "least effective draws": lambda fit: shown(fit.ess, ",.0f"),
        "intervals from": lambda fit: fit.interval_source or "",
        "seconds": lambda fit: f"{fit.seconds:.2f}",
    }
    chosen = run.sweep.chosen
    cells = [[name, *map(row, chosen)] for name, row in rows.items()]
    header = [f"K={run.sweep.selected}", *(fit.method.upper() for fit in chosen)]
    return pd.DataFrame([row for row in cells if any(row[1:])], columns=header)


def weights_table(run: Run) -> pd.DataFrame:
    order = range(run.fit.n_clusters)
    table = {"cluster": run.fit.cluster_names[: len(order)]}
    for fit in run.sweep.chosen:
        table[f"{fit.method.upper()} weight"] = [f"{fit.weights[k]:.4f}" for k in order]
        if fit.intervals is not None:
            _, lower, upper = fit.intervals[SHARES]
            ends = [f"{lower[k]:.3f} to {upper[k]:.3f}" for k in order]
            table[f"{fit.method.upper()} 95% interval"] = ends
    return pd.DataFrame(table)


def parameter_table(fit: Fit, most_rows: int) -> pd.DataFrame:
    """One row for each parameter and one column for each cluster, with any interval below."""
    table = fit.parameter_table()
    table = table[table.groupby("component").cumcount() < most_rows]
    cells = with_intervals(table)
    lines = parameter_names(table[table.component == 0], fit.schema)
    by_cluster = zip(
        fit.cluster_names[: fit.n_clusters], batched(cells, len(lines), strict=True), strict=False
    )
    return beside(lines, dict(by_cluster))


def side_by_side(run: Run, most_rows: int = 24) -> pd.DataFrame:
    """Each method's estimates of all the parameters or, of many, those that differ most."""
    tables = {fit.method.upper(): fit.parameter_table() for fit in run.sweep.chosen}
    first = next(iter(tables.values()))
    estimates = pd.DataFrame({name: own.estimate for name, own in tables.items()})
    gap = (estimates.max(axis=1) - estimates.min(axis=1)) / first.estimate.abs().clip(lower=1)
    rows = first.index if len(first) <= most_rows else gap.nlargest(most_rows // 2).index
    clusters = [run.fit.cluster_names[k] for k in first.component[rows]]
    names = parameter_names(first.loc[rows], run.fit.schema).assign(cluster=clusters)
    return names.assign(**{name: with_intervals(own.loc[rows]) for name, own in tables.items()})


def with_intervals(table: pd.DataFrame, spell: Callable[[float], str] = estimate) -> list[str]:
    """Each estimate as a cell, with any interval on a second line."""
    return [
        spell(value) + ("" if pd.isna(low) else f"\n{spell(low)} to {spell(high)}")
        for value, low, high in zip(table["estimate"], table["lower"], table["upper"], strict=True)
    ]


def parameter_names(table: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    what = table["level"].where(table["level"].notna(), table["parameter"].str.replace("_", " "))
    is_of_pair = table["parameter"].str.startswith("covariance")
    what = what.mask(is_of_pair, table["parameter"].str.replace("_", " ") + " with " + what)
    titles = ["" if pd.isna(name) else schema.titles[name].text for name in table["column"]]
    return pd.DataFrame({"column": titles, "answer or parameter": what})


def choice_in_words(run: Run) -> str:
    fit, sweep = run.fit, run.sweep
    words = f"{counted(fit.n_rows, 'row')} in {counted(fit.n_clusters, 'cluster')}"
    words += " over time" * (fit.schema.clock is not None)
    if len(sweep.table) > 1:
        words += f", the number that {TITLES[sweep.criterion]} selects"
    spare = f" Stick-breaking could have used {fit.n_components}." * (
        fit.n_clusters < fit.n_components
    )
    return f"{words}.{spare}"


def label_in_words(run: Run) -> str:
    """Accuracy says something only if the label could be the clusters."""
    confusion = run.confusions[run.fit]
    label = f"“{run.label}”" + " (by weekday)" * confusion.by_weekday
    label += " (unweighted)" * (run.fit.design_df is not None)
    if (accuracy := run.accuracy(run.fit)) is not None:
        sizes = confusion.counts.sum(axis="columns")
        return (
            f"Accuracy against {label} is {accuracy:.1%}; always guessing its commonest value "
            f"would give {sizes.max() / sizes.sum():.1%}."
        )
    if not run.label_findings:
        return f"There is no clear difference in {label} between the clusters."
    if confusion.is_amount:
        means = first_few(map(_rounded, label_summary(confusion)["mean"].dropna()), 8)
        return f"The mean of {label} differs between the clusters: {means}."
    return f"The clusters differ in {label}; the report shows how."


def label_table(run: Run, most_groups: int = 40) -> pd.DataFrame:
    confusion, names = run.confusions[run.fit], run.fit.cluster_names[: run.fit.n_clusters]
    if confusion.is_amount:
        summary = label_summary(confusion)[: len(names)]
        return beside({"cluster": names}, summary.map(_rounded))
    counts = confusion.counts
    shares = counts / counts.sum()
    commonest = counts.index.isin(counts.sum(axis="columns").nlargest(most_groups).index)
    cells = {
        name: [
            f"{n:,}\n{shown(share, '.0%')}" for n, share in zip(counts[k], shares[k], strict=True)
        ]
        for k, name in enumerate(names)
    }
    return beside({run.label: counts.index}, cells)[commonest]


def agreement_in_words(comparison: Comparison) -> str:
    rows = f"{comparison.agreement:.1%} of the rows"
    if comparison.agreement > 0.999:
        differing = comparison.n_disagreements
        rows = f"all but {differing:,} of the rows" if differing else "every row"
    return f"{' and '.join(map(str.upper, comparison.names))} agree on {rows}"


def goodness_in_words(goodness: Goodness) -> str:
    if goodness.g2 is None:
        return goodness.withheld or ""
    g2_p, x2_p = ("" if p is None else f" (p = {p:.3g})" for p in (goodness.g2_p, goodness.x2_p))
    return (
        f"G² = {goodness.g2:,.3f}{g2_p} and X² = {goodness.x2:,.3f}{x2_p}, "
        f"with {goodness.df:,} degrees of freedom. {goodness.withheld or ''}"
    ).strip()
