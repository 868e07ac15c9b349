import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import planted

from mixzoo import load
from mixzoo.cli import main
from mixzoo.config import read_config, shipped_configs

ROOT = Path(__file__).resolve().parents[1]
QUICK = ["--set", "inference.n_init=3"]


@pytest.fixture
def data(tmp_path):
    frame = planted("categorical", 200, gaps=0.05).add(1)
    frame.insert(0, "who", [f"{n:04d}" for n in range(200)])
    frame.to_csv(tmp_path / "data.csv", index=False)
    return frame


def test_a_run_writes_its_results(train, data, capsys):
    summary = train("--data", "data.csv", "-k", "1-3", "--set", "data.id=who")
    assert (summary["n_rows"], summary["selected_n_components"]) == (200, 2)
    assert [(f["method"], f["n_components"]) for f in summary["fits"]] == [
        (method, k) for k in (1, 2, 3) for method in ("svi", "em")
    ]
    assert summary["rows_per_worker"] == [200]
    assigned = pd.read_csv("out/assignments.csv", dtype={"who": str})
    assert assigned.who.tolist() == data.who.tolist()
    for method in ("em", "svi"):
        model = load("out", method)
        np.testing.assert_array_equal(assigned[f"{method}_cluster"], model.predict(data))
        probabilities = assigned.filter(like=f"{method}_probability")
        np.testing.assert_allclose(probabilities, model.predict_proba(data), atol=1e-9)
    assert pd.read_csv("out/parameters.csv").sd.notna().all()
    printed = capsys.readouterr().out
    assert "categorical: 'c0', 'c2', 'c3'" in printed
    assert printed.endswith("Results are in out\n")
    again = train("--config", "out/config.yaml", out="again")
    assert again["selection"] == summary["selection"]


def test_a_table_of_patterns_equals_the_expanded_table(train, data):
    counted = data.drop(columns="who").value_counts(dropna=False).rename("n").reset_index()
    counted.loc[len(counted)] = [7, 1, 1, 1, 0]
    counted.to_csv("counted.csv", index=False)
    long = train("--data", "data.csv", *QUICK)
    short = train("--data", "counted.csv", "--set", "data.frequency=n", *QUICK, out="short")
    assert short["selection"] == long["selection"]
    assert Path("short/parameters.csv").read_text() == Path("out/parameters.csv").read_text()
    assert len(pd.read_csv("short/assignments.csv")) == len(counted)


def test_formulas_stay_text(train, data):
    risky = data.assign(who="@" + data.who, c0=data.c0.map({1: "=SUM(A1)", 2: "+1+1", 3: "-2"}))
    risky.rename(columns={"who": "=id", "c2": "-A1"}).to_csv("data.csv", index=False)
    train("--data", "data.csv", "--set", "data.id='=id'", *QUICK)
    assert main(["predict", "out", "data.csv", "--out", "out/scored.csv"]) == 0
    cells = set()
    for path in Path("out").glob("*.csv"):
        cells |= {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
    assert {"'=SUM(A1)", "'+1+1", "-2", "'=id", "'-A1", "'@0001"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@", "-A"))]


def test_earlier_results_are_kept(train, refusal, data):
    arguments = ["train", "--data", "data.csv", "--set", "output.report=false", *QUICK]
    assert main(arguments) == main(arguments) == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["data", "data-2"]
    assert "--overwrite" in refusal(*arguments, "--out", "runs/data")
    Path("runs/data/figures").mkdir()
    Path("runs/data/figures/mine.png").write_text("mine")
    assert (
        main([*arguments, "--out", "runs/data", "--overwrite", "--set", "inference.methods=em"])
        == 0
    )
    assert Path("runs/data/figures/mine.png").exists()
    assert not Path("runs/data/svi.mixzoo").exists()


def test_an_interrupted_run_leaves_no_half_results(train, data, monkeypatch):
    train("--data", "data.csv", *QUICK)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mixzoo.commands.outputs._summary", interrupt)
    for out in ("out", "new"):
        assert main(["train", "--data", "data.csv", "-k", "1", "--out", out, "--overwrite"]) == 130
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config bernouli_mnist.yaml", "did you mean 'bernoulli_mnist.yaml'"),
        ("--config poisson_bikes.yaml", "NYC Open Data"),
        ("--config data.csv", "must hold sections"),
        ("--data nowhere.csv", "there is no file at"),
        ("--data data.csv -k two", "a range such as 1-6"),
        ("--data data.csv -k 1-99999999999", "1000"),
        ("--data data.csv --family poison", "did you mean 'poisson'"),
        ("--data data.csv --device cuda:7", "PyTorch finds"),
        ("--data data.csv --set inference.sed=1", "'inference.sed'; did you mean 'seed'"),
        ("--data data.csv --set seed=1", "did you mean 'inference.seed'"),
        ("--data data.csv --set model.seed=1", "did you mean 'inference.seed'"),
        ("--data data.csv --set inference.n_init=many", "n_init can't be 'many'"),
        ("--data data.csv --set inference.methods=[", "not valid YAML"),
        ("--data data.csv --set inference=3", "inference can't be 3"),
        ("--data data.csv --set inference", "KEY=VALUE"),
        ("--data data.csv --set data.label=party", "no column 'party'"),
        ("--data data.csv --set data.scale=1/0", "zero"),
        ("--data data.csv --out data.csv", "names a folder"),
        ("--data data.csv --set selection.bootstrap=9", "give several"),
    ],
)
def test_a_mistake_gets_one_line(refusal, data, arguments, message):
    assert message in refusal("train", *arguments.split())


def test_paths_are_relative_to_the_config_and_answers_stay_text(tmp_path):
    (tmp_path / "c.yaml").write_text("data: {path: a.csv, missing: [no, 99], columns: [On, 2024]}")
    data = read_config(str(tmp_path / "c.yaml")).data
    assert (data.path, data.missing, data.columns) == (
        tmp_path / "a.csv",
        ("no", "99"),
        ["On", "2024"],
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "bernoulli_mnist_adam",
        "binomial_news",
        "categorical_survey",
        "lognormal_ages",
        "poisson_visits",
        "survey_study",
        "zero_inflated_visits",
        "multinomial_baskets",
        "gaussian_iris",
        "markov_earthquakes",
        "markov_panel",
    ],
)
def test_shipped_configs_run(train, name, monkeypatch):
    # Three steps leave the clusters weak, so the chains for intervals would run to their limit.
    monkeypatch.setattr("mixzoo.analysis.thresholds.MOST_INTERVAL_STEPS", 100)
    assert all(map(read_config, shipped_configs()))
    summary = train("--config", name, "--set", "inference.n_steps=3", *QUICK)
    assert {fit["n_steps"] for fit in summary["fits"]} == {3}


def test_piped_output_holds_no_progress_bars(train, data, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    train("--data", "data.csv", *QUICK)
    assert capsys.readouterr().err == ""
    train("--data", "data.csv", "--set", "inference.progress=true", *QUICK, out="asked")
    assert "steps/s" in capsys.readouterr().err


def test_help_does_not_import_pytorch():
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--config" in done.stdout
    assert "torch" not in done.stderr and "pandas" not in done.stderr


def test_predict_matches_by_name_and_level(train, refusal, data):
    train("--data", "data.csv", "--set", "data.id=who", *QUICK)
    new = data[data.c0 == 1].iloc[:, ::-1].rename(columns=str.upper).assign(extra="x")
    new.to_csv("new.csv", sep=";", index=False)
    assert main(["predict", "out", "new.csv"]) == 0
    expected = pd.read_csv("out/assignments.csv")[data.c0 == 1]
    scored = pd.read_csv("new_scored.csv")
    np.testing.assert_allclose(scored, expected[["who", *expected.filter(like="em_")]])
    assert "already exists" in refusal("predict", "out", "new.csv")
    assert "is the input" in refusal("predict", "out", "new.csv", "--out", "new.csv", "--overwrite")
    new.drop(columns="WHO").assign(C0=9).to_csv("odd.csv", index=False)
    assert "row 2, column 'c0': '9' is not one of" in refusal("predict", "out", "odd.csv")
    assert not Path("odd_scored.csv").exists()
    assert main(["predict", "out", "odd.csv", "--set", "data.missing=9"]) == 0
    new.drop(columns="C2").to_csv("short.csv", index=False)
    assert "no column 'c2'" in refusal("predict", "out", "short.csv")
