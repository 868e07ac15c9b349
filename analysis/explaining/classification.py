"""The second of three steps: assign each row to its likeliest cluster, and measure the errors.

The rows that have some outcome may differ from the rest, in their clusters' shares and in how many
items they answered. So each such set of rows gets a table of errors of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from mixzoo.analysis import thresholds
from mixzoo.analysis.uncertainty.information import Information
from mixzoo.analysis.uncertainty.normal_intervals import information_of
from mixzoo.data.design import Design
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.result import Fit

Mask = Callable[[Table], NDArray[np.bool_]]
MEMBERS = "members"  # the input that holds the rows' membership probabilities under the fit
_NUMBERS = 1 << 22  # scores at a time


class Classification:
    """Rows are assigned by their items alone, even if the fit has covariates."""

    def __init__(self, fit: Fit, design: Design, memory: int | None) -> None:
        self.design, self._memory, self.size = design, memory, fit.n_components
        self._scorer, self._log_likelihood = Scorer(fit.overall), 0.0
        self.assigned = Patterns(self._assigned_rows(), memory)  # whose one item is the assignment
        self.weights = torch.from_numpy(fit.weights)
        self._fit = replace(fit.overall, log_likelihood=self._log_likelihood)
        gap = abs(self._log_likelihood - fit.log_likelihood)
        self.are_training_rows = design.n_rows == fit.n_rows and gap < thresholds.SAME_ROWS
        self.size_against_training = design.n_rows / fit.n_rows
        self.width = self.size * (self.size**2 + fit.model.n_parameters_of_component)

    def _assigned_rows(self) -> Iterator[Table]:
        """With weights as frequencies. On the way it adds up the log-likelihood."""
        for batch in self._scorer.batches(self.design.weighted_tables()):
            members, log_evidence = batch.responsibilities(self._scorer.parameters)
            self._log_likelihood += float((log_evidence[0] + batch.log_base) @ batch.counts)
            by_row = members.T.cpu().contiguous().numpy()
            codes = by_row.argmax(1).astype(np.int16)[:, None]
            yield Table((codes,), batch.table.frequency, {**batch.table.inputs, MEMBERS: by_row})

    def members(self, table: Table) -> Tensor:
        """The rows' membership probabilities [K, n]."""
        batch = self._scorer.model.encode(table)
        return batch.responsibilities(self._scorer.parameters).values.cpu()

    @property
    def allows_for_the_fit(self) -> bool:
        return self._fit.n_parameters <= thresholds.MOST_PARAMETERS

    def through_fit(self, tables: Sequence["Errors"]) -> Callable[[Table], list[Tensor]]:
        """For each table, how rows move it [K * K, n] by moving the fit's own parameters."""
        information = self._information()
        shape = information.covariance.shape[:2]
        slopes = self.weights.new_zeros(len(tables), shape[0], self.size**2, shape[1])
        for chunk in self.design.rows.chunks(max(64, _NUMBERS // self.width)):
            if len(rows := self.design.weighted(chunk)):
                scores = information.complete_scores(information.batch(rows)).cpu()  # [K, U, n]
                scores[:, 0] = 0.0  # the shares are not the fit's, but each table's own
                members = self.members(rows)
                for slope, errors in zip(slopes, tables, strict=True):
                    slope.baddbmm_(errors.by_log_joint(members, rows), scores.mT)
        covariance = information.covariance.view(shape.numel(), -1).cpu()
        by_scores = slopes.transpose(1, 2).flatten(2) @ covariance  # [tables, K * K, P]

        def influences(rows: Table) -> list[Tensor]:
            return list(
                by_scores @ information.scores(information.batch(rows)).flatten(end_dim=1).cpu()
            )

        return influences

    def _information(self) -> Information:
        """Other rows than the fit's may be few, and then need more of a prior."""
        items = (table.with_inputs({}) for table in self.design.weighted_tables())
        powers = thresholds.EM_PRIOR_POWERS[self.are_training_rows :]
        return information_of(self._fit, Patterns(items, self._memory), powers)


class Errors:
    """``table[k, w]`` is the chance that a member of k is assigned to w, in the rows ``used``."""

    def __init__(self, classification: Classification, used: Mask) -> None:
        self._rows, self._used = classification.assigned, used
        self._of_fit = classification.weights.clamp(min=1e-300)
        self.shares = self._of_fit
        for _ in range(thresholds.SHARE_STEPS):  # Newton's method, with the items' parameters fixed
            sizes, information = self._moments()
            step = torch.linalg.pinv(information, rtol=1e-9) @ (sizes - sizes.sum() * self.shares)
            if step.abs().max() < 1e-9:
                break
            self.shares = normalize(self.shares * (step / (1 + step.abs().max())).exp(), p=1, dim=0)

        joint, size = torch.zeros_like(information), len(sizes)
        for members, counts in self._chunks():
            joint.index_add_(1, members.argmax(0), self._among_used(members) * counts)
        self.sizes = joint.sum(1).clamp(min=1e-300)
        self.table = joint / self.sizes[:, None]
        by_log_shares = joint.new_zeros(size**2, size)
        for members, counts in self._chunks():
            own = self._among_used(members)
            surprise = self._surprise(members) * own[:, None] * counts  # [K, K, n]
            by_log_shares -= surprise.flatten(end_dim=1) @ own.T
        # How a row's memberships move the table, by moving the shares [K * K, K].
        self._through_shares = by_log_shares @ torch.linalg.pinv(information, rtol=1e-9)

    def _chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The used rows' memberships under the fit [K, n], and their counts."""
        for rows in self._rows.chunks(max(64, _NUMBERS // len(self._of_fit) ** 2)):
            yield torch.from_numpy(rows.inputs[MEMBERS]).T, self._counts(rows)

    def _counts(self, rows: Table) -> Tensor:
        return torch.from_numpy(rows.frequency * self._used(rows))

    def _among_used(self, members: Tensor) -> Tensor:
        return normalize(members * (self.shares / self._of_fit)[:, None], p=1, dim=0, eps=1e-300)

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The components' sizes [K], and the information [K, K] about the log-shares."""
        sizes, spread = torch.zeros_like(self.shares), self.shares.diag() * 0
        for members, counts in self._chunks():
            own = self._among_used(members)
            deviations = own - self.shares[:, None]
            sizes, spread = sizes + own @ counts, spread + (deviations * counts) @ deviations.T
        return sizes, spread

    def _surprise(self, members: Tensor) -> Tensor:
        """[K, K, n]"""
        assigned = one_hot(members.argmax(0), len(members)).T
        return (assigned - self.table[..., None]) / self.sizes[:, None, None]

    def influence(self, members: Tensor, rows: Table) -> Tensor:
        """[K * K, n]: how one more copy of each row would move the table."""
        own = self._among_used(members)
        counted = (self._surprise(members) * own[:, None]).flatten(end_dim=1)
        by_shares = self._through_shares @ (own - self.shares[:, None])
        total: Tensor = counted + by_shares
        return total * torch.from_numpy(self._used(rows))

    def by_log_joint(self, members: Tensor, rows: Table) -> Tensor:
        """[K, K * K, n]: the table's derivatives by each row's log-likelihood in each cluster."""
        size, own = len(members), self._among_used(members)
        of_members = self._through_shares.T[..., None].repeat(1, 1, len(rows))  # [K, K * K, n]
        of_members.view(size, size, size, -1).diagonal().add_(
            self._surprise(members).permute(1, 2, 0)
        )
        centred: Tensor = of_members - (of_members * own[:, None]).sum(0)
        return centred * (own * self._counts(rows))[:, None]
