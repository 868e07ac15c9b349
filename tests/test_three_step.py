"""``relate``, against the corrections and their influence written out by hand."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from studies import (
    ITEMS,
    between_units,
    derivative,
    fit,
    free_of,
    item_log_likelihoods,
    regressors,
    scores_and_information,
    study,
)

from mixzoo import FitWarning, InputError, load, relate, report

FRAME, BOTH = study(1000, k=3), ["age", "party"]
MODEL = fit(FRAME, 3)
MEMBERS = MODEL.predict_proba(FRAME)
ASSIGNED = MEMBERS.argmax(1)
ERRORS = MEMBERS.T @ np.eye(3)[ASSIGNED] / MEMBERS.sum(0)[:, None]


def among(log_likelihoods, weights):
    """Memberships [N, K] under the shares that suit the rows with these weights best."""
    shares, likelihoods = np.full(3, 1 / 3), softmax(log_likelihoods, 1)
    for _ in range(60):
        shares = shares * (weights / (likelihoods @ shares) @ likelihoods) / weights.sum()
    return likelihoods * shares / (likelihoods @ shares)[:, None]


@pytest.mark.parametrize("design", [{}, {"weight": "wt", "strata": "stratum", "psu": "psu"}])
def test_bch_means_and_their_errors_follow_all_three_steps(design):
    """The influence of a row is the derivative of the whole procedure by its weight."""
    model = fit(FRAME, 3, **design)
    weights = (FRAME["wt"] / FRAME["wt"].mean()).to_numpy() if design else np.ones(1000)
    free, ones, assigned = free_of(model), np.ones((1000, 1)), np.eye(3)[model.predict(FRAME)]
    scores, information = scores_and_information(free, FRAME, ones, weights, k=3)
    on_fit = scores @ np.linalg.inv(information)

    has_it = (FRAME["age"] > 35).to_numpy()
    frame = FRAME.assign(income=FRAME["income"].where(has_it))

    def means(changed):
        at = free + (changed - weights) @ on_fit
        changed, chances = changed * has_it, expit(at[:18].reshape(3, 6))
        members = among(item_log_likelihoods(FRAME, chances), changed) * changed[:, None]
        errors = members.T @ assigned / members.sum(0)[:, None]
        corrected = assigned @ np.linalg.inv(errors) * changed[:, None]
        return FRAME["income"].to_numpy() @ corrected / corrected.sum(0)

    influence = derivative(means, weights, 1e-3).T * weights[:, None]
    units = (FRAME["stratum"], FRAME["psu"]) if design else (np.zeros(1000), FRAME.index)
    covariance, found = between_units(influence, *units), relate(model, frame, outcomes="income")
    np.testing.assert_allclose(found.outcomes["estimate"], means(weights), rtol=1e-5)
    np.testing.assert_allclose(found.outcomes["sd"], np.sqrt(covariance.diagonal()), rtol=0.02)
    pair = np.array([0, 1, -1])
    wald = (pair @ means(weights)) ** 2 / (pair @ covariance @ pair)
    tests = found.tests.set_index("comparison")
    assert tests["statistic"]["1 vs 2"] == pytest.approx(wald, rel=0.04)
    assert tests["df"].tolist() == [2, 1, 1, 1]


@pytest.mark.parametrize("correction", ["ml", "bch", "none"])
def test_coefficients_are_the_maximum_of_the_third_step(correction):
    rows = regressors(FRAME) / [1, 50, 1]

    def loss(free):
        log_chances = log_softmax(rows @ np.r_[0, 0, 0, free].reshape(3, 3).T, 1)
        if correction == "ml":
            return -np.log((np.exp(log_chances) * ERRORS.T[ASSIGNED]).sum(1)).sum()
        weights = np.linalg.inv(ERRORS) if correction == "bch" else np.eye(3)
        return -(weights[ASSIGNED] * log_chances).sum()

    found = relate(MODEL, FRAME, BOTH, correction=correction)
    expected = minimize(loss, np.zeros(6), jac="3-point").x
    np.testing.assert_allclose(
        found.coefficients["estimate"] * ([1, 50, 1] * 2), expected, atol=1e-3
    )
    np.testing.assert_allclose(found.errors, ERRORS, atol=1e-5)


def test_ml_means_are_the_maximum_of_a_normal_mixture():
    def loss(free):
        density = stats.norm.pdf(FRAME[["income"]], free[:3], free[3]) * softmax([0, *free[4:]])
        return -np.log((density * ERRORS.T[ASSIGNED]).sum(1)).sum()

    found = relate(MODEL, FRAME, outcomes="income", correction="ml").outcomes
    expected = minimize(loss, [40, 40, 40, 10, 0, 0], jac="3-point").x[:3]
    np.testing.assert_allclose(found["estimate"], expected, atol=0.005)


def test_without_a_correction_means_are_those_of_the_assigned_rows():
    found = relate(MODEL, FRAME, outcomes=["income", "voted"], correction="none").outcomes
    by_cluster = FRAME.assign(voted=FRAME["voted"] == "yes").groupby(ASSIGNED)[["income", "voted"]]
    np.testing.assert_allclose(found["estimate"], by_cluster.mean().T.stack())
    np.testing.assert_allclose(found["sd"], by_cluster.sem().T.stack(), rtol=0.01)
    assert found["level"].tolist()[3:] == ["yes"] * 3


def test_the_defaults_are_ml_for_covariates_and_bch_for_outcomes_and_the_fit_stays():
    before = MODEL.parameters_at()
    found = relate(MODEL, FRAME, BOTH, "income")
    by_ml, by_bch = (relate(MODEL, FRAME, BOTH, "income", correction=c) for c in ("ML", "bch"))
    pd.testing.assert_frame_equal(found.coefficients, by_ml.coefficients)
    pd.testing.assert_frame_equal(found.outcomes, by_bch.outcomes)
    pd.testing.assert_frame_equal(MODEL.parameters_at(), before)


def test_each_outcome_uses_the_rows_that_have_it():
    frame = FRAME.assign(income=FRAME["income"].mask(FRAME.index % 4 == 0))
    found = relate(MODEL, frame, outcomes=["income", "voted"]).outcomes
    of_those = relate(MODEL, frame.dropna(), outcomes="income").outcomes
    of_all = relate(MODEL, FRAME, outcomes="voted").outcomes
    np.testing.assert_allclose(found["estimate"], [*of_those["estimate"], *of_all["estimate"]])
    assert found["n_rows"].tolist() == [750] * 3 + [1000] * 3
    with pytest.warns(FitWarning, match="leave out 250 rows"):
        relate(MODEL, frame, covariates="income")


@pytest.mark.parametrize("case", ["broke off", "subpopulation"])
def test_rows_that_are_unlike_the_rest_bias_nothing(case):
    frame = study(40_000, seed=2)
    frame[ITEMS[3:]] = frame[ITEMS[3:]].mask(frame.index.to_series() % 10 > 0, axis=0)
    if case == "broke off":
        frame.loc[:16_000, [*ITEMS[1:], "income"]] = np.nan
    model = fit(frame, n_init=4)
    rows = frame if case == "broke off" else frame[frame["age"] > 62]
    found = relate(model, rows, outcomes="income").outcomes.sort_values("estimate")
    assert (abs(found["estimate"] - [30, 40]) < 2.5 * found["sd"]).all()


def test_rows_without_any_item_change_no_estimate():
    blank = FRAME[:300].assign(age=90, income=0, **dict.fromkeys(ITEMS, np.nan))
    with pytest.warns(FitWarning, match="leave out 300 rows"):
        found = relate(MODEL, pd.concat([FRAME, blank]), BOTH, "income")
    expected = relate(MODEL, FRAME, BOTH, "income")
    for name in ("coefficients", "outcomes"):
        np.testing.assert_allclose(
            getattr(found, name).estimate, getattr(expected, name).estimate, 1e-4
        )


def test_an_answer_that_no_member_gave_has_an_interval_and_a_warning():
    rare = np.isin(FRAME.index, np.flatnonzero(ASSIGNED == 0)[:2])
    with pytest.warns(FitWarning, match="too rare"):
        found = relate(MODEL, FRAME.assign(rare=rare), outcomes="rare").outcomes
    none_of_n = stats.binomtest(0, (ASSIGNED == 1).sum()).proportion_ci(method="wilson")
    assert found["upper"][1] == pytest.approx(none_of_n.high, rel=1e-4)


def test_a_yes_or_no_covariate_is_shown_for_its_whole_step():
    frame = FRAME.assign(sex=1 + FRAME.index % 2, share=FRAME["age"] / 100)
    steps = relate(MODEL, frame, ["sex", "share"]).coefficients["step"]
    assert steps[1:3].tolist() == [1, 0.1]


def test_shares_of_many_levels_stay_between_0_and_1():
    pet = np.where(ASSIGNED == 2, "fish", np.where(FRAME.index % 2, "cat", "dog"))
    found = relate(MODEL, FRAME.assign(pet=pet), outcomes="pet")
    assert found.outcomes[["estimate", "lower", "upper"]].stack().between(0, 1).all()
    np.testing.assert_allclose(found.outcomes.groupby("component")["estimate"].sum(), 1)
    assert found.tests["df"][0] == 4


def test_rows_that_did_not_make_the_fit_and_saved_models_are_related_too(tmp_path):
    MODEL.save(tmp_path / "model")
    opened, later = load(tmp_path / "model"), study(4000, k=3, seed=1)
    own = relate(MODEL, FRAME, BOTH, "income")
    pd.testing.assert_frame_equal(relate(opened, FRAME, BOTH, "income").outcomes, own.outcomes)
    found = relate(opened, later, outcomes="income").outcomes
    truth = np.array([40, 30, 50])[pd.crosstab(ASSIGNED, FRAME.z).to_numpy().argmax(1)]
    assert (abs(found["estimate"] - truth) < 3 * found["sd"]).all()
    # Four times the rows would halve the errors, but for those of the fit itself.
    assert (found["sd"] / own.outcomes["sd"]).between(0.55, 1.1).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"k": 3, "method": "svi"},
        {"k": 3, "covariates": "age"},
        {"k": 6, "method": "svi", "membership": "stick_breaking"},
    ],
)
def test_any_fit_can_be_related(settings):
    found = relate(fit(FRAME, **settings), FRAME, outcomes="income").outcomes
    expected = relate(MODEL, FRAME, outcomes="income").outcomes
    np.testing.assert_allclose(sorted(found["estimate"]), sorted(expected["estimate"]), atol=0.6)


def test_one_cluster_has_the_overall_mean():
    found = relate(fit(FRAME, 1), FRAME, BOTH, "income")
    expected = FRAME["income"].agg(["mean", "sem"])
    np.testing.assert_allclose(found.outcomes[["estimate", "sd"]].iloc[0], expected)
    assert len(found.coefficients) == len(found.tests) == 0


def test_separation_is_named_and_gets_no_false_certainty():
    frame = FRAME.assign(club=np.where((ASSIGNED == 0) & (FRAME.index % 5 == 0), "yes", "no"))
    with pytest.warns(FitWarning, match="No row with 'club=yes'"):
        found = relate(MODEL, frame, "club").coefficients.query("term != 'intercept'")
    assert (found["estimate"].between(-30, -5) & (found["p_value"] > 0.05)).all()


@pytest.mark.parametrize(
    ("frame", "asked", "message"),
    [
        (FRAME, {}, "needs covariates, outcomes or both"),
        (FRAME, {"outcomes": "incme"}, "did you mean 'income'"),
        (FRAME, {"outcomes": "q1"}, "both an item and an outcome"),
        (FRAME, {"outcomes": "income", "correction": "bcd"}, "'bch'"),
        (FRAME.assign(income=np.nan), {"outcomes": "income"}, "'income' is empty"),
        (FRAME.assign(y=FRAME.income.where(ASSIGNED > 0)), {"outcomes": "y"}, "to component 0"),
        (FRAME[ASSIGNED < 2], {"outcomes": "income"}, "assigned to component 2"),
        (FRAME.assign(y=3.7), {"outcomes": "y"}, "the same in every row"),
        (FRAME.assign(y=pd.to_timedelta(FRAME.psu, "D")), {"outcomes": "y"}, "dates or times"),
    ],
)
def test_mistakes_are_named(frame, asked, message):
    with pytest.raises(InputError, match=message):
        relate(MODEL, frame, **asked)


def test_no_tensor_is_made_on_the_default_device():
    expected = relate(MODEL, FRAME, BOTH, ["income", "voted"], correction="ml")
    with torch.device("meta"):
        found = relate(MODEL, FRAME, BOTH, ["income", "voted"], correction="ml")
    pd.testing.assert_frame_equal(found.tests, expected.tests)


def test_the_figures_draw_the_tables():
    found = relate(MODEL, FRAME.assign(cents=FRAME["age"] * 1e4), ["cents", "party"], "income")
    ax, slopes = report.plot_odds_ratios(found), found.coefficients["estimate"]
    labels = [own.get_text() for own in ax.get_yticklabels()]
    assert labels == ["cents, per 100,000", "party=Left (against Centre)"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.exp(slopes[1:3] * [1e5, 1]))
    curves = [line.get_ydata() for line in report.plot_membership(found, covariate="cents").lines]
    np.testing.assert_allclose(np.sum(curves, axis=0), 1)
    dots = [line.get_xdata()[0] for line in report.plot_outcomes(found).lines]
    np.testing.assert_allclose(dots, found.outcomes["estimate"])
    with pytest.raises(InputError, match="needs covariates"):
        report.plot_odds_ratios(MODEL)
