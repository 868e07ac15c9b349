"""Checks of whether a mixture fits the rows that it was trained on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from mixzoo.analysis import thresholds
from mixzoo.analysis.criteria import separation
from mixzoo.analysis.health import n_outcomes
from mixzoo.analysis.predictive import predictive_check
from mixzoo.data.blocks import dense, has_gaps, is_missing
from mixzoo.data.errors import InputError
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.result import Fit

UNDER_A_DESIGN = "the predictive check assumes independent rows, unlike a sampling design"


@dataclass(frozen=True)
class Goodness:
    """Pearson's X² and the deviance G² over all answer patterns, or why they are withheld."""

    g2: float | None = None
    x2: float | None = None
    df: int | None = None
    g2_p: float | None = None
    x2_p: float | None = None
    withheld: str | None = None


class Missingness(NamedTuple):
    share: float  # of the cells
    n_blank: int  # rows in which every item is missing


def missingness(fit: Fit) -> Missingness:
    """Under a sampling design, both are weighted."""
    if "missingness" not in fit.cache:
        n_cells, n_blank, width = 0.0, 0.0, len(fit.schema.columns)
        for part in fit.training_data():
            of_rows = sum(is_missing(own).sum(axis=1) for own in part.blocks if has_gaps(own))
            n_cells += np.sum(part.frequency * of_rows)
            n_blank += np.sum(part.frequency * (of_rows == width))
        fit.cache["missingness"] = Missingness(n_cells / fit.n_rows / width, round(n_blank))
    found: Missingness = fit.cache["missingness"]
    return found


@dataclass(eq=False)
class Checks:
    """Each check is computed on first use."""

    fit: Fit

    @cached_property
    def goodness(self) -> Goodness:
        fit, n_cells = self.fit, n_outcomes(self.fit)
        if not all(column.levels for column in fit.schema.columns):
            return Goodness(withheld="G² and X² are for yes/no and multiple-choice items only.")
        if fit.design_df is not None:
            return Goodness(
                withheld="G² and X² are withheld: they don't allow for a sampling design."
            )
        if fit.schema.clock:
            return Goodness(withheld="G² and X² are withheld: the rows are not independent.")
        if fit.model.logit:
            return Goodness(
                withheld="G² and X² are withheld: with covariates or a group, rows differ in their "
                "chance of each pattern."
            )
        if n_cells > thresholds.MOST_PATTERNS_PER_ROW * fit.n_rows:
            return Goodness(
                withheld="G² and X² are withheld: there are far more possible patterns than rows."
            )
        if any(has_gaps(block) for part in fit.training_data() for block in part.blocks):
            return Goodness(
                withheld="G² and X² are withheld: rows with missing cells belong to no one pattern."
            )
        # A pattern that never occurred adds its expected count to X², and nothing to G².
        scorer, g2, x2 = Scorer(fit), 0.0, -float(fit.n_rows)
        for batch in scorer.batches(fit.training_data()):
            observed = batch.table.frequency
            log_ratio = np.log(observed / fit.n_rows) - scorer.log_likelihoods(batch)
            g2 += 2 * float((observed * log_ratio).sum())
            x2 += float((observed * np.exp(log_ratio)).sum())
        df = int(n_cells) - 1 - fit.n_parameters
        if df <= 0:
            return Goodness(g2, x2, df, withheld="No degrees of freedom are left for a test.")
        if fit.n_rows < thresholds.LEAST_ROWS_PER_PATTERN * n_cells:
            return Goodness(
                g2, x2, df, withheld="Under 5 rows to a pattern is too few for p-values."
            )
        return Goodness(g2, x2, df, float(chdtrc(df, g2)), float(chdtrc(df, x2)))

    @property
    def residuals_are_routine(self) -> bool:
        items = [column for column in self.fit.schema.columns if column.levels]
        work = self.fit.training_data().n_patterns * len(items) ** 2
        return (
            sum(len(item.levels) for item in items) <= thresholds.ROUTINE_LEVELS
            and work <= thresholds.ROUTINE_RESIDUAL_WORK
        )

    @cached_property
    def bivariate_residuals(self) -> pd.DataFrame:
        """X² per degree of freedom of each pair of items' two-way table, largest first."""
        fit = self.fit
        discrete = [index for index, group in enumerate(fit.schema.groups) if group[0].levels]
        items = [column for index in discrete for column in fit.schema.groups[index]]
        sizes = np.array([len(item.levels) for item in items], dtype=int)
        if sizes.sum() > thresholds.MOST_LEVELS:
            raise InputError(
                f"bivariate residuals are limited to {thresholds.MOST_LEVELS:,} levels in all"
            )
        if len(items) < 2:
            return pd.DataFrame(columns=["first", "second", "residual"])
        firsts = np.cumsum(sizes) - sizes
        item_of_level = np.arange(len(items)).repeat(sizes)
        level_in_item = (np.arange(sizes.sum()) - firsts[item_of_level]).astype(np.int16)
        observed = np.zeros((sizes.sum(), sizes.sum()))
        for table in fit.training_data().chunks(max(1024, (1 << 19) // sizes.sum())):
            codes = np.hstack([dense(table.blocks[index]) for index in discrete])
            is_given = codes[:, item_of_level] == level_in_item  # [N, levels]
            answers = is_given * np.sqrt(table.frequency)[:, None]
            observed += answers.T @ answers

        def by_pair(cells: np.ndarray) -> np.ndarray:
            return np.add.reduceat(np.add.reduceat(cells, firsts, axis=0), firsts, axis=1)

        chances = np.hstack([fit.level_probabilities(item.name) for item in items])  # [K, levels]
        answered = by_pair(observed).repeat(sizes, axis=0).repeat(sizes, axis=1)
        expected = answered * ((chances.T * fit.weights) @ chances)
        x2 = by_pair((observed - expected) ** 2 / np.maximum(expected, 1e-300))
        first, second = np.array(list(combinations(range(len(items)), 2))).T
        df = (sizes[first] - 1) * (sizes[second] - 1)
        names = np.array([item.name for item in items], dtype=object)
        residuals = x2[first, second] / np.maximum(df, 1)
        pairs = pd.DataFrame(
            {"first": names[first], "second": names[second], "residual": residuals}
        )
        return pairs.iloc[np.flatnonzero(df)].sort_values(
            "residual", ascending=False, ignore_index=True
        )

    @cached_property
    def classification(self) -> pd.DataFrame:
        """The mean membership probabilities of the rows that are assigned to each cluster."""
        clusters = self.fit.clusters(np.arange(self.fit.n_components))
        table = pd.DataFrame(separation(self.fit).classification, clusters, clusters)
        return table.rename_axis(index="assigned to", columns="mean probability of")

    @cached_property
    def predictive(self) -> pd.DataFrame:
        """Statistics of the data beside their range in data drawn from the fit."""
        if self.fit.design_df is not None:
            raise InputError(UNDER_A_DESIGN)
        if self.fit.schema.clock is not None:
            raise InputError(
                "the predictive check takes the rows as independent, and steps are not"
            )
        return predictive_check(self.fit)
