"""Sparse input gives what its dense copy gives, and never is made dense."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from planted import baskets, planted
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from mixzoo import FitWarning, InputError, Mixture, load
from mixzoo.data.blocks import is_sparse, rows_of

COUNTS, CLUSTERS = baskets(400, 120, 2, 6)
WITH_A_ZERO = [
    "bernoulli",
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "binomial",
    "multinomial",
    "gaussian",
]
doubtful = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")


@doubtful
@pytest.mark.parametrize("family", WITH_A_ZERO)
@pytest.mark.parametrize(("method", "gaps"), [("em", False), ("em", True), ("svi", True)])
def test_a_sparse_fit_scores_as_its_dense_copy(family, method, gaps):
    matrix = (COUNTS > 0).astype(float) if family == "bernoulli" else COUNTS.astype(float)
    matrix.data[::17] = np.nan if gaps else 1
    settings = {"trials": 20} if family == "binomial" else {}
    model = Mixture(family, method=method, n_init=1, n_steps=3, random_state=0, **settings)
    assert is_sparse(model.fit(matrix).result_.patterns.head(1).blocks[0])
    written_out = matrix.toarray()
    np.testing.assert_allclose(model.score_samples(matrix), model.score_samples(written_out))
    assert model.log_likelihood_ == pytest.approx(model.score_samples(written_out).sum())
    np.testing.assert_array_equal(model.predict(matrix), model.predict(written_out))

    fit, tables = model.result_, [model.pyro_rows(own).table for own in (matrix, written_out)]
    after = []
    for rows in map(fit.model.encode, tables):
        step = rows.feature_map.maximize(rows.statistics(fit.parameters), fit.parameters)
        after.append(float(rows.counts @ rows.responsibilities(step).log_evidence[0]))
    assert after[0] == pytest.approx(after[1], abs=1e-3)


@doubtful
@pytest.mark.parametrize("family", [None, "poisson", "bernoulli", "zero_inflated_poisson"])
def test_no_step_writes_the_zeros_out(family, monkeypatch, tmp_path):
    counts, toarray = baskets(3000, 4000, 2, 20)[0], scipy.sparse.csr_array.toarray
    counts = counts > 0 if family == "bernoulli" else counts

    def small(self, *arguments, **keywords):
        assert np.prod(self.shape) <= np.prod(counts.shape) / 10
        return toarray(self, *arguments, **keywords)

    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", small)
    model = Mixture(family, method="em", n_init=1, random_state=0).fit(counts)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").score(counts) == pytest.approx(model.log_likelihood_ / 3000)


@doubtful
@pytest.mark.parametrize("method", ["em", "svi"])
def test_baskets_are_clustered_by_what_they_hold(method):
    """There are more parameters than purchases, so that random starts stay where they begin."""
    counts, z = baskets(3000, 6000, 8, 20)
    model = Mixture(n_components=8, method=method, random_state=0).fit(counts)
    assert set(model.families_.values()) == {"multinomial"}
    assert adjusted_rand_score(z, model.predict(counts)) > 0.8


@doubtful
def test_auto_finds_the_kinds_of_basket():
    counts, z = baskets(4000, 300, 5, 12)
    model = Mixture(n_components="auto", method="em", random_state=0).fit(counts)
    assert model.n_components_ == 5
    assert adjusted_rand_score(z, model.predict(counts)) > 0.7


@doubtful
def test_a_search_on_a_sample_rules_out_no_product(monkeypatch):
    counts, _ = baskets(6000, 2000, 3, 20)
    whole = Mixture("multinomial", 3, method="em", random_state=0).fit(counts)
    monkeypatch.setattr("mixzoo.inference.thresholds.SEARCH_ROWS", 1000)
    sampled = Mixture("multinomial", 3, method="em", random_state=0).fit(counts)
    assert adjusted_rand_score(whole.predict(counts), sampled.predict(counts)) > 0.97


def test_only_real_overdispersion_is_named():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 0.02, (2, 2000))[rng.integers(2, size=3000)]
    counts = scipy.sparse.csr_array(rng.poisson(rates))
    model = Mixture("poisson", method="em", random_state=0)
    assert model.fit(counts).result_.warnings == ()
    with pytest.warns(FitWarning, match="overdispersed"):
        model.fit(counts * 6)


@doubtful
def test_every_kind_of_sparse_matrix_is_read_alike_and_left_alone():
    def fitted(matrix):
        return Mixture("poisson", method="em", n_init=1, random_state=0).fit(matrix).log_likelihood_

    cells = COUNTS.tocoo()
    halves = np.tile(cells.data / 2, 2), (np.tile(cells.row, 2), np.tile(cells.col, 2))
    twice = scipy.sparse.coo_array(halves, COUNTS.shape)
    tensor = torch.tensor(COUNTS.toarray()).to_sparse()
    others = [COUNTS.tocsc(), scipy.sparse.lil_matrix(COUNTS), twice, tensor, COUNTS[::-1]]
    assert list(map(fitted, others)) == [fitted(COUNTS)] * len(others)
    assert twice.nnz == 2 * COUNTS.nnz


@doubtful
def test_repeated_rows_equal_frequencies():
    times = np.random.default_rng(0).integers(0, 4, COUNTS.shape[0])
    model = Mixture("multinomial", method="em", n_init=2, random_state=0)
    short = model.fit(COUNTS, sample_weight=times).parameters_at()
    pd.testing.assert_frame_equal(
        model.fit(COUNTS[np.arange(400).repeat(times)]).parameters_at(), short
    )


@pytest.mark.parametrize("value", [-1.0, 0.5, np.inf])
def test_a_bad_count_is_refused_at_its_address(value):
    matrix = COUNTS.astype(float).tolil()
    matrix[7, 33] = value
    with pytest.raises(InputError, match="row 7, column '33'"):
        Mixture("poisson").fit(matrix)


def test_weights_are_not_taken_for_measurements():
    with pytest.raises(InputError, match="TF-IDF"):
        Mixture().fit(COUNTS / 7)


def test_a_run_of_rows_shares_their_memory():
    for rows in (slice(5, 40), slice(390, 999), slice(7, 7), slice(0, 50, 3)):
        np.testing.assert_array_equal(rows_of(COUNTS, rows).toarray(), COUNTS.toarray()[rows])
    assert np.shares_memory(rows_of(COUNTS, slice(5, 40)).data, COUNTS.data)


@doubtful
@pytest.mark.parametrize("case", ["baskets", "negative_binomial", "prices beside scores"])
def test_no_tensor_is_made_without_a_device(case):
    data, family = baskets(600, 400, 2, 8)[0], None if case == "baskets" else case
    if case == "prices beside scores":
        data, family = planted("gaussian-full", gaps=0.1), None
        data["g1"] = np.exp(data["g1"])

    def scores():
        model = Mixture(family, n_init=2, max_steps=5, random_state=0, device="cpu").fit(data)
        return model.score_samples(data)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        with torch.device("meta"):
            stray = scores()
        np.testing.assert_array_equal(stray, scores())


@doubtful
@pytest.mark.parametrize(
    "settings", [{"covariates": "age"}, {"membership": "stick_breaking", "n_components": 6}]
)
def test_any_membership_starts_from_the_spectrum(settings):
    counts, z = baskets(800, 400, 2, 12)
    cells, age = counts.tocoo(), z + np.random.default_rng(0).normal(size=len(z))
    log = pd.DataFrame({"id": cells.row, "item": cells.col, "n": cells.data, "age": age[cells.row]})
    keys = {"id": "id", "long": {"item": "item", "value": "n"}}
    log = log if "covariates" in settings else log.drop(columns="age")
    model = Mixture("multinomial", random_state=0, data_options=keys, **settings).fit(log)
    assert adjusted_rand_score(z, model.predict(log)) > 0.8
