"""Starts for a wide table of rare events, such as baskets or documents.

There a random component learns the rare columns of its first rows by heart, and never lets those
rows go. The leading singular vectors pool all columns, so k-means on them finds the clusters first.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.blocks import listed
from mixzoo.data.table import Table
from mixzoo.inference import thresholds
from mixzoo.models.batch import Batch
from mixzoo.models.families.base import Family


def rare_blocks(families: Sequence[Family], table: Table) -> list[int]:
    """Those of counts and yes/no answers, if together they are wide and nearly all 0."""
    blocks = [b for b, own in enumerate(families) if own.kind_of_values() in ("binary", "count")]
    if (width := sum(families[b].n_columns for b in blocks)) < thresholds.RARE_COLUMNS:
        return []
    head = table[: thresholds.RARE_ROWS]
    n_events = sum(np.count_nonzero(listed(head.blocks[b]) > 0) for b in blocks)
    return blocks if 0 < n_events < thresholds.RARE_SHARE * width * len(head) else []


class Spectrum:
    def __init__(self, rows: Batch, blocks: list[int]) -> None:
        self.rows, self._frequency = rows, rows.table.frequency
        events = scipy.sparse.hstack(
            [scipy.sparse.csr_array(rows.table.blocks[b], dtype=np.float32) for b in blocks], "csr"
        )
        events.data = np.sqrt(np.fmax(events.data, 0))  # so a bulk order counts as a few
        of_rows, of_columns = events.sum(axis=1), self._frequency @ events
        # Without the means added, single rare columns and short rows would take the lead.
        by_row = np.sqrt(self._frequency / (of_rows + of_rows.mean()))
        by_column = (of_columns + of_columns.mean()) ** -0.5
        scaled = events.multiply(by_row[:, None]).multiply(by_column)
        self._matrix = scaled.astype(np.float32).tocsr()
        self._rows_per_event = float(self._frequency.sum() / of_columns.mean())  # of a column
        self._vectors = np.empty((len(rows), 0))

    @classmethod
    def if_rare(cls, rows: Batch) -> "Spectrum | None":
        blocks = rare_blocks(rows.feature_map.families, rows.table)
        return cls(rows, blocks) if blocks else None

    def statistics(self, size: int, rng: np.random.Generator) -> Tensor:
        """[K, F], of so many clusters. Each borrows some rows, so that no event is impossible."""
        rows = self.rows
        groups = torch.from_numpy(self._groups(size, rng)).to(rows.counts.device)
        members = rows.counts.new_zeros(size, len(rows))
        members.scatter_(0, groups[None], rows.counts[None])
        return self.smoothed(rows.sums(members))

    def smoothed(self, statistics: Tensor) -> Tensor:
        """With as many average rows in each component as hold a little of each column."""
        pooled = statistics.sum(0)
        n_borrowed = thresholds.BORROWED_EVENTS * self._rows_per_event
        return statistics + pooled * (n_borrowed / pooled[0]).clamp(max=1 / len(statistics))

    def _groups(self, size: int, rng: np.random.Generator) -> NDArray[np.int64]:
        # These take long to import, and few tables need them.
        from sklearn.cluster import kmeans_plusplus
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        rank = min(size, *self._matrix.shape)
        if self._vectors.shape[1] < rank:
            left, values, _ = randomized_svd(self._matrix, rank, n_iter=7, random_state=0)
            self._vectors = left * values
        points = normalize(self._vectors[:, :rank])
        some = points[: thresholds.ROWS_PER_CENTRE * size]  # which are in random order
        seed, size = int(rng.integers(2**31)), min(size, len(some))
        centres, _ = kmeans_plusplus(some, size, random_state=seed, n_local_trials=10)
        for _ in range(thresholds.K_MEANS_STEPS):
            centres = normalize(np.eye(size)[(some @ centres.T).argmax(axis=1)].T @ some)
        groups: NDArray[np.int64] = (points @ centres.T).argmax(axis=1)
        return groups
