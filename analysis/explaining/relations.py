"""Relate a finished fit to covariates and outcomes, without moving its clusters.

Standard errors follow each row's influence through all three steps: on the fit, on the errors of
assignment, and on the estimate itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining import outcomes, separation
from mixzoo.analysis.explaining.bch import Means
from mixzoo.analysis.explaining.classification import Classification, Errors
from mixzoo.analysis.explaining.coefficients import COLUMNS, Coefficients
from mixzoo.analysis.explaining.likeliest import LogitCoefficients, NormalMeans
from mixzoo.analysis.explaining.third_step import Variable
from mixzoo.analysis.naming import named
from mixzoo.analysis.uncertainty import wald
from mixzoo.analysis.uncertainty.sandwich import design_covariances, where_measured
from mixzoo.analysis.uncertainty.wald import Array
from mixzoo.data.blocks import is_missing
from mixzoo.data.design import Design
from mixzoo.data.detect.plan import Related
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.source import Source
from mixzoo.data.table import COVARIATES, DESIGN, OUTCOMES, Table
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Correction
from mixzoo.models.mixture import MixtureModel

Estimate = LogitCoefficients | Means | NormalMeans


@dataclass(frozen=True)
class Relations:
    coefficients: pd.DataFrame
    outcomes: pd.DataFrame
    tests: pd.DataFrame
    membership: pd.DataFrame  # each component's chance along each covariate
    errors: pd.DataFrame  # the chance that a member of each component is assigned to each
    corrections: dict[str, str]  # of the "covariates" and of the "outcomes"
    warnings: tuple[str, ...]
    n_rows: int  # that the coefficients rest on

    def _tables(self) -> list[pd.DataFrame]:
        overall = self.tests[self.tests["comparison"] == "overall"]
        return [table for table in (self.coefficients, self.outcomes, overall) if len(table)]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table.to_html(index=False, na_rep="") for table in self._tables())


def relate_fit(
    fit: Fit, source: Source, related: Related, correction: Correction, memory: int | None = None
) -> Relations:
    schema, has_design = (
        replace(fit.schema, covariates=related.covariates),
        source.options.has_design,
    )
    tables = source.tables(schema, related.outcomes, has_design)
    design = Design(Patterns(map(_unless_blank, tables), memory))
    # ML is the more precise, but for an outcome it must assume a shape (Bakk and Vermunt, 2016).
    corrections = {"covariates": "ml", "outcomes": "bch"}
    corrections = corrections if correction == "auto" else dict.fromkeys(corrections, correction)
    with isolated():
        classification = Classification(_without_empty(fit), design, memory)
        overall = Errors(classification, lambda rows: np.ones(len(rows), dtype=bool))
        estimates, warnings = _estimates(classification, overall, related, corrections)
        covariances = _covariances(classification, estimates)
        warnings += _doubts(classification, overall, correction != "none")

        parts, tests, n_rows = [], list[tuple[Any, ...]](), 0
        coefficients, membership = pd.DataFrame(columns=COLUMNS), pd.DataFrame()
        for own, covariance in zip(estimates, covariances, strict=True):
            df = own.variable.degrees_of_freedom if has_design else None
            if isinstance(own, LogitCoefficients):
                found = Coefficients(own.basis, own.value.numpy(), covariance, df)
                coefficients, membership = found.table, found.membership(own.rows)
                n_rows = own.variable.n_rows
                tests += found.tests.itertuples(index=False, name=None)
                warnings += _doubts_of_covariates(own, design)
            else:
                parts.append(outcomes.table(own, covariance, df, design.effect_of_weights))
                tests += outcomes.tests(own, covariance, df)
                warnings += outcomes.doubts(own)
    clusters = fit.clusters(np.arange(len(overall.table)))
    errors = pd.DataFrame(overall.table.numpy(), clusters, clusters)
    means = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=outcomes.COLUMNS)
    return Relations(
        named(coefficients, fit),
        named(means, fit),
        named(pd.DataFrame(tests, columns=wald.TEST_COLUMNS), fit),
        named(membership, fit),
        errors.rename_axis(index="member of", columns="assigned to"),
        corrections,
        tuple(warnings),
        n_rows,
    )


def _unless_blank(table: Table) -> Table:
    """A row without any item says nothing of a cluster, so its other columns count as missing."""
    blank = np.all([is_missing(own).sum(1) == own.shape[1] for own in table.blocks], axis=0)[
        :, None
    ]
    own = {k: v if k == DESIGN else np.where(blank, np.nan, v) for k, v in table.inputs.items()}
    return table.with_inputs(own)


def _without_empty(fit: Fit) -> Fit:
    """Stick-breaking's spare components take no part."""
    if not fit.model.membership.leaves_empty:
        return fit
    size = fit.n_clusters
    model = MixtureModel(fit.model.families, size, fast=True)
    parameters = model.project({name: own[:size] for name, own in fit.parameters.items()})
    return replace(fit, model=model, parameters=parameters, cache={})


def _estimates(
    classification: Classification, overall: Errors, related: Related, corrections: dict[str, str]
) -> tuple[list[Estimate], list[str]]:
    """Those that can be made, and why the others can't."""
    wanted: list[tuple[Callable[[Variable], Estimate], str, slice, str]] = []
    if related.covariates is not None:
        by_bch = corrections["covariates"] != "ml"
        logit = partial(LogitCoefficients, covariates=related.covariates, by_bch=by_bch)
        wanted.append((logit, COVARIATES, slice(None), "every covariate"))
    for place, column in enumerate(related.outcomes):
        kind = NormalMeans if corrections["outcomes"] == "ml" and not column.levels else Means
        wanted.append(
            (partial(kind, column=column), OUTCOMES, slice(place, place + 1), repr(column.name))
        )
    estimates, reasons, errors = [], [], None if corrections["outcomes"] == "none" else overall
    for make, key, places, what in wanted:
        try:
            estimates.append(make(Variable(classification, errors, key, places, what)))
        except InputError as reason:
            reasons.append(str(reason))
    if not estimates:
        raise InputError(reasons[0])
    return estimates, [f"Left out because {reason}." for reason in reasons]


def _covariances(classification: Classification, estimates: Sequence[Estimate]) -> list[Array]:
    """Each [K, G, K, G]."""
    tables = list(dict.fromkeys(filter(None, (own.variable.errors for own in estimates))))
    allowed = tables and classification.allows_for_the_fit
    through_fit = classification.through_fit(tables) if allowed else None

    def influences(rows: Table) -> list[Tensor]:
        """Of each estimate, and then that part of each which is independent of the rest."""
        members = classification.members(rows)
        assigned, direct = members.argmax(0), [own.influence(members, rows) for own in tables]
        by_fit = through_fit(rows) if through_fit else [0 * own for own in direct]
        together, apart = [], []
        for own in estimates:
            total, of_fit = own.influence(assigned, rows), None
            if own.variable.errors is not None:
                place = tables.index(own.variable.errors)
                total, of_fit = total + own.by_errors @ direct[place], own.by_errors @ by_fit[place]
            of_fit = 0 * total if of_fit is None else of_fit
            # If other rows made the fit, its own errors have nothing to do with these rows'.
            together.append(total + of_fit * classification.are_training_rows)
            apart.append(of_fit * (not classification.are_training_rows))
        return together + apart

    width = 2 * sum(own.value.numel() for own in estimates) + classification.width
    parts, found = design_covariances(classification.design, influences, width), []
    for own, together, apart in zip(estimates, parts, parts[len(estimates) :], strict=False):
        covariance = together + apart * classification.size_against_training
        if isinstance(own, LogitCoefficients):
            covariance = where_measured(covariance, own.by_scores, own.ridge)
        found.append(covariance.view(2 * own.value.shape).numpy())
    return found


def _doubts(classification: Classification, errors: Errors, corrected: bool) -> Iterator[str]:
    if corrected and not classification.allows_for_the_fit:
        yield "The model is too large to allow for its own errors in the standard errors."
    if (right := errors.table.diagonal()).min() < thresholds.LEAST_RIGHTLY_ASSIGNED:
        yield (
            f"Only {right.min():.0%} of the members of component {int(right.argmin())} are "
            "assigned to it, so the differences between it and the others may be understated."
        )


def _doubts_of_covariates(own: LogitCoefficients, design: Design) -> list[str]:
    def members(table: Table) -> Array:
        assigned = torch.from_numpy(table.blocks[0][:, 0]).long()
        return own.members(own.free, assigned, table.inputs[COVARIATES]).numpy()

    found = separation.doubts(own.basis, own.value.numpy(), own.rows, members, design)
    if n_lacking := design.n_rows - own.variable.n_rows:
        found.append(
            f"The coefficients leave out {n_lacking:,} rows that lack a covariate or all items."
        )
    return found
