"""One number and one name for each cluster, under every method and in every file."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from matplotlib import pyplot
from matplotlib.text import Text
from studies import ITEMS, fit, study

from mixzoo import InputError, Mixture, compare, load, relate, report, select
from mixzoo.analysis.fitter import Fitter
from mixzoo.cli import main
from mixzoo.inference import fitting

pytestmark = pytest.mark.filterwarnings(
    "ignore::mixzoo.FitWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
NAMES = ["=Doubters", "_$5 <b>fans</b>"]
QUICK = "--data=data.csv", "--set=inference.n_init=1"


@pytest.fixture
def reversed_numbers(monkeypatch):
    """As when two clusters are of about one size: EM numbers them the other way round."""
    keep = Fitter._keep

    def reversing(self, found, settings):
        if found.method == "em":
            found = fitting.renumbered(found, torch.arange(found.n_components).flip(0), self.data)
        return keep(self, found, settings)

    monkeypatch.setattr(Fitter, "_keep", reversing)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"covariates": "age"},
        {"membership": "stick_breaking"},
        {"prior": {"weights": [5, 1]}},
    ],
)
def test_a_number_means_one_cluster_under_every_method(reversed_numbers, settings):
    frame, settings = study(), {"columns": ITEMS, "n_init": 2, "random_state": 0} | settings
    methods = ["svi", "em", "mcmc"]
    models = select(
        frame, [2], methods=methods, family="bernoulli", max_steps=40, **settings
    ).models
    em = models["em", 2]
    for model in models.values():
        assert (model.predict(frame) == em.predict(frame)).mean() > 0.97
        np.testing.assert_allclose(model.weights_, em.weights_, atol=0.03)
        np.testing.assert_allclose(model.history_.filter(like="weight_").iloc[-1], model.weights_)
        table = model.parameters_
        assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
    svi = models["svi", 2]
    guide = dist.Beta(*(own for name, own in svi.posterior_.items() if "bernoulli" in name))
    np.testing.assert_allclose(guide.mean.ravel(), svi.parameters_.dropna().estimate)


def test_the_files_of_a_run_share_their_numbers(reversed_numbers, train):
    study()[ITEMS].to_csv("data.csv", index=False)
    summary, rows = train(*QUICK), pd.read_csv("out/assignments.csv")
    assert (rows.em_cluster == rows.svi_cluster).mean() > 0.99
    assert (load("out", "svi").predict("data.csv") == rows.svi_cluster).all()
    np.testing.assert_allclose(*(own["weights"] for own in summary["fits"]), atol=0.01)


def test_names_reach_tables_figures_predictions_and_the_saved_model(tmp_path):
    frame = study()
    model = fit(frame, covariates="age", n_init=1)
    numbers = model.predict(frame)
    assert model.names_ is None and "name" not in model.parameters_
    model.names_ = NAMES
    model.save(tmp_path / "model")
    related = relate(model, frame, outcomes="income")
    for own in (model, load(tmp_path / "model")):
        assert own.names_ == NAMES and list(own.predict(frame)) == [NAMES[k] for k in numbers]
        tables = own.parameters_, own.coefficients_, own.membership_, own.describe()
        for table in (*tables, related.outcomes):
            assert list(table["name"]) == [NAMES[k] for k in table.component]
    assert (
        list(model.checks_.classification)
        == list(compare(model, model, frame).cross_table)
        == NAMES
    )
    assert " vs ".join(NAMES) in {*model.wald_tests_.comparison} & {*related.tests.comparison}
    assert set(model.sample(50)[1]) == set(NAMES)
    plots = (
        report.plot_profiles,
        report.plot_answers,
        report.plot_odds_ratios,
        report.plot_membership,
    )
    for ax in [*(plot(model) for plot in plots), report.plot_outcomes(related)]:
        words = " ".join(text.get_text() for text in ax.findobj(Text))
        assert "=Doubters" in words and r"_\$5" in words and "cluster 1" not in words
    pyplot.close("all")
    model.names_ = None
    assert (model.predict(frame) == numbers).all()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a"], "2 clusters, and got 1 name"),
        (["a", "a "], "two clusters"),
        (["a", " "], "empty"),
        ("ab", "as a list"),
    ],
)
def test_names_must_tell_the_clusters_apart(names, message):
    model = Mixture("poisson", method="em", n_init=1).fit([1, 2, 30, 31])
    with pytest.raises(InputError, match=message):
        model.names_ = names


def test_names_for_another_k_are_refused_early_or_cost_nothing(train, refusal):
    study()[ITEMS].to_csv("data.csv", index=False)
    named = "--set=output.names=[a,b,c]"
    assert "3 names, and K is 2" in refusal("train", *QUICK, named)
    summary = train(*QUICK, named, "-k", "1-3", "--set=inference.methods=em")
    assert summary["names"] is None and "2 clusters, and got 3" in summary["notes"][0]


def test_renaming_a_run_equals_naming_it_from_the_start(train, refusal, monkeypatch, capsys):
    study(300).to_csv("data.csv", index=False)
    keys = {"columns": [*ITEMS, "income"], "outcomes": "voted", "label": "z"}
    run = *QUICK, "-k", "1-2", *(f"--set=data.{key}={own}" for key, own in keys.items())
    expected = train(*run, f"--set=output.names={NAMES}", out="named")
    before = train(*run, report=True)
    monkeypatch.setattr(fitting, "fit", None)
    Path("data.csv").rename("moved.csv")
    assert "--data" in refusal("rename", "out", *NAMES)
    assert "2 clusters, and got 1" in refusal("rename", "out", "a", "--data=moved.csv")
    study(300, seed=1).to_csv("data.csv", index=False)
    assert "data has changed" in refusal("rename", "out", *NAMES)
    assert main(["rename", "out", *NAMES, "--data=moved.csv"]) == 0
    assert f"1 {NAMES[1]}: " in capsys.readouterr().out

    after = json.loads(Path("out/summary.json").read_text())
    assert after["names"] == NAMES and after["files"] == before["files"]
    assert all(after[key] == before[key] for key in ("fits", "warnings", "selection", "plan"))
    for name in filter(lambda own: own.endswith(".csv"), expected["files"]):
        pd.testing.assert_frame_equal(pd.read_csv(f"out/{name}"), pd.read_csv(f"named/{name}"))
    assert load("out", "svi").names_ == NAMES
    assert "_$5 &lt;b&gt;fans" in Path("out/report.html").read_text()
    assert openpyxl.load_workbook("out/results.xlsx")["Items"]["C2"].value == NAMES[0]
    for _ in range(2):
        assert main(["predict", "out", "moved.csv", "--out=new.csv", "--overwrite"]) == 0
    scored = pd.read_csv("new.csv")
    assert list(scored.cluster_name) == [["'=Doubters", NAMES[1]][k] for k in scored.cluster]

    Path("out/methods.txt").write_text("My own words")
    assert "methods.txt is in the way" in refusal("rename", "out", "a", "b")
