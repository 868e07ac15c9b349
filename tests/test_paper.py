"""The workbook, the methods paragraph and the terminal say what was found, and only that."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from planted import baskets
from studies import ITEMS, fit, study

from mixzoo import InputError, Mixture, load, relate, select

pytestmark = pytest.mark.filterwarnings(
    "ignore::mixzoo.FitWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::mixzoo.DataWarning",
)
QUICK = "--data=data.csv", "--set=inference.n_init=2", "--set=inference.methods=em"


def column(sheet, letter, first_row):
    return [cell.value for cell in sheet[letter][first_row - 1 : -1]]


def test_the_workbook_holds_unrounded_numbers_and_text_as_text(tmp_path):
    frame = study().rename(columns={"q0": "=1+1", "q1": "bell\x07", "q2": "#N/A"})
    settings = {"columns": list(frame)[:6], "n_init": 2, "random_state": 0, "methods": "em"}
    choice = select(frame, "1-3", covariates="age", **settings)
    model = choice.best
    related = relate(model, frame, "party", ["income", "voted"])
    choice.to_excel(tmp_path / "t.xlsx", related)
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert book.sheetnames == [
        *("Number of clusters", "Clusters", "Items", "Classification"),
        *("Coefficients", "Coefficients, three steps", "Outcomes", "Methods"),
    ]
    assert column(book["Number of clusters"], "E", 3) == pytest.approx(list(choice.table.bic))
    items, last = book["Items"], model.parameters_.query("component == 1")
    assert column(items, "A", 4)[:4] == ["Cluster size", "=1+1", "bell ", "#N/A"]
    assert column(items, "E", 4) == pytest.approx(list(last.estimate))
    assert column(items, "F", 4) == pytest.approx(list(last.sd))
    assert [items[at].number_format for at in ("E5", "F5")] == ["0.000", r"\(0.000\)"]
    assert {cell.data_type for sheet in book for row in sheet for cell in row} <= {"s", "n"}
    assert column(book["Classification"], "C", 4) == pytest.approx(
        list(model.checks_.classification[0])
    )
    age = model.coefficients_.iloc[1]
    expected = "age, per 10", 10 * age.estimate, 10 * age.sd, np.exp(10 * age.estimate)
    assert [cell.value for cell in book["Coefficients"][5][1:5]] == pytest.approx(expected)
    second = related.outcomes.query("component == 1")
    assert column(book["Outcomes"], "D", 4) == pytest.approx(list(second.estimate))
    assert book["Methods"]["A2"].value == choice.methods_text(related)


def test_a_workbook_replaces_only_an_untouched_one(tmp_path):
    model, path = fit(study(), n_init=1, group="party"), tmp_path / "t.xlsx"
    model.save(tmp_path / "model")
    for own in (model, load(tmp_path / "model")):
        own.to_excel(path)
    book = openpyxl.load_workbook(path)
    assert column(book["Groups"], "A", 4) == ["Centre", "Left"]
    book.save(path)
    with pytest.raises(InputError, match="not as mixzoo wrote it"):
        model.to_excel(path)


def test_a_wide_table_says_what_it_leaves_out(tmp_path):
    model = Mixture("multinomial", 3, method="em", n_init=1, random_state=0)
    model.fit(baskets(300, 2000, 3, 30)[0]).to_excel(tmp_path / "t.xlsx")
    note = openpyxl.load_workbook(tmp_path / "t.xlsx")["Items"]["A"][-1].value
    assert "Of 2,000 items, these 1,333" in note and "were not computed" in note


def test_the_methods_paragraph_follows_the_analysis():
    frame = study().astype(dict.fromkeys(ITEMS, float))
    frame.loc[:23, "q0"] = frame.loc[598:, ITEMS] = np.nan
    text = select(
        frame, "1-3", columns=ITEMS, methods="em", n_init=4, random_state=0
    ).methods_text()
    for words in (
        "latent class model to 6 indicators (binary)",
        "600 observations",
        "Missing indicator values (1.0%)",
        "In 2 observations, all were missing",
        "maximum likelihood",
        "sets of starting values",
        "1 to 3 clusters, and selected 2 clusters by BIC",
        "observed information",
        "Pyro 1.",
    ):
        assert words in text
    design = fit(
        study(), 2, "svi", n_init=1, weight="wt", strata="stratum", psu="psu"
    ).methods_text()
    for words in (
        "No indicator value",
        "Beta for probability",
        "set to 2",
        "(15 degrees of freedom)",
    ):
        assert words in design
    assert "2 chains gave" in fit(frame, 2, "mcmc", n_init=1, n_steps=10, n_chains=2).methods_text()


@pytest.mark.parametrize(
    ("label", "said", "has_accuracy"),
    [
        ("z", "Accuracy against “z” is 9", True),
        ("day", "no clear difference in “day” (by weekday)", False),
        ("years", "The mean of “years” differs between the clusters: 4", False),
        ("coin", "no clear difference in “coin”", True),
        ("band", "The clusters differ in “band”", True),
    ],
)
def test_accuracy_is_given_only_where_the_label_could_be_the_clusters(
    train, capsys, label, said, has_accuracy
):
    frame = study()
    frame = frame.assign(day=pd.date_range("2026-01-01", periods=600), years=frame.age.round())
    frame["coin"] = np.arange(600) % 2
    frame["band"] = frame.age // 20
    frame[[*ITEMS, label]].to_csv("data.csv", index=False)
    summary, printed = train(*QUICK, f"--set=data.label={label}"), capsys.readouterr().out
    assert said in printed and ("Accuracy" in printed) == (label == "z")
    assert (summary["fits"][0]["accuracy"] is not None) == has_accuracy


@pytest.mark.parametrize("size", [1, 4, 30])
def test_the_summary_fits_one_screen(train, capsys, monkeypatch, size):
    monkeypatch.setenv("COLUMNS", "80")
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(500, 12)))
    rows.add_prefix("A rather long title of question ").to_csv("data.csv", index=False)
    train(*QUICK, "-k", size, "--set=output.intervals=false", "--set=inference.n_steps=3")
    printed = capsys.readouterr().out
    lines = printed[printed.index("500 rows in") :].splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) < 80
    assert printed.count("output.intervals") == 1
    assert len(pd.read_csv("out/descriptions.csv")) == 5 * size * (size > 1)


def test_a_workbook_of_ones_own_is_never_replaced(refusal):
    study()[ITEMS].to_csv("data.csv", index=False)
    Path("out").mkdir()
    Path("out/results.xlsx").write_text("mine")
    assert "results.xlsx is in the way" in refusal("train", *QUICK, "--out=out", "--overwrite")
