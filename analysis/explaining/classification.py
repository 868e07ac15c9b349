"""The second of three steps: assign each row to its likeliest cluster, and measure the errors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from mixzoo.analysis import thresholds
from mixzoo.analysis.uncertainty.information import Information
from mixzoo.analysis.uncertainty.normal_intervals import information_of
from mixzoo.data.design import Design
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.result import Fit

_NUMBERS = 1 << 22  # scores at a time


class Classification:
    """``errors[k, w]`` is the chance that a member of k is assigned to w.

    Rows are assigned by their items alone, even if the fit has covariates.
    """

    def __init__(self, fit: Fit, design: Design, memory: int) -> None:
        self.design, self._memory = design, memory
        self._scorer = Scorer(plain := fit.without_covariates)
        self._joint = torch.zeros(
            fit.n_components, fit.n_components, dtype=torch.float64, device="cpu"
        )
        self._log_likelihood = 0.0
        self.assigned = Patterns(self._assigned_rows(), memory)  # whose one item is the assignment
        self.sizes = self._joint.sum(1)
        self.errors = self._joint / self.sizes[:, None]
        if len(unused := (self._joint.sum(0) == 0).nonzero()):
            raise InputError(
                f"no row is assigned to component {int(unused[0])}, so nothing can be said of it; "
                "use fewer components, or more rows"
            )
        self._fit = replace(plain, log_likelihood=self._log_likelihood)
        gap = abs(self._log_likelihood - fit.log_likelihood)
        same = design.n_rows == fit.n_rows and gap < thresholds.SAME_ROWS
        # Under covariates the log-likelihoods differ, and some rows may have been left out.
        self.are_training_rows = same or (fit is not plain and design.n_rows >= fit.n_rows)
        self.width = fit.n_components * (fit.n_components + fit.model.n_parameters_of_component)
        self.size_against_training = design.n_rows / fit.n_rows

    def _assigned_rows(self) -> Iterator[Table]:
        """With weights as frequencies. On the way it adds up the errors and the log-likelihood."""
        for batch in self._scorer.batches(self.design.weighted_tables()):
            members, log_evidence = batch.responsibilities(self._scorer.parameters)
            self._log_likelihood += float((log_evidence[0] + batch.log_base) @ batch.counts)
            assigned = members.argmax(0).cpu()
            self._joint.index_add_(1, assigned, (members * batch.counts).cpu())
            codes = assigned.numpy().astype(np.int16)[:, None]
            yield Table((codes,), batch.table.frequency, batch.table.inputs)

    def members(self, table: Table) -> Tensor:
        """The rows' membership probabilities [K, n]."""
        return (
            self._scorer.model.encode(table).responsibilities(self._scorer.parameters).values.cpu()
        )

    def direct_influence(self, members: Tensor) -> Tensor:
        """[K * K, n]: how each row moves the errors by being counted in them."""
        return (members[:, None] * self._surprise(members)).flatten(end_dim=1)

    def _surprise(self, members: Tensor) -> Tensor:
        """[K, K, n]"""
        assigned = one_hot(members.argmax(0), len(members)).T
        return (assigned - self.errors[..., None]) / self.sizes[:, None, None]

    @property
    def allows_for_the_fit(self) -> bool:
        return self._fit.n_parameters <= thresholds.MOST_PARAMETERS

    def influence_through_fit(self, table: Table) -> Tensor:
        """[K * K, n]: how each row moves the errors by moving the fit's own parameters."""
        scores = self._information.scores(self._information.batch(table))[1]
        return self._by_scores @ scores.flatten(end_dim=1).cpu()

    @cached_property
    def _information(self) -> Information:
        items = (table.with_inputs({}) for table in self.design.weighted_tables())
        patterns = Patterns(items, self._memory)
        return information_of(self._fit, patterns, thresholds.COEFFICIENT_PRIOR_POWERS)

    @cached_property
    def _by_scores(self) -> Tensor:
        """[K * K, P]: the errors' derivatives by the parameters, times the covariance of those."""
        information, size = self._information, len(self.errors)
        shape = information.covariance.shape[:2]
        slopes = self.errors.new_zeros(size, size, *shape)
        for table in information.data.patterns.chunks(max(64, _NUMBERS // shape.numel())):
            at_mode, scores = (own.cpu() for own in information.scores(information.batch(table)))
            surprise = self._surprise(self.members(table)) * torch.from_numpy(table.frequency)
            # A membership's derivative is its own component's score, less its share of them all.
            slopes.diagonal(dim1=0, dim2=2).add_((surprise @ scores.mT).permute(1, 2, 0))
            shared = (surprise * at_mode[:, None]).flatten(end_dim=1) @ scores.flatten(end_dim=1).T
            slopes -= shared.view_as(slopes)
        return slopes.view(size**2, -1) @ information.covariance.view(shape.numel(), -1).cpu()
