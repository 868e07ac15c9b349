"""Score rows under a fitted mixture, assign them to clusters, and draw new ones."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pyro import poutine
from pyro.infer import infer_discrete
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.data.table import Table
from mixzoo.inference.execution.memory import Budget, chunk_rows
from mixzoo.inference.execution.runtime import if_present, isolated
from mixzoo.inference.result import Fit
from mixzoo.models.batch import Batch
from mixzoo.models.feature_map import row_widths
from mixzoo.models.kernel import row_bytes

_DRAWN_NUMBERS = 1 << 22  # parameters that are gathered at a time, one set for each new row


class Assigned(NamedTuple):
    clusters: NDArray[np.int64]  # [N]
    probabilities: NDArray[np.float64]  # [N, K]


class Scorer:
    """A fit on a device, by default where it was made. Rows go through in chunks."""

    def __init__(self, fit: Fit, device: str = "auto", memory: int | None = None) -> None:
        self.device = if_present(fit.device if device == "auto" else device)
        self.model = fit.model.to(self.device)
        self.parameters = {name: value.to(self.device) for name, value in fit.parameters.items()}
        self.budget = Budget.of(self.device, memory)

    def batches(self, tables: Iterable[Table]) -> Iterator[Batch]:
        n_components = self.model.n_components
        for table in tables:
            width = sum(row_widths(self.model.families, table))
            size = chunk_rows(width, n_components, self.device)
            size = self.budget.n_rows(size, row_bytes(width, self.device), n_components)
            for start in range(0, len(table), size):
                yield self.model.encode(table[start : start + size])

    def each[T](self, work: Callable[[Batch], T], tables: Iterable[Table]) -> Iterator[T]:
        """``work`` on each batch. Those get smaller if a GPU runs out of memory."""

        def on_batches(table: Table) -> list[T]:
            return [work(batch) for batch in self.batches([table])]

        for table in tables:
            yield from self.budget.attempt(partial(on_batches, table))

    def probabilities(self, batch: Batch) -> NDArray[np.float64]:
        """[N, K]"""
        return batch.responsibilities(self.parameters).values.T.cpu().numpy()

    def log_likelihoods(self, batch: Batch) -> NDArray[np.float64]:
        log_evidence = batch.responsibilities(self.parameters).log_evidence[0]
        return (log_evidence + batch.log_base).cpu().numpy()

    def total(self, tables: Iterable[Table]) -> tuple[float, float]:
        """The log-likelihood of all rows, and their number."""

        def sums(own: Batch) -> tuple[float, float]:
            frequency = own.table.frequency
            return np.sum(self.log_likelihoods(own) * frequency), frequency.sum()

        log_likelihood, n_rows = np.sum([(0, 0), *self.each(sums, tables)], axis=0)
        if not n_rows:
            raise InputError("the data has no rows with a frequency above 0 and every covariate")
        return float(log_likelihood), float(n_rows)

    def assigned(self, table: Table) -> Assigned:
        parts = self.each(lambda own: (self.assign(own), self.probabilities(own)), [table])
        return Assigned(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def assign(self, batch: Batch, seed: int | None = None) -> NDArray[np.int64]:
        """The likeliest cluster of each row or, with a seed, a draw from its probabilities."""
        if self.model.n_components == 1:  # Pyro has nothing to enumerate, and loses the shape
            return np.zeros(len(batch), dtype=np.int64)
        # The parameters are fixed at their estimates: a draw of them would make this random.
        given = partial(self.model.sample_rows, self.parameters, batch.counted_once)
        with isolated(seed or 0, self.device):
            z = infer_discrete(given, first_available_dim=-2, temperature=int(seed is not None))()
        clusters: NDArray[np.int64] = z.reshape(len(batch)).cpu().numpy()
        return clusters


def simulate(
    fit: Fit, n_rows: int, seed: int, like: Table | None = None, z: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """New rows [N, D] as level codes and numbers, and their components ``z`` [N] unless given.

    They have the covariates and the exposures of the rows ``like``, or else the overall weights
    and the typical exposures. They are drawn on the CPU, for CUDA draws counts in 32 bits.
    """
    of_row = sum(math.prod(shape[1:]) for shape in fit.model.space.shapes.values())
    size = max(1, _DRAWN_NUMBERS // of_row)
    given, sites = partial(fit.model.sample_rows, fit.parameters, None), list[Any]()
    with isolated(seed):
        for start in range(0, n_rows, size):
            known, exposures = {} if z is None else {"z": z[start : start + size]}, {}
            if like is not None:
                rows = fit.model.encode(like[start : start + size])
                exposures = rows.exposures
                if fit.model.logit:
                    known["z"] = rows.membership(fit.parameters).sample()
            traced = poutine.trace(poutine.condition(given, known))
            sites.append(traced.get_trace(min(size, n_rows - start), exposures).nodes)
    x, drawn = (torch.cat([nodes[name]["value"] for nodes in sites]) for name in "xz")
    return x.double(), drawn
