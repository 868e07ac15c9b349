"""What is known of a finished analysis, for the terminal, the page and the workbook."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from mixzoo.analysis.agreement import Comparison, Confusion
from mixzoo.analysis.checks import Checks, missingness
from mixzoo.analysis.dynamics.tables import Dynamics
from mixzoo.analysis.explaining.invariance import Invariance
from mixzoo.analysis.explaining.one_step import coefficients_of
from mixzoo.analysis.explaining.relations import Relations
from mixzoo.analysis.naming import named
from mixzoo.analysis.selection import Sweep
from mixzoo.data.detect.plan import Plan
from mixzoo.data.errors import counted
from mixzoo.inference.result import Fit
from mixzoo.report.descriptions import describe, describe_label, doubt_of_sizes


class Effects(NamedTuple):
    """Of covariates on membership."""

    section: str
    correction: str | None  # None if they were fitted with the clusters
    coefficients: pd.DataFrame
    tests: pd.DataFrame
    membership: pd.DataFrame | None
    n_rows: int


@dataclass(frozen=True)
class Results:
    """What a paper reports, whether it comes from the command or from Python."""

    sweep: Sweep
    relations: Relations | None
    version: str

    @property
    def fit(self) -> Fit:
        """The fit that describes the clusters: EM's, if EM ran."""
        return self.sweep.chosen[0]

    @cached_property
    def descriptions(self) -> pd.DataFrame:
        return describe(self.fit)

    @cached_property
    def effects(self) -> list[Effects]:
        """Those of the fit's own covariates, and those that were related to it afterwards."""
        found, fit, later = [], self.fit, self.relations
        if fit.model.logit and fit.n_components > 1:
            own, membership = coefficients_of(fit), fit.tables.get("membership")
            membership = None if membership is None else named(membership, fit)
            tables = named(own.table, fit), named(own.tests, fit)
            found.append(Effects("one_step", None, *tables, membership, fit.n_rows))
        if later is not None and len(later.coefficients):
            tests = later.tests[later.tests["role"] != "outcome"]
            how = later.corrections["covariates"]
            found.append(
                Effects(
                    "three_step", how, later.coefficients, tests, later.membership, later.n_rows
                )
            )
        return found

    @cached_property
    def dynamics(self) -> Dynamics | None:
        return Dynamics.of(self.fit) if self.fit.schema.clock else None

    @property
    def invariance(self) -> Invariance | None:
        return Invariance.of(self.fit) if "invariance" in self.fit.tables else None


@dataclass(frozen=True)
class Run(Results):
    name: str
    origin: str
    plan: Plan
    label: str | None
    checks: Checks
    residuals: pd.DataFrame | None
    warnings: list[str]
    skipped: list[str]
    confusions: dict[Fit, Confusion]
    comparisons: list[Comparison]  # of the first of the chosen fits with each of the others

    @cached_property
    def label_findings(self) -> dict[int, str]:
        return describe_label(self.confusions[self.fit], self.label) if self.label else {}

    def findings(self, k: int) -> list[str]:
        """What sets a cluster apart. Single pixels would say less than its mean image does."""
        table = self.descriptions
        own = table["description"][table["component"] == k]
        return [] if self.fit.schema.image_shape else list(own)

    def accuracy(self, fit: Fit) -> float | None:
        """Against the label, if that could be the clusters and does differ between them."""
        confusion = self.confusions.get(fit)
        is_telling = confusion and confusion.could_be_clusters and self.label_findings
        return confusion.accuracy if confusion and is_telling else None

    @property
    def caveats(self) -> list[str]:
        """The warnings, and what else a reader must know before trusting the clusters."""
        n_blank = missingness(self.fit).n_blank
        blank = f"{counted(n_blank, 'row')} without any item went to the likeliest cluster overall."
        return [*self.warnings, *filter(None, [doubt_of_sizes(self.fit), blank * bool(n_blank)])]
