"""Covariates and groups in one step, against the likelihood written out by hand."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from planted import CASES, mixture, planted
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO
from scipy import stats
from scipy.special import log_softmax, logsumexp, softmax
from studies import (
    ITEMS,
    derivative,
    fit,
    free_of,
    item_chances,
    item_log_likelihoods,
    regressors,
    row_log_likelihoods,
    scores_and_information,
    study,
)

from mixzoo import DataWarning, FitWarning, InputError, Mixture, compare, load, pyro_pair, select
from mixzoo.inference.algorithms.hamiltonian import Hamiltonian
from mixzoo.inference.execution.dataset import Dataset

FRAME, BOTH = study(), ["age", "party"]
MODEL = fit(FRAME, covariates=BOTH)
climbers = pytest.mark.parametrize("method", ["em", "svi"])


def test_the_fit_is_the_maximum_of_the_likelihood_and_its_errors_are_the_curvature():
    frame = study(900, k=3)
    model = fit(frame, 3, covariates=BOTH)
    free, rows, table = free_of(model), regressors(frame), model.coefficients_
    by_hand = row_log_likelihoods(free, frame, rows, 3)
    np.testing.assert_allclose(model.score_samples(frame), by_hand, atol=1e-9)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(by_hand.sum()), 24)
    scores, information = scores_and_information(free, frame, rows, k=3)
    covariance = np.linalg.inv(information)
    np.testing.assert_allclose(covariance @ scores.sum(0), 0, atol=1e-3)
    np.testing.assert_allclose(table["sd"], np.sqrt(covariance.diagonal()[18:]), rtol=0.005)
    np.testing.assert_allclose(table["odds_ratio"], np.exp(table["estimate"]))
    np.testing.assert_allclose(table["p_value"], 2 * stats.norm.sf(abs(table.estimate / table.sd)))
    of_age = [19, 22]
    wald = free[of_age] @ np.linalg.solve(covariance[np.ix_(of_age, of_age)], free[of_age])
    tests = model.wald_tests_.set_index(["variable", "comparison"])
    assert tuple(tests.loc[("age", "overall"), ["statistic", "df"]]) == (
        pytest.approx(wald, 0.01),
        2,
    )
    assert (np.diff(model.history_["log_likelihood"]) > -1e-6).all()


def test_the_sampler_draws_the_posterior_of_a_logistic_regression():
    """The clusters are certain, so a grid gives the exact answer. It is far from normal."""
    x, z = np.repeat([0.0, 1.0], [16, 8]), np.r_[[0] * 11, [1] * 5, [0] * 8]
    frame = pd.DataFrame({"n": 500 * z, "x": x})
    with pytest.warns(FitWarning, match="separation"):
        model = Mixture("poisson", method="mcmc", covariates="x", random_state=0).fit(frame)
    first, second = np.meshgrid(*[np.linspace(-16, 12, 500)] * 2)
    logits = first[..., None] + second[..., None] * (x - x.mean()) / x.std()
    log_density = (z * logits - np.logaddexp(0, logits)).sum(-1) - (first**2 + second**2) / 25
    chance, slope = softmax(log_density), second / x.std()
    mean = (chance * slope).sum()
    found = model.coefficients_.iloc[1]
    assert found["estimate"] == pytest.approx(mean, abs=0.3)
    assert found["sd"] == pytest.approx(np.sqrt((chance * (slope - mean) ** 2).sum()), rel=0.08)


@pytest.mark.parametrize("method", ["svi", "mcmc"])
def test_every_method_agrees_and_is_saved_whole(method, tmp_path):
    model, expected = fit(FRAME, method=method, covariates=BOTH), MODEL.coefficients_
    assert (abs(model.coefficients_.estimate - expected.estimate) < 0.25 * expected.sd).all()
    np.testing.assert_allclose(model.coefficients_.sd, expected.sd, rtol=0.1)
    np.testing.assert_allclose(model.weights_, MODEL.weights_, atol=0.005)
    np.testing.assert_allclose(model.parameters_.sd, MODEL.parameters_.sd, rtol=0.15)
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    for name in ("coefficients_", "wald_tests_", "membership_", "parameters_", "history_"):
        pd.testing.assert_frame_equal(getattr(opened, name), getattr(model, name))
    np.testing.assert_array_equal(opened.predict_proba(FRAME), model.predict_proba(FRAME))


def test_the_draws_reach_arviz_by_term():
    draws = MODEL.to_arviz()
    slope = draws.posterior["coefficient"].sel(against_0=1, term="age")
    assert float(slope.mean()) == pytest.approx(MODEL.coefficients_.estimate[1], abs=0.003)
    mean = draws.log_likelihood["x"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, MODEL.score_samples(FRAME), atol=0.15)


@pytest.mark.parametrize("family", CASES)
@climbers
def test_any_family_takes_covariates(family, method):
    frame = planted(family, gaps=0.05)
    plain = mixture(family, method="em", n_init=2).fit(frame)
    noise = np.random.default_rng(0).normal(size=len(frame))
    known = frame.assign(hint=plain.predict_proba(frame)[:, 1] + noise)
    model = mixture(family, method=method, covariates="hint", n_init=2).fit(known)
    assert model.n_parameters_ == plain.n_parameters_ + 1
    assert model.coefficients_["lower"][1] > 0
    assert model.log_likelihood_ > plain.log_likelihood_ + 5


@climbers
def test_units_and_the_reference_change_nothing(method):
    moved = FRAME.assign(age=1e9 + 36_500 * FRAME["age"])
    levels = {"levels": {"party": ["Left", "Centre"]}}
    one = fit(FRAME, method=method, covariates="age * party")
    other = fit(moved, method=method, covariates="age * party", data_options=levels)
    np.testing.assert_allclose(other.predict_proba(moved), one.predict_proba(FRAME), atol=2e-3)
    first, second = one.coefficients_.iloc[3], other.coefficients_.iloc[3]
    assert (first["term"], first["reference"]) == ("age:party=Left", "Centre")
    assert (second["term"], second["reference"]) == ("age:party=Centre", "Left")
    assert -36_500 * second["estimate"] == pytest.approx(first["estimate"], abs=1e-4)


def test_a_formula_gives_what_columns_made_by_hand_give():
    frame = FRAME.rename(columns={"age": "Age (years)"})
    by_hand = frame.assign(both=frame["Age (years)"] * (frame["party"] == "Left"))
    expected = fit(by_hand, covariates=["age (YEARS)", "party", "both"]).coefficients_
    found = fit(frame, covariates="`Age (years)` * party").coefficients_
    np.testing.assert_allclose(found[["estimate", "sd"]], expected[["estimate", "sd"]], rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": "agee"}, "no column 'agee'; did you mean 'age'"),
        ({"covariates": "open('made', 'w')"}, "functions are not run"),
        ({"covariates": "age + age**2"}, "add the square as a column"),
        ({"covariates": "age:age"}, "add the square as a column"),
        ({"covariates": "age *"}, "no formula"),
        ({"covariates": "party ~ age"}, "only join columns"),
        ({"covariates": "q1"}, "both an item and a covariate"),
        ({"group": "age"}, "past the limit of 200"),
        ({"covariates": "age", "membership": "stick_breaking"}, "relate them after"),
        ({"covariates": "age", "prior": {"weights": 2}}, "on coefficients"),
        ({"covariates": "age", "prior": {"coefficients": -1}}, "one positive number"),
        ({"prior": {"coefficients": 1}}, "needs covariates"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        fit(FRAME, **settings)


def test_a_tight_prior_shrinks_the_coefficients():
    model = fit(FRAME, method="svi", covariates=BOTH, prior={"coefficients": 0.01})
    assert abs(model.coefficients_["estimate"][1]) < 0.1 * abs(MODEL.coefficients_["estimate"][1])


@pytest.mark.parametrize("method", ["em", "svi"])
@pytest.mark.parametrize(
    ("column", "words"),
    [
        (np.where((FRAME.z == 0) & (FRAME.index % 3 == 0), "b", "a"), "No row with 'x=b' is in"),
        (10 * FRAME.z + FRAME.wt, "'x' separates components 0 and 1 perfectly"),
    ],
)
def test_separation_gives_a_finite_fit_and_plain_words(method, column, words):
    frame = FRAME.assign(x=column, **dict.fromkeys(ITEMS[:2], FRAME.z))
    with pytest.warns(FitWarning, match=words):
        model = fit(frame, method=method, covariates=["age", "x"])
    assert model.converged_
    assert np.isfinite(model.coefficients_.select_dtypes("number").iloc[:, :7]).all(axis=None)
    assert (model.predict(frame) == frame.z).mean() in (0, 1)


def test_collinear_covariates_are_named_and_change_nothing():
    frame = FRAME.assign(born=2020 - FRAME["age"], wave=3)
    with pytest.warns(FitWarning) as said:
        model = fit(frame, covariates=["age", "born", "party", "wave"])
    assert "'wave'" in str(said[0].message)
    assert "collinear: 'born' (with 'age')" in str(said[1].message)
    assert model.n_parameters_ == MODEL.n_parameters_
    estimates = model.coefficients_["estimate"]
    np.testing.assert_allclose(estimates.dropna(), MODEL.coefficients_["estimate"], atol=1e-4)


def test_an_outlying_covariate_is_named():
    with pytest.warns(FitWarning, match="'age' has an outlier, 4500"):
        fit(FRAME.assign(age=FRAME["age"].mask(FRAME.index == 7, 4500)), covariates=BOTH)


def test_rows_without_a_covariate_are_counted_and_assigned_by_the_overall_weights():
    gaps = FRAME.assign(age=FRAME["age"].mask(FRAME.index < 30))
    with pytest.warns(DataWarning, match="30 rows without 'age'"):
        model = fit(gaps, covariates=BOTH)
    assert model.log_likelihood_ == pytest.approx(fit(FRAME[30:], covariates=BOTH).log_likelihood_)
    assert model.bic(gaps) == pytest.approx(-2 * model.log_likelihood_ + 15 * np.log(570))
    log_joint = np.log(model.weights_) + item_log_likelihoods(gaps[:30], item_chances(model))
    np.testing.assert_allclose(model.predict_proba(gaps)[:30], softmax(log_joint, 1))
    np.testing.assert_array_equal(model.predict(gaps), model.predict_proba(gaps).argmax(1))


def test_new_rows_are_assigned_with_their_covariates():
    new = pd.DataFrame({item: [np.nan] * 3 for item in ITEMS})
    new = new.assign(party=["LEFT", "centre", "Green"], age=[20, 65, 40])
    with pytest.warns(DataWarning, match="1 cell of 'party'"):
        found = MODEL.predict_proba(new)[:, 1]
    odds = np.exp(np.array([[1, 20, 1], [1, 65, 0]]) @ MODEL.coefficients_["estimate"])
    np.testing.assert_allclose(found, [*(odds / (1 + odds)), MODEL.weights_[1]])
    with pytest.raises(InputError, match="no column 'age'"):
        MODEL.predict(FRAME[[*ITEMS, "party"]])


def test_membership_is_averaged_over_the_other_covariates():
    def chance(estimates):
        return softmax(
            regressors(FRAME.assign(party="Left")) @ np.c_[[0, 0, 0], estimates], 1
        ).mean(0)

    free = free_of(MODEL)
    covariance = np.linalg.inv(scores_and_information(free, FRAME, regressors(FRAME))[1])[12:, 12:]
    found, slope = MODEL.membership_.query("level == 'Left'"), derivative(chance, free[12:])
    np.testing.assert_allclose(found["estimate"], chance(free[12:]))
    np.testing.assert_allclose(
        found["sd"], np.sqrt(np.diag(slope @ covariance @ slope.T)), rtol=0.01
    )


@pytest.mark.parametrize("fast", [False, True])
def test_the_pyro_model_has_the_density_that_its_equations_give(fast):
    counts = np.arange(600) % 3 + 1
    model, _, rows = pyro_pair(
        FRAME, "bernoulli", columns=ITEMS, covariates="age", sample_weight=counts, fast=fast
    )
    coefficients, chances = np.array([[0.3, -0.4], [-0.1, 0.9]]), item_chances(MODEL)
    given = {"coefficients": coefficients, "bernoulli.probability": chances}
    fixed = poutine.condition(model, {name: torch.tensor(own) for name, own in given.items()})
    found = -TraceEnum_ELBO(max_plate_nesting=1).loss(fixed, lambda rows: None, rows)
    ages = FRAME["age"].repeat(counts)
    standard = np.c_[np.ones(600), (FRAME["age"] - ages.mean()) / ages.std(ddof=0)]
    log_joint = log_softmax(standard @ coefficients.T, 1) + item_log_likelihoods(FRAME, chances)
    log_prior = stats.norm.logpdf(coefficients, 0, 2.5).sum()
    assert found == pytest.approx(counts @ logsumexp(log_joint, 1) + log_prior)


def test_the_elbo_is_a_close_bound_on_that_of_stock_pyro():
    model = fit(FRAME, method="svi", covariates=BOTH)
    pair, rows = (model.pyro_model_, model.pyro_guide_), model.pyro_rows(FRAME)
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        many = TraceEnum_ELBO(400, max_plate_nesting=1, vectorize_particles=True)
        assert 0 < -many.loss(*pair, rows) - model.elbo_ < 3  # the bound costs up to C / 2
        svi = SVI(*pair, pyro.optim.Adam({"lr": 0.01}), TraceEnum_ELBO(max_plate_nesting=1))
        assert np.isfinite(svi.step(rows))
    assert (model.history_["elbo"].diff().dropna() > -1e-6).all()


@pytest.mark.parametrize("settings", [{"batch_size": 200}, {"optimizer": "adam", "n_steps": 300}])
def test_noisy_svi_ends_near_the_same_coefficients(settings):
    model, expected = (
        fit(FRAME, method="svi", covariates=BOTH, n_init=2, **settings),
        MODEL.coefficients_,
    )
    assert (abs(model.coefficients_.estimate - expected.estimate) < 1.5 * expected.sd).all()
    np.testing.assert_allclose(model.weights_, MODEL.weights_, atol=0.01)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_k_is_chosen_with_the_covariates():
    settings = {"columns": ITEMS, "covariates": BOTH, "methods": "em", "random_state": 0}
    table = select(FRAME, "1-3", bootstrap=9, folds=3, n_starts=2, **settings).table
    assert table["n_parameters"].tolist() == [6, 15, 24]
    assert table["log_likelihood"].is_monotonic_increasing
    assert (table["bic"].idxmin(), table["bootstrap_p"][2]) == (2, 0.1)
    assert table["bootstrap_p"][3] > 0.1
    assert -30 < table["held_out"][2] - table["log_likelihood"][2] < 0
    assert fit(FRAME, "auto", covariates=BOTH).log_likelihood_ == pytest.approx(
        MODEL.log_likelihood_
    )


def test_a_fit_with_covariates_is_compared_with_one_without():
    plain = fit(FRAME)
    same = (plain.predict(FRAME) == MODEL.predict(FRAME)).mean()
    assert compare(plain, MODEL, FRAME).agreement == pytest.approx(max(same, 1 - same))


def test_each_group_has_its_own_weights():
    model = fit(FRAME, group="party")
    means = pd.DataFrame(model.predict_proba(FRAME)).groupby(FRAME["party"]).mean()
    np.testing.assert_allclose(model.group_weights_["estimate"], means.to_numpy().ravel(), 1e-4)
    assert model.n_parameters_ == 14


@climbers
def test_invariance_compares_with_each_groups_own_fit(method, tmp_path):
    frame = study(1200)
    frame["q4"] = frame["q4"].mask((frame["party"] == "Left") & (frame.index % 2 == 0), 1)
    model = fit(frame, method=method, group="party", covariates="age" if method == "svi" else ())
    separate = sum(fit(own).log_likelihood_ for _, own in frame.groupby("party"))
    ratio = 2 * (separate - fit(frame, group="party").log_likelihood_)
    table = model.invariance_.table
    assert table["n_parameters"].tolist() == [14, 26]
    assert table["statistic"][1] == pytest.approx(ratio, abs=0.01)
    assert np.log(table["p_value"][1]) == pytest.approx(stats.chi2.logsf(ratio, 12), abs=0.01)
    assert table["bic"][1] == pytest.approx(-2 * separate + 26 * np.log(1200), abs=0.01)
    assert model.invariance_.items["item"][0] == "q4"
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").invariance_.table, table)


def test_an_item_that_one_group_was_not_asked_adds_no_degrees_of_freedom():
    frame = FRAME.assign(q0=FRAME["q0"].mask(FRAME["party"] == "Left"))
    assert fit(frame, group="party").invariance_.table["df"][1] == 10


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_tensor_is_made_on_the_default_device(method):
    settings = {"n_init": 2, "max_steps": 60, "group": "party", "covariates": "age"}
    settings |= {} if method == "mcmc" else {"weight": "wt", "psu": "psu"}
    expected = fit(FRAME, method=method, **settings).coefficients_
    with torch.device("meta"):
        model = fit(FRAME, method=method, **settings)
        pd.testing.assert_frame_equal(model.coefficients_, expected)
        assert len(model.invariance_.items) == len(model.predict(FRAME[:6]))
        assert model.parameters_["sd"].notna().all()


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_a_gpu_gives_the_same_coefficients(method):
    design = {} if method == "mcmc" else {"weight": "wt", "strata": "stratum", "psu": "psu"}
    on_cpu, on_gpu = (
        fit(FRAME, method=method, covariates=BOTH, device=device, **design).coefficients_
        for device in ("cpu", "cuda")
    )
    assert (abs(on_cpu.estimate - on_gpu.estimate) < 0.2 * on_cpu.sd).all()
    np.testing.assert_allclose(on_gpu.sd, on_cpu.sd, rtol=0.1)


def test_hamiltonian_moves_follow_the_slope_of_the_likelihood_with_covariates():
    fitted = MODEL.result_
    model, space = fitted.model, fitted.model.space
    data = Dataset(model.feature_map(fitted.patterns), fitted.patterns)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        at = space.flatten(fitted.parameters)
        draws = space.unflatten(at + 0.01 * torch.randn(200, len(at), dtype=at.dtype))
        # Only the true slope keeps the energy along a short path, so that every move is accepted.
        assert Hamiltonian(model, data, draws).step(draws, step_size=0.1).acceptance > 0.998


def test_a_reference_group_that_lacks_a_cluster_is_named():
    certain = FRAME.assign(q0=FRAME.z, q1=FRAME.z, area=np.where(FRAME.index == 0, "a", "b"))
    with pytest.warns(FitWarning, match="No row with 'area=a'"):
        fit(certain, group="area")


def test_codes_are_levels_or_get_a_note_and_no_answer_is_no_reference():
    smokes = np.resize(["Yes", "No", "Don't know"], 600)
    frame = FRAME.assign(race=FRAME.psu + 1, cell=FRAME.stratum + 1, smokes=smokes)
    with pytest.warns(DataWarning, match="few whole numbers as an amount: 'cell'\\."):
        table = fit(frame, covariates=["race", "cell", "smokes"]).coefficients_
    assert table["term"].tolist()[1:5] == ["race=2", "race=3", "race=4", "cell"]
    assert set(table["reference"][5:]) == {"No"}
