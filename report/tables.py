"""Results as tables of text, for the terminal and the page alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.analysis.agreement import Comparison
from mixzoo.analysis.checks import Goodness
from mixzoo.analysis.criteria import fit_statistics
from mixzoo.analysis.selection import Sweep
from mixzoo.inference.result import Fit
from mixzoo.models.membership.base import SHARES
from mixzoo.report.run import Run

TITLES = {
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "aic": "AIC",
    "bic": "BIC",
    "sabic": "SABIC",
    "caic": "CAIC",
    "icl": "ICL",
    "design_effect": "design effect",
    "daic": "dAIC",
    "dbic": "dBIC",
    "elbo": "ELBO",
    "relative_entropy": "entropy",
    "smallest_cluster": "smallest",
    "held_out": "held-out log-likelihood",
    "bootstrap_p": "bootstrap p",
}
_FORMATS = {
    "n_parameters": ",",
    "relative_entropy": ".3f",
    "smallest_cluster": ".1%",
    "bootstrap_p": ".3f",
}


def shown(value: Any, spec: str) -> str:
    return "" if pd.isna(value) else format(value, spec)


def estimate(value: float) -> str:
    """Three decimals, or as many digits as a very large or small number needs."""
    size = abs(value)
    spec = ".3g" if size >= 1e9 or 1e-8 < size < 1e-3 else ",.1f" if size >= 100 else ".3f"
    return shown(value, spec)


def selection_table(sweep: Sweep) -> pd.DataFrame:
    table = sweep.table.dropna(axis="columns", how="all")
    text = {
        title: [shown(value, _FORMATS.get(key, ",.2f")) for value in table[key]]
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
        "accuracy": lambda fit: shown(
            (fit in run.confusions and run.confusions[fit].accuracy) or None, ".4f"
        ),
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
    """Each method's weights, with the components matched to the first method's."""
    table = {"cluster": [str(k) for k in range(run.fit.n_clusters)]}
    for fit in run.sweep.chosen:
        if (order := run.matching(fit)[: run.fit.n_clusters]) != list(range(len(order))):
            table[f"{fit.method.upper()}'s number"] = [str(k) for k in order]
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
    cells = _with_intervals(table)
    wide = parameter_names(table[table.component == 0])
    for k in range(fit.n_clusters):
        wide[f"cluster {k}"] = cells[k * len(wide) : (k + 1) * len(wide)]
    return wide


def side_by_side(run: Run, most_rows: int = 24) -> pd.DataFrame:
    """Each method's estimates of all the parameters or, of many, those that differ most."""
    tables = {}
    for fit in run.sweep.chosen:
        table = fit.parameter_table()
        places = np.arange(len(table)).reshape(fit.n_components, -1)[run.matching(fit)].ravel()
        tables[fit.method.upper()] = table.iloc[places].reset_index(drop=True)
    first = next(iter(tables.values()))
    estimates = pd.DataFrame({name: own.estimate for name, own in tables.items()})
    gap = (estimates.max(axis=1) - estimates.min(axis=1)) / first.estimate.abs().clip(lower=1)
    rows = first.index if len(first) <= most_rows else gap.nlargest(most_rows // 2).index
    names = parameter_names(first.loc[rows]).assign(cluster=first.component[rows].astype(str))
    return names.assign(**{name: _with_intervals(own.loc[rows]) for name, own in tables.items()})


def _with_intervals(table: pd.DataFrame) -> list[str]:
    return [
        estimate(value) + ("" if pd.isna(low) else f"\n{estimate(low)} to {estimate(high)}")
        for value, low, high in zip(table.estimate, table.lower, table.upper, strict=True)
    ]


def parameter_names(table: pd.DataFrame) -> pd.DataFrame:
    what = table["level"].where(table["level"].notna(), table["parameter"])
    is_of_pair = table["parameter"].str.startswith("covariance")
    what = what.mask(is_of_pair, table["parameter"] + " with " + what)
    return pd.DataFrame({"column": table["column"].fillna(""), "answer or parameter": what})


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
