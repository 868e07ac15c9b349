"""Score rows under a fitted mixture, assign them to clusters, and draw new ones."""

from collections.abc import Iterable, Iterator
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
from mixzoo.inference.dataset import chunk_rows, soften
from mixzoo.inference.result import Fit
from mixzoo.inference.runtime import choose_device, isolated
from mixzoo.models.rows import Rows


def memberships(rows: Rows, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's probabilities [K, N], and its log-likelihood less ``h(x)`` [N]."""
    odds, total, log_evidence = soften(rows.features.scores(rows.layout.coefficients(theta)))
    return odds.div_(total), log_evidence[0]


class Assigned(NamedTuple):
    clusters: NDArray[np.int64]  # [N]
    probabilities: NDArray[np.float64]  # [N, K]


class Scorer:
    """A fit on the device where it was made, if that is still there. Rows go through in chunks."""

    def __init__(self, fit: Fit) -> None:
        on_gpu = fit.device != "cpu" and torch.cuda.is_available()
        known = on_gpu and torch.device(fit.device).index < torch.cuda.device_count()
        self.device = choose_device(fit.device if known else "cpu")
        self.model, self.theta = fit.model.to(self.device), fit.theta.to(self.device)

    def chunks(self, tables: Iterable[Table]) -> Iterator[Rows]:
        size = chunk_rows(self.model.layout, self.model.n_components)
        for table in tables:
            for start in range(0, len(table), size):
                yield Rows.encode(self.model.layout, table[start : start + size])

    def probabilities(self, rows: Rows) -> NDArray[np.float64]:
        """[N, K]"""
        return memberships(rows, self.theta)[0].T.cpu().numpy()

    def log_likelihoods(self, rows: Rows) -> NDArray[np.float64]:
        return (memberships(rows, self.theta)[1] + rows.log_base).cpu().numpy()

    def total(self, tables: Iterable[Table]) -> tuple[float, float]:
        """The log-likelihood of all rows, and their number."""
        sums = [
            (np.sum(self.log_likelihoods(rows) * rows.table.frequency), rows.table.frequency.sum())
            for rows in self.chunks(tables)
        ]
        log_likelihood, n_rows = np.sum(sums, axis=0)
        if not n_rows:
            raise InputError("the data has no rows with a frequency above 0")
        return float(log_likelihood), float(n_rows)

    def assigned(self, table: Table) -> Assigned:
        parts = [(self.assign(rows), self.probabilities(rows)) for rows in self.chunks([table])]
        return Assigned(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def assign(self, rows: Rows, seed: int | None = None) -> NDArray[np.int64]:
        """The likeliest cluster of each row or, with a seed, a draw from its probabilities."""
        if self.model.n_components == 1:  # Pyro has nothing to enumerate, and loses the shape
            return np.zeros(len(rows), dtype=np.int64)
        # The parameters are fixed at their estimates: a draw of them would make this random.
        # A row's cluster doesn't depend on how often the row occurred.
        once = rows.counted_once()
        given = partial(self.model.sample_rows, *self.model.layout.split(self.theta), once)
        with isolated(seed or 0, self.device):
            z = infer_discrete(given, first_available_dim=-2, temperature=int(seed is not None))()
        clusters: NDArray[np.int64] = z.reshape(len(rows)).cpu().numpy()
        return clusters

    def simulate(self, n_rows: int, seed: int) -> tuple[Tensor, Tensor]:
        """New rows [N, D] as level codes and numbers, and their components [N]."""
        layout = self.model.layout
        size = max(1, (1 << 22) // self.theta.shape[1])
        given = poutine.trace(partial(self.model.sample_rows, *layout.split(self.theta), None))
        with isolated(seed, self.device):
            sites: list[Any] = [
                given.get_trace(min(size, n_rows - start)).nodes for start in range(0, n_rows, size)
            ]
        x, z = (torch.cat([nodes[name]["value"].cpu() for nodes in sites]) for name in "xz")
        return x, z
