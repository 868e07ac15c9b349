"""``inspect``, the plan that ``train`` prints, and the scoring of next month's file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reading import AGREEMENT, GAPPED, ITEMS, TICKS, WORDED, listed

from mixzoo import DataWarning, InputError, Mixture, inspect, load
from mixzoo.cli import main
from mixzoo.config import read_config
from mixzoo.data.source import Source

ROOT = Path(__file__).resolve().parents[1]
QUICK = ["--set", "inference.n_init=2", "--set", "inference.methods=em"]
SURVEY = pd.DataFrame(
    {
        "id": np.arange(1001, 1081),
        "1.1": GAPPED.q1.fillna(9999),
        "Say: yes, or #no?": WORDED.q2.mask(GAPPED.q2.isna(), "?"),
        "no": np.where(ITEMS.q3 > 3, "true", "off"),
        "travel": listed(TICKS),
        "Tea": np.where(TICKS.Car, "Tea", None),
        "spend": [f"${n * 31.5:,.2f}" for n in ITEMS.sum(axis=1) + np.arange(80) / 9],
        "weight": np.linspace(0.5, 1.5, 80),
    }
)


@pytest.fixture
def survey(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return file(SURVEY.to_csv(index=False))


def test_inspect_prints_a_line_for_each_column_without_pytorch(survey):
    program = (
        "import sys; from mixzoo.cli import main; main()\n"
        "print({'torch', 'sklearn'} & set(sys.modules))"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "inspect",
        survey,
        "--out",
        survey.with_name("p.yaml"),
    ]
    lines = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert lines[0] == "80 rows and 8 columns, of which 6 would be modelled."
    assert lines[-1] == "set()"
    cells = [[cell.strip() for cell in line.split("  ") if cell] for line in lines[2:11]]
    assert [row[0] for row in cells] == ["column", *SURVEY]
    assert cells[1][1:] == ["left out", "0", "an identifier"]
    assert cells[3][1:] == [
        "item",
        "categorical",
        str(GAPPED.q2.isna().sum()),
        "answers in words, in order",
        " < ".join(AGREEMENT),
    ]


def test_the_written_plan_reads_the_file_alike_and_can_be_edited(survey, train):
    assert main(["inspect", "survey.csv", "--out", "plans/plan.yaml", "--set", "data.id=id"]) == 0
    config = read_config("plans/plan.yaml")
    again = Source(options=config.data).plan(config.model.family)
    guessed, planned = Source(survey), Source(options=config.data)
    for one, other in zip(
        guessed.tables(guessed.plan().schema), planned.tables(again.schema), strict=True
    ):
        np.testing.assert_array_equal(one.numbers(), other.numbers())
    assert again.notes == []  # nothing is left to guess
    text = Path("plans/plan.yaml").read_text(encoding="utf-8")
    text = text.replace("    - travel", "    # - travel").replace("# - weight", "- weight")
    Path("plans/plan.yaml").write_text(text, encoding="utf-8")
    families = train("--config", "plans/plan.yaml", *QUICK)["families"]
    assert list(families) == ["1.1", "Say: yes, or #no?", "no", "Tea", "spend", "weight"]


def test_inspect_shows_the_plan_before_what_would_stop_a_fit(survey, capsys):
    SURVEY.astype(object).replace({"1.1": {9999: "lots"}}).to_csv(survey, index=False)
    assert main(["inspect", "survey.csv", "--out", "plan.yaml"]) == 2
    printed = capsys.readouterr()
    assert "travel" in printed.out and "'lots' is not one of" in printed.err
    assert main(["inspect", "--config", "plan.yaml", "--set", "data.missing.1.1=lots"]) == 0
    assert (
        main(["inspect", "survey.csv", "--set", "data.missing=lots", "--set", "data.valid=?"]) == 0
    )


def test_train_merges_notes_and_keeps_the_plan(file, train, capsys):
    for month in range(12):
        file(
            f"Month {month}\n\n{GAPPED.to_csv(index=False, na_rep='-99')}\nSource: panel",
            f"in/{month}.csv",
        )
    summary = train("--data", "in", *QUICK, report=True)
    printed = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    assert [line.strip().partition(":")[0] for line in printed[1:]] == [
        "categorical",
        "Missing cells",
        "Read '-99' as missing",
        "Found the header below the top",
        "Left out notes, totals or another table",
    ]
    assert [entry["missing"] for entry in summary["plan"]] == (12 * GAPPED.isna().sum()).tolist()
    assert summary["plan"] == inspect("in").records
    assert summary["notes"][1].count("row 3 of") == 12
    assert "a few different numbers" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["em", "svi"])
def test_next_months_export_scores_as_it_is(survey, train, capsys, method):
    train("--data", survey, "--set", "inference.n_init=2")
    new, blanked = SURVEY[:30].astype(object), SURVEY[:30].astype(object)
    for row, name, value in [
        (2, "1.1", 6),
        (7, "1.1", 6),
        (3, "no", "Maybe"),
        (4, "spend", "lots"),
        (5, "spend", 999999),
    ]:
        new.loc[row, name], blanked.loc[row, name] = value, None
    new.loc[6, "travel"], blanked.loc[6, "travel"] = "tram; bus", "Bus"
    new["Tea"] = blanked["Tea"] = None
    new.to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv", "--method", method]) == 0
    said, model = capsys.readouterr().err, load("out", method)
    assert "2 cells of '1.1' ('6'; first in new.csv, row 4)" in said
    assert all(
        words in said for words in ("1 cell of 'no'", "2 cells of 'spend'", "1 cell of 'travel'")
    )
    expected = model.predict_proba(blanked)
    np.testing.assert_allclose(
        pd.read_csv("new_scored.csv").filter(like="prob"), expected, atol=1e-9
    )
    with pytest.warns(DataWarning, match="never saw"):
        np.testing.assert_array_equal(model.predict_proba(new), expected)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_data_that_does_not_match_is_refused():
    frame = ITEMS.assign(month=np.repeat(["Jan", "Feb"], 40))
    model = Mixture(method="em", n_init=2, random_state=0).fit(frame)
    for other in (
        frame.assign(**WORDED),
        frame.assign(q2=WORDED.q2),
        frame.assign(**ITEMS + 10)[:2],
    ):
        with pytest.raises(InputError, match=r"doesn't match the model.*row 0, column 'q"):
            model.predict(other)
    with pytest.warns(DataWarning, match="80 cells of 'month'"):
        march = model.predict_proba(frame.assign(month="Mar"))
    np.testing.assert_array_equal(march, model.predict_proba(frame.assign(month=None)))


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning", "ignore:Read as tick")
def test_new_codes_in_boxes_and_amounts_are_no_answers():
    frame = SURVEY[["Tea", "spend"]].assign(visits=ITEMS.q1 * ITEMS.q2)
    model = Mixture({"visits": "poisson"}, method="em", n_init=2, random_state=0).fit(frame)
    expected = model.score_samples(frame)
    for no in ("-99", "Not selected"):
        np.testing.assert_array_equal(model.score_samples(frame.fillna(no)), expected)
    with pytest.warns(DataWarning, match="'Tea'.*'spend'.*'visits'|'Tea'.*'visits'.*'spend'"):
        scores = model.score_samples(
            pd.concat([frame, pd.DataFrame([[9999, -9, -1]], columns=list(frame))])
        )
    np.testing.assert_allclose(scores, [*expected, 0], atol=1e-12)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning", "ignore:Found no header")
def test_files_with_numbers_for_names_can_be_scored(file):
    model = Mixture(method="em", n_init=2).fit(file(ITEMS.to_csv(index=False, header=False)))
    assert model.score(file("4,2,4,4")) == model.score([[4, 2, 4, 4]])
    numbered = ITEMS.set_axis(list("1234"), axis=1)
    model.fit(file(numbered.to_csv(index=False)))
    assert model.score(file(numbered.iloc[:, ::-1].to_csv(index=False))) == model.score(numbered)
