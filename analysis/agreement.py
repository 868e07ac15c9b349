"""How two fits agree with each other, and with known groups. Rows are added a sheet at a time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from mixzoo.analysis.naming import named
from mixzoo.analysis.thresholds import MOST_KNOWN_GROUPS
from mixzoo.data.detect.labels import WEEKDAYS
from mixzoo.data.errors import InputError
from mixzoo.data.spelling import is_number, level_key, level_order
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Assigned, Scorer
from mixzoo.inference.result import Fit


def cross_table(
    first: NDArray[np.integer],
    second: NDArray[np.integer],
    weights: NDArray[np.float64],
    shape: tuple[int, int],
) -> NDArray[np.float64]:
    cells = first.astype(np.int64) * shape[1] + second
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(np.float64)


def adjusted_rand_index(table: NDArray[np.float64]) -> float:
    both, rows, columns, everything = (
        float((counts * (counts - 1)).sum() / 2)
        for counts in (table, table.sum(axis=1), table.sum(axis=0), table.sum(keepdims=True))
    )
    chance = rows * columns / max(everything, 1)
    most = (rows + columns) / 2
    return (both - chance) / (most - chance) if most > chance else 1.0


def matching(first: Fit, second: Fit, sample: Table) -> NDArray[np.intp]:
    """[K]: the second fit's component for each of the first's, by the rows that they share."""
    one, other = (
        np.vstack(list(scorer.each(scorer.probabilities, [sample])))
        for scorer in (Scorer(first.overall), Scorer(second.overall))
    )
    shared = (one.T * sample.frequency) @ other
    shared += 1e-9 * np.eye(len(shared))  # so that twins and empty components keep their numbers
    found: NDArray[np.intp] = linear_sum_assignment(shared, maximize=True)[1]
    return found


@dataclass
class Confusion:
    """Known groups against one fit's clusters."""

    fit: Fit
    _counts: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _order: list[str] = field(default_factory=list)  # of the groups, if they have one

    @property
    def by_weekday(self) -> bool:
        return list(self._names.values()) == WEEKDAYS

    @property
    def is_amount(self) -> bool:
        """Whether the label is something like an age."""
        most = max(MOST_KNOWN_GROUPS, self.fit.n_clusters)
        return len(self._names) > most and all(map(is_number, self._names.values()))

    @property
    def could_be_clusters(self) -> bool:
        return self.accuracy is not None and len(self._counts) == self.fit.n_clusters > 1

    def add(
        self,
        groups: "pd.Categorical[str]",
        clusters: NDArray[np.int64],
        frequency: NDArray[np.float64],
    ) -> None:
        known, shape = groups.codes >= 0, (len(groups.categories), self.fit.n_components)
        table = cross_table(groups.codes[known], clusters[known], frequency[known], shape)
        if groups.ordered and len(groups.categories) > len(self._order):
            self._order = list(map(level_key, groups.categories))
        for name, counts in zip(groups.categories, table, strict=True):
            key = level_key(name)
            self._names.setdefault(key, name)
            self._counts[key] = self._counts.get(key, 0) + counts

    @property
    def table(self) -> pd.DataFrame:
        clusters = self.fit.clusters(np.arange(self.fit.n_components))
        return self.counts.set_axis(pd.Index(clusters, name="cluster"), axis="columns")

    @property
    def counts(self) -> pd.DataFrame:
        """By the clusters' numbers."""
        keys = list(dict.fromkeys([*self._order, *sorted(self._counts, key=level_order)]))
        counts = np.array([self._counts[key] for key in keys], int).reshape(
            -1, self.fit.n_components
        )
        table = pd.DataFrame(counts, [self._names[key] for key in keys])
        return table.rename_axis(index="label", columns="cluster")

    @property
    def accuracy(self) -> float | None:
        """The share of labelled rows that the best one-to-one matching gets right.

        There is none for dates or amounts, which are no groups to be found.
        """
        if self.by_weekday or self.is_amount:
            return None
        counts = self.counts.to_numpy()
        matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
        return float(matched / counts.sum()) if counts.sum() else None


class Comparison:
    """Two fits of the same columns. Its tables number the clusters as the first fit does.

    ``matching`` [K] is the second fit's component for each of the first's, judged on ``sample``.
    """

    def __init__(
        self, first: Fit, second: Fit, sample: Table, most_rows: int | None = None
    ) -> None:
        size = first.n_components
        if size != second.n_components or first.schema.columns != second.schema.columns:
            raise InputError("to be compared, two fits need the same columns and the same K")
        self.fits = first, second
        same = first.method == second.method
        self.names = ("first", "second") if same else (first.method, second.method)
        self.confusions: dict[str, Confusion] = {}
        self.matching = matching(first, second, sample)
        self._most_rows = most_rows
        self._table = np.zeros((size, size))
        self._disputed = pd.DataFrame()

    def add(
        self, keys: pd.DataFrame, one: Assigned, other: Assigned, frequency: NDArray[np.float64]
    ) -> None:
        """``keys`` are the columns that identify each row."""
        renumbered = np.argsort(self.matching)[other.clusters]
        self._table += cross_table(one.clusters, renumbered, frequency, self._table.shape)
        places = np.flatnonzero(one.clusters != renumbered)
        sides = zip(self.names, (one.clusters, renumbered), (one, other), strict=True)
        columns: dict[str, Any] = {}
        for name, clusters, side in sides:
            columns[f"{name}_cluster"] = self.fits[0].clusters(clusters[places])
            columns[f"{name}_probability"] = side.probabilities[places].max(axis=1)
        disputed = keys.iloc[places].assign(**columns)
        if len(self._disputed):
            disputed = pd.concat([self._disputed, disputed])
        sureness = sum(disputed[f"{name}_probability"].to_numpy() for name in self.names)
        self._disputed = disputed.iloc[np.argsort(-sureness, kind="stable")[: self._most_rows]]

    def add_labels(
        self,
        groups: "pd.Categorical[str]",
        assigned: list[Assigned],
        frequency: NDArray[np.float64],
    ) -> None:
        for name, fit, side in zip(self.names, self.fits, assigned, strict=True):
            confusion = self.confusions.setdefault(name, Confusion(fit))
            confusion.add(groups, side.clusters, frequency)

    @property
    def disagreements(self) -> pd.DataFrame:
        """The rows that the fits assign differently, with the surest first."""
        return self._disputed

    @property
    def cross_table(self) -> pd.DataFrame:
        clusters = self.fits[0].clusters(np.arange(len(self._table)))
        table = pd.DataFrame(self._table.astype(int), clusters, clusters)
        return table.rename_axis(index=self.names[0], columns=self.names[1])

    @property
    def n_disagreements(self) -> int:
        return int(self._table.sum() - self._table.trace())

    @property
    def agreement(self) -> float:
        return float(self._table.trace() / self._table.sum())

    @property
    def adjusted_rand_index(self) -> float:
        return adjusted_rand_index(self._table)

    @property
    def summary(self) -> pd.DataFrame:
        rows = {}
        for name, fit in zip(self.names, self.fits, strict=True):
            rows[name] = {
                "log_likelihood": fit.log_likelihood,
                "seconds": fit.seconds,
                "steps": fit.n_steps,
                "converged": fit.converged,
            } | ({"accuracy": self.confusions[name].accuracy} if self.confusions else {})
        return pd.DataFrame.from_dict(rows, orient="index")

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Every weight and parameter, with the two estimates side by side."""
        one, other = (fit.parameter_table() for fit in self.fits)
        matched = other["estimate"].to_numpy().reshape(len(self.matching), -1)[self.matching]
        estimates = dict(
            zip(self.names, (one["estimate"].to_numpy(), matched.ravel()), strict=True)
        )
        table = one[["component", "column", "parameter", "level"]].assign(**estimates)
        return named(table, self.fits[0])

    def __repr__(self) -> str:
        renumbered = ""
        if (self.matching != np.arange(len(self.matching))).any():
            order = ", ".join(map(str, self.matching))
            renumbered = f"The columns are the second fit's clusters {order}, renumbered.\n"
        return (
            f"{self.summary}\n\n{self.cross_table}\n{renumbered}\nagreement {self.agreement:.1%}, "
            f"adjusted Rand index {self.adjusted_rand_index:.3f}"
        )
