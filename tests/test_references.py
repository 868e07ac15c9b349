"""Published values, and those of poLCA and Mplus."""

import numpy as np
import pandas as pd
import pytest

from mixzoo import FitWarning, HiddenMarkov, Mixture, relate, select

LATENT_CLASSES = [
    ("carcinoma", 2, -317.2568, 15, 706.074, 62.365, 92.648),
    ("carcinoma", 3, -293.7050, 23, 697.136, 15.262, 20.503),
    ("values", 2, -504.4677, 9, 1057.313, 2.720, 2.720),
    ("cheating", 2, -440.0271, 9, 931.941, 7.764, 8.323),
    ("gss82", 1, -2872.2296, 6, 5787.010, 257.260, 368.666),
    ("gss82", 2, -2783.2680, 13, 5658.729, 79.337, 93.253),
    ("gss82", 3, -2754.5454, 20, 5650.926, 21.892, 23.532),
    ("gss82", 4, -2746.6208, 27, 5684.719, 6.043, 5.113),
    ("bfi", 5, -104458.0267, 629, 213908.662, None, None),
]
BRIDGE = {"columns": ["Brooklyn Bridge"], "rounding": "floor"}


@pytest.mark.parametrize(("name", "k", "best", "size", "bic", "g2", "x2"), LATENT_CLASSES)
def test_latent_classes(survey, name, k, best, size, bic, g2, x2):
    data = survey(name)
    model = Mixture("categorical", k, method="em", random_state=0).fit(data)
    assert model.log_likelihood_ == pytest.approx(best, abs=5e-5)
    assert model.n_parameters_ == size
    goodness = model.checks_.goodness
    assert (model.bic(data), goodness.g2, goodness.x2) == pytest.approx((bic, g2, x2), abs=5e-4)


@pytest.mark.filterwarnings("ignore:.*overdispersed")
@pytest.mark.parametrize(
    ("name", "family", "settings", "k", "best", "size"),
    [
        ("dmft", "zero_inflated_poisson", {"columns": ["End"]}, 1, -1425.7208, 2),
        ("dmft", "zero_inflated_poisson", {"columns": ["Begin", "End"]}, 2, -3019.1804, 9),
        ("seizure", "poisson", {"columns": ["Seizures"], "exposure": "Hours"}, 2, -700.0988, 3),
        ("seizure", "poisson", {"columns": ["Seizures"], "exposure": "Hours"}, 3, -528.2307, 5),
        ("betablocker", "binomial", {"columns": ["Deaths"], "trials": "Total"}, 2, -193.3506, 3),
        ("betablocker", "binomial", {"columns": ["Deaths"], "trials": "Total"}, 3, -174.4105, 5),
        ("bfi_response_counts", "multinomial", {}, 3, -30192.7533, 17),
        ("faithful", "gaussian", {"covariance": "full"}, 2, -1130.2640, 11),
        ("faithful", "gaussian", {"covariance": "tied"}, 2, -1140.1868, 8),
        ("faithful", "gaussian", {"covariance": "diag"}, 2, -1147.8064, 9),
        ("faithful", "gaussian", {"covariance": "tied_diag"}, 2, -1157.6800, 7),
    ],
)
def test_the_families_of_amounts(shared, name, family, settings, k, best, size):
    model = Mixture(family, k, method="em", random_state=0, **settings)
    model.fit(shared / "tables" / f"{name}.csv")
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(best, abs=1e-4), size)


def test_mplus_at_one_class(survey):
    selection = select(survey("gss82"), [1], methods="em")
    assert selection.table.sabic[1] == pytest.approx(5767.951, abs=5e-4)
    assert selection.best.checks_.goodness.df == 29


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("name", ["gss82", "carcinoma"])
def test_bic_picks_three(survey, name):
    assert select(survey(name), "1-4", methods="svi", random_state=0).n_components == 3


def test_death_notices():
    days = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    model = Mixture("poisson", method="em", random_state=0).fit(np.arange(10), sample_weight=days)
    assert model.log_likelihood_ == pytest.approx(-1989.9459, abs=5e-5)
    assert model.weights_[1] == pytest.approx(0.359885, abs=5e-6)
    assert model.parameters_.estimate[[1, 3]].tolist() == pytest.approx([2.6634, 1.2561], abs=5e-5)


@pytest.mark.parametrize(("name", "gibbs_sd"), [("values", 0.060), ("gss82", 0.037)])
def test_svi_is_steady_and_honest(survey, name, gibbs_sd):
    models = [Mixture("categorical", n_init=1, random_state=s).fit(survey(name)) for s in range(5)]
    assert np.ptp([model.weights_[0] for model in models]) < 0.005
    em = Mixture("categorical", method="em", random_state=0).fit(survey(name))
    for model in (models[0], em):
        assert model.parameters_.sd[0] == pytest.approx(gibbs_sd, rel=0.25)


@pytest.mark.parametrize(
    ("name", "mean", "sd"), [("values", 0.690, 0.060), ("gss82", 0.798, 0.037)]
)
def test_the_sampler_meets_a_long_run(survey, name, mean, sd):
    table = Mixture("categorical", method="mcmc", random_state=0).fit(survey(name)).parameters_
    assert (table.estimate[0], table.sd[0]) == pytest.approx((mean, sd), abs=0.004)


@pytest.mark.filterwarnings("ignore:The best optimum")
def test_the_default_search_tells_close_optima_apart(survey):
    """One start in six finds it, and most of the others end within three nats."""
    fits = [Mixture("categorical", 5, method="em", random_state=seed) for seed in range(12)]
    found = [model.fit(survey("bfi")).log_likelihood_ > -104458.04 for model in fits]
    assert sum(found) >= 11
    assert all(model.result_.n_starts >= 24 for model in fits)


def test_mnist(train, tmp_path):
    summary = train("--config", "bernoulli_mnist.yaml")
    svi, em = summary["fits"]
    assert summary["n_rows"] == 17_931
    assert min(svi["accuracy"], em["accuracy"]) >= 0.90
    assert em["log_likelihood"] / 17_931 >= -185.11
    assert svi["log_likelihood"] / 17_931 >= -185.15
    assert svi["elbo"] >= -3_333_620
    assert svi["weight_concentration"] == pytest.approx([6244, 5977, 5713], abs=5)
    assert summary["warnings"] == []
    assert pd.read_csv("out/parameters.csv").sd.isna().all()


def test_the_bundled_images_are_the_originals(shared):
    from mixzoo.data import load_mnist
    from mixzoo.data.readers.images import read_idx

    pixels, digits = load_mnist()
    originals = read_idx(shared / "mnist" / "train-images-idx3-ubyte.gz")
    assert (pixels == (originals.reshape(-1, 784) >= 128)).all()
    assert (digits == read_idx(shared / "mnist" / "train-labels-idx1-ubyte.gz")).all()


@pytest.fixture(scope="module")
def bridges(shared):
    from mixzoo.data.encoding import numbers_of
    from mixzoo.data.source import Source

    source = Source(shared / "east_river_bikes_2016.zip")
    names = [f"{name} Bridge" for name in ("Brooklyn", "Manhattan", "Williamsburg", "Queensboro")]
    months = [[numbers_of(sheet, name) for name in names] for sheet in source.sheets()]
    return np.floor(np.hstack(months).T)


def test_the_bridge_sums(bridges):
    assert len(bridges) == 214
    assert bridges.sum(axis=0).tolist() == [648_549, 1_081_178, 1_318_427, 920_355]


@pytest.mark.parametrize(
    ("k", "best"), [(1, -49212.100), (2, -20614.831), (3, -12199.128), (4, -8345.494)]
)
def test_the_bridge_under_poisson(bridges, k, best):
    with pytest.warns(FitWarning, match="overdispersed.*negative_binomial"):
        model = Mixture("poisson", k, method="em", random_state=0).fit(bridges[:, 0])
    assert model.log_likelihood_ >= best - 0.01


@pytest.mark.filterwarnings("ignore:The best optimum")
@pytest.mark.parametrize(("k", "best"), [(1, -1819.765), (2, -1795.604), (3, -1790.790)])
def test_the_bridge_under_negative_binomial(bridges, k, best):
    model = Mixture("negative_binomial", k, method="em", random_state=0).fit(bridges[:, 0])
    assert model.log_likelihood_ >= best - 0.01


CLASSROOM = {
    2: ([0.235995, 0.764005], [25.0570, 57.7414], -1049.7920),
    3: ([0.168198, 0.498674, 0.333128], [21.5115, 47.3900, 68.3752], -986.8783),
    4: ([0.063173, 0.225422, 0.665597, 0.045809], [12.2678, 32.4470, 56.5122, 94.4015], -931.8576),
}


@pytest.mark.parametrize("k", CLASSROOM)
def test_the_classroom_recipe(train, shared, k):
    data = shared / "east_river_bikes_2016.zip"
    (fit,) = train("--config", "poisson_bikes_classroom", "--data", data, "-k", k)["fits"]
    estimates = pd.read_csv("out/parameters.csv").estimate.to_numpy().reshape(k, 2)
    weights, rates = estimates[estimates[:, 1].argsort()].T
    assert (weights.round(6).tolist(), rates.round(4).tolist()) == CLASSROOM[k][:2]
    assert round(fit["log_likelihood"], 4) == CLASSROOM[k][2]


@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")
def test_cheating_on_gpa_is_as_in_polca(shared):
    frame = pd.read_csv(shared / "surveys" / "cheating.csv")
    model = Mixture(method="em", covariates="GPA", random_state=0).fit(frame)
    assert (model.result_.n_rows, model.n_parameters_) == (315, 10)
    assert model.log_likelihood_ == pytest.approx(-429.6384, abs=0.001)
    np.testing.assert_allclose(model.coefficients_["estimate"], [0.1134, -0.8425], atol=0.001)
    np.testing.assert_allclose(model.coefficients_["sd"], [0.5237, 0.2686], rtol=0.01)


def test_bfi_on_age_and_gender(shared):
    frame = pd.read_csv(shared / "surveys" / "bfi.csv").drop(columns="education")
    model = Mixture("categorical", 4, method="em", covariates=["age", "gender"], random_state=0)
    assert model.fit(frame).n_parameters_ == 509
    assert model.log_likelihood_ > -105278.20


def test_three_steps_are_as_in_stepmix(shared):
    items = [f"{scale}{number}" for scale in "AC" for number in range(1, 6)]
    frame = pd.read_csv(shared / "surveys" / "bfi.csv").dropna(subset=items)
    model = Mixture("categorical", 3, method="em", columns=items, random_state=0).fit(frame)
    assert model.log_likelihood_ == pytest.approx(-38931.4274, abs=0.001)
    for correction, means, slopes in (
        ("none", [28.4058, 26.8730, 30.9571], [-0.6356, 0.0866]),
        ("bch", [28.3231, 26.6159, 31.2722], [-0.7762, 0.0483]),
        ("ml", [28.2545, 26.6234, 31.3510], [-0.7762, 0.0483]),
    ):
        found = relate(model, frame, "gender", "age", correction=correction)
        np.testing.assert_allclose(found.outcomes["estimate"], means, atol=0.001)
        np.testing.assert_allclose(found.coefficients["estimate"][1::2], slopes, atol=0.001)
    model.set_params(covariates="gender").fit(frame)
    assert model.log_likelihood_ == pytest.approx(-38891.3816, abs=0.001)
    np.testing.assert_allclose(model.coefficients_["estimate"][1::2], [-0.8529, 0.124], atol=0.001)


@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")
@pytest.mark.parametrize(
    ("design", "sds"),
    [
        ({"strata": "stratum", "psu": "psu"}, [0.01628, 0.00660, 0.00720, 0.02431, 0.02618]),
        ({}, [0.01365, 0.00620, 0.00792, 0.02090, 0.02761]),
    ],
)
def test_nhanes_has_the_errors_of_rs_survey_package(shared, design, sds):
    model = Mixture(method="em", weight="weight", random_state=0, **design)
    table = model.fit(shared / "tables" / "nhanes_health.csv").parameters_
    assert model.log_likelihood_ == pytest.approx(-15746.6819, abs=0.001)
    assert model.weights_[1] == pytest.approx(0.23005, abs=1e-4)
    of_items = table[table["column"].isin(["poor_health", "depressed"])]["sd"]
    np.testing.assert_allclose([table["sd"][0], *of_items], sds, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "k", "best", "size"),
    [
        ("earthquakes", 2, -341.8787, 5),
        ("earthquakes", 3, -328.5275, 11),
        ("marijuana", 2, -697.6976, 7),
        ("marijuana", 3, -658.5924, 14),
    ],
)
def test_hidden_markov_models(shared, name, k, best, size):
    """From hmmlearn and LMest."""
    keys = {"family": "categorical", "id": "id", "time": "wave"}
    keys = keys if name == "marijuana" else {"family": "poisson", "time": "year"}
    model = HiddenMarkov(n_components=k, method="em", random_state=0, **keys)
    model.fit(shared / "tables" / f"{name}.csv")
    assert (model.log_likelihood_, model.n_parameters_) == pytest.approx((best, size), abs=1e-4)
    if (name, k) == ("marijuana", 2):
        stays = model.dynamics_.transitions[::3]
        assert [model.initial_[0], *stays.estimate] == pytest.approx(
            [0.9466, 0.8774, 0.9681], abs=1e-4
        )
        assert list(stays.sd) == pytest.approx([0.0157, 0.0316], rel=0.1)
