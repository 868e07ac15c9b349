"""Sequences as people have them give the same fit as a clean table, in Python and by command."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from chains import ITEMS, fit, panel

from mixzoo import DataWarning, HiddenMarkov, InputError, inspect, load
from mixzoo.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning", "ignore:Counted as waves")
WHOLE = panel(60, 5)
# Nobody was asked in wave 3, and others join late, skip a wave or leave.
PANEL = WHOLE[(np.random.default_rng(0).random(300) < 0.85) & (WHOLE.wave != 3)]
QUICK = {"n_init": 1, "n_steps": 3}


@pytest.fixture(scope="module")
def expected():
    return fit(PANEL, **QUICK)


def assert_same(model, expected):
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-10)
    assert model.result_.n_rows == expected.result_.n_rows


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ([2010, 2012, 2014, 2016, 2018], 2020),
        ([0.0, 0.5, 1.0, 1.5, 2.0], 2.5),
        (["w8", "w9", "w10", "w11", "w12"], "w13"),
        (["2024-02-26", "2024-03-04", "2024-03-11", "2024-03-18", "2024-03-25"], "2024-04-01"),
        (["30/12/2023", "31/12/2023", "1/1/2024", "02/01/2024", "3 Jan 2024"], "2024-01-04"),
        (["2023-11-30", "2023-12-31", "2024-01-31", "2024-02-29", "2024-03-31"], "2024-04-01"),
        (["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024", "March 2024"], "2024-04-01"),
        (["2023Q3", "2023-Q4", "2024 Q1", "2024Q2", "2024Q3"], "2024-10-01"),
        (pd.date_range("2024-03-30", periods=5, tz="Europe/Paris"), "2024-04-04"),
        ([f"2024-03-01 {hour}:30" for hour in range(8, 13)], "2024-03-01 13:30"),
        (["Day -14", "Day -7", "Day 0", "Day +7", "day 14"], "Day 21"),
        ([f"wave-{n}" for n in range(1, 6)], "wave-6"),
        (["2008-09", "2009-10", "2010-11", "2011/12", "2012-2013"], "2013/14"),
        ([202310, 202311, 202312, 202401, 202402], "2024-03-01"),
        ([20240227, 20240228, 20240229, 20240301, 20240302], "2024-03-03"),
        ([202350, 202351, 202352, 202401, 202402], "2024-01-15"),
        ([1990.3, 1990.4, 1991.1, 1991.2, 1991.3], "1991-10-01"),
        ([1990.5, 1990.75, 1991, 1991.25, 1991.5], 1991.75),
        (["Q3 2023", "Q4 2023", "Q1 2024", "q2-2024", "Q3 2024"], "2024-10-01"),
        (["2020-W52", "2020-W53", "2021-W01", "2021W2", "2021-W03"], "2021-01-25"),
        (
            pd.Categorical(weeks := [f"Week {n}" for n in (51, 52, 1, 2, 3)], weeks, True),
            "Week 3 +1",
        ),
        (["Mon", "TUE", "Wed", "thu", "Fri"], "Sat"),
        (pd.Categorical(list("zyxwv"), list("zyxwv"), ordered=True), "v +1"),
    ],
)
def test_times_of_any_kind_in_any_order(expected, times, following):
    frame = PANEL.assign(
        wave=pd.Series(times).array.take(PANEL.wave - 1), person="P" + PANEL.person.astype(str)
    )
    shuffled = frame.sample(frac=1, random_state=0)
    assert_same(model := fit(shuffled, **QUICK), expected)
    np.testing.assert_array_equal(
        model.predict(shuffled), pd.Series(expected.predict(PANEL), PANEL.index)[shuffled.index]
    )
    last = model.forecast(frame[PANEL.wave == 5]).wave
    assert (last == (pd.Timestamp(following) if last.dtype.kind == "M" else following)).all()


def test_a_skipped_wave_is_a_step_without_items_and_no_neighbour(expected):
    blank = WHOLE.assign(**PANEL[ITEMS].reindex(WHOLE.index))
    assert_same(fit(blank, **QUICK), expected)
    neighbours = fit(PANEL, data_options={"levels": {"wave": [1, 2, 4, 5]}}, **QUICK)
    assert_same(neighbours, fit(PANEL.assign(wave=PANEL.wave - (PANEL.wave > 3)), **QUICK))
    assert abs(neighbours.log_likelihood_ - expected.log_likelihood_) > 0.01


def test_sequences_that_start_apart_each_begin_at_their_own_first_row():
    from_one = PANEL.assign(wave=PANEL.wave - PANEL.groupby("person").wave.transform("min"))
    expected = fit(from_one, **QUICK)
    assert_same(fit(PANEL.assign(wave=7 * PANEL.wave + 3 * PANEL.person), **QUICK), expected)
    assert_same(fit(PANEL, data_options={"start": "own"}, **QUICK), expected)


@pytest.mark.parametrize(
    ("name", "waves"),
    [
        ("{}_w{}", "auto"),
        ("T{1} {0}", "auto"),
        ("{}201{}", "auto"),
        ("{}_x{}y", [f"x{n}y" for n in range(1, 6)]),
    ],
)
def test_a_panel_with_one_row_for_each_person(expected, name, waves, tmp_path):
    wide = PANEL.pivot(index="person", columns="wave", values=ITEMS)
    wide.columns = [name.format(*own) for own in wide.columns]
    if not isinstance(waves, str):  # a listed wave has a step only if it has a column
        wide[name.format("a", 3)] = np.nan
    wide.assign(sex=np.arange(len(wide)) % 2).to_csv(file := tmp_path / "wide.csv", index=False)
    with pytest.warns(DataWarning, match="not of a wave: 'sex'"):
        model = fit(file, id=None, time=None, waves=waves, columns=None, **QUICK)
    assert_same(model, expected)
    found = model.predict_proba(file).reshape(len(wide), -1, 2)[:, -1]
    last = PANEL.wave == 5
    np.testing.assert_allclose(
        found[wide.index.get_indexer(PANEL.person[last])], expected.predict_proba(PANEL)[last]
    )


def test_without_times_the_rows_are_in_order_unless_the_columns_name_waves():
    assert_same(fit(WHOLE, time=None, **QUICK), fit(WHOLE, **QUICK))
    series = WHOLE.assign(wave=np.arange(300))
    bare = HiddenMarkov("bernoulli", method="em", random_state=0, **QUICK)
    assert_same(bare.fit(WHOLE[ITEMS].to_numpy()), fit(series, id=None, **QUICK))
    assert "'q'" in inspect(pd.DataFrame({"q_w1": [0, 1], "q_w2": [1, 1]}), time="row").notes[0]


def test_a_missing_covariate_is_carried_and_a_person_without_one_is_left_out():
    frame = WHOLE.assign(dose=WHOLE.person % 3 / 2)
    gaps = frame.assign(
        dose=frame.dose.where((frame.wave == 1 + frame.person % 5) & (frame.person > 0))
    )
    with pytest.warns(DataWarning, match="last value of it is used"):
        model = fit(gaps, covariates="dose", **QUICK)
    assert_same(model, fit(frame[frame.person > 0], covariates="dose", **QUICK))
    assert np.isfinite(model.predict_proba(gaps)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"wave": WHOLE.wave.mask(WHOLE.index == 9, 2)},
            "row 6 and row 9 have the same id and 'wave'",
        ),
        ({"wave": WHOLE.wave.mask(WHOLE.index == 9)}, "row 9, column 'wave': .* is no time"),
        ({"person": WHOLE.person.mask(WHOLE.index == 9)}, "row 9, column 'person': .* is no id"),
        ({"wave": WHOLE.wave.mask(WHOLE.index == 9, 10**9)}, "look for a mistyped time"),
        ({"wave": WHOLE.wave.map(dict(enumerate("xabcde")))}, "list them in order, under 'wave'"),
        ({"wave": "T" + (WHOLE.wave - 6).astype(str)}, "list them in order"),
        ({"wave": np.tile(["Oct", "Nov", "Dec", "Jan", "Feb"], 60)}, "list them in order"),
        (
            {"wave": np.where(WHOLE.wave % 2, "Fall 202", "Spring 202") + WHOLE.wave.astype(str)},
            "is not a date; .* in data.levels",
        ),
        ({"wave": "0" + WHOLE.wave.astype(str) + "/02/2024"}, "set data.day_first"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        fit(WHOLE.assign(**change))


def test_ids_that_differ_in_letter_case_are_one_person_unless_they_meet(expected):
    ids = PANEL.person.astype(str)
    with pytest.warns(DataWarning, match="Read as one person: 'P0' and 'p0'"):
        model = fit(PANEL.assign(person=np.where(PANEL.wave < 3, "P", "p") + ids), **QUICK)
    assert_same(model, expected)
    twins = np.where(PANEL.person % 2, "P", "p") + (PANEL.person // 2).astype(str)
    with pytest.warns(DataWarning, match="Read as different people"):
        assert_same(fit(PANEL.assign(person=twins), **QUICK), expected)


def test_what_never_changes_within_a_person_is_no_item(expected):
    frame = PANEL.drop(columns="dose").assign(sex=PANEL.person % 2)
    with pytest.warns(DataWarning, match="not of a wave: 'sex'"):
        assert_same(fit(frame, columns=None, **QUICK), expected)


def test_a_plain_mixture_of_a_panel_points_to_the_times():
    assert any("set data.id and data.time" in note for note in inspect(PANEL).notes)


def test_a_lagged_column_makes_no_panel():
    series = pd.DataFrame({"a": WHOLE.a, "a_t-1": WHOLE.b})
    model = fit(series, id=None, time=None, columns=None, **QUICK)
    assert model.score_samples(series).sum() == pytest.approx(model.log_likelihood_)


def test_the_files_names_can_be_the_times(expected, tmp_path):
    for wave, own in PANEL.groupby("wave"):
        own.drop(columns="wave").to_csv(tmp_path / f"round {wave + 7}.csv", index=False)
    assert_same(fit(tmp_path, time="file", **QUICK), expected)


def test_a_wide_model_takes_a_first_waves_covariate_and_scores_a_new_cohort():
    wide = WHOLE.pivot(index="person", columns="wave")
    wide.columns = [f"{name}_w{wave}" for name, wave in wide.columns]
    with pytest.warns(DataWarning, match="Left out .* 'dose_w2'"):
        model = fit(wide, id=None, time=None, waves="auto", columns=None, covariates="dose_w1")
    long = WHOLE.assign(dose_w1=WHOLE.groupby("person").dose.transform("first"))
    assert_same(model, expected := fit(long, covariates="dose_w1"))
    for new in wide.filter(like="_w1"), long[long.wave == 1]:
        found = model.predict_proba(new)
        np.testing.assert_allclose(found, expected.predict_proba(long[long.wave == 1]), atol=1e-6)


@pytest.mark.parametrize("name", ["person", "Person"])
def test_a_wide_tables_column_called_person_is_its_id(name):
    wide = WHOLE.drop(columns="dose").pivot(index="person", columns="wave")
    wide.columns = [f"{item}_w{wave}" for item, wave in wide.columns]
    wide = wide.set_axis(pd.Index(wide.index + 500, name=name)).reset_index()
    model = fit(wide, id=None, time=None, waves="auto", columns=None)
    assert_same(model, fit(WHOLE))
    assert model.forecast(wide).iloc[:, 0].astype(int).tolist() == wide[name].tolist()
    with pytest.raises(InputError, match="joined under the name 'a', which another column"):
        fit(wide.assign(a=1), id=None, time=None, waves="auto", columns=None)


def test_new_dates_are_in_the_order_of_day_and_month_that_training_showed():
    frame = WHOLE.assign(wave=(WHOLE.wave + 9).astype(str) + "/02/2024")
    ahead = fit(frame, **QUICK).forecast(frame[:2])
    assert list(ahead.wave) == [pd.Timestamp("2024-02-12")]


def test_new_rows_are_read_and_written_as_the_training_rows_were(tmp_path):
    wide = WHOLE.pivot(index="person", columns="wave", values=ITEMS)
    wide.columns = [f"{name}_w{wave}" for name, wave in wide.columns]
    with pytest.warns(DataWarning, match="a column for each of 5 waves"):
        model = fit(wide.reset_index(drop=True), id=None, time=None, columns=None, **QUICK)
    assert model.score_samples(WHOLE).sum() == pytest.approx(model.log_likelihood_)
    hours = pd.date_range("2024-01-01 08:00", periods=300, freq="h", tz="Europe/Paris")
    model = fit(series := WHOLE.assign(wave=hours), id=None, **QUICK)
    assert model.forecast(series).wave[0] == hours[-1] + pd.Timedelta("1h")
    model = fit(WHOLE.assign(wave=1700 + WHOLE.index), id=None, **QUICK)
    assert list(model.sample(2)[0].wave) == [1700, 1701]
    with pytest.raises(InputError, match="'wave' looks like the time"):
        fit(WHOLE, time=None, columns=None)


def test_new_times_must_lie_on_the_steps(expected):
    for change, message in (-1, "before the model's first wave"), (0.5, "between two steps"):
        with pytest.raises(InputError, match=message):
            expected.predict(PANEL.assign(wave=PANEL.wave + change))


def test_from_files_to_the_report_and_new_sequences(train, capsys):
    frame = panel(120, effect=0.8).sample(frac=1, random_state=0)
    Path("waves").mkdir()
    for wave, own in frame.groupby("wave"):
        own.to_csv(f"waves/{wave}.csv", index=False)
    keys = ["data.id=person", "data.time=wave", "data.covariates=dose", "inference.n_init=2"]
    keys += ["output.names=[=well,ill]"]
    summary = train("--data=waves", *(f"--set={key}" for key in keys), report=True)
    assert "120 sequences that begin at time 1" in (printed := capsys.readouterr().out)
    assert "The chance to stay" in printed and "for the best plain mixture" in printed
    assert {f"figures/{name}.png" for name in ("series", "transitions", "flows")} <= set(
        summary["files"]
    )
    assert "How they change over time" in Path("out/report.html").read_text("utf-8")
    assert "Markov chain" in Path("out/methods.txt").read_text("utf-8")
    assert {"Transitions", "Waves", "Coefficients"} <= set(
        openpyxl.load_workbook("out/results.xlsx").sheetnames
    )
    model, rows = load("out"), pd.read_csv("out/assignments.csv")
    assert summary["fits"][1]["log_likelihood"] == pytest.approx(
        fit(frame, covariates="dose").log_likelihood_
    )
    moves = pd.read_csv("out/transitions.csv").query("method == 'em'")
    np.testing.assert_allclose(moves.estimate, model.transitions_.ravel())
    assert set(moves.origin_name) == {"'=well", "ill"}

    frame.to_csv("new.csv", index=False)
    for _ in range(2):
        assert main(["predict", "out", "new.csv", "--overwrite"]) == 0
        assert main(["predict", "out", "new.csv", "--forecast=2", "--overwrite"]) == 0
    both = pd.read_csv("new_scored.csv").merge(rows, on=["person", "wave"], validate="1:1")
    assert len(both) == 480 and (both.cluster == both.em_cluster).all()
    assert set(pd.read_csv("new_forecast.csv").wave) == {5, 6}
    assert main(["rename", "out", "up", "down"]) == 0
    assert set(pd.read_csv("out/stays.csv").name) == {"up", "down"}
    assert json.loads(Path("out/summary.json").read_text())["names"] == ["up", "down"]
