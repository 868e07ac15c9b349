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
        "categorical", data, {"categorical": {"concentration": [[1, 2, 3]]}}
    ).posterior_
    np.testing.assert_allclose(posterior["categorical3.q_concentration"], [[[2, 2, 3], [5, 4, 4]]])
    np.testing.assert_allclose(posterior["categorical4.q_concentration"], [[[3, 3, 3, 3]]])


@pytest.mark.filterwarnings("ignore:The best optimum")
@pytest.mark.parametrize("n_init", [1, 3])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_components_keep_the_numbers_of_their_priors(order, n_init):
    rng = np.random.default_rng(0)
    groups = rng.poisson(2, 60), rng.poisson(60, 20)
    shape, weights = np.array([20, 600])[order], np.array([3, 1])[order]
    prior = {"weights": weights, "poisson": {"shape": shape, "rate": 10}}
    model = fitted("poisson", np.concatenate(groups), prior, 2, n_init=n_init)
    posterior = model.posterior_
    assert model.result_.n_starts == n_init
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
def test_any_other_prior_meets_numerical_integration(prior, twin, settings, brisk_adam):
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


def test_a_prior_whose_bound_is_a_tensor():
    prior = {"poisson": {"rate": dist.Pareto(torch.tensor([3.0]), 2.0)}}
    found = fitted("poisson", COUNTS, prior).parameters_.iloc[1]
    rates = np.linspace(3, 15, 30_000)
    mass = (rates**-3 * stats.poisson.pmf(COUNTS[:, None], rates).prod(0)).cumsum()
    assert found.estimate == pytest.approx(np.interp(0.5, mass / mass[-1], rates), abs=0.05)
    assert found.lower > 3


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


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_any_prior_of_the_weights_decides_the_numbering_only_if_it_is_uneven(seed):
    def first_weight(loc, method):
        prior = {"weights": dist.LogisticNormal(torch.tensor([loc]), 0.5)}
        model = Mixture("poisson", method=method, prior=prior, n_init=1, random_state=seed)
        return model.fit(planted("poisson")).weights_[0]

    assert first_weight(0.0, "em") > 0.5 and first_weight(0.0, "svi") > 0.5
    assert first_weight(-1.0, "svi") < 0.5


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_prior_without_closed_form_at_any_scale(unit):
    values = np.random.default_rng(0).normal(size=400) * unit
    prior = {"gaussian": {"mean": dist.StudentT(3.0, 0.0, 10 * unit)}}
    found = fitted("gaussian", values, prior).parameters_.iloc[1:]
    np.testing.assert_allclose(found.estimate, [values.mean(), values.var()], rtol=0.02)
    assert found.sd.iloc[0] == pytest.approx(values.std() / 20, rel=0.02)


def test_a_prior_that_has_probs_or_logits_is_saved(tmp_path):
    model = fitted(
        "bernoulli", ANSWERS, {"bernoulli": {"probability": dist.ContinuousBernoulli(0.9)}}
    )
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").fit(ANSWERS).elbo_ == pytest.approx(model.elbo_)


@pytest.mark.filterwarnings("ignore:EM finds")
def test_an_em_estimate_that_the_prior_rules_out_has_no_interval():
    model = fitted("poisson", COUNTS, {"poisson": {"rate": dist.Uniform(0.0, 1.0)}}, method="em")
    assert model.parameters_.sd.isna().all()


def test_a_prior_for_no_column_is_pointed_out():
    with pytest.warns(FitWarning, match="No column has the gaussian family"):
        fitted("poisson", COUNTS, {"gaussian": {"mean": 3}})


def test_a_list_that_can_be_read_two_ways_is_refused():
    with pytest.raises(InputError, match="each component or each column"):
        fitted("bernoulli", ANSWERS, {"bernoulli": {"alpha": [1, 9]}}, 2)
    with pytest.raises(InputError, match="each level"):
        fitted("categorical", np.array([0, 1, 2]), {"categorical": {"concentration": [5, 1, 1]}})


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
        ("poisson", {"shape": 2, "rate": dist.HalfNormal(1.0)}, "'shape' .* has no effect"),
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
