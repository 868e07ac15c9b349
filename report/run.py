"""Everything that is known of a finished run, for the terminal and the page."""

from dataclasses import dataclass

import pandas as pd

from mixzoo.data.detect.plan import Plan
from mixzoo.inference.agreement import Comparison, Confusion
from mixzoo.inference.checks import Checks
from mixzoo.inference.result import Fit
from mixzoo.inference.selection import Sweep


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
    comparison: Comparison | None
    version: str

    @property
    def fit(self) -> Fit:
        """The fit that describes the clusters: EM's, if EM ran."""
        return self.sweep.chosen[0]
