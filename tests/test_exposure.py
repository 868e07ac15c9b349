"""Counts with an exposure, and successes out of trials."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import ZeroInflated
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from test_pyro import density

from mixzoo import DataWarning, FitWarning, InputError, Mixture, inspect, load, pyro_pair, select
from mixzoo.analysis.describing.histogram import histogram
from mixzoo.cli import main
from mixzoo.models import Family


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


# SciPy's distribution at the exposure t, and each of two components' parameters
CASES = {
    "poisson": (lambda t, rate: stats.poisson(t * rate), [[0.2], [2.0]]),
    "binomial": (stats.binom, [[0.1], [0.6]]),
    "negative_binomial": (
        lambda t, mean, size: negative_binomial(t * mean, size),
        [[0.3, 5.0], [4.0, 8.0]],
    ),
    "zero_inflated_poisson": (
        lambda t, rate, zeros: ZeroInflated(stats.poisson(t * rate), zeros),
        [[0.4, 0.3], [3.0, 0.15]],
    ),
    "zero_inflated_negative_binomial": (
        lambda t, mean, size, zeros: ZeroInflated(negative_binomial(t * mean, size), zeros),
        [[0.6, 5.0, 0.3], [6.0, 8.0, 0.15]],
    ),
}
families = pytest.mark.parametrize("family", CASES)


def counts(family, n_rows=400, gaps=0.1):
    """The columns a and b, counted in s and t."""
    rng, (distribution, theta) = np.random.default_rng(0), CASES[family]
    frame = pd.DataFrame(rng.choice([2, 5, 12, 30], (n_rows, 2)), columns=["s", "t"])
    own = np.array(theta)[(rng.random(n_rows) < 0.35).astype(int)].T
    for name, exposure in zip("ab", "st", strict=True):
        drawn = distribution(frame[exposure].to_numpy(), *own).rvs(size=n_rows, random_state=rng)
        frame[name] = pd.Series(drawn).mask(rng.random(n_rows) < gaps)
    return frame


def keys(family):
    return {"trials" if family == "binomial" else "exposure": {"a": "s", "b": "t"}}


def fitted(family, frame, method="em", k=2, **settings):
    settings = {"n_init": 1, "random_state": 0} | keys(family) | settings
    return Mixture(family, k, method=method, **settings).fit(frame)


def by_scipy(model, frame, family):
    scores = np.tile(np.log(model.weights_), (len(frame), 1))
    for (k, name), own in model.parameters_at().groupby(["component", "column"]):
        cells = CASES[family][0](frame["st"["ab".index(name)]].to_numpy(), *own.estimate)
        scores[:, k] += np.where(frame[name].isna(), 0, cells.logpmf(frame[name].to_numpy()))
    return logsumexp(scores, axis=1)


@families
@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_likelihoods_equal_scipy_and_intervals_hold_the_truth(family, method, tmp_path):
    model = fitted(family, frame := counts(family), method)
    expected = by_scipy(model, frame, family)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), abs=1e-6)
    table, theta = model.parameters_, CASES[family][1]
    truth = np.array([0.65, *2 * theta[0], 0.35, *2 * theta[1]])
    assert (abs(table.estimate - truth) < 4 * table.sd).all()
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").score_samples(frame), expected, atol=1e-7)


@families
@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_em_reaches_what_an_optimiser_does(family):
    frame = counts(family).dropna()
    model = fitted(family, frame, k=1, columns=["a"], **dict.fromkeys(keys(family), "s"))
    names = list(model.parameters_at().dropna(subset="column").parameter)
    is_chance = np.isin(names, ["probability", "extra_zeros"])

    def loss(free):
        theta = np.where(is_chance, expit(free), np.exp(free))
        return -CASES[family][0](frame["s"].to_numpy(), *theta).logpmf(frame["a"].to_numpy()).sum()

    best = optimize.minimize(loss, np.zeros(len(names)))
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)


@families
def test_the_kernel_equals_the_plain_model(family):
    frame = counts(family, 60)
    at = fitted(family, frame, "svi").result_.parameters
    plain, _, rows = pyro_pair(frame, family, 2, **keys(family))
    torch.testing.assert_close(density(plain.to(fast=True), at, rows), density(plain, at, rows))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
@pytest.mark.parametrize("method", ["em", "svi"])
def test_the_unit_of_the_exposure_changes_only_the_rates(family, method):
    frame = counts(family)
    plain = fitted(family, frame, method)
    for unit in (1e-9, 1e12):
        scaled = fitted(family, frame.assign(s=frame["s"] * unit, t=frame["t"] * unit), method)
        assert scaled.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)
        factor = np.where(plain.parameters_.parameter.isin(["rate", "mean"]), unit, 1)
        np.testing.assert_allclose(scaled.parameters_.sd * factor, plain.parameters_.sd, rtol=0.02)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_checks_replicates_and_figures_use_each_rows_own_exposure(family):
    model = fitted(family, frame := counts(family))
    assert model.checks_.predictive.z.abs().max() < 3.5
    view = histogram(model.result_, "a")
    distance = abs(view.curves.sum(0) - view.heights) @ np.diff(view.edges) / 2
    assert distance < 0.15
    settings = {"family": family, "methods": "em", "random_state": 0} | keys(family)
    p_values = select(frame, "1-3", bootstrap=19, n_starts=2, **settings).table.bootstrap_p
    assert p_values[2] == 0.05 < p_values[3]


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_new_rows_come_with_their_exposure(family):
    model = fitted(family, frame := counts(family))
    rows, _ = model.sample(5000)
    assert rows["s"].unique() == pytest.approx([frame["s"].mean()], abs=0.5)
    again = fitted(family, rows).parameters_
    assert (abs(again.estimate - model.parameters_.estimate) < 4.5 * again.sd).all()


def test_a_count_without_an_exposure_is_missing():
    frame = counts("poisson")
    blanked = frame.assign(a=frame["a"].mask(frame.index < 6))
    frame.loc[:2, "s"], frame.loc[3:5, ["s", "a"]] = np.nan, 0
    with pytest.warns(DataWarning, match="3 rows without 's'"):
        model = fitted("poisson", frame)
    assert model.log_likelihood_ == pytest.approx(fitted("poisson", blanked).log_likelihood_)


def test_overdispersion_is_judged_at_each_rows_exposure():
    assert not fitted("poisson", counts("poisson")).result_.warnings
    with pytest.warns(FitWarning, match="overdispersed"):
        fitted("poisson", counts("negative_binomial"))


@pytest.mark.parametrize(("key", "family"), [("exposure", "poisson"), ("trials", "binomial")])
def test_one_value_is_never_spread_by_guess(key, family):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "claims": rng.integers(0, 2, 300),
            "agree": rng.integers(0, 5, 300),
            "town": rng.choice(["a", "b", "c"], 300),
            "years": rng.integers(5, 9, 300),
        }
    )
    with pytest.raises(InputError, match="could be meant for 'claims', 'agree'"):
        inspect(frame, **{key: "years"})
    plans = (
        inspect(frame, **{key: {"claims": "years"}}),
        inspect(frame, {"claims": family}, **{key: "YEARS"}),
        inspect(frame.drop(columns="agree"), **{key: "years"}),
    )
    for plan in plans:
        assert [own.name for own in plan.schema.columns if own.exposure] == ["claims"]
        assert (plan.table["family"]["claims"], plan.table["role"]["years"]) == (family, key)
        assert plan.table["why"]["claims"].endswith(" of 'years'")


def test_an_identifier_is_left_out_though_all_items_are_counts():
    frame = counts("poisson").drop(columns="t").assign(respondent=1001 + np.arange(400))
    for family in ("poisson", None):
        own = frame if family else frame.drop(columns="b")
        assert inspect(own, family, exposure="s").table["role"]["respondent"] == "left out"


def test_a_count_whose_family_is_guessed_is_not_passed_over():
    frame = counts("negative_binomial").drop(columns="t")
    with pytest.raises(InputError, match="could be meant for 'a', 'b'"):
        inspect(frame, {"a": "poisson"}, exposure="s")


def test_nines_are_values_unless_they_lie_far_out():
    rng = np.random.default_rng(1)
    few, trials = rng.binomial(10, 0.2, 100), rng.choice([10, 20, 30, 99], 100)
    cases = [
        ({"y": rng.binomial(trials, 0.7), "n": trials}, {"trials": "n"}, 0),
        ({"y": few, "n": np.resize([1, 2, 3, 4, 5, 9], 100)}, {"exposure": "n"}, 0),
        ({"y": np.r_[few, 9, 9, 9]}, {"trials": 10}, 0),
        ({"y": np.r_[few, 97, 98, 99]}, {"trials": {"y": 100}}, 0),
        ({"y": rng.choice([4.99, 9.99, 14.99, 19.99, 99.99], 100)}, {"family": "lognormal"}, 0),
        ({"y": few, "n": np.r_[trials[2:], 9999, -99]}, {"exposure": "n"}, 2),
    ]
    for columns, settings, n_missing in cases:
        assert inspect(pd.DataFrame(columns), **settings).table["missing"].sum() == n_missing


def test_new_rows_may_have_larger_exposures():
    frame = counts("poisson", gaps=0)[["s", "a"]]
    model = Mixture("poisson", exposure="s", method="em", random_state=0).fit(frame)
    assert (model.score_samples(pd.DataFrame({"a": [996, 999], "s": 500})) < -4).all()
    with pytest.warns(DataWarning, match="9999"):
        assert model.score_samples(pd.DataFrame({"a": [3], "s": 9999})) == pytest.approx(0)
    with pytest.raises(InputError, match="pass a table with 'a', 's'"):
        model.predict(frame.to_numpy())


def test_an_arrays_sample_has_its_columns_in_order():
    rows = counts("poisson", gaps=0)[["s", "a"]].to_numpy()
    drawn, _ = Mixture("poisson", exposure=0, method="em", random_state=0).fit(rows).sample(50)
    np.testing.assert_allclose(drawn[:, 0], rows[:, 0].mean(), rtol=0.01)


def test_too_few_trials_for_the_components():
    with pytest.warns(FitWarning, match="too few trials for 2 components"):
        Mixture(trials=2, method="em", n_init=1).fit(np.repeat([0, 1, 2], [40, 20, 40]))


@pytest.mark.parametrize(
    ("cell", "settings", "message"),
    [
        (-1, {"exposure": "t"}, "row 1, column 't': '-1' is negative"),
        (0, {"exposure": "t"}, "row 1, column 'a': '4' can't be counted in an exposure of 0"),
        (3, {"trials": "t"}, "row 1, column 'a': '4' is more than its 3 trials, in 't'"),
        (4.5, {"trials": "t"}, "row 1, column 't': '4.5' is not a whole number of trials"),
        (5, {"trials": 3}, "'4' is more than its 3 trials"),
        (5, {"family": "binomial"}, "needs its trials"),
        (
            5,
            {"family": "binomial", "exposure": {"a": "t"}},
            "data.trials is for the binomial family",
        ),
        (5, {"family": "poisson", "trials": "t"}, "suits none of the items"),
        (5, {"family": "gaussian", "exposure": "t"}, "suits none of the items"),
        (5, {"family": "gaussian", "exposure": {"a": "t"}}, "for the other families of counts"),
        (5, {"exposure": {"a": "t"}, "trials": {"a": "t"}}, "both an exposure and trials"),
        (5, {"exposure": {"b": "t"}}, "not among the items"),
        (5, {"exposure": [5, 5, 6, 4]}, "the name of a column"),
        (5, {"trials": True}, "the name of a column"),
        (5, {"exposure": "hours"}, "no column 'hours'"),
    ],
)
def test_refusals(cell, settings, message):
    frame = pd.DataFrame({"a": [0, 4, 1, 2], "b": 1, "t": [5, cell, 6, 4]})
    with pytest.raises(InputError, match=message):
        Mixture(n_components=1, columns=["a"], **settings).fit(frame)


def test_a_family_of_ones_own_takes_an_exposure_if_it_says_how():
    class Plain(Family):
        def prior(self):
            return {"rate": dist.Gamma(1.0, 0.1)}

        def distribution(self, rate):
            return dist.Poisson(rate)

    class Exposed(Plain):
        def distribution(self, rate, exposure=1.0):
            return dist.Poisson(rate * exposure)

    frame = counts("poisson")
    own, built_in = (fitted(family, frame).log_likelihood_ for family in (Exposed, "poisson"))
    assert own == pytest.approx(built_in, abs=1e-3)
    with pytest.raises(InputError, match="takes no exposure"):
        fitted(Plain, frame)


def test_from_a_file_to_the_report_and_new_rows(train, capsys):
    frame = counts("poisson").assign(right=counts("binomial")["b"], plain=counts("poisson")["b"])
    frame.to_csv("data.csv", index=False, sep=";")
    settings = {
        "data.exposure": {"a": "s"},
        "data.trials": {"right": "t"},
        "model.family": {"a": "poisson", "plain": "zero_inflated_poisson", "b": "poisson"},
    }
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    train("--data", "data.csv", *flags, "--set=inference.n_init=2", report=True)
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")
    assert "poisson per unit of 's': 'a'" in printed and "binomial out of 't'" in printed
    assert "binomial out of" in page
    assert main(["predict", "out", "data.csv"]) == 0
    scored, assigned = pd.read_csv("data_scored.csv"), pd.read_csv("out/assignments.csv")
    np.testing.assert_array_equal(scored["probability_1"], assigned["em_probability_1"])
    frame.drop(columns="s").to_csv("less.csv", index=False)
    assert main(["predict", "out", "less.csv"]) == 2
    assert "no column 's'" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_rows_on_disk_keep_their_exposures(family):
    frame = counts(family, 12_000)
    frame[["s", "t"]] += np.random.default_rng(0).integers(0, 8, (len(frame), 2)) / 10
    whole, spilled = (fitted(family, frame, memory_mb=size) for size in (1000, 1))
    assert spilled.result_.patterns._folder is not None
    assert spilled.log_likelihood_ == pytest.approx(whole.log_likelihood_, abs=1e-3)
    assert spilled.log_likelihood_ == pytest.approx(by_scipy(spilled, frame, family).sum())


@pytest.mark.parametrize("mean", [0.3, 40.0])
def test_a_grid_of_exposures_gives_a_short_table_and_the_same_likelihood(mean):
    rng = np.random.default_rng(0)
    hours = rng.lognormal(0, 0.4, 30_000)
    counts = np.where(
        rng.random(30_000) < 0.05, np.nan, rng.poisson(mean * hours * rng.gamma(4, 0.25, 30_000))
    )
    frame = pd.DataFrame({"events": counts, "hours": hours})
    model = Mixture("negative_binomial", 1, method="em", exposure="hours").fit(frame)
    fit = model.result_
    assert fit.model.feature_map(fit.patterns).n_features < 7000
    rate, size = model.parameters_at().estimate[1:]
    expected = stats.nbinom.logpmf(counts, size, size / (size + rate * hours))
    np.testing.assert_allclose(model.score_samples(frame), np.nan_to_num(expected), atol=1e-7)
    assert model.log_likelihood_ == pytest.approx(np.nansum(expected), rel=1e-9)
    assert rate == pytest.approx(mean, rel=0.03)
