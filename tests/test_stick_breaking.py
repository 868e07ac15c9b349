"""The Dirichlet process's weights, against the Beta shares that define them."""

import numpy as np
import pyro
import pytest
import torch
from planted import planted
from pyro.infer import SVI, Predictive, TraceEnum_ELBO
from scipy import stats

from mixzoo import Mixture, load, pyro_pair
from mixzoo.models.membership.stick_breaking import BrokenStick

ALPHA, BETA = np.array([3.0, 1.5, 0.7]), np.array([2.0, 4.0, 1.0])
STICK = BrokenStick(torch.tensor(ALPHA), torch.tensor(BETA))


def weights_of(shares):
    left = np.cumprod(np.c_[np.ones(len(shares)), 1 - shares], axis=1)
    return np.c_[shares, np.ones(len(shares))] * left


def test_the_density_is_that_of_the_shares_over_the_jacobian():
    shares = np.random.default_rng(0).random((5, 3))
    left = np.cumprod(np.c_[np.ones(5), 1 - shares[:, :-1]], axis=1)
    expected = (stats.beta(ALPHA, BETA).logpdf(shares) - np.log(left)).sum(1)
    np.testing.assert_allclose(STICK.log_prob(torch.tensor(weights_of(shares))), expected)


def test_draws_the_mean_and_the_divergence_agree_with_scipy():
    expected = weights_of(stats.beta(ALPHA, BETA).rvs((40_000, 3), random_state=0))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        draws = STICK.sample((40_000,))
    np.testing.assert_allclose(STICK.mean, expected.mean(0), atol=0.004)
    np.testing.assert_allclose(draws.std(0), expected.std(0), rtol=0.03)
    prior = BrokenStick(torch.ones(3).double(), torch.tensor(2.0).double())
    by_draws = (STICK.log_prob(draws) - prior.log_prob(draws)).mean()
    np.testing.assert_allclose(torch.distributions.kl_divergence(STICK, prior), by_draws, atol=0.02)


@pytest.mark.parametrize("method", ["svi", "mcmc"])
def test_on_clusters_that_are_certain_the_posterior_is_known(method, tmp_path):
    counts = np.repeat([0, 1000, 100_000], [60, 30, 10])
    settings = {"membership": "stick_breaking", "prior": {"weights": 0.5}, "random_state": 0}
    model = Mixture("poisson", 4, method=method, **settings).fit(counts)
    shares = np.array([[61 / 101.5, 31 / 41.5, 11 / 11.5]])  # (1 + own) / (1 + own + later + 0.5)
    np.testing.assert_allclose(model.weights_, weights_of(shares)[0], atol=0.006)
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    np.testing.assert_array_equal(opened.predict_proba(counts), model.predict_proba(counts))
    assert opened.pyro_model_.membership.priors["weights"].beta.tolist() == [0.5] * 3


def test_the_plain_pair_trains_under_stock_pyro():
    model, guide, rows = pyro_pair(
        planted("bernoulli"), "bernoulli", 4, membership="stick_breaking"
    )
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), TraceEnum_ELBO(max_plate_nesting=1))
        losses = [svi.step(rows) for _ in range(120)]
        weights = Predictive(model, guide=guide, num_samples=5)(rows)["weights"]
    assert np.mean(losses[-20:]) < np.mean(losses[:5])
    np.testing.assert_allclose(weights.sum(-1), 1)


def test_the_report_counts_only_the_clusters_that_have_rows(train, file, capsys):
    data = file(["visits", *map(str, np.repeat([0, 100, 1000], [60, 30, 10]))])
    stick = "--set", "model.membership=stick_breaking"
    train("--data", data, "--family", "poisson", "-k", 8, *stick, report=True)
    page = (data.parent / "out" / "report.html").read_text(encoding="utf-8")
    assert "100 rows in 3 clusters" in page
    assert "cluster 3" not in page
    lines = capsys.readouterr().out.splitlines()
    assert [line[8] for line in lines if line.startswith("cluster ")] == ["0", "1", "2"]
