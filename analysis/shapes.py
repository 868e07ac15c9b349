"""Choose the families and the covariance that the user left open, by BIC together with K.

A mixture of the wrong shape makes up for it with more clusters, so shapes can only be compared each
at its own best K. They are tried one change at a time on a sample of the rows, by brief runs of EM
that set out from the clusters of the best shape so far.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.describing.marginals import moments
from mixzoo.data.blocks import has_gaps, is_sparse
from mixzoo.data.detect.shapes import Change
from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.schema import Schema
from mixzoo.data.table import CONTINUOUS, Covariance
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import CPU, Stream, random_stream
from mixzoo.inference.result import Fit
from mixzoo.inference.search.growth import Clusters, Grower, GrowthRows
from mixzoo.inference.search.ranking import are_lone
from mixzoo.inference.search.spectral import Spectrum
from mixzoo.inference.thresholds import FEWEST_NEW, GROWTH_STEPS, MOST_ROUNDS
from mixzoo.models.catalogue import Catalogue, MembershipChoice, models_for, with_covariance
from mixzoo.models.spaces import stacked, unstacked


class Shape(NamedTuple):
    families: tuple[str, ...]  # of the schema's columns
    covariance: Covariance


@dataclass(frozen=True)
class Trial:
    """A shape at the best K that was found for it. Its figures stand for all the rows."""

    n_components: int
    log_likelihood: float
    n_parameters: int
    bic: float
    responsibilities: Tensor  # [K, n], of the sample
    n_parameters_of_component: int
    dropped: bool = False  # before its search had ended, for it was clearly behind


class ShapeSearch:
    """``sizes`` are the least and the most components. A ``covariance`` that is given is kept."""

    def __init__(
        self,
        schema: Schema,
        patterns: Patterns,
        sizes: tuple[int, int],
        covariance: Covariance | None,
        catalogue: Catalogue,
        seed: int,
    ) -> None:
        self.schema, self.sizes, self.covariance = schema, sizes, covariance
        self.catalogue = catalogue
        self.rng, self.n_rows = random_stream(seed, Stream.SHAPES), patterns.n_rows
        self.effect = 1.0 if patterns.design is None else patterns.design.effect_of_weights
        size = max(_sample_size(schema, patterns), thresholds.SHAPE_ROWS_PER_COMPONENT * sizes[0])
        if patterns.n_patterns <= 2 * size:  # a sample would add noise and save little
            size = patterns.n_patterns
        self.sample = distinct(patterns.sample(size).with_inputs({}))[0]
        self.n_sampled = float(self.sample.frequency.sum())
        margin = thresholds.SHAPE_MARGIN + thresholds.SHAPE_MARGIN_PER_ROW * self.n_sampled
        self.margin = margin * self.n_rows / self.n_sampled  # past which a shape is clearly behind
        self._price = self.effect * math.log(max(self.n_rows / self.effect, 2))  # of a parameter
        self.trials: dict[Shape, Trial] = {}
        self._leader: Shape | None = None

    @torch.inference_mode()
    def best(self, changes: Sequence[Change]) -> Shape:
        guess = tuple(column.family for column in self.schema.columns)
        first = [Shape(guess, own) for own in self._covariances(guess)]
        if len(first) == 1 and not any(self._changed(guess, own) != guess for own in changes):
            return first[0]
        for shape in first:
            self._try(shape)
        for change in changes:
            self._try_after(change)
        return self._after_second_chances()

    def _after_second_chances(self) -> Shape:
        """A shape that came close before the leader was known may only have lacked its clusters."""
        assert self._leader is not None
        leader = self.trials[self._leader]
        for shape in list(takewhile(self._leader.__ne__, self.trials)):
            trial = self.trials[shape]
            is_close = trial.bic < leader.bic + thresholds.SHAPE_SECOND_CHANCE * self.margin
            if is_close and trial.n_components == leader.n_components > 1:
                again = _Candidate(self, shape).from_clusters_of(leader)
                self.trials[shape] = again if again.bic < trial.bic else trial
        least = min(trial.bic for trial in self.trials.values()) + thresholds.SHAPE_TIE
        self._leader = next(shape for shape, trial in self.trials.items() if trial.bic <= least)
        return self._leader

    def best_in_time(self, fitted: Callable[[Shape, list[int]], Fit]) -> Shape:
        """For sequences, the closest shapes are judged again by their hidden Markov models.

        ``fitted`` gives a shape's best among some K. Time can show a state that rows alone hide.
        """
        ranked = sorted(self.trials.items(), key=lambda pair: pair[1].bic)
        worst = ranked[0][1].bic + thresholds.SHAPE_SECOND_CHANCE * self.margin
        self.trials, self.n_sampled = {}, self.n_rows
        for shape, trial in ranked[: thresholds.SHAPES_IN_TIME]:
            if trial.bic < worst:
                fit = fitted(
                    shape, [trial.n_components, min(trial.n_components + 1, self.sizes[1])]
                )
                whole, bic = self.criterion(fit.log_likelihood, fit.n_parameters)
                figures = fit.n_components, whole, fit.n_parameters, bic
                self.trials[shape] = Trial(*figures, trial.responsibilities, 0)
        self._leader = min(self.trials, key=lambda shape: self.trials[shape].bic)
        return self._leader

    def table(self) -> pd.DataFrame:
        """A row for each shape that was tried, with the chosen one first."""
        ranked = sorted(self.trials, key=lambda own: (own != self._leader, self.trials[own].bic))
        keys = "n_components", "log_likelihood", "n_parameters", "bic", "dropped"
        rows = [
            {
                "families": self._in_words(shape),
                "covariance": shape.covariance if self._widest(shape.families) else "",
                **{key: getattr(self.trials[shape], key) for key in keys},
                "n_rows_compared": round(self.n_sampled),
            }
            for shape in ranked
        ]
        table = pd.DataFrame(rows)
        return table if self.effect == 1 else table.rename(columns={"bic": "dbic"})

    def _in_words(self, shape: Shape) -> str:
        names: dict[str, list[str]] = {}
        for place, column in enumerate(self.schema.columns):
            if column.kind in CONTINUOUS or len({own.families[place] for own in self.trials}) > 1:
                names.setdefault(shape.families[place], []).append(column.name)
        return ", ".join(
            family
            + (f" ({repr(own[0]) if len(own) == 1 else f'{len(own)} columns'})" * (len(names) > 1))
            for family, own in names.items()
        )

    def _changed(self, families: tuple[str, ...], change: Change) -> tuple[str, ...]:
        names, pairs = set(change.columns), list(zip(self.schema.columns, families, strict=True))
        if all(own == change.unless for column, own in pairs if column.name in names):
            return families
        return tuple(change.family if column.name in names else own for column, own in pairs)

    def _try_after(self, change: Change) -> None:
        """The leader with this change and, if that comes close, with the other covariances too."""
        assert self._leader is not None
        before, covariance = self._leader
        if (families := self._changed(before, change)) == before:
            return
        covariances = self._covariances(families)
        # Columns that it brings together may prove correlated.
        if self._widest(families) > self._widest(before) or covariance not in covariances:
            covariance = covariances[0]
        self._try(first := Shape(families, covariance), change.most_components)
        if not self.catalogue[change.family].covariance:
            return
        # What a covariance that is too free wastes on its parameters doesn't count against it.
        trial = self.trials[first]
        spare = self._price * (trial.n_parameters - self.trials[self._leader].n_parameters)
        if trial.bic - max(spare, 0) <= self.trials[self._leader].bic + self.margin:
            for other in covariances:
                self._try(Shape(families, other))

    def _widest(self, families: tuple[str, ...]) -> int:
        """The number of columns that have a covariance."""
        return sum(self.catalogue[name].covariance is not None for name in families)

    def _covariances(self, families: tuple[str, ...]) -> list[Covariance]:
        """The freest comes first, for it needs the fewest clusters."""
        if self.covariance is not None or not (width := self._widest(families)):
            return [self.covariance or "diag"]
        most = min(thresholds.MOST_CORRELATED_UNASKED, len(self.sample) - 2)
        correlates = 1 < width <= most and not any(map(is_sparse, self.sample.blocks))
        if self.sizes[1] == 1:  # where there is nothing to tie
            return ["full", "diag"] if correlates else ["diag"]
        return ["full", "tied", "diag", "tied_diag"] if correlates else ["diag", "tied_diag"]

    def _try(self, shape: Shape, most: int | None = None) -> None:
        least, most = self.sizes[0], min(most or self.sizes[1], self.sizes[1])
        if shape in self.trials or most < least:
            return
        leader = None if self._leader is None else self.trials[self._leader]
        self.trials[shape] = trial = _Candidate(self, shape).searched(leader, least, most)
        if leader is None or trial.bic < leader.bic - thresholds.SHAPE_TIE:
            self._leader = shape

    def criterion(self, log_likelihood: float, n_parameters: int) -> tuple[float, float]:
        """The log-likelihood and BIC of all the rows, from the sample's log-likelihood.

        Rows outside the sample fit worse than its own, by one nat for each parameter in as many.
        """
        share = self.n_sampled / self.n_rows
        whole = (log_likelihood - n_parameters * max(0.0, 1 - share)) / share
        bic = -2 * whole + n_parameters * self._price
        return whole, bic if math.isfinite(bic) else math.inf


def _sample_size(schema: Schema, patterns: Patterns) -> int:
    head = patterns.head(thresholds.SHAPE_ROWS[0])
    is_slow = bool(schema.exposure_columns) or any(
        has_gaps(block) and group[0].kind in CONTINUOUS
        for group, block in zip(schema.groups, head.blocks, strict=True)
    )
    n_cells = sum(block.size for block in head.blocks)  # of a sparse block, those that are listed
    size = thresholds.SHAPE_CELLS * len(head) // max(n_cells, 1)
    return thresholds.SHAPE_ROWS[0] if is_slow else int(np.clip(size, *thresholds.SHAPE_ROWS))


class _Candidate:
    """One shape on the sample."""

    def __init__(self, search: ShapeSearch, shape: Shape) -> None:
        self.search, catalogue = search, with_covariance(search.catalogue, shape.covariance)
        names = (column.name for column in search.schema.columns)
        kinds = {own: catalogue[own].kind_of_values() for own in set(shape.families)}
        schema = search.schema.with_families(dict(zip(names, shape.families, strict=True)), kinds)
        schema = schema.under(shape.covariance)
        table = schema.regrouped(search.sample, search.schema)
        patterns = Patterns.held(table)
        schema = replace(schema, covariates=None, clock=None)
        # The steps are too small for a GPU to pay.
        self.model = models_for(schema, patterns, [1], MembershipChoice(), {}, catalogue, CPU)[1]
        self.data = Dataset(self.model.feature_map(patterns), patterns)
        next(iter(self.data))  # whose batch the grower shares
        batch = self.data.as_batch(len(table))
        rows = GrowthRows(batch, torch.float64, search.n_rows, Spectrum.if_rare(batch))
        self.grower = Grower(self.model, rows, search.rng)
        self.places = torch.from_numpy(patterns.input()[0])
        given = [
            family.fit_of_what_is_given(values, table.frequency)
            for family, values in zip(self.model.families, table.blocks, strict=True)
        ]
        self.base = self.data.log_base + sum(own[0] for own in given)
        self.n_given = sum(own[1] for own in given)
        counts = {column.name for column in search.schema.columns if column.kind == "count"}
        self.densities_of_counts = [
            (family, places)
            for family in self.model.families
            if family.covariance
            and (places := [d for d, name in enumerate(family.columns) if name in counts])
        ]

    def searched(self, leader: Trial | None, least: int, most: int) -> Trial:
        grower, most = self.grower, min(most, max(least, len(self.grower.rows)))
        if leader is None or leader.n_components > most:
            best = self._from(grower.rows.counts[None])
        else:
            best = self._from(leader.responsibilities[:, self.places.argsort()])
            is_simpler = self.model.n_parameters_of_component < leader.n_parameters_of_component
            if not (is_simpler and best.size < most) and self._is_hopeless(best, leader, least):
                return replace(self._trial(best), dropped=True)
        if best.size >= least:
            best = self._thinned(best, least)
        for _ in range(MOST_ROUNDS if most > 1 else 0):
            grown = grower.grown(best, max(best.size, FEWEST_NEW, 2 * least - best.size))
            new = self._thinned(grower.merged(grown, most), least)
            gain = self._trial(best).bic - self._trial(new).bic if best.size >= least else math.inf
            best, has_grown = new if gain > 0 else best, gain > 0 and new.size > best.size
            if not has_grown or best.size == most:
                break
            if leader and self._trial(best).bic - thresholds.SHAPE_HOPE * gain > leader.bic:
                return replace(self._trial(best), dropped=True)
        return self._trial(best)

    def from_clusters_of(self, other: Trial) -> Trial:
        start = self._from(other.responsibilities[:, self.places.argsort()])
        return self._trial(self._climbed(start))

    def _from(self, responsibilities: Tensor) -> Clusters:
        grower = self.grower
        start = grower.feature_map.maximize(grower.rows.sums(responsibilities) + 1e-300)
        return self._climbed(grower.at(start), thresholds.SHAPE_FIRST_STEPS)

    def _is_hopeless(self, clusters: Clusters, leader: Trial, least: int) -> bool:
        """Whether it would be clearly behind, even if it could shed components at no loss."""
        n_parameters = self._n_parameters(least)
        bic = self.search.criterion(self._log_likelihood(clusters), n_parameters)[1]
        return bic > leader.bic + self.search.margin

    def _thinned(self, clusters: Clusters, least: int) -> Clusters:
        """At its optimum, and without the components that BIC doesn't pay for."""
        grower = self.grower
        best = self._climbed(grower.merged(clusters, least, grower.price_of_component))
        while best.size > least:
            fewer = self._climbed(grower.merged(best, best.size - 1))
            if fewer.size == best.size or self._trial(fewer).bic > self._trial(best).bic:
                break
            best = fewer
        return best

    def _climbed(self, clusters: Clusters, n_steps: int = 3 * GROWTH_STEPS) -> Clusters:
        em = EM(self.model.with_components(clusters.size), self.data)
        stopping = Stopping(thresholds.SHAPE_TOLERANCE, n_steps, record=False)
        return self.grower.at(unstacked(ascend(em, stacked(clusters.parameters), stopping).states))

    def _log_likelihood(self, clusters: Clusters) -> float:
        return float(clusters.log_evidence @ self.grower.rows.counts) + self.base

    def _n_parameters(self, size: int) -> int:
        own = self.model.n_parameters + (size - 1) * self.model.n_parameters_of_component
        return own + self.n_given

    def _is_sound(self, clusters: Clusters) -> bool:
        """A density on a few rows is only as high as the floor lets it be.

        And over whole numbers, one that is narrow adds up to more than 1.
        """
        for family, places in self.densities_of_counts:
            variances = moments(family.cells(family.by_column(family.own(clusters.parameters))))[1]
            if variances[:, places].min() < thresholds.LEAST_VARIANCE_OF_COUNTS:
                return False
        return not are_lone(self.model, clusters.n_rows).any()

    def _trial(self, clusters: Clusters) -> Trial:
        n_parameters = self._n_parameters(clusters.size)
        whole, bic = self.search.criterion(self._log_likelihood(clusters), n_parameters)
        return Trial(
            clusters.size,
            whole,
            n_parameters,
            bic if self._is_sound(clusters) else math.inf,
            clusters.responsibilities[:, self.places],
            self.model.n_parameters_of_component,
        )
