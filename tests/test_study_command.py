"""A whole study from a config: its files, its report, streaming and several workers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import ITEMS, fit, study
from test_scale import ROOT, break_at, torchrun

from mixzoo import inspect, load, relate
from mixzoo.cli import main

FRAME = study(900).drop(columns="z").assign(area=np.resize(["<b>north</b>", "=south()"], 900))
FRAME.loc[:9, "age"] = np.nan
KEYS = {"covariates": ["age"], "group": "area", "weight": "wt", "strata": "stratum", "psu": "psu"}
LATER = {"three_step_covariates": ["party"], "outcomes": ["income", "voted"]}
SETTINGS = [f"--set=data.{key}={value}" for key, value in (KEYS | LATER).items()]
TABLES = ("coefficients", "wald_tests", "outcomes", "group_weights", "invariance", "parameters")
pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")


def assert_same_tables(one, other):
    for name in TABLES:
        tables = (pd.read_csv(Path(folder, f"{name}.csv")) for folder in (one, other))
        pd.testing.assert_frame_equal(*tables, rtol=2e-3, atol=1e-4)


def test_the_command_gives_what_python_gives(train, capsys):
    FRAME.to_csv("study.csv", index=False)
    summary = train("--data", "study.csv", *SETTINGS, report=True)
    model = fit(FRAME, **KEYS)
    later, written = (
        relate(model, FRAME, "party", LATER["outcomes"]),
        pd.read_csv("out/coefficients.csv"),
    )
    for method, expected in (("em", model.coefficients_), ("three_step", later.coefficients)):
        own = written[written["method"] == method]
        np.testing.assert_allclose(own[["estimate", "sd"]], expected[["estimate", "sd"]], rtol=1e-3)
    np.testing.assert_allclose(
        pd.read_csv("out/outcomes.csv")["sd"], later.outcomes["sd"], rtol=1e-3
    )
    assert (list(summary["families"]), summary["n_rows"], summary["design_df"]) == (ITEMS, 890, 15)
    assert "'=south()" in set(pd.read_csv("out/group_weights.csv")["group"])

    printed, page = capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")
    for text in ("10 rows without", "BIC prefers the same clusters"):
        assert text in printed and text in page
    assert "Odds ratios" in page and "voted=yes" in page
    assert "age (p < 0.001)" in printed and "income (p < 0.001), voted (p" in printed
    assert "<b>north" not in page
    figures = {"one_step_odds_ratios", "three_step_membership_0", "outcome_1"}
    assert figures < {path.stem for path in Path("out/figures").iterdir()}

    FRAME[["area", "age", *ITEMS]].to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv"]) == 0
    scored, assigned = pd.read_csv("new_scored.csv"), pd.read_csv("out/assignments.csv")
    np.testing.assert_array_equal(scored["probability_1"], assigned["em_probability_1"])
    pd.testing.assert_frame_equal(relate(load("out"), FRAME).outcomes, later.outcomes, rtol=1e-3)


def test_a_file_as_people_save_it_gives_the_same_study(train):
    clean = FRAME.assign(age=FRAME["age"].round(1), wt=FRAME["wt"].round(3))
    clean.to_csv("clean.csv", index=False)
    typed = clean.assign(
        age=clean["age"].fillna(-99),
        party=clean["party"].mask((clean.index % 7 == 0), clean["party"].str.upper() + " "),
        stratum=clean["stratum"].map("{:02d}".format),
    )
    text = typed.rename(columns={"wt": "WT"}).to_csv(index=False, sep=";", decimal=",")
    Path("typed.csv").write_text(f"Wave 1\n\n{text}\n\n", encoding="utf-8")
    for name in ("clean", "typed"):
        train("--data", f"{name}.csv", *SETTINGS, "--set=inference.methods=em", out=name)
    assert_same_tables("clean", "typed")


def test_streamed_rows_on_two_workers_give_the_same_study(train):
    Path("parts").mkdir()
    large = pd.concat([FRAME.assign(wt=FRAME["wt"] + n, age=FRAME["age"] + n) for n in range(8)])
    for stratum, own in large.groupby("stratum"):
        own.to_parquet(f"parts/{stratum}.parquet", index=False)
    arguments = ["--data", "parts", *SETTINGS, "--set=inference.n_init=1"]
    train(*arguments, out="whole")
    small = "--set=inference.memory_mb=1", "--set=output.report=false"
    done = torchrun(ROOT / "train.py", *arguments, *small, "--out", "shared")
    assert done.returncode == 0, done.stderr
    assert_same_tables("whole", "shared")


def test_a_resumed_study_ends_as_an_unbroken_one(train, monkeypatch):
    FRAME.to_csv("study.csv", index=False)
    arguments = ["--data", "study.csv", *SETTINGS, "--set=inference.n_init=2"]
    train(*arguments, out="unbroken")
    command = ["train", *arguments, "--out", "broken", "--set=output.report=false", "--resume"]
    with monkeypatch.context() as patch:
        break_at(patch, 6)
        assert main([*command, "--set=inference.checkpoint_seconds=0"]) == 130
    assert main(command) == 0
    assert_same_tables("unbroken", "broken")


def test_a_bad_outcome_is_refused_before_the_fit_and_a_useless_one_costs_no_fit(train, refusal):
    FRAME.assign(income=FRAME["income"].astype(object).mask(FRAME.index == 3, "lots")).to_csv(
        "a.csv"
    )
    assert "row 5, column 'income': 'lots'" in refusal("train", "--data", "a.csv", *SETTINGS)
    FRAME.assign(income=FRAME["income"].where(FRAME.index == 3)).to_csv("b.csv")
    notes = train("--data", "b.csv", *SETTINGS, "--set=inference.methods=em")["warnings"]
    assert any("'income'" in note and "assigned to component" in note for note in notes)
    assert set(pd.read_csv("out/outcomes.csv")["outcome"]) == {"voted"}


def test_the_plan_says_how_each_column_is_read():
    frame = FRAME.assign(
        region=FRAME["psu"] + 1, size=pd.Categorical(FRAME["psu"]), kids=FRAME["psu"]
    )
    table = inspect(frame, **KEYS | LATER | {"covariates": ["region", "size", "kids"]}).table
    assert table["role"][["area", "wt", "psu", "party", "voted"]].tolist() == [
        *("group", "weight", "psu", "covariate", "outcome")
    ]
    assert table["levels"][["region", "size", "kids", "voted"]].map(len).tolist() == [4, 4, 0, 2]
