"""Coefficients, outcomes, groups and their tests as tables of text."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixzoo.analysis.explaining.invariance import Invariance
from mixzoo.data.covariates import INTERCEPT
from mixzoo.report.run import Effects, Results
from mixzoo.report.tables import TITLES, beside, estimate, shown, with_intervals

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


def effect_tables(run: Results) -> list[Titled]:
    found, fit, relations = [], run.fit, run.relations
    names = fit.cluster_names
    for own in run.effects:
        how = "fitted with the clusters" if own.correction is None else CORRECTIONS[own.correction]
        title = f"Odds ratios against {names[0]}, {how}"
        found.append(Titled(own.section, title, _odds_ratios(own, names)))
    if relations is not None and len(relations.outcomes):
        how = CORRECTIONS[relations.corrections["outcomes"]]
        table = _outcomes(relations.outcomes, relations.tests, names)
        found.append(Titled("outcomes", f"Outcomes by cluster, {how}", table))
    if (weights := fit.tables.get("group_weights")) is not None:
        table = by_cluster(weights, weights["group"], "group", percent, names)
        found.append(Titled("groups", "The clusters' shares of each group", table))
    return [own for own in found if len(own.table)]


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else shown(p, ".3f")


def p_in_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def percent(share: float) -> str:
    return shown(share, ".1%")


def odds_ratios(coefficients: pd.DataFrame, farthest: float = 1e300) -> pd.DataFrame:
    """With a ``line`` to name each. An amount's is for a round step near its SD, not for 1."""
    table = coefficients[coefficients["term"] != INTERCEPT]
    step, lines = table["step"], term_lines(table)
    reach, keys = math.log(farthest), ("estimate", "lower", "upper")
    return table.assign(
        line=lines, **{k: np.exp((table[k] * step).clip(-reach, reach)) for k in keys}
    )


def term_lines(coefficients: pd.DataFrame) -> list[str]:
    return [
        term + (f" (against {base})" if pd.notna(base) else "") + f", per {size:,g}" * (size != 1)
        for term, base, size in coefficients[["term", "reference", "step"]].itertuples(index=False)
    ]


def outcome_lines(outcomes: pd.DataFrame) -> list[str]:
    pairs = zip(outcomes["outcome"], outcomes["level"], strict=True)
    return [name + (", mean" if pd.isna(level) else f"={level}") for name, level in pairs]


def by_cluster(
    table: pd.DataFrame,
    lines: Iterable[str],
    name: str,
    spell: Callable[[float], str],
    names: list[str],
) -> pd.DataFrame:
    long = table.assign(line=list(lines), cell=with_intervals(table, spell))
    wide = long.pivot(index="line", columns="component", values="cell").loc[long["line"].unique()]
    return beside({name: wide.index}, {names[int(k)]: wide[k] for k in wide})


def _overall(tests: pd.DataFrame, variables: list[str]) -> list[str]:
    """Each variable's p, on the first of its lines."""
    own = tests[tests["comparison"] == "overall"]
    left = dict(zip(own["variable"], own["p_value"], strict=True))
    return [p_value(left.pop(name)) if name in left else "" for name in variables]


def _odds_ratios(effects: Effects, names: list[str]) -> pd.DataFrame:
    table = odds_ratios(effects.coefficients)
    if table.empty:
        return table
    wide = by_cluster(table, table["line"], "term", estimate, names)
    variables = table["variable"][table["component"] == 1].tolist()
    return beside(wide, {"Wald p": _overall(effects.tests, variables)})


def _outcomes(outcomes: pd.DataFrame, tests: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    parts = []
    for name, own in outcomes.groupby("outcome", sort=False):
        has_levels = own["level"].notna().all()
        spell = percent if has_levels else estimate
        wide = by_cluster(own, outcome_lines(own), "outcome", spell, names)
        n_rows = [f"{own['n_rows'].iloc[0]:,}", *[""] * (len(wide) - 1)]
        p_values = _overall(tests[tests["role"] == "outcome"], [str(name)] * len(wide))
        parts.append(beside(wide, {"rows": n_rows, "Wald p": p_values}))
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
    test = f"The likelihood ratio {finding} ({p_in_words(p)})."
    item = f"The item that differs most is {invariance.items['item'][0]!r}."
    return f"{TITLES[criterion]} prefers {best}. {invariance.withheld or test} {item}"
