"""Sampling weights, strata and units, against the textbook sandwich."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import (
    ITEMS,
    between_units,
    fit,
    free_of,
    regressors,
    row_log_likelihoods,
    scores_and_information,
    study,
)

from mixzoo import DataWarning, FitWarning, InputError, load, relate, select
from mixzoo.analysis.uncertainty import sandwich

FRAME, BOTH = study(), ["age", "party"]
DESIGN = {"weight": "wt", "strata": "stratum", "psu": "psu"}
MODEL = fit(FRAME, covariates=BOTH, **DESIGN)


def sandwich_sds(model, frame, strata, units):
    weights = (frame["wt"] / frame["wt"][frame["wt"] > 0].mean()).to_numpy()
    free, rows = free_of(model), regressors(frame)
    assert model.log_likelihood_ == pytest.approx(weights @ row_log_likelihoods(free, frame, rows))
    scores, information = scores_and_information(free, frame, rows, weights)
    influence = weights[:, None] * scores @ np.linalg.inv(information)
    np.testing.assert_allclose(influence.sum(0), 0, atol=1e-3)
    return np.sqrt(between_units(influence, strata, units).diagonal()[12:])


@pytest.mark.parametrize(
    ("given", "df"),
    [(DESIGN, 15), ({"weight": "wt"}, 599), ({"weight": "wt", "strata": "stratum"}, 595)],
)
def test_errors_are_the_sandwich_of_the_design(given, df):
    model = fit(FRAME, covariates=BOTH, **given)
    strata = FRAME["stratum"] * ("strata" in given)
    expected = sandwich_sds(model, FRAME, strata, FRAME["psu"] if "psu" in given else FRAME.index)
    table = model.coefficients_
    np.testing.assert_allclose(table["sd"], expected, rtol=0.003)
    np.testing.assert_allclose(
        table["upper"] - table["estimate"], stats.t.ppf(0.975, df) * table.sd
    )
    assert model.wald_tests_["p_value"][0] == pytest.approx(table["p_value"][1])


def test_units_are_added_up_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(sandwich, "_HELD", 60)
    monkeypatch.setattr(sandwich, "_NUMBERS", 1)
    pd.testing.assert_frame_equal(
        fit(FRAME, covariates=BOTH, **DESIGN).coefficients_, MODEL.coefficients_
    )


@pytest.mark.parametrize("method", ["em", "svi"])
def test_the_scale_of_the_weights_and_the_order_of_the_rows_change_nothing(method):
    other = FRAME.assign(wt=100 * FRAME["wt"], stratum="S" + FRAME["stratum"].astype(str))[::-1]
    one, two = (fit(own, method=method, covariates=BOTH, **DESIGN) for own in (FRAME, other))
    for name in ("coefficients_", "parameters_"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(two, name), rtol=1e-6)
    assert two.bic(other) == pytest.approx(-2 * one.log_likelihood_ + 15 * np.log(600))
    found = (relate(m, own, outcomes="income").outcomes for m, own in ((one, FRAME), (two, other)))
    pd.testing.assert_frame_equal(*found, rtol=1e-6)


@pytest.mark.parametrize("given", [DESIGN, {"weight": "wt"}])
def test_a_frequency_is_that_many_rows_with_that_weight(given):
    counts = np.arange(600) % 3
    frame = FRAME.assign(n=counts)
    expected = fit(frame.loc[frame.index.repeat(counts)], covariates=BOTH, **given).coefficients_
    found = fit(frame, covariates=BOTH, data_options={"frequency": "n"}, **given).coefficients_
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


@pytest.mark.parametrize("blank", [0, np.nan])
def test_rows_without_a_weight_leave_the_fit_but_not_the_design(blank):
    outside = (FRAME["psu"] == 0) & (FRAME["stratum"] < 2)
    with pytest.warns(DataWarning, match="60 rows with no weight"):
        model = fit(FRAME.assign(wt=FRAME["wt"].mask(outside, blank)), covariates=BOTH, **DESIGN)
    zeros = FRAME.assign(wt=FRAME["wt"].mask(outside, 0))
    expected = sandwich_sds(model, zeros, FRAME["stratum"], FRAME["psu"])
    np.testing.assert_allclose(model.coefficients_["sd"], expected, rtol=0.003)
    assert model.result_.design_df == 13
    assert (model.result_.n_rows, len(model.predict(FRAME.drop(columns="wt")))) == (540, 600)


def test_a_stratum_with_one_unit_is_named_and_compared_with_the_whole_sample():
    frame = FRAME.assign(psu=FRAME["psu"].mask(FRAME["stratum"] == 3, 1))
    with pytest.warns(DataWarning, match="A stratum with one unit.*'3'"):
        model = fit(frame, covariates=BOTH, **DESIGN)
    expected = sandwich_sds(model, frame, frame["stratum"], frame["psu"])
    np.testing.assert_allclose(model.coefficients_["sd"], expected, rtol=0.003)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("wt", -1, "column 'wt': '-1' is not a sampling weight"),
        ("wt", np.inf, "is not a sampling weight"),
        ("wt", "heavy", "'heavy' is not a sampling weight"),
        ("stratum", np.nan, "column 'stratum'.* is missing"),
        ("psu", np.nan, "column 'psu'.* is missing"),
    ],
)
def test_a_bad_cell_of_the_design_is_refused_at_its_address(column, value, message):
    cells = FRAME[column].astype(object if isinstance(value, str) else float)
    with pytest.raises(InputError, match=f"row 5, .*{message}"):
        fit(FRAME.assign(**{column: cells.mask(FRAME.index == 5, value)}), **DESIGN)


def test_a_design_with_nothing_to_measure_is_refused():
    with pytest.raises(InputError, match="each has a weight of 0"):
        fit(FRAME.assign(wt=0), **DESIGN)
    with pytest.raises(InputError, match="single sampling unit"):
        fit(FRAME.assign(psu=1), psu="psu")


def test_missing_codes_of_the_answers_are_no_missing_weights_or_units():
    frame = FRAME.assign(wt=np.where(FRAME["wt"] > 2, 99, 50), psu=FRAME["psu"] + 98)
    assert (
        fit(frame, missing=[99], **DESIGN).log_likelihood_ == fit(frame, **DESIGN).log_likelihood_
    )


def test_what_a_design_makes_invalid_is_withheld_with_the_reason():
    with pytest.warns(FitWarning, match="bootstrap test is withheld.*not") as said:
        choice = select(
            FRAME, "1-3", columns=ITEMS, methods="em", bootstrap=19, random_state=0, **DESIGN
        )
    assert (choice.n_components, "bootstrap_p" in choice.table, len(said) > 0) == (2, False, True)
    goodness = choice.best.checks_.goodness
    assert (goodness.g2, "sampling design" in goodness.withheld) == (None, True)
    with pytest.raises(InputError, match="independent rows"):
        _ = choice.best.checks_.predictive
    with pytest.raises(InputError, match="pseudo-likelihood"):
        fit(FRAME, method="mcmc", **DESIGN)
    with pytest.raises(InputError, match="held_out takes the rows as independent"):
        select(FRAME, "1-2", columns=ITEMS, criterion="held_out", **DESIGN)


def test_the_sandwich_is_not_certain_of_what_no_row_measures():
    only_0 = (FRAME.z == 0) & (FRAME.index % 3 == 0)
    frame = FRAME.assign(area=np.where(only_0, "b", "a"), q0=FRAME.z, q1=FRAME.z)
    model = fit(frame, group="area", **DESIGN)
    assert model.coefficients_["p_value"][1] > 0.05
    absent = model.group_weights_.query("group == 'b'").nsmallest(1, "estimate").iloc[0]
    assert absent["estimate"] < 1e-4 < 0.01 < absent["upper"] < 0.1
    never = model.parameters_.query("column == 'q0'").nsmallest(1, "estimate").iloc[0]
    assert 0.004 < never["upper"] < 0.03


def test_a_saved_model_keeps_the_designs_intervals(tmp_path):
    MODEL.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    pd.testing.assert_frame_equal(opened.coefficients_, MODEL.coefficients_)
    pd.testing.assert_frame_equal(opened.parameters_, MODEL.parameters_)
    assert opened.score(FRAME) == pytest.approx(MODEL.log_likelihood_ / 600)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_a_row_that_is_copied_within_its_unit_buys_no_further_cluster():
    """Twelve copies of each row are worth one, but plain BIC counts twelve."""
    copies = FRAME.assign(person=FRAME.index).loc[FRAME.index.repeat(12)]
    settings = {"columns": ITEMS, "psu": "person", "methods": "em", "n_init": 4, "random_state": 0}
    choice, once = select(copies, "1-3", **settings), fit(FRAME)
    assert (choice.sweep.criterion, choice.n_components, choice.table["bic"].idxmin()) == (
        "dbic",
        2,
        3,
    )
    assert choice.table["design_effect"][2] == pytest.approx(12, rel=0.01)
    assert choice.table["dbic"][2] == pytest.approx(12 * once.bic(FRAME), rel=1e-4)
    assert fit(copies, "auto", psu="person").n_components_ == 2


def test_what_lies_in_few_units_is_not_measured_as_if_in_many():
    one_unit, two_strata = (FRAME.stratum == 0) & (FRAME.psu == 0), FRAME.stratum < 2
    frame = FRAME.assign(few=FRAME.income.where(two_strata), one=FRAME.income.where(one_unit))
    with pytest.warns(FitWarning, match="'one' lie in a single sampling unit"):
        found = relate(MODEL, frame, outcomes=["few", "one"]).outcomes
    np.testing.assert_allclose(found.upper - found.estimate, stats.t.ppf(0.975, 6) * found.sd)
    with pytest.warns(FitWarning, match="'town=b' lie in a single sampling unit"):
        fit(FRAME.assign(town=np.where(one_unit, "b", "a")), covariates="town", **DESIGN)
    with pytest.warns(DataWarning), pytest.raises(InputError, match="single sampling unit"):
        fit(FRAME.assign(wt=FRAME.wt * one_unit), **DESIGN)


def test_respelt_units_and_a_weight_that_outweighs_the_rest_are_named():
    with pytest.warns(DataWarning, match="'A' and 'a' in 'psu'"):
        fit(FRAME.assign(psu=np.resize(list("Aab"), 600)), psu="psu")
    with pytest.warns(FitWarning, match="600 rows are worth about 6;"):
        fit(FRAME.assign(wt=np.r_[400, np.ones(599)]), weight="wt")
