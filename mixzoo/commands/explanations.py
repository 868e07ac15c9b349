"""A run's covariates, outcomes and groups: computed after the fit, and written as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from mixzoo.analysis.dynamics.tables import Dynamics, with_dynamics
from mixzoo.analysis.explaining.invariance import with_invariance
from mixzoo.analysis.explaining.one_step import coefficients_of, with_covariance
from mixzoo.analysis.explaining.relations import Relations, relate_fit
from mixzoo.analysis.naming import named
from mixzoo.analysis.selection import Sweep
from mixzoo.config import Config
from mixzoo.data.detect.plan import Related
from mixzoo.data.errors import InputError
from mixzoo.data.source import Source
from mixzoo.report.csv_files import append_csv

_THREE_STEP = "three_step"  # in place of a method


@contextmanager
def _or_noted(what: str, skipped: list[str]) -> Iterator[None]:
    """What can't be computed must not cost the fit."""
    try:
        yield
    except InputError as reason:
        skipped.append(f"{what} were not computed: {reason}.")


def explained(
    sweep: Sweep, config: Config, source: Source, related: Related, skipped: list[str]
) -> tuple[Sweep, Relations | None]:
    """What is left undone is added to ``skipped``."""
    relations = None
    with _or_noted("The coefficients' standard errors", skipped):
        sweep = sweep.with_chosen([with_covariance(fit) for fit in sweep.chosen])
    with _or_noted("The groups' own models", skipped):
        first, *others = sweep.chosen
        sweep = sweep.with_chosen([with_invariance(first, config.inference), *others])
    first, *others = sweep.chosen
    sweep = sweep.with_chosen([with_dynamics(first, config.inference), *map(with_dynamics, others)])
    with _or_noted("The three-step estimates", skipped):
        if related:
            correction, memory = config.output.correction, config.inference.memory
            relations = relate_fit(sweep.chosen[0], source, related, correction, memory)
    return sweep, relations


def write_explanations(folder: Path, sweep: Sweep, relations: Relations | None) -> None:
    fits, first = {fit.method: fit for fit in sweep.chosen}, sweep.chosen[0]
    one_step = {name: coefficients_of(fit) for name, fit in fits.items() if fit.model.logit}
    by_method: dict[str, dict[str, pd.DataFrame]] = {
        "coefficients": {name: named(own.table, first) for name, own in one_step.items()},
        "wald_tests": {name: named(own.tests, first) for name, own in one_step.items()},
        "group_weights": {
            n: named(f.tables["group_weights"], first)
            for n, f in fits.items()
            if "group_weights" in f.tables
        },
    }
    for method, fit in fits.items() if first.schema.clock else ():
        for name, table in vars(Dynamics.of(fit)).items():
            by_method.setdefault(name, {}).update({} if table is None else {method: table})
    tables = {name: first.tables.get(name) for name in ("invariance", "item_differences")}
    if relations is not None:
        by_method["coefficients"][_THREE_STEP] = relations.coefficients
        by_method["wald_tests"][_THREE_STEP] = relations.tests
        tables["outcomes"] = relations.outcomes
    for name, parts in by_method.items():
        if filled := {method: own for method, own in parts.items() if len(own)}:
            tables[name] = pd.concat(filled, names=["method"]).reset_index("method")
    for name, table in tables.items():
        if table is not None and len(table):
            append_csv(folder / f"{name}.csv", table)
