"""What every family must do, under both methods."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from planted import (
    CASES,
    CORRELATED,
    WEIGHTS,
    log_joint,
    log_likelihoods,
    mixed,
    mixture,
    planted,
    settings_of,
)
from scipy import stats
from scipy.special import softmax

from mixzoo import FitWarning, InputError, Mixture
from mixzoo.analysis.describing.histogram import histogram
from mixzoo.models import FAMILIES
from mixzoo.models.catalogue import COVARIANCES

families = pytest.mark.parametrize("family", CASES)
methods = pytest.mark.parametrize("method", ["em", "svi"])
degenerate = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")


def fitted(family, data, method, k=2, weights=None, **settings):
    model = mixture(family, k, method=method, **{"n_init": 3} | settings)
    return model.fit(data, sample_weight=weights)


def test_every_family_is_in_the_contract():
    settings = [settings_of(case) for case in CASES]
    assert {own["family"] for own in settings} == set(FAMILIES)
    assert {own.get("covariance") for own in settings} == {None, *COVARIANCES}


@families
@methods
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_likelihoods_equal_scipy(family, method, gaps):
    data = planted(family, gaps=gaps)
    model = fitted(family, data, method)
    expected = log_likelihoods(model, data)
    np.testing.assert_allclose(model.score_samples(data), expected, atol=1e-7)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), abs=1e-6)
    probabilities = model.predict_proba(data)
    np.testing.assert_allclose(probabilities, softmax(log_joint(model, data), axis=1), atol=1e-8)
    np.testing.assert_array_equal(model.predict(data), probabilities.argmax(axis=1))


@methods
@pytest.mark.parametrize("n_rows", [300, 6000])  # dense storage, then lists of ones
def test_a_family_for_each_column(method, n_rows):
    data, given = mixed(n_rows)
    model = fitted(given, data, method)
    assert model.log_likelihood_ == pytest.approx(log_likelihoods(model, data).sum(), abs=1e-5)
    assert model.n_parameters_ == 1 + 2 * (2 + (2 + 1) + 2 + 4 + 4)


@families
@methods
def test_planted_parameters_are_recovered(family, method):
    model = fitted(family, planted(family, 20_000, gaps=0.05), method, n_init=1)
    truth = np.concatenate(
        [[w, *np.concatenate(k)] for w, k in zip(WEIGHTS, CASES[family].theta, strict=True)]
    )
    table = model.parameters_
    np.testing.assert_allclose(table.estimate, truth, rtol=0.12, atol=0.02)
    assert (abs(table.estimate - truth) < 4 * table.sd).all()
    assert model.converged_


@families
@degenerate
@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_em_never_goes_down(family, accelerate, seed):
    data = planted(family, 150, seed, gaps=0.1)
    settings = {"n_init": 1, "n_steps": 40, "accelerate": accelerate, "random_state": seed}
    history = fitted(family, data, "em", 2 + seed, **settings).history_
    assert len(history) == 41
    assert history.log_likelihood.diff().min() > -1e-8
    assert history.log_likelihood.iloc[-1] > history.log_likelihood[0]


@families
@degenerate
def test_the_elbo_never_goes_down(family):
    elbo = fitted(family, planted(family, 150), "svi", 3, n_init=1, n_steps=20).history_.elbo
    assert elbo.diff().min() > -1e-8


@families
@methods
@degenerate
def test_frequencies_equal_repeated_rows(family, method):
    data = planted(family, 80, gaps=0.1)
    counts = np.random.default_rng(1).integers(0, 5, len(data))
    repeated = data.loc[data.index.repeat(counts)].sample(frac=1, random_state=2)
    short, long = fitted(family, data, method, weights=counts), fitted(family, repeated, method)
    pd.testing.assert_frame_equal(short.parameters_at(), long.parameters_at(), check_exact=True)
    assert short.bic(data, counts) == pytest.approx(long.bic(repeated))


@families
@methods
@degenerate
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", ["one component", "one row", "constant", "all constant", "wide"])
def test_edge_shapes(family, method, shape, monkeypatch):
    # Chains on twin components never mix, and would run to their limit.
    monkeypatch.setattr("mixzoo.analysis.thresholds.MOST_INTERVAL_STEPS", 15)
    data, k = planted(family, 60).to_numpy(), 2
    if shape == "one component":
        k = 1
    elif shape == "one row":
        data, k = data[:1], 1
    elif shape == "constant":
        data = np.c_[data, np.full(60, CASES[family].constant)]
    elif shape == "all constant":
        data = np.full((20, 2), CASES[family].constant)
    else:
        data = np.tile(data[:24], 1500)[:, : 30 if family in CORRELATED.values() else 1200]
    model = fitted(family, data, method, k, n_init=1, max_steps=6 if shape == "wide" else 30)
    assert model.score_samples(data).sum() == pytest.approx(model.log_likelihood_, abs=1e-5)
    assert model.weights_.sum() == pytest.approx(1)
    assert model.predict(data).shape == (len(data),)
    assert model.predict(data[:1]).shape == (1,)
    if shape != "wide":
        table = model.parameters_
        assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
        assert np.isfinite(table.sd).all()


@methods
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_of_a_million(family, method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"n": rng.poisson(np.repeat([1_000_000, 1_008_000], [300, 100]))})
    model = fitted(family, data, method, n_init=8)
    means = model.parameters_at().query("parameter in ['rate', 'mean']").estimate
    np.testing.assert_allclose(means, [data.n[:300].mean(), data.n[300:].mean()], atol=10)
    assert model.log_likelihood_ == pytest.approx(log_likelihoods(model, data).sum(), abs=0.01)


@methods
def test_the_gamma_prior_is_weak_at_any_scale(method):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([0.5, 1e6], [2000, 3]))
    rates = fitted("poisson", counts, method).parameters_at().query("parameter == 'rate'").estimate
    np.testing.assert_allclose(rates, [counts[:2000].mean(), counts[2000:].mean()], rtol=2e-3)


@methods
@degenerate
def test_no_variance_collapses(method):
    values = np.r_[np.random.default_rng(0).normal(50, 10, 200).round(), [0.0] * 30]
    variances = fitted("gaussian", values, method).parameters_at().query("parameter == 'variance'")
    assert variances.estimate.min() == pytest.approx(1 / (2 * np.pi))


@methods
def test_a_lognormal_is_a_gaussian_of_the_logs(method):
    prices = planted("lognormal", gaps=0.1)
    own, of_logs = fitted("lognormal", prices, method), fitted("gaussian", np.log(prices), method)
    shift = np.nansum(np.log(prices))
    assert own.log_likelihood_ == pytest.approx(of_logs.log_likelihood_ - shift, abs=1e-3)
    columns = ["estimate", "sd"]
    np.testing.assert_allclose(own.parameters_[columns], of_logs.parameters_[columns], rtol=1e-3)
    view = histogram(own.result_, "l0")
    assert view.heights @ np.diff(np.log(view.edges)) == pytest.approx(1)
    assert np.trapezoid(view.curves.sum(0), np.log(view.grid)) == pytest.approx(1, abs=0.02)


@degenerate
def test_whole_days_give_a_lognormal_no_cluster_on_the_first_day():
    days = np.random.default_rng(0).lognormal(2.5, 1.3, 2000).round().clip(min=1)
    model = fitted("lognormal", days, "em", 3, n_init="auto")
    assert model.score_samples(np.array([1.0]))[0] < np.log(0.3)


@pytest.mark.parametrize("name", ["negative_binomial", "zero_inflated_negative_binomial"])
def test_a_huge_size_gives_a_poisson_and_no_rounding_error(name):
    family, counts = FAMILIES[name](), np.arange(8.0)
    at = {"mean": 3.0, "size": 1e17, "extra_zeros": 0.0}
    cells = family.distribution(**{key: family.tensor(at[key]) for key in family.priors})
    found = cells.log_prob(family.tensor(counts))
    np.testing.assert_allclose(found, stats.poisson(3).logpmf(counts), atol=1e-4)


def test_a_lognormal_refuses_zero_at_its_address():
    with pytest.raises(InputError, match="row 2, column 'price': '0' is not above 0"):
        fitted("lognormal", pd.DataFrame({"price": [1.5, 2.5, 0, 4.0]}), "em", 1)


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "zero_inflated_negative_binomial"])
def test_one_column_cannot_share_out_its_extra_zeros(family):
    with pytest.warns(FitWarning, match="which cluster its extra zeros belong to"):
        fitted(family, planted(family).iloc[:, :1], "em", n_init=1)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_too_few_zeros_leave_none_extra(family):
    counts = np.r_[0, np.random.default_rng(0).negative_binomial(4, 0.6, 300).clip(min=1)]
    with warnings.catch_warnings(action="ignore"):
        plain, inflated = (fitted(n, counts, "em", 1) for n in (family, f"zero_inflated_{family}"))
    assert inflated.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-5)
    assert inflated.parameters_at().estimate.iloc[-1] < 1e-9


@methods
@degenerate
@pytest.mark.parametrize("outlier", [999, 999_999])
@pytest.mark.parametrize("covariance", ["diag", "tied_diag"])
def test_outliers_do_not_merge_clusters(method, outlier, covariance):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 100), rng.normal(6, 1, 100), [outlier] * 3]
    settings = {"n_init": "auto", "covariance": covariance, "data_options": {"valid": outlier}}
    model = fitted("gaussian", values, method, 3, **settings)
    means = model.parameters_at().estimate[1::3]
    np.testing.assert_allclose(sorted(means), [0, 6, outlier], atol=0.2)
    counts = np.r_[rng.poisson(2, 100), rng.poisson(10, 100), 10 * outlier]
    rates = fitted("poisson", counts, method, 3, n_init="auto").parameters_at().estimate[1::2]
    np.testing.assert_allclose(sorted(rates), [2, 10, 10 * outlier], rtol=0.1)


def test_copies_in_single_precision_do_not_lower_the_variance_floor():
    values = np.random.default_rng(0).normal(size=200).round(1)
    values[::2] = values[::2].astype(np.float32)
    family = fitted("gaussian", values, "em", 1).result_.model.families[0]
    assert family.constants["resolution"].item() == pytest.approx(0.1)


@methods
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_intervals_follow_the_unit(method, unit):
    data = planted("gaussian").round(2)
    plain, scaled = (fitted("gaussian", own, method).parameters_ for own in (data, data * unit))
    factor = plain.parameter.map({"weight": 1, "mean": unit, "variance": unit**2})
    np.testing.assert_allclose(scaled.sd / factor, plain.sd, rtol=1e-3)


@families
def test_a_pickled_fit_gives_the_same_intervals(family):
    model = fitted(family, planted(family, 100), "em")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).parameters_, model.parameters_)


@methods
def test_gaussians_far_from_zero_and_from_each_other(method):
    rng = np.random.default_rng(0)
    values = 1e9 + np.r_[rng.normal(0, 1, 300), rng.normal(1e5, 2, 100)]
    table = fitted("gaussian", values, method).parameters_at().query("parameter == 'variance'")
    np.testing.assert_allclose(table.estimate, [values[:300].var(), values[300:].var()], rtol=0.02)


@families
def test_samples_follow_the_model(family):
    model = fitted(family, planted(family, 2000), "em", n_init=1)
    rows, z = model.sample(20_000)
    assert stats.binomtest(int(z.sum()), len(z), model.weights_[1]).pvalue > 1e-4
    again = fitted(family, rows, "em", n_init=1).parameters_
    assert (abs(again.estimate - model.parameters_at().estimate) < 4.5 * again.sd).all()


@pytest.mark.parametrize("rate", [0.05, 1, 30])
def test_extra_zeros_alone_are_not_called_overdispersion(rate):
    rng, model = np.random.default_rng(0), Mixture("zero_inflated_poisson", 1, method="em")
    is_at_risk = rng.random((5000, 2)) < 0.4
    assert not model.fit(is_at_risk * rng.poisson(rate, (5000, 2))).result_.warnings
    with pytest.warns(FitWarning, match="overdispersed.*zero_inflated_negative_binomial"):
        model.fit(is_at_risk * rng.poisson(rng.exponential(rate + 3, (5000, 2))))
