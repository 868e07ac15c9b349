"""The leaps, by BFGS and by looking ahead."""

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats

from mixzoo import Mixture
from mixzoo.data import load_randhie
from mixzoo.inference.algorithms.quasi_newton import bfgs


def test_every_start_follows_a_curved_ridge_to_its_top():
    def slope(points):
        columns = points.numpy().T
        gradients = np.stack([optimize.rosen_der(point) for point in columns.T])
        return -torch.from_numpy(optimize.rosen(columns)), -torch.from_numpy(gradients)

    starts = torch.from_numpy(np.random.default_rng(0).uniform(-2, 2, (20, 2)))
    np.testing.assert_allclose(bfgs(slope, starts, 1e-12), 1, atol=1e-4)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("method", ["em", "svi"])
def test_overlapping_negative_binomials_take_few_steps(method):
    visits = load_randhie()[["mdvis"]]
    model = Mixture("negative_binomial", 3, method=method, random_state=0).fit(visits)
    objective = model.history_["elbo" if method == "svi" else "log_likelihood"]
    assert model.converged_ and len(objective) < 100 and objective.diff().min() > -1e-7
    if method == "svi":
        return
    values, counts = np.unique(visits, return_counts=True)

    def loss(free):
        log_weights, mean, size = free.reshape(3, 3).T[..., None]
        log_pmf = stats.nbinom.logpmf(values, np.exp(size), special.expit(size - mean))
        return -special.logsumexp(special.log_softmax(log_weights) + log_pmf, axis=0) @ counts

    start = np.log(model.parameters_at().estimate.to_numpy())
    assert model.log_likelihood_ == pytest.approx(-optimize.minimize(loss, start).fun, abs=0.01)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("method", ["em", "svi"])
def test_looking_ahead_follows_a_ridge_in_a_fraction_of_the_steps(method, monkeypatch):
    """Hasselblad's death notices, on which plain EM takes thousands of steps."""
    counts = np.arange(10).repeat([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
    model = Mixture("poisson", method=method, n_init=2, tol=1e-12, random_state=0)
    n_steps = model.fit(counts).n_iter_
    history = model.history_["elbo" if method == "svi" else "log_likelihood"]
    assert history.diff().min() > -1e-7
    if method == "em":
        assert model.log_likelihood_ == pytest.approx(-1989.94586, abs=1e-5)
    monkeypatch.setattr("mixzoo.inference.thresholds.MOST_LOOKAHEAD_WORK", 0)
    found = model.weights_
    assert n_steps < 0.6 * model.fit(counts).n_iter_
    np.testing.assert_allclose(found, model.weights_, atol=1e-3)
