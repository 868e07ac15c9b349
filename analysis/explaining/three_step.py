"""Relate a finished fit to covariates and outcomes, without moving its clusters.

Standard errors follow each row's influence through all three steps: on the fit, on the errors of
assignment, and on the estimate itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining import separation
from mixzoo.analysis.explaining.classification import Classification
from mixzoo.analysis.explaining.coefficients import COLUMNS, Coefficients
from mixzoo.analysis.explaining.third_step import Estimate, LogitCoefficients, Means, NormalMeans
from mixzoo.analysis.uncertainty import wald
from mixzoo.analysis.uncertainty.sandwich import design_covariances, where_measured
from mixzoo.analysis.uncertainty.wald import Array
from mixzoo.data.design import Design
from mixzoo.data.detect.plan import Related
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import MEMORY, Patterns
from mixzoo.data.source import Source
from mixzoo.data.table import COVARIATES, Table
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Correction
from mixzoo.models.mixture import MixtureModel

_OUTCOME_COLUMNS = ["outcome", "level", "component", "estimate", "sd", "lower", "upper", "n_rows"]


@dataclass(frozen=True)
class Relations:
    coefficients: pd.DataFrame
    outcomes: pd.DataFrame
    tests: pd.DataFrame
    membership: pd.DataFrame  # each component's chance along each covariate
    errors: pd.DataFrame  # the chance that a member of each component is assigned to each
    corrections: dict[str, str]  # of the "covariates" and of the "outcomes"
    warnings: tuple[str, ...]

    def _tables(self) -> list[pd.DataFrame]:
        overall = self.tests[self.tests["comparison"] == "overall"]
        return [table for table in (self.coefficients, self.outcomes, overall) if len(table)]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table.to_html(index=False, na_rep="") for table in self._tables())


def relate_fit(
    fit: Fit, source: Source, related: Related, correction: Correction, memory: int = MEMORY
) -> Relations:
    schema, has_design = (
        replace(fit.schema, covariates=related.covariates),
        source.options.has_design,
    )
    design = Design(Patterns(source.tables(schema, related.outcomes, has_design), memory))
    df = design.degrees_of_freedom if has_design else None
    # ML is the more precise, but for an outcome it must assume a shape (Bakk and Vermunt, 2016).
    corrections = {"covariates": "ml", "outcomes": "bch"}
    corrections = corrections if correction == "auto" else dict.fromkeys(corrections, correction)
    with isolated():
        classification = Classification(_without_empty(fit), design, memory)
        estimates, warnings = _estimates(classification, related, corrections)
        covariances = _covariances(classification, estimates, correction != "none")
        warnings += _doubts(classification, correction != "none")

        outcomes, tests = [], list[tuple[Any, ...]]()
        coefficients, membership = pd.DataFrame(columns=COLUMNS), pd.DataFrame()
        for own, covariance in zip(estimates, covariances, strict=True):
            if isinstance(own, LogitCoefficients):
                found = Coefficients(own.basis, own.value.numpy(), covariance, df)
                coefficients, membership = found.table, found.membership(own.rows)
                tests += found.tests.itertuples(index=False, name=None)
                warnings += _doubts_of_covariates(own, design)
            else:
                outcomes.append(_outcome_table(own, covariance, df, own.n_rows_in(design)))
                free = slice(bool(own.column.levels), None)  # the first level's share follows
                value, spread = own.value.numpy()[:, free], covariance[:, free, :, free]
                tests += wald.tests_of_equality(own.column.name, "outcome", value, spread, df)
    errors = pd.DataFrame(classification.errors.numpy())
    return Relations(
        coefficients,
        pd.concat(outcomes, ignore_index=True)
        if outcomes
        else pd.DataFrame(columns=_OUTCOME_COLUMNS),
        pd.DataFrame(tests, columns=wald.TEST_COLUMNS),
        membership,
        errors.rename_axis(index="member of", columns="assigned to"),
        corrections,
        tuple(warnings),
    )


def _without_empty(fit: Fit) -> Fit:
    """Stick-breaking's spare components take no part."""
    if not fit.model.membership.leaves_empty:
        return fit
    size = 1 + max(
        k for k, own in enumerate(fit.sizes) if not k or own > thresholds.FEWEST_SEPARATED
    )
    model = MixtureModel(fit.model.families, size, fast=True)
    parameters = model.project({name: own[:size] for name, own in fit.parameters.items()})
    return replace(fit, model=model, parameters=parameters, cache={})


def _estimates(
    classification: Classification, related: Related, corrections: dict[str, str]
) -> tuple[list[LogitCoefficients | Means | NormalMeans], list[str]]:
    """Those that can be made, and why the others can't."""
    rows, errors = classification.assigned, classification.errors
    if corrections["outcomes"] == "none":
        errors = torch.ones_like(errors[0]).diag()
    elif torch.linalg.svdvals(errors).min() < thresholds.LEAST_DISTINCTION:
        raise InputError(
            "the assignments can't tell some components apart, so their errors can't be corrected; "
            "use fewer components"
        )
    makers: list[Callable[[], LogitCoefficients | Means | NormalMeans]] = []
    if related.covariates is not None:
        by_bch = corrections["covariates"] != "ml"
        makers.append(partial(LogitCoefficients, rows, errors, related.covariates, by_bch))
    for place, column in enumerate(related.outcomes):
        is_normal = corrections["outcomes"] == "ml" and not column.levels
        makers.append(partial(NormalMeans if is_normal else Means, rows, errors, column, place))
    estimates, reasons = [], []
    for make in makers:
        try:
            estimates.append(make())
        except InputError as reason:
            reasons.append(str(reason))
    if not estimates:
        raise InputError(reasons[0])
    return estimates, [f"Left out, for {reason}." for reason in reasons]


def _covariances(
    classification: Classification, estimates: Sequence[Estimate], corrected: bool
) -> list[Array]:
    """Each [K, G, K, G]."""
    through_fit = corrected and classification.allows_for_the_fit
    apart = through_fit and not classification.are_training_rows

    def influences(table: Table) -> list[Tensor]:
        members = classification.members(table)
        on_errors = classification.direct_influence(members) * corrected
        by_fit = classification.influence_through_fit(table) if through_fit else 0 * on_errors
        on_errors = on_errors if apart else on_errors + by_fit
        assigned = members.argmax(0)
        return [
            by_fit,
            *(e.influence(assigned, table) + e.by_errors @ on_errors for e in estimates),
        ]

    width = sum(own.value.numel() for own in estimates) + classification.width
    of_errors, *covariances = design_covariances(classification.design, influences, width)
    # If other rows made the fit, its own errors are independent of these rows'.
    of_errors = of_errors * apart * classification.size_against_training
    found = []
    for own, covariance in zip(estimates, covariances, strict=True):
        covariance = covariance + own.by_errors @ of_errors @ own.by_errors.T
        if isinstance(own, LogitCoefficients):
            covariance = where_measured(covariance, own.by_scores, own.ridge)
        found.append(covariance.view(2 * own.value.shape).numpy())
    return found


def _outcome_table(
    own: Means | NormalMeans, covariance: Array, df: int | None, n_rows: int
) -> pd.DataFrame:
    """A yes/no outcome has rows for its second level only."""
    column = own.column
    first = int(len(column.levels) == 2)
    estimate = own.value.numpy().T[first:]  # [G, K]
    sd = np.sqrt(np.einsum("kgkg->gk", covariance).clip(min=0))[first:]
    reach, bounds = wald.critical_value(df) * sd, (0, 1) if column.levels else (-np.inf, np.inf)
    numbers = estimate, sd, (estimate - reach).clip(*bounds), (estimate + reach).clip(*bounds)
    size = estimate.shape[1]
    levels = np.repeat(column.levels[first:], size) if column.levels else None
    cells = column.name, levels, np.tile(np.arange(size), len(estimate))
    values = (*cells, *map(np.ravel, numbers), n_rows)
    return pd.DataFrame(dict(zip(_OUTCOME_COLUMNS, values, strict=True)))


def _doubts(classification: Classification, corrected: bool) -> list[str]:
    found, right = [], classification.errors.diagonal()
    if corrected and not classification.allows_for_the_fit:
        found.append("The model is too large to allow for its own errors in the standard errors.")
    if right.min() < thresholds.LEAST_RIGHTLY_ASSIGNED:
        found.append(
            f"Only {right.min():.0%} of the members of component {int(right.argmin())} are "
            "assigned to it, so the differences between it and the others may be understated."
        )
    return found


def _doubts_of_covariates(own: LogitCoefficients, design: Design) -> list[str]:
    def members(table: Table) -> Array:
        assigned = torch.from_numpy(table.blocks[0][:, 0]).long()
        return own.members(own.free, assigned, table.inputs[COVARIATES]).numpy()

    found = separation.doubts(own.basis, own.value.numpy(), own.rows, members)
    if n_lacking := design.n_rows - own.n_rows_in(design):
        found.append(f"The coefficients leave out {n_lacking:,} rows that lack a covariate.")
    return found
