"""Where no family or covariance is named, BIC chooses one together with K."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import CASES, planted

from mixzoo import DataWarning, Mixture, inspect, load, select
from mixzoo.inference.execution.dataset import Dataset

doubtful = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
POPULATIONS = {
    "overdispersed": (lambda rng: rng.negative_binomial(40, 0.7, (3000, 3)), "negative_binomial"),
    "prices": (lambda rng: rng.lognormal(3, 0.8, 3000).round(2), "lognormal"),
    "correlated": (
        lambda rng: rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 3000),
        "gaussian",
    ),
    "zeros": (
        lambda rng: rng.poisson(9, (1000, 2)) * (rng.random((1000, 2)) > 0.3),
        "zero_inflated_poisson",
    ),
}


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("sizes", ["auto", "1-3"])
@doubtful
def test_one_population_is_one_cluster(name, sizes):
    draw, family = POPULATIONS[name]
    choice = select(draw(np.random.default_rng(0)), sizes, methods="em", random_state=0)
    assert (choice.n_components, set(choice.best.families_.values())) == (1, {family})
    assert choice.shapes.bic[0] == pytest.approx(choice.table.bic[1], abs=0.5)
    assert choice.shapes.bic[0] < choice.shapes.bic[1:].min() + 0.5


@pytest.mark.parametrize("method", ["em", "svi"])
@pytest.mark.parametrize("rates", [[15, 4], [20, 0.1]])
def test_two_poissons_stay_two(method, rates):
    counts = np.random.default_rng(0).poisson(np.repeat(rates, [1200, 800]))
    model = Mixture(n_components="auto", method=method, random_state=0).fit(counts)
    assert (model.n_components_, model.families_) == (2, {"0": "poisson"})
    assert "negative_binomial" in model.shapes_.families.tolist()


@pytest.mark.parametrize(
    "case", ["gaussian", "gaussian-tied_diag", "gaussian-full", "lognormal", "lognormal-tied"]
)
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_planted_family_and_covariance_are_found(case, gaps, tmp_path):
    data = planted(case, 1000, gaps=gaps)
    model = Mixture(n_components="auto", method="em", random_state=0).fit(data)
    expected = 2, {case.partition("-")[0]}, CASES[case].settings["covariance"]
    assert (model.n_components_, set(model.families_.values()), model.covariance_) == expected
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    np.testing.assert_array_equal(opened.score_samples(data), model.score_samples(data))
    pd.testing.assert_frame_equal(opened.shapes_, model.shapes_)


@doubtful
def test_old_faithful_has_the_shape_that_mclust_finds(shared):
    choice = select(shared / "tables" / "faithful.csv", "1-5", family="gaussian", methods="em")
    assert (choice.n_components, choice.best.covariance_) == (3, "tied")
    assert choice.table.bic[3] == pytest.approx(2314.3, abs=0.1)


@doubtful
def test_what_was_named_is_never_changed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(3, 0.8, (500, 1)) * rng.lognormal(0, 0.3, (500, 2)))
    frame = frame.add_prefix("p").assign(n=rng.negative_binomial(2, 0.1, 500))

    def shape(**settings):
        model = Mixture(n_components=1, method="em", **settings).fit(frame)
        return *model.families_.values(), model.covariance_

    assert shape() == ("lognormal", "lognormal", "negative_binomial", "full")
    assert shape(family={"n": "poisson"}) == ("lognormal", "lognormal", "poisson", "full")
    assert shape(family={"p0": "gaussian"})[:2] == ("gaussian", "lognormal")
    assert shape(family="gaussian") == ("gaussian", "gaussian", "gaussian", "full")
    assert shape(covariance="diag")[-1] == "diag"


def test_a_later_zero_among_prices_counts_as_missing():
    data = planted("lognormal")
    model = Mixture(method="em", random_state=0).fit(data)
    with pytest.warns(DataWarning, match="never saw: 1 cell of 'l1'"):
        found = model.predict_proba(data[:3].assign(l1=[0, 1, 2]))
    np.testing.assert_array_equal(found, model.predict_proba(data[:3].assign(l1=[np.nan, 1, 2])))


def test_zeros_among_prices_are_named():
    prices = np.r_[0, POPULATIONS["prices"][0](np.random.default_rng(0))]
    assert "Its zeros rule out the lognormal" in " ".join(inspect(prices).notes)


@doubtful
@pytest.mark.parametrize("kind", ["prices and temperatures", "sums of a scale"])
def test_correlation_is_never_taken_for_clusters(kind):
    values = np.random.default_rng(0).multivariate_normal(np.zeros(4), 0.6 + 0.4 * np.eye(4), 1000)
    if kind == "prices and temperatures":
        values[:, 0] = np.exp(values[:, 0])
    else:
        values = (11 + 3.5 * values).round().clip(0)
    model = Mixture(n_components="auto", method="em", random_state=0).fit(values)
    assert model.n_components_ == 1


def test_answers_leave_nothing_to_compare():
    assert Mixture(method="em", random_state=0).fit(planted("categorical")).shapes_.empty


@doubtful
def test_the_choice_costs_no_more_on_more_rows(monkeypatch):
    work, e_step = [], Dataset.e_step

    def counted(self, *arguments, **keywords):
        work.append(self.patterns.n_patterns)
        return e_step(self, *arguments, **keywords)

    monkeypatch.setattr(Dataset, "e_step", counted)
    model = Mixture(method="em", n_init=1, random_state=0).fit(planted("gaussian-full", 60_000))
    assert model.covariance_ == "full" and model.shapes_.dropped.any()
    assert sorted(set(work))[-2] <= 10_000


def test_a_run_shows_what_was_compared(train, capsys):
    planted("lognormal-tied").to_csv("prices.csv", index=False)
    summary = train("--data", "prices.csv", "-k", "auto", report=True)
    assert (summary["covariance"], summary["shapes"][0]["families"]) == ("tied", "lognormal")
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text("utf-8")
    for text in (printed, page):
        assert "lognormal, with the covariance tied" in text
    assert "BIC chose lognormal (covariance: tied)" in printed and "* chosen by BIC" in page
    assert "covariance of log with l0" in page and "figures/scatter.png" in summary["files"]
    assert len(pd.read_csv("out/compared_shapes.csv")) == len(summary["shapes"]) > 2
    again = train("--config", "out/config.yaml", out="again")
    assert again["fits"][0]["log_likelihood"] == summary["fits"][0]["log_likelihood"]
    named = train("--data", "prices.csv", "--covariance", "full", "--family", "gaussian", out="n")
    assert (named["covariance"], named["shapes"]) == ("full", [])
