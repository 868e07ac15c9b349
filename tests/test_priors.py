"""A prior is honoured, whatever its form."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import planted
from scipy import integrate, stats

from mixzoo import FitWarning, InputError, Mixture, load

ANSWERS = pd.DataFrame({"a": [1] * 7 + [0] * 3, "b": [1] * 2 + [0] * 8})
COUNTS = np.array([0, 2, 3, 5, 4, 1, 3, 2])


def fitted(family, data, prior, k=1, **settings):
    return Mixture(family, k, prior=prior, random_state=0, **settings).fit(data)


@pytest.mark.parametrize(
    "prior",
    [
        {"alpha": [2, 9], "beta": 5},
        {"alpha": [[2, 9]], "beta": torch.tensor(5.0)},
        {"probability": dist.Beta(torch.tensor([2.0, 9.0]), 5.0)},
        {"probability": torch.distributions.Beta(torch.tensor([2.0, 9.0]), 5.0)},
        {"probability": {"distribution": "Beta", "concentration1": [2, 9], "concentration0": 5}},
    ],
)
def test_a_conjugate_prior_for_each_column_is_exact(prior):
    posterior = fitted("bernoulli", ANSWERS, {"bernoulli": prior}).posterior_
    np.testing.assert_allclose(posterior["bernoulli.q_alpha"], [[9, 11]])
    np.testing.assert_allclose(posterior["bernoulli.q_beta"], [[8, 13]])


def test_numbers_for_each_column_reach_items_in_different_blocks():
    data = pd.DataFrame({"a": [0, 1, 2, 2], "b": [0, 1, 2, 3], "c": [0, 0, 1, 2]})
    posterior = fitted(
        "categorical", data, {"categorical": {"concentration": [1, 2, 3]}}
    ).posterior_
    np.testing.assert_allclose(posterior["categorical3.q_concentration"], [[[2, 2, 3], [5, 4, 4]]])
    np.testing.assert_allclose(posterior["categorical4.q_concentration"], [[[3, 3, 3, 3]]])


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_components_keep_the_numbers_of_their_priors(order):
    rng = np.random.default_rng(0)
    groups = rng.poisson(2, 60), rng.poisson(60, 20)
    shape, weights = np.array([20, 600])[order], np.array([3, 1])[order]
    prior = {"weights": weights, "poisson": {"shape": shape, "rate": 10}}
    posterior = fitted("poisson", np.concatenate(groups), prior, 2).posterior_
    sums, sizes = np.array([[own.sum(), len(own)] for own in groups])[order].T
    np.testing.assert_allclose(posterior["poisson.q_shape"][:, 0], shape + sums)
    np.testing.assert_allclose(posterior["weights.concentration"], weights + sizes)


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (dist.LogNormal(2.0, 0.2), stats.lognorm(0.2, scale=np.exp(2))),
        (dist.HalfNormal(0.5), stats.halfnorm(scale=0.5)),
        (dist.Uniform(3.0, 9.0), stats.uniform(3, 6)),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"optimizer": "adam"}])
def test_any_other_prior_meets_numerical_integration(prior, twin, settings):
    rates = np.linspace(1e-3, 15, 30_000)
    joint = twin.pdf(rates) * stats.poisson.pmf(COUNTS[:, None], rates).prod(0)
    mass = integrate.cumulative_trapezoid(joint, rates, initial=0)
    lower, median, upper = np.interp([0.025, 0.5, 0.975], mass / mass[-1], rates)
    model = fitted("poisson", COUNTS, {"poisson": {"rate": prior}}, **settings)
    found, width = model.parameters_.iloc[1], upper - lower
    assert abs(median - COUNTS.mean()) > 0.4  # or ignoring the prior would pass
    assert found.estimate == pytest.approx(median, abs=0.06 * width)
    held = np.diff(np.interp([found.lower, found.upper], rates, mass / mass[-1]))
    assert held > 0.92 and found.upper - found.lower < 2 * width
    assert np.log(mass[-1]) - 0.1 < model.elbo_ < np.log(mass[-1]) + 0.02


def test_the_weights_take_a_distribution_on_the_simplex():
    prior = dist.LogisticNormal(torch.tensor([-2.0]), torch.tensor([0.01]))
    model = fitted("bernoulli", planted("bernoulli"), {"weights": prior}, 2, n_init=4)
    assert model.weights_[0] == pytest.approx(1 / (1 + np.exp(2)), abs=0.005)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("method", ["em", "svi"])
def test_priors_are_saved_as_data(method, tmp_path):
    logit_normal = dist.TransformedDistribution(
        dist.Normal(1.0, 0.3), [dist.transforms.SigmoidTransform()]
    )
    prior = {"weights": [5, 2], "bernoulli": {"probability": logit_normal}}
    data = planted("bernoulli", 100)
    model = fitted("bernoulli", data, prior, 2, method=method, n_init=2)
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    pd.testing.assert_frame_equal(opened.parameters_, model.parameters_)
    pd.testing.assert_frame_equal(opened.fit(data).parameters_, model.parameters_)


def test_a_config_names_a_distribution(train, tmp_path):
    pd.DataFrame({"n": COUNTS}).to_csv(tmp_path / "counts.csv", index=False)
    prior = "model.prior.poisson.rate={distribution: LogNormal, loc: 2, scale: 0.2}"
    summary = train("--data", "counts.csv", "--family", "poisson", "-k", "1", "--set", prior)
    expected = fitted("poisson", COUNTS, {"poisson": {"rate": dist.LogNormal(2.0, 0.2)}}).elbo_
    assert summary["fits"][0]["elbo"] == pytest.approx(expected, abs=1e-4)
    assert train("--config", "out/config.yaml", out="again")["selection"] == summary["selection"]


def test_em_says_that_it_takes_no_prior():
    with pytest.warns(FitWarning, match="maximum likelihood"):
        model = fitted("poisson", COUNTS, {"poisson": {"shape": 50}}, method="em")
    assert model.parameters_.estimate[1] == pytest.approx(COUNTS.mean())


@pytest.mark.parametrize(
    ("family", "prior", "message"),
    [
        ("poisson", {"largest": 3}, "takes no number 'largest'"),
        ("gaussian", {"centre": 3}, "takes no number 'centre'"),
        ("gaussian", {"reach": 3}, "takes no number 'reach'"),
        ("poisson", {"shape": -1}, "out of range"),
        ("poisson", {"shape": [1, 2, 3]}, "doesn't fit 2 components"),
        ("poisson", {"shape": "high"}, "must be one number"),
        ("poisson", {"rate": dist.Normal(0.0, 1.0)}, "values that the parameter can't take"),
        ("poisson", {"rate": dist.Poisson(3.0)}, "continuous"),
        ("poisson", {"mean": dist.Gamma(1.0, 1.0)}, "no parameter 'mean'"),
        ("poisson", {"rate": {"distribution": "Gama"}}, "Gamma"),
        ("poisson", {"rate": {"distribution": "Gamma", "rate": 1}}, "can't be made"),
        ("poisson", dist.Gamma(1.0, 1.0), "by name"),
    ],
)
def test_bad_priors(family, prior, message):
    with pytest.raises(InputError, match=message):
        fitted(family, COUNTS, {family: prior}, 2)
