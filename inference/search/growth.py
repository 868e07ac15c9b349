"""Starts that are made by adding components and merging them down again.

A random start seldom puts a component on a small cluster. With twice the components most clusters
get one, and the spare ones are easy to tell: merging them away loses little likelihood.

All of it is done on expected sufficient statistics, which add up when components merge, so it
serves any family. It only proposes starts, and the algorithm that runs from them is the judge.
So it can leave covariates and time out.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.search.ranking import bic_penalty, lucky_gain
from mixzoo.inference.search.spectral import Spectrum
from mixzoo.models.batch import Batch
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import EMPTY
from mixzoo.models.spaces import Parameters


class Clusters(NamedTuple):
    """Parameters for any number of components, with their E-step."""

    parameters: Parameters  # each [K, ...]
    coefficients: Tensor  # [K, F]
    responsibilities: Tensor  # [K, N], times each row's count
    statistics: Tensor  # [K, F]
    log_evidence: Tensor  # [N]

    @property
    def size(self) -> int:
        return len(self.statistics)

    @property
    def n_rows(self) -> Tensor:
        """[K]"""
        return self.statistics[:, 0]

    @property
    def mean_features(self) -> Tensor:
        """[K, F]"""
        return self.statistics / self.statistics[:, :1]

    @property
    def gaps(self) -> Tensor:
        """[j, k]: how many nats worse a row of component k fits component j, weights apart."""
        fit = self.coefficients @ self.mean_features.T - self.n_rows.log()[:, None]
        return (fit.diagonal() - fit).clamp(min=0)


class Removals(NamedTuple):
    """For each component, the cheapest way to do without it. Each field is [K]."""

    loss: Tensor  # of log-likelihood, before any step makes up for it
    partner: Tensor  # the component that is most like it
    is_merge: Tensor  # whether the partner takes all its rows, or each row finds its own place


class GrowthRows(NamedTuple):
    batch: Batch
    dtype: torch.dtype
    population: int  # the number of rows that they were drawn from
    spectrum: Spectrum | None = None  # if they are rare events


def growth_rows(data: Dataset, n_components: int) -> GrowthRows:
    """As many of the rows as are quick to score while that many components grow."""
    n_scores = n_components + max(n_components, thresholds.FEWEST_NEW)
    size = min(
        thresholds.GROWTH_SCORES // n_scores, thresholds.GROWTH_CELLS // data.feature_map.row_width
    )
    rows = data.as_batch(size).for_proposals
    return GrowthRows(
        rows, data.precision_for(n_scores), data.patterns.n_rows, Spectrum.if_rare(rows)
    )


def agreed(parameters: Parameters, data: Dataset) -> Parameters:
    """The first worker's, for rounding could lead the others to merge other pairs."""
    if data.workers.count == 1:
        return parameters
    first = data.workers.first({name: own.cpu() for name, own in parameters.items()})
    return {name: own.to(data.feature_map.device) for name, own in first.items()}


class Grower:
    """One round of growing and merging, with the families of ``model`` and any K."""

    def __init__(self, model: MixtureModel, rows: GrowthRows, rng: np.random.Generator) -> None:
        (self.rows, self.dtype, population, self.spectrum), self.rng = rows, rng
        # A density on a few rows can be made as high as one likes, so that is no cluster.
        exact, self.space = model.rows_fitted_exactly, model.overall.space
        spare = EMPTY if model.space.shared else thresholds.SPARE_GROWN_ROWS  # a tied one can't
        self._fewest_rows = exact + spare if exact else 0
        self.feature_map, self.n_rows = self.rows.feature_map, float(self.rows.counts.sum())
        # What BIC asks of a component on all rows, scaled to these, but no less than luck gives.
        scaled = bic_penalty(model, population) * self.n_rows / population
        self.price_of_component = max(scaled, lucky_gain(model, population))
        n_borrowed = math.exp(rng.uniform(*np.log(thresholds.BORROWED_ROWS)))
        self._n_borrowed = min(n_borrowed, thresholds.BORROWED_SHARE * self.n_rows)

    def regrown(self, parameters: Parameters, size: int) -> Clusters:
        """``size`` components, merged down from these and as many new ones."""
        clusters = self.at(parameters)
        # Doing without a few at times lets the others move out of a rut.
        if clusters.size >= thresholds.FEWEST_TO_SHAKE and self.rng.random() < 0.5:
            n_dropped = int(thresholds.SHAKEN_SHARE * clusters.size)
            kept = self.rng.permutation(clusters.size)[n_dropped:].tolist()
            clusters = self.at(self.space.take(parameters, kept))
            clusters = self.settled(clusters, thresholds.STEPS_AFTER_MERGING)
        n_new = size - clusters.size + max(size, thresholds.FEWEST_NEW)
        return self.merged(self.grown(clusters, n_new), size)

    def at(self, parameters: Parameters) -> Clusters:
        """The E-step."""
        parameters = {name: parameters[name] for name in self.space.shapes}
        coefficients = self.feature_map.coefficients(parameters)
        filled = self.rows.filled(coefficients)
        responsibilities, log_evidence = self.feature_map.membership.responsibilities(
            self.rows.scores(coefficients.to(self.dtype), filled), self.rows.counts
        )
        statistics = self.rows.sums(responsibilities, filled).double()
        return Clusters(parameters, coefficients, responsibilities, statistics, log_evidence[0])

    def settled(self, clusters: Clusters, n_steps: int) -> Clusters:
        """After so many steps of EM, in which each component borrows a few rows from the rest.

        Without those, a small component learns its own rows by heart and never lets one go. They
        come from its neighbours, for far ones would swamp a narrow component.
        """
        for _ in range(n_steps):
            nearness = -clusters.gaps / (thresholds.NEIGHBOURLY_GAP * self.feature_map.n_values)
            lenders = (nearness + clusters.n_rows.log()).softmax(1)  # [K, K]
            borrowed = self._n_borrowed * lenders @ clusters.mean_features
            statistics = clusters.statistics + borrowed * clusters.n_rows[:, None].clamp(max=1)
            clusters = self.at(self.feature_map.maximize(statistics, clusters.parameters))
        return clusters

    def spectral(self, size: int) -> Clusters:
        """So many new components for rare events."""
        assert self.spectrum is not None
        return self.smoothed(self.feature_map.maximize(self.spectrum.statistics(size, self.rng)))

    def smoothed(self, parameters: Parameters) -> Clusters:
        """After a few steps in which no rare event is impossible in any component."""
        assert self.spectrum is not None
        clusters = self.at(parameters)
        for _ in range(thresholds.SMOOTHED_STEPS):
            statistics = self.spectrum.smoothed(clusters.statistics)
            clusters = self.at(self.feature_map.maximize(statistics, clusters.parameters))
        return clusters

    def grown(self, clusters: Clusters, n_new: int) -> Clusters:
        """With new components, each a blend of a seed row and the component that held it."""
        if self.spectrum is not None and (clusters.size == 1 or self.rng.random() < 0.5):
            return self.spectral(clusters.size + n_new)
        seeds = self._seed_rows(clusters, n_new)
        parents = clusters.responsibilities[:, seeds].argmax(0)
        chosen = clusters.statistics.new_zeros(n_new, len(self.rows)).scatter_(1, seeds[:, None], 1)
        # A spread that all share must begin narrow, or the new ones would slide back together.
        pulls, share = thresholds.SEEDS_IF_TIED if self.space.shared else thresholds.SEEDS
        pull = chosen.new_tensor(self.rng.uniform(*pulls, size=(n_new, 1)))
        # In a wide table a row's own noise sets it far from all others, which would never join it.
        pull[1::2] *= min(1.0, math.sqrt(thresholds.SEED_COLUMNS / self.feature_map.n_values))
        blends = clusters.mean_features[parents].lerp(self.rows.sums(chosen), pull)
        n_rows = share * clusters.n_rows[parents, None]
        statistics = torch.cat([clusters.statistics, blends * n_rows])
        near = self.space.joined(clusters.parameters, self.space.take(clusters.parameters, parents))
        return self.settled(self.at(self._fitted(statistics, near)), thresholds.GROWTH_STEPS)

    def merged(self, clusters: Clusters, size: int, most_loss: float = math.inf) -> Clusters:
        """With ``size`` components, or as few as can be had if none may lose ``most_loss``."""
        while clusters.size > size:
            removals = self.removals(clusters)
            # Losses change as neighbours go, so the last few go one at a time.
            n_going = math.ceil((clusters.size - size) * thresholds.MERGED_AT_ONCE)
            if not (going := _cheapest_apart(removals, n_going, most_loss)):
                break
            clusters = self._without(clusters, going, removals)
            clusters = self.settled(clusters, thresholds.STEPS_AFTER_MERGING)
        return clusters

    def pruned(self, clusters: Clusters) -> Clusters:
        """Without the components that BIC would not pay for."""
        return self.merged(clusters, 1, self.price_of_component)

    def removals(self, clusters: Clusters) -> Removals:
        gaps, n_rows = clusters.gaps, clusters.n_rows
        # What a merge would lose if both were normal with one variance (Ward's distance).
        distance = (gaps + gaps.T) / (1 / n_rows + 1 / n_rows[:, None])
        partner = distance.nan_to_num(math.inf).fill_diagonal_(math.inf).argmin(1)
        by_merging, by_dropping = self._merge_loss(clusters, partner), self._drop_loss(clusters)
        loss = by_merging.minimum(by_dropping).nan_to_num(0.0)
        too_small = n_rows < self._fewest_rows
        return Removals(loss.masked_fill(too_small, -math.inf), partner, by_merging < by_dropping)

    def _merge_loss(self, clusters: Clusters, partner: Tensor) -> Tensor:
        """The fall in EM's lower bound: in Q, and in the entropy of the assignments."""
        statistics, own = clusters.statistics, clusters.responsibilities
        larger = torch.arange(clusters.size, device=partner.device)
        larger = larger.where(clusters.n_rows > clusters.n_rows[partner], partner)
        both = statistics + statistics[partner]
        near = self.space.take(clusters.parameters, larger)
        # Only one pair would merge, which hardly moves what all components share.
        merged = {**self._fitted(both, near), **{name: near[name] for name in self.space.shared}}
        coefficients = self.feature_map.coefficients(merged)
        # The pairs overlap, so their weights were shares of too many rows.
        q_both = (coefficients * both).sum(1) + both[:, 0] * (both[:, 0].sum() / self.n_rows).log()
        q = (clusters.coefficients * statistics).sum(1)
        entropy, entropy_both = (-(r * r.log()).sum(1) for r in (own, own + own[partner]))
        return q + q[partner] - q_both + (entropy + entropy[partner] - entropy_both)

    def _drop_loss(self, clusters: Clusters) -> Tensor:
        """Exact, if the others only share out the weight. A row that none can take is lost."""
        counts = self.rows.counts.to(self.dtype)
        rest = (1 - clusters.responsibilities / counts).clamp_(min=0)
        rest = rest.masked_fill_(rest < 1e-5, 1e-30)
        return self.n_rows * (-clusters.n_rows / self.n_rows).log1p() - rest.log_() @ counts

    def _without(self, clusters: Clusters, going: list[int], removals: Removals) -> Clusters:
        gone = torch.tensor(going, device=self.feature_map.device)
        merging = gone[removals.is_merge[gone]]
        statistics = clusters.statistics.clone()
        statistics[removals.partner[merging]] += statistics[merging]
        kept = sorted(set(range(clusters.size)) - set(going))
        return self.at(self._fitted(statistics[kept], self.space.take(clusters.parameters, kept)))

    def _seed_rows(self, clusters: Clusters, n_new: int) -> Tensor:
        """Rows drawn at random, and the more often the worse they fit."""
        counts, log_likelihood = self.rows.counts, clusters.log_evidence + self.rows.log_base
        order = log_likelihood.argsort(stable=True)
        share, place = self.rng.random((2, n_new))
        reach = thresholds.WORST_SHARE**share * place * self.n_rows
        return order[torch.searchsorted(counts[order].cumsum(0), counts.new_tensor(reach))]

    def _fitted(self, statistics: Tensor, near: Parameters) -> Parameters:
        """An M-step without a closed form only moves towards the best, so it is repeated."""
        for _ in range(thresholds.FAR_M_STEPS if self.feature_map.n_tabulated else 1):
            near = self.feature_map.maximize(statistics, near)
        return near


def _cheapest_apart(removals: Removals, n_going: int, most: float) -> list[int]:
    """Of the cheapest components, those that can go together: no two share a partner."""
    losses, partners = removals.loss.tolist(), removals.partner.tolist()
    going, involved = list[int](), set[int]()
    for k in np.argsort(losses, kind="stable")[: 2 * n_going - 1].tolist():
        if losses[k] < most and len(going) < n_going and involved.isdisjoint((k, partners[k])):
            going.append(k)
            involved |= {k, partners[k]}
    return going
