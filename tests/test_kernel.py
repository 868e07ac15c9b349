"""Every storage against a float64 product, and the table of distinct rows."""

import numpy as np
import pytest
import scipy.sparse
import torch

from mixzoo.data import patterns
from mixzoo.data.table import Table
from mixzoo.models.kernel import Features, Quadratic, Shifted
from mixzoo.models.lookups import Choices


def written_out(piece):
    if isinstance(piece, Shifted):
        return piece.lists.toarray() + np.outer(piece.scale, piece.base)
    if isinstance(piece, Choices):
        return (piece.codes[..., None] == np.arange(piece.n_levels)).reshape(piece.shape)
    if isinstance(piece, Quadratic):
        later, earlier = np.tril_indices(3)
        return np.c_[piece.columns, piece.columns[:, later] * piece.columns[:, earlier]]
    return scipy.sparse.csr_array(piece).toarray()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-10), (torch.float32, 5e-3)])
@pytest.mark.parametrize("seed", range(32))
def test_both_products(seed, dtype, error, device):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.choice([1, 40, 3000]))
    kinds = [
        lambda: rng.random((n_rows, 30)) < rng.choice([0, 0.02, 0.3, 0.9]),
        lambda: scipy.sparse.csr_array(rng.random((n_rows, 20)) < 0.02),
        lambda: rng.normal(size=(n_rows, 3)),
        lambda: scipy.sparse.random_array((n_rows, 20), density=0.05, format="csr", rng=rng),
        lambda: Shifted(kinds[3](), rng.normal(size=20), rng.random(n_rows)),
        lambda: Quadratic(rng.normal(size=(n_rows, 3))),
        lambda: Choices(rng.integers(-1, 3, (n_rows, 7), np.int8), 3),
        lambda: Choices(rng.integers(40, size=(n_rows, 2), dtype=np.int8), 40),
    ]
    pieces = [kinds[kind]() for kind in rng.integers(8, size=rng.integers(1, 5))]
    dense = np.hstack([np.ones((n_rows, 1)), *map(written_out, pieces)])
    features = Features(pieces, torch.device(device))
    for product, matrix in ((features.scores, dense.T), (features.sums, dense)):
        left = rng.normal(size=(5, len(matrix)))
        got = product(torch.tensor(left, dtype=dtype, device=device))
        np.testing.assert_allclose(got.cpu(), left @ matrix, atol=error)


@pytest.mark.parametrize("collide", [False, True])
def test_distinct_rows_keep_every_row(collide, monkeypatch):
    if collide:
        monkeypatch.setattr(patterns, "row_hashes", lambda t: t.blocks[0][:, 0].astype(np.uint64))
    rng = np.random.default_rng(0)
    blocks = rng.integers(-1, 2, (500, 3), np.int8), rng.choice([0.0, -0.0, 1.5, np.nan], (500, 2))
    table = Table(blocks, rng.integers(1, 4, 500).astype(float))
    short, place = patterns.distinct(table)
    np.testing.assert_array_equal(short.numbers()[place], table.numbers())
    assert short.frequency.sum() == table.frequency.sum()
    if not collide:
        assert len(short) == len(np.unique(np.nan_to_num(table.numbers(), nan=9) + 0.0, axis=0))


def test_patterns_on_disk_are_those_in_memory():
    rng = np.random.default_rng(0)
    tables = [Table((rng.integers(0, 4, (900, 6), np.int8),), np.ones(900)) for _ in range(4)]
    held, spilled = patterns.Patterns(tables), patterns.Patterns(tables[::-1], memory=1000)
    assert len(list(spilled)) > 1
    for view in (lambda p: p.head(10**6), lambda p: p.draw(500, np.random.default_rng(1))):
        np.testing.assert_array_equal(view(held).blocks[0], view(spilled).blocks[0])
        np.testing.assert_array_equal(view(held).frequency, view(spilled).frequency)
