"""Results as the tables that journals print: unrounded numbers, each with a format."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.analysis.criteria import separation
from mixzoo.analysis.describing.marginals import most_telling
from mixzoo.analysis.dynamics.tables import Dynamics
from mixzoo.inference.result import Fit
from mixzoo.report.dynamics_tables import all_chances, origins_of
from mixzoo.report.effect_tables import CORRECTIONS, odds_ratios, outcome_lines, term_lines
from mixzoo.report.run import Effects, Results
from mixzoo.report.tables import TITLES, parameter_names

_MOST_ESTIMATES = 4000  # in the table of items
_SELDOM_PRINTED = ("elbo", "caic", "icl")
_WHOLE, _PERCENT, _TWO, _THREE = "#,##0", "0.0%", "#,##0.00", "0.000"
_P = '[<0.001]"<0.001";0.000'
_OF_CRITERIA = {
    "n_parameters": _WHOLE,
    "relative_entropy": _THREE,
    "smallest_cluster": _PERCENT,
    "bootstrap_p": _P,
}


class Field(NamedTuple):
    """A column. One of text has no format, and a list has a format for each row."""

    heading: str
    values: Iterable[Any]
    format: str | Sequence[str] | None = None
    spanner: str = ""  # the heading that it shares with its neighbours
    is_prose: bool = False


class PaperTable(NamedTuple):
    sheet: str
    title: str
    fields: list[Field]
    note: str


def paper_tables(results: Results) -> Iterator[PaperTable]:
    fit, relations = results.fit, results.relations
    yield _number_of_clusters(results)
    if len(results.descriptions) and not fit.schema.image_shape:
        yield _descriptions(results)
    yield _items(fit)
    if fit.patterns is not None and fit.n_clusters > 1:
        yield _classification(fit)
    if results.dynamics is not None and fit.n_components > 1:
        yield from _dynamics(fit, results.dynamics)
    yield from (_coefficients(fit, own, len(results.effects) > 1) for own in results.effects)
    if relations is not None and len(relations.outcomes):
        yield _outcomes(fit, relations.outcomes, relations.tests, relations.corrections["outcomes"])
    if (weights := fit.tables.get("group_weights")) is not None:
        first = weights[weights["component"] == 0]
        fields = [Field("Group", first["group"]), Field("N", first["n_rows"], _WHOLE)]
        fields += _by_cluster(fit, weights, [_PERCENT] * len(first))
        yield PaperTable(
            "Groups", "Cluster sizes in each group", fields, "SE is the standard error."
        )


def _capitalised(text: str) -> str:
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def _once(texts: Iterable[str]) -> list[str]:
    """Each on the first of its rows only."""
    shown = list(texts)
    return [text * (text != before) for text, before in zip(shown, ["", *shown], strict=False)]


def _formats(sizes: Iterable[float]) -> list[str]:
    """With at least two digits that count, for numbers of these sizes."""
    formats = []
    for size in map(abs, sizes):
        decimals = max(3, 1 - math.floor(math.log10(size))) if 1e-6 < size < 100 else 3
        formats.append(
            "0.00E+00" if size >= 1e9 else "#,##0.0" if size >= 100 else f"{0:.{decimals}f}"
        )
    return formats


def _bracketed(formats: Iterable[str]) -> list[str]:
    return [rf"\({own}\)" for own in formats]


def _by_cluster(fit: Fit, table: pd.DataFrame, formats: list[str]) -> Iterator[Field]:
    for k, name in enumerate(fit.cluster_names[: fit.n_clusters]):
        own = table[table["component"] == k]
        yield Field("Estimate", own["estimate"], formats, name)
        if table["sd"].notna().any():
            yield Field("SE", own["sd"], _bracketed(formats), name)


def _number_of_clusters(results: Results) -> PaperTable:
    sweep = results.sweep
    table = sweep.table.dropna(axis="columns", how="all")
    marks = ['0"*"' if k == sweep.selected and len(table) > 1 else "0_*" for k in table.index]
    fields = [Field("Clusters", table.index, marks)]
    titles = TITLES | {"log_likelihood": "LL"}
    fields += [
        Field(_capitalised(title), table[key], _OF_CRITERIA.get(key, _TWO))
        for key, title in titles.items()
        if key in table and (key not in _SELDOM_PRINTED or key == sweep.criterion)
    ]
    note = f"N = {results.fit.n_rows:,}. LL is the log-likelihood, and SABIC the size-adjusted BIC."
    note += f" * Selected by {TITLES[sweep.criterion]}." * (len(table) > 1)
    return PaperTable("Number of clusters", "Fit by number of clusters", fields, note)


def _descriptions(results: Results) -> PaperTable:
    table, names = results.descriptions, results.fit.cluster_names
    fields = [
        Field("Cluster", _once(names[k] for k in table["component"])),
        Field("What sets it apart", table["description"], is_prose=True),
        Field("Size", table["weight"].mask(table["component"].duplicated()), _PERCENT),
    ]
    note = "The figures are the model's estimates. The rest are all the other clusters together."
    return PaperTable("Clusters", "What sets each cluster apart", fields, note)


def _items(fit: Fit) -> PaperTable:
    n_lines, ranked = Counter(fit.labels["column"]), [c.name for c in most_telling(fit)]
    ends = accumulate(fit.n_clusters * n_lines[name] for name in ranked)
    kept = [name for name, end in zip(ranked, ends, strict=True) if end <= _MOST_ESTIMATES]
    table = fit.parameter_table()
    table = table[table["column"].isin(kept) | table["column"].isna()]
    first = table[table["component"] == 0]
    sizes = table["estimate"].abs().to_numpy().reshape(fit.n_components, -1)[: fit.n_clusters]
    names = parameter_names(first, fit.schema)
    fields = [
        Field("Item", _once(names["column"].replace("", "Cluster size"))),
        Field("Answer or parameter", ["", *names["answer or parameter"][1:]]),
        *_by_cluster(fit, table, _formats(sizes.max(axis=0))),
    ]
    notes = [f"Estimates are by {fit.method.upper()}."]
    notes += ["The estimate for an answer is its probability."] * bool(first["level"].notna().any())
    notes.append(
        "SE is the standard error." if fit.intervals else "Standard errors were not computed."
    )
    notes += [
        f"Question: “{stem}”"
        for stem in dict.fromkeys(fit.schema.titles[n].stem for n in kept)
        if stem
    ]
    if len(kept) < len(ranked):
        notes.append(f"Of {len(ranked):,} items, these {len(kept):,} separate the clusters best.")
    return PaperTable("Items", "Estimates for each item, by cluster", fields, " ".join(notes))


def _classification(fit: Fit) -> PaperTable:
    found, names = separation(fit), fit.cluster_names[: fit.n_clusters]
    fields = [Field("Assigned to", names), Field("N", found.sizes[: len(names)], _WHOLE)]
    fields += [
        Field(name, found.classification[: len(names), k], _THREE, "Mean probability of")
        for k, name in enumerate(names)
    ]
    note = "Each observation is assigned to its likeliest cluster."
    note += " N is weighted." * (fit.design_df is not None)
    return PaperTable("Classification", "Mean membership probabilities by assignment", fields, note)


def _coefficients(fit: Fit, effects: Effects, has_both: bool) -> PaperTable:
    table, names = effects.coefficients, fit.cluster_names
    fields = [Field("Cluster", _once(names[k] for k in table["component"])), *_terms(table)]
    how = (
        "fitted with the clusters"
        if effects.correction is None
        else CORRECTIONS[effects.correction]
    )
    note = f"N = {effects.n_rows:,}. B is the log-odds against {names[0]}, {how}. "
    note += "SE is its standard error."
    sheet = "Coefficients" + ", three steps" * (has_both and effects.correction is not None)
    return PaperTable(sheet, "Multinomial logit of cluster membership", fields, note)


def _terms(table: pd.DataFrame) -> list[Field]:
    ratios = odds_ratios(table).reindex(table.index)  # the intercept has none
    estimate = table["estimate"] * table["step"]
    return [
        Field("Term", term_lines(table)),
        Field("B", estimate, _formats(estimate)),
        Field("SE", table["sd"] * table["step"], _bracketed(_formats(estimate))),
        Field("Odds ratio", ratios["estimate"], _formats(ratios["estimate"])),
        Field("Lower", ratios["lower"], _formats(ratios["lower"]), "95% interval"),
        Field("Upper", ratios["upper"], _formats(ratios["upper"]), "95% interval"),
        Field("p", table["p_value"], _P),
    ]


def _dynamics(fit: Fit, dynamics: Dynamics) -> Iterator[PaperTable]:
    table, names = all_chances(dynamics), fit.cluster_names
    lines = origins_of(table[table["component"] == 0], fit)
    fields = [Field("Chance of", lines), *_by_cluster(fit, table, [_THREE] * len(lines))]
    note = "SE is the standard error."
    note += " Chances are averaged over the covariates." * (dynamics.coefficients is not None)
    yield PaperTable("Transitions", "Initial and transition probabilities", fields, note)
    if (shares := dynamics.wave_shares) is not None:
        first = shares[shares["component"] == 0]
        fields = [Field("Wave", first["wave"]), Field("N", first["n_sequences"], _WHOLE)]
        by_state = shares.groupby("component")["share"]
        fields += [
            Field(name, own, _PERCENT) for name, (_, own) in zip(names, by_state, strict=True)
        ]
        note = "Shares are expected from the model and the answers."
        yield PaperTable("Waves", "Cluster sizes in each wave", fields, note)
    if (own := dynamics.coefficients) is not None and len(own):
        fields = [
            Field("Move", _once(origins_of(own, fit))),
            Field("To", [names[k] for k in own["component"]]),
        ]
        note = f"B is the log-odds against {names[0]} at the start, and against staying later."
        title = "Multinomial logits of the initial cluster and the transitions"
        yield PaperTable("Coefficients", title, [*fields, *_terms(own)], note)


def _outcomes(fit: Fit, table: pd.DataFrame, tests: pd.DataFrame, correction: str) -> PaperTable:
    first = table[table["component"] == 0]
    formats = list(np.where(first["level"].notna(), _PERCENT, _formats(first["estimate"])))
    overall = tests[(tests["role"] == "outcome") & (tests["comparison"] == "overall")]
    test = overall.set_index("variable").reindex(_once(first["outcome"]))
    fields = [
        Field("Outcome", outcome_lines(first)),
        *_by_cluster(fit, table, formats),
        Field("N", first["n_rows"].mask(first["outcome"].duplicated()), _WHOLE),
        Field("Wald", test["statistic"], _TWO),
        Field("df", test["df"], _WHOLE),
        Field("p", test["p_value"], _P),
    ]
    note = (
        f"Estimates are {CORRECTIONS[correction]}, and SE is the standard error. The Wald test is "
        "of the same value in all clusters."
    )
    return PaperTable("Outcomes", "Outcomes by cluster", fields, note)
