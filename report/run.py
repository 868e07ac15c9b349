"""Everything that is known of a finished run, for the terminal and the page."""

from dataclasses import dataclass

import pandas as pd

from mixzoo.analysis.agreement import Comparison, Confusion
from mixzoo.analysis.checks import Checks
from mixzoo.analysis.selection import Sweep
from mixzoo.data.detect.plan import Plan
from mixzoo.inference.result import Fit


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
    version: str

    @property
    def fit(self) -> Fit:
        """The fit that describes the clusters: EM's, if EM ran."""
        return self.sweep.chosen[0]

    def matching(self, fit: Fit) -> list[int]:
        """A chosen fit's component for each cluster of the report."""
        own = [one.matching.tolist() for one in self.comparisons if one.fits[1] is fit]
        return own[0] if own else list(range(fit.n_components))
