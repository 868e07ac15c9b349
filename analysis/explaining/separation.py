"""Plain words for covariates whose effects the data can't measure."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.uncertainty.wald import Array
from mixzoo.data.covariates import Covariates, Term, are_complete
from mixzoo.data.design import UNIT, Design, design_of
from mixzoo.data.errors import first_few, listing
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import COVARIATES, Table
from mixzoo.models.membership.basis import Basis
from mixzoo.models.part import EMPTY

_ADVICE = "so its odds ratio is unbounded, and only the direction of its coefficient means anything"


def doubts(
    basis: Basis,
    coefficients: Array,
    patterns: Patterns,
    members: Callable[[Table], Array],
    design: Design | None,
    n_rows: float | None = None,
) -> list[str]:
    """``members`` gives the rows' memberships [K, n]. ``n_rows`` are the basis's, if others."""
    found = [*_collinear(basis), *_outliers(basis, n_rows or patterns.n_rows)]
    if len(coefficients) > 1:
        found += _separated(basis, coefficients, patterns, members)
        found += _in_one_unit(basis.covariates, design) if design and len(design.units) else []
    return found


def _in_one_unit(covariates: Covariates, design: Design) -> Iterator[str]:
    lone = []
    for place, column in enumerate(covariates.columns):
        least, most = np.full((2, len(column.levels)), np.nan)
        for table in design.rows if column.levels else ():
            values = table.inputs[COVARIATES]
            used = are_complete(values) & (design.weights(table) > 0)
            levels, units = values[used, place].astype(int), design_of(table)[used, UNIT]
            np.fmin.at(least, levels, units)
            np.fmax.at(most, levels, units)
        lone += [f"{column.name}={column.levels[own]}" for own in np.flatnonzero(least == most)]
    if lone:
        yield (
            f"The rows with {listing(lone, 3)} lie in a single sampling unit, so the design can't "
            "measure their error, and their intervals are too narrow; merge such levels."
        )


def _collinear(basis: Basis) -> Iterator[str]:
    names = [own.name for own in basis.covariates.regressors]
    coded = {own.term for own in basis.covariates.regressors}
    constant = [name for term in basis.covariates.terms if (name := ":".join(term)) not in coded]
    constant += [names[r] for r, others in basis.collinear.items() if not others]
    if constant:
        yield f"Left out as the same in every row: {listing(constant)}."
    repeats = [
        f"{names[r]!r} (with {listing((names[own] for own in others), 4)})"
        for r, others in basis.collinear.items()
        if others
    ]
    if repeats:
        yield f"Left out as collinear: {first_few(repeats, 4)}. The others carry its effect."


def _outliers(basis: Basis, n_rows: float) -> Iterator[str]:
    covariates = basis.covariates
    for r, regressor in enumerate(covariates.regressors):
        farthest = max(basis.extent[:, r], key=lambda end: abs(end - basis.centre[r]))
        squares = n_rows * basis.covariance[r, r]
        is_lone = (farthest - basis.centre[r]) ** 2 > thresholds.MOST_OF_COVARIATE * squares > 0
        if is_lone and regressor.name == regressor.term and len(regressor.factors) == 1:
            yield (
                f"The covariate {regressor.name!r} has an outlier, {farthest:g}, which makes most "
                "of its variance; correct it, or add it to data.missing."
            )


def _separated(
    basis: Basis, coefficients: Array, patterns: Patterns, members: Callable[[Table], Array]
) -> list[str]:
    covariates, size = basis.covariates, len(coefficients)
    cells: dict[Term, list[pd.DataFrame]] = {t: [] for t in _few_valued(covariates, patterns)}
    misplaced, sizes = np.zeros((size, size)), np.zeros(size)
    for table in patterns.chunks(thresholds.GRID_ROWS):
        values, counts = table.inputs[COVARIATES], members(table) * table.frequency
        logits = coefficients @ basis.standardised(values)
        # [k, j]: the members of k whose covariates point to j rather than to k
        misplaced += [(logits > own) @ count for own, count in zip(logits, counts, strict=True)]
        sizes += counts.sum(1)
        if not cells and (misplaced + misplaced.T + np.eye(size) >= EMPTY).all():
            return []
        for term, parts in cells.items():
            keys = [values[:, covariates.place(name)] for name in term]
            parts.append(pd.DataFrame(counts.T).groupby(keys).sum())

    has_rows = sizes > thresholds.FEWEST_SEPARATED
    for term, parts in cells.items():
        counts_in = pd.concat(parts).groupby(level=list(range(len(term)))).sum()
        if absences := list(_absences(covariates, term, counts_in.loc[:, has_rows])):
            k = absences[0][1]
            lacking = listing((cell for cell, own in absences if own == k), 3)
            return [
                f"No row with {lacking} is in component {k}. That is perfect separation, {_ADVICE}."
            ]
    apart = np.triu((misplaced + misplaced.T < EMPTY) & np.outer(has_rows, has_rows), 1)
    for k, j in np.argwhere(apart)[:1].tolist():
        slopes = (coefficients[j] - coefficients[k]) @ basis.to_regressors[1:].T
        strongest = covariates.regressors[np.argmax(slopes**2 * basis.covariance.diagonal())]
        if strongest.term != covariates.group:
            return [
                f"The covariate {strongest.term!r} separates components {k} and {j} perfectly, "
                f"alone or with others, {_ADVICE}."
            ]
    return []


def _few_valued(covariates: Covariates, patterns: Patterns) -> Iterable[Term]:
    """The terms with a coefficient for each of their values."""
    amounts = [place for place, own in enumerate(covariates.columns) if not own.levels]
    seen = {place: np.empty(0) for place in amounts}
    for table in patterns.chunks(thresholds.GRID_ROWS):
        values = table.inputs[COVARIATES]
        grown = {place: np.union1d(own, values[:, place]) for place, own in seen.items()}
        if not (seen := {place: own for place, own in grown.items() if len(own) <= 2}):
            break
    many = {covariates.columns[place].name for place in amounts if place not in seen}
    return [term for term in covariates.terms if many.isdisjoint(term)]


def _absences(
    covariates: Covariates, term: Term, counts: pd.DataFrame
) -> Iterator[tuple[str, int]]:
    """Each cell that lacks a component. A group may well lack one, unless it is the reference."""
    columns = [covariates.columns[covariates.place(name)] for name in term]
    counts = counts.iloc[:1] if term == (covariates.group,) else counts
    for row, place in np.argwhere(counts.to_numpy() < thresholds.ABSENT_ROWS).tolist():
        values = zip(columns, np.atleast_1d(counts.index[row]), strict=True)
        cell = (f"{c.name}={c.levels[int(v)] if c.levels else format(v, 'g')}" for c, v in values)
        yield ":".join(cell), int(counts.columns[place])
