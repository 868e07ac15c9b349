"""Everything that is known of a finished run, for the terminal and the page."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from mixzoo.analysis.agreement import Comparison, Confusion
from mixzoo.analysis.checks import Checks
from mixzoo.analysis.explaining.invariance import Invariance
from mixzoo.analysis.explaining.one_step import coefficients_of
from mixzoo.analysis.explaining.relations import Relations
from mixzoo.analysis.selection import Sweep
from mixzoo.data.detect.plan import Plan
from mixzoo.inference.result import Fit


class Effects(NamedTuple):
    """Of covariates on membership."""

    section: str
    correction: str | None  # None if they were fitted with the clusters
    coefficients: pd.DataFrame
    tests: pd.DataFrame
    membership: pd.DataFrame | None


@dataclass(frozen=True)
class Run:
    name: str
    origin: str
    plan: Plan
    label: str | None
    sweep: Sweep
    checks: Checks
    residuals: pd.DataFrame | None
    skipped: list[str]
    confusions: dict[Fit, Confusion]
    comparisons: list[Comparison]  # of the first of the chosen fits with each of the others
    relations: Relations | None
    version: str

    @property
    def fit(self) -> Fit:
        """The fit that describes the clusters: EM's, if EM ran."""
        return self.sweep.chosen[0]

    @property
    def warnings(self) -> list[str]:
        later = self.relations.warnings if self.relations else ()
        return [*map(str, self.sweep.warnings), *(f"In three steps: {text}" for text in later)]

    @property
    def effects(self) -> list[Effects]:
        """Those of the fit's own covariates, and those that were related to it afterwards."""
        found, fit, later = [], self.fit, self.relations
        if fit.model.logit and fit.n_components > 1:
            own, membership = coefficients_of(fit), fit.tables.get("membership")
            found.append(Effects("one_step", None, own.table, own.tests, membership))
        if later is not None and len(later.coefficients):
            tests, how = (
                later.tests[later.tests["role"] != "outcome"],
                later.corrections["covariates"],
            )
            found.append(Effects("three_step", how, later.coefficients, tests, later.membership))
        return found

    @property
    def invariance(self) -> Invariance | None:
        return Invariance.of(self.fit) if "invariance" in self.fit.tables else None

    def matching(self, fit: Fit) -> list[int]:
        """A chosen fit's component for each cluster of the report."""
        own = [one.matching.tolist() for one in self.comparisons if one.fits[1] is fit]
        return own[0] if own else list(range(fit.n_components))
