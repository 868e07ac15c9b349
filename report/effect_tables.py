"""Coefficients, outcomes, groups and their tests as tables of text."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixzoo.analysis.explaining.invariance import Invariance
from mixzoo.data.covariates import INTERCEPT
from mixzoo.report.run import Effects, Run
from mixzoo.report.tables import TITLES, estimate, shown

CORRECTIONS = {
    "bch": "corrected for wrong assignments by BCH",
    "ml": "corrected for wrong assignments by ML",
    "none": "not corrected for wrong assignments",
}


@dataclass(frozen=True)
class Titled:
    """A cell's second line is its interval."""

    section: str
    title: str
    table: pd.DataFrame


def effect_tables(run: Run) -> list[Titled]:
    found, fit, relations = [], run.fit, run.relations
    for own in run.effects:
        how = "fitted with the clusters" if own.correction is None else CORRECTIONS[own.correction]
        title = f"Odds ratios against cluster 0, {how}"
        found.append(Titled(own.section, title, _odds_ratios(own)))
    if relations is not None and len(relations.outcomes):
        how = CORRECTIONS[relations.corrections["outcomes"]]
        table = _outcomes(relations.outcomes, relations.tests)
        found.append(Titled("outcomes", f"Outcomes by cluster, {how}", table))
    if (weights := fit.tables.get("group_weights")) is not None:
        table = _by_cluster(weights, weights["group"], "group", _percent)
        found.append(Titled("groups", "The clusters' shares of each group", table))
    return [own for own in found if len(own.table)]


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else shown(p, ".3f")


def _percent(share: float) -> str:
    return shown(share, ".1%")


def odds_ratios(coefficients: pd.DataFrame, farthest: float = 1e300) -> pd.DataFrame:
    """With a ``line`` to name each. An amount's is for a round step near its SD, not for 1."""
    table = coefficients[coefficients["term"] != INTERCEPT]
    step = table["step"]
    lines = [
        term + (f" (against {base})" if pd.notna(base) else "") + f", per {size:,g}" * (size != 1)
        for term, base, size in zip(table["term"], table["reference"], step, strict=True)
    ]
    reach, keys = math.log(farthest), ("estimate", "lower", "upper")
    return table.assign(
        line=lines, **{k: np.exp((table[k] * step).clip(-reach, reach)) for k in keys}
    )


def _by_cluster(
    table: pd.DataFrame, lines: "pd.Series[str]", name: str, spell: Callable[[float], str]
) -> pd.DataFrame:
    cells = [
        spell(value) + ("" if pd.isna(low) else f"\n{spell(low)} to {spell(high)}")
        for value, low, high in zip(table["estimate"], table["lower"], table["upper"], strict=True)
    ]
    long = table.assign(line=lines, cell=cells)
    wide = long.pivot(index="line", columns="component", values="cell").loc[lines.unique()]
    return wide.add_prefix("cluster ").rename_axis(index=name, columns=None).reset_index()


def _overall(tests: pd.DataFrame, variables: list[str]) -> list[str]:
    """Each variable's p, on the first of its lines."""
    own = tests[tests["comparison"] == "overall"]
    left = dict(zip(own["variable"], own["p_value"], strict=True))
    return [p_value(left.pop(name)) if name in left else "" for name in variables]


def _odds_ratios(effects: Effects) -> pd.DataFrame:
    table = odds_ratios(effects.coefficients)
    if table.empty:
        return table
    wide = _by_cluster(table, table["line"], "term", estimate)
    variables = table["variable"][table["component"] == 1].tolist()
    return wide.assign(**{"Wald p": _overall(effects.tests, variables)})


def _outcomes(outcomes: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    parts = []
    for name, own in outcomes.groupby("outcome", sort=False):
        has_levels = own["level"].notna().all()
        lines = own["outcome"] + ("=" + own["level"] if has_levels else ", mean")
        wide = _by_cluster(own, lines, "outcome", _percent if has_levels else estimate)
        wide["rows"] = [f"{own['n_rows'].iloc[0]:,}", *[""] * (len(wide) - 1)]
        wide["Wald p"] = _overall(tests[tests["role"] == "outcome"], [str(name)] * len(wide))
        parts.append(wide)
    return pd.concat(parts, ignore_index=True)


def wald_table(tests: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "variable": tests["variable"],
            "clusters": tests["comparison"],
            "Wald": [shown(value, ",.2f") for value in tests["statistic"]],
            "df": tests["df"].astype(str),
            "p": [p_value(p) for p in tests["p_value"]],
        }
    )


def invariance_table(invariance: Invariance) -> pd.DataFrame:
    table = invariance.table
    formats = {
        "log_likelihood": ("log-likelihood", ",.2f"),
        "n_parameters": ("parameters", ","),
        "bic": ("BIC", ",.2f"),
        "dbic": ("dBIC", ",.2f"),
        "statistic": ("likelihood ratio", ",.2f"),
        "df": ("df", ",.0f"),
    }
    text = {
        title: [shown(value, spec) for value in table[key]]
        for key, (title, spec) in formats.items()
        if key in table
    }
    text |= {} if invariance.withheld else {"p": [*map(p_value, table["p_value"])]}
    return pd.DataFrame({"item parameters": table["item_parameters"], **text})


def differing_items(invariance: Invariance, most: int = 8) -> pd.DataFrame:
    items = invariance.items[:most]
    gains = [f"{value:,.1f}" for value in items["statistic"]]
    return pd.DataFrame({"item": items["item"], "statistic": gains, "df": items["df"].astype(str)})


def invariance_in_words(invariance: Invariance) -> str:
    criterion = "dbic" if "dbic" in invariance.table else "bic"
    (shared, separate), p = invariance.table[criterion], invariance.table["p_value"].iloc[1]
    best = "the same clusters in all groups" if shared <= separate else "each group's own clusters"
    finding = "finds differences" if p < 0.05 else "finds no difference"
    test = f"The likelihood ratio {finding} (p {'< 0.001' if p < 0.001 else f'= {p:.3f}'})."
    item = f"The item that differs most is {invariance.items['item'][0]!r}."
    return f"{TITLES[criterion]} prefers {best}. {invariance.withheld or test} {item}"
