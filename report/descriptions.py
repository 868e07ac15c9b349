"""What sets each cluster apart, in plain words."""

import math
from typing import Any

import pandas as pd

from mixzoo.analysis.agreement import Confusion
from mixzoo.analysis.describing.contrasts import RANGE, leading_contrasts
from mixzoo.analysis.describing.label import label_contrasts
from mixzoo.analysis.naming import named
from mixzoo.data.titles import followed_by
from mixzoo.inference.result import Fit
from mixzoo.models.membership.base import SHARES
from mixzoo.report.reading import cut

N_FINDINGS = 5
_OF_SPREAD = {"varied": "more varied", "uniform": "less varied"}


def describe(fit: Fit, n_each: int = N_FINDINGS) -> pd.DataFrame:
    """For each cluster, the columns that most set it apart, with the figures and a sentence."""
    table = leading_contrasts(fit, n_each)
    table.insert(1, "weight", fit.weights[table["component"].to_numpy(int)])
    table["description"] = [_of_column(fit, row) for row in table.itertuples()]
    return named(table.drop(columns=RANGE), fit)


def describe_label(confusion: Confusion, label: str) -> dict[int, str]:
    """A sentence for each cluster, if the clusters differ in the label."""
    title = cut(label, 48) + ", by weekday" * confusion.by_weekday
    title += ", unweighted" * (confusion.fit.design_df is not None)
    rows: list[Any] = list(label_contrasts(confusion, label).itertuples())
    return {
        row.component: f"{title}: {_of_answers(row, 'are') if row.answers else _of_mean(row)}"
        for row in rows
    }


def size_in_words(fit: Fit, k: int) -> str:
    whole = "rows" if fit.design_df is None else "population"
    words = f"{_percents(fit.weights[k])[0]} of the {whole}"
    if fit.intervals is None or fit.n_clusters == 1 or fit.intervals[SHARES].isnan().any():
        return words
    return words + " (95% interval {}–{})".format(*_percents(*fit.intervals[SHARES][1:, k]))


def doubt_of_sizes(fit: Fit) -> str:
    """Empty unless an interval had to be widened to hold its estimate."""
    if fit.interval_ess is None or fit.intervals is None:
        return ""
    ends = fit.intervals[SHARES][1:, : fit.n_clusters].numpy()
    return (
        "The clusters overlap so much that quite other sizes fit about as well. Some estimates lie "
        "outside the posterior's central 95%, so their intervals were widened to include them."
    ) * bool((ends == fit.weights[: fit.n_clusters]).any())


def _of_column(fit: Fit, row: Any) -> str:
    column, title = fit.column(row.column), fit.schema.title_of(row.column)
    if column.multi_select and not fit.schema.titles[row.column].stem:
        title, finding = column.origin, _of_answers(row, "choose", [str(column.tick)])
    elif column.levels:
        is_code = not fit.schema.named or column.levels[1:] in (("1",), ("True",))
        finding = _of_answers(row, "have" if is_code else "answer")
    elif row.measure.startswith("share"):
        value, rest = _percents(row.value, row.rest)
        whole = "trials" if column.exposure else "counts"
        finding = f"{value} of their {whole}, against {rest} for the rest"
    else:
        title += f" × {fit.schema.scale:.4g}" * (fit.schema.scale != 1)
        title, finding = title + f" {column.exposure}" * bool(column.exposure), _of_mean(row)
    return followed_by(title, finding)


def _of_answers(row: Any, verb: str, answers: list[str] | None = None) -> str:
    first, *others = (f"“{cut(text, 40)}”" for text in answers or row.answers)
    which = first + (f" {'to' if others[1:] else 'or'} {others[-1]}" if others else "")
    value, rest = _percents(row.value, row.rest)
    only = "only " * (row.direction == "low" and 0 < float(value.removesuffix("%")) < 50)
    return f"{only}{value} {verb} {which}, against {rest} of the rest"


def _of_mean(row: Any) -> str:
    """With enough digits to tell the figures apart."""
    is_between = row.direction == "in between"
    figures = [row.value, *((row.lowest, row.highest) if is_between else (row.rest,))]
    largest = max(*map(abs, figures), 1e-12)
    step = min(abs(row.value - other) for other in figures[1:])
    step = max(step, largest / (10 if row.direction in _OF_SPREAD else 1e6))
    decimals = max(0, 1 - math.floor(math.log10(largest)), -math.floor(math.log10(step / 2)))
    grouping = "," * (largest >= 10_000)  # which a year would not have
    value, *others = (f"{own:z{grouping}.{decimals}f}" for own in figures)
    opening = f"{_OF_SPREAD.get(row.direction, row.direction)}, with a mean of {value}"
    if is_between:
        return f"{opening} where the other clusters have {others[0]} to {others[1]}"
    return f"{opening} against {others[0]} for the rest"


def _percents(*shares: Any) -> list[str]:
    largest = max(map(float, shares))
    return [f"{float(own):.{(largest < 0.095) + (largest < 0.0095)}%}" for own in shares]
