"""The changes of state as tables of text, and in words."""

from collections.abc import Iterator

import pandas as pd

from mixzoo.analysis.dynamics.tables import Dynamics
from mixzoo.data.errors import first_few
from mixzoo.inference.result import Fit
from mixzoo.report.effect_tables import by_cluster, odds_ratios, p_in_words, percent, wald_table
from mixzoo.report.run import Results
from mixzoo.report.tables import estimate, shown

_MOST_WAVES, _MOST_STATES = 24, 8  # on the page; and in a sentence


def origins_of(table: pd.DataFrame, fit: Fit) -> list[str]:
    """Where each row's move is from, and into which wave."""
    names = fit.cluster_names
    lines = ["at the start" if pd.isna(k) else f"from {names[int(k)]}" for k in table["origin"]]
    waves = table["wave"] if "wave" in table else [None] * len(table)
    return [
        line + ("" if pd.isna(w) else f", into {w}") for line, w in zip(lines, waves, strict=True)
    ]


def all_chances(dynamics: Dynamics) -> pd.DataFrame:
    """The initial distribution, and then the transitions."""
    return pd.concat([dynamics.initial, dynamics.transitions], ignore_index=True)


def chances_table(dynamics: Dynamics, fit: Fit) -> pd.DataFrame:
    table = all_chances(dynamics)
    return by_cluster(table, origins_of(table, fit), "chance of", percent, fit.cluster_names)


def stays_table(dynamics: Dynamics, fit: Fit) -> pd.DataFrame:
    table = dynamics.stays
    lines = "as into " + table["wave"] if "wave" in table else ["expected stay"] * len(table)
    return by_cluster(table, lines, "steps", _steps, fit.cluster_names)


def _steps(value: float) -> str:
    return "without end" if value > 1e6 else shown(value, ",.1f")


def shares_table(dynamics: Dynamics, fit: Fit) -> pd.DataFrame | None:
    if (table := dynamics.wave_shares) is None:
        return None
    table = table[: _MOST_WAVES * fit.n_components].assign(
        estimate=table["share"], lower=None, upper=None
    )
    return by_cluster(table, table["wave"], "wave", percent, fit.cluster_names)


def odds_table(dynamics: Dynamics, fit: Fit) -> pd.DataFrame | None:
    if dynamics.coefficients is None or (table := odds_ratios(dynamics.coefficients)).empty:
        return None
    lines = [
        f"{origin}: {term}"
        for origin, term in zip(origins_of(table, fit), table["line"], strict=True)
    ]
    return by_cluster(table, lines, "term", estimate, fit.cluster_names).fillna("reference")


def tests_table(dynamics: Dynamics, fit: Fit) -> pd.DataFrame | None:
    if (tests := dynamics.wald_tests) is None or tests.empty:
        return None
    table = wald_table(tests.assign(comparison=origins_of(tests, fit)))
    return table.rename(columns={"clusters": "moves"})


def dynamics_in_words(results: Results) -> Iterator[str]:
    dynamics, fit, table = results.dynamics, results.fit, results.sweep.table
    if dynamics is None or fit.n_components == 1:
        return
    moves, stays = dynamics.transitions, dynamics.stays
    if "wave" not in moves:
        each = zip(
            fit.cluster_names,
            moves["estimate"][:: fit.n_components + 1],
            stays["estimate"],
            strict=True,
        )
        parts = (f"{name} {chance:.0%} ({_steps(steps)})" for name, chance, steps in each)
        yield f"The chance to stay (and the mean stay in steps): {first_few(parts, _MOST_STATES)}."
    else:
        kept = moves[moves["origin"] == moves["component"]].groupby("origin")["estimate"]
        ranges = zip(fit.cluster_names, kept.min(), kept.max(), strict=True)
        parts = (f"{name} {low:.0%} to {high:.0%}" for name, low, high in ranges)
        yield f"The chance to stay, over the waves: {first_few(parts, _MOST_STATES)}."
    if (test := dynamics.transition_test) is not None:
        p, (same, apart) = test["p_value"].iloc[1], test["bic"]
        finding = "differ between" if p < 0.05 else "are not found to differ between"
        best = "the same at all waves" if same <= apart else "their own at each wave"
        yield f"The transitions {finding} the waves ({p_in_words(p)}), and BIC prefers {best}."
    if "mixture_bic" in table:
        own, plain = table["bic"][fit.n_components], table["mixture_bic"].min()
        verdict = "so the order of the rows matters" if own < plain else "so time adds little"
        yield f"BIC is {own:,.1f}, against {plain:,.1f} for the best plain mixture, {verdict}."
    if (tests := dynamics.wald_tests) is not None and len(tests):
        clear = tests[tests["p_value"] < 0.05].sort_values("p_value")
        found = zip(clear["variable"], origins_of(clear, fit), clear["p_value"], strict=True)
        effects = first_few((f"{name} {where} ({p_in_words(p)})" for name, where, p in found), 4)
        yield f"Covariates that matter, by Wald tests: {effects or 'none'}."
