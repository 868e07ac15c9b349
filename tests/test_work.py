"""Speed is guarded by counting work, and never by the clock."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import planted
from pretend_gpu import pretend_gpu
from pyro.infer import SVI

from mixzoo import Mixture, select
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.search.growth import Grower
from mixzoo.models import lookups
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.kernel import Features


@pytest.fixture
def calls(monkeypatch):
    """``calls.watch(owner, "method")`` counts the calls under the owner's name."""

    class Calls(Counter):
        def watch(self, owner, name):
            original = getattr(owner, name)

            def counted(*arguments):
                self[owner.__name__] += 1
                return original(*arguments)

            monkeypatch.setattr(owner, name, counted)

    return Calls()


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("mixzoo.inference.thresholds.PYRO_ALONE_CELLS", 0)
    monkeypatch.setattr("mixzoo.inference.thresholds.MOST_LOOKAHEAD_WORK", 0)


@pytest.mark.parametrize("n_init", [1, 10])
def test_pyro_finishes_the_winner_and_no_step_is_taken_twice(calls, as_if_large, n_init):
    calls.watch(SVI, "step")
    calls.watch(CAVI, "step")
    model = Mixture("bernoulli", n_init=n_init, random_state=0).fit(planted("bernoulli"))
    history = model.history_
    assert 2 <= calls["SVI"] < len(history) / 2
    assert n_init > 1 or calls["CAVI"] + calls["SVI"] == len(history) + 1
    assert history.notna().all(axis=None) and (history.elbo.diff().dropna() > -1e-9).all()
    assert history.loss.iloc[0] > history.loss.iloc[-1] + 10
    norms = history.filter(like="gradient_norm").sum(axis="columns")
    assert norms.iloc[0] > 100 * norms.iloc[-1]


def test_the_screenings_history_is_what_pyro_would_have_recorded(as_if_large):
    data, settings = planted("poisson"), {"n_init": 1, "random_state": 0}
    screened = Mixture("poisson", **settings).fit(data).history_
    by_pyro = Mixture("poisson", n_steps=6, **settings).fit(data).history_
    np.testing.assert_allclose(*(own.drop(columns="loss")[:4] for own in (screened, by_pyro)))


@pytest.mark.parametrize(
    ("piece", "share"),
    [
        (np.random.default_rng(0).random((50_000, 64)) < 0.5, 0.3),
        (lookups.Choices(np.random.default_rng(0).integers(5, size=(50_000, 20)), 5), 0.3),
    ],
)
def test_neighbouring_answers_share_a_lookup(monkeypatch, piece, share):
    bag, looked_up = torch.nn.functional.embedding_bag, []

    def counted(places, *arguments, **keywords):
        looked_up.append(len(places))
        return bag(places, *arguments, **keywords)

    monkeypatch.setattr(torch.nn.functional, "embedding_bag", counted)
    features = Features([piece], torch.device("cpu"))
    n_ones = features.scores(torch.ones(1, features.width)).sum() - 50_000
    assert sum(looked_up) < share * n_ones


@pytest.mark.parametrize(("method", "most"), [("em", 1), ("svi", 10)])
def test_a_step_seldom_waits_for_the_gpu(method, most):
    def waits(n_steps):
        with pretend_gpu() as card:
            settings = {"method": method, "n_init": 1, "n_steps": n_steps, "device": "cuda"}
            Mixture("poisson", random_state=0, **settings).fit(planted("poisson"))
        return card.waits

    assert (waits(13) - waits(4)) / 9 <= most


def test_a_run_without_a_report_imports_no_plotting_and_no_scikit_learn(tmp_path):
    planted("poisson").to_csv(tmp_path / "data.csv", index=False)
    script = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from mixzoo.cli import main\n"
        "assert not main(['train', '--data=data.csv', '--set=output.report=false'])\n"
        "assert not {'sklearn', 'matplotlib', 'openpyxl'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, "3000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, "None")],
)
def test_idle_threads_soon_sleep_unless_the_user_has_chosen(given, expected):
    script = "import mixzoo, os, sys; print(os.getenv('GOMP_SPINCOUNT'), 'torch' in sys.modules)"
    others = {name: own for name, own in os.environ.items() if "OMP_" not in name}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=others | given, text=True
    )
    assert printed.split() == [expected, "False"]


def test_svi_takes_the_log_factorials_of_its_rows_once(calls):
    def count(method):
        Mixture("poisson", method=method, n_init=1, random_state=0).fit(planted("poisson"))
        return calls.pop("FeatureMap")

    calls.watch(FeatureMap, "log_base")
    assert count("svi") == count("em")


@pytest.mark.parametrize("method", ["em", "svi"])
def test_a_start_on_many_rows_takes_its_first_steps_on_a_sample(monkeypatch, as_if_large, method):
    rng = np.random.default_rng(0)
    ends = rng.dirichlet([3] * 4, (3, 14)).cumsum(-1)[rng.integers(3, size=30_000)]
    answers = (rng.random((30_000, 14, 1)) > ends).sum(-1)
    answers[:12, 0] = 4  # an answer that a sample may lack
    scores, passes = Features.scores, []

    def counted(features, coefficients):
        passes[-1] += features.n_rows > 20_000
        return scores(features, coefficients)

    def fit(n_rows):
        monkeypatch.setattr("mixzoo.inference.thresholds.HEAD_START_ROWS", n_rows)
        passes.append(0)
        return Mixture("categorical", 3, method=method, n_init=1, random_state=0).fit(answers)

    monkeypatch.setattr(Features, "scores", counted)
    ahead, plain = fit(3000), fit(30_000)
    assert passes[0] <= passes[1] - 3  # a whole cycle
    assert ahead.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.1)


def test_svi_beside_em_does_not_grow_the_same_clusters_again(calls):
    rng = np.random.default_rng(0)
    model = Mixture("categorical", random_state=0)
    source = model.training_source(
        rng.integers(4, size=(4000, 12)) // rng.integers(1, 3, (4000, 1))
    )
    fitter = model.fitter(source, [2], model.fit_settings())
    calls.watch(Grower, "regrown")
    by_em = fitter.fit("em", 2)
    n_rounds = calls["Grower"]
    by_svi = fitter.fit("svi", 2)
    assert calls["Grower"] == n_rounds > 0
    assert by_svi.log_likelihood == pytest.approx(by_em.log_likelihood, rel=1e-3)


def test_in_a_sweep_svi_searches_only_the_selected_k(calls):
    data, settings = planted("poisson"), {"family": "poisson", "random_state": 0}
    calls.watch(CAVI, "step")
    brief, n_steps = select(data, "1-4", **settings), calls.pop("CAVI")
    full = select(data, "1-4", criterion="elbo", **settings)
    assert n_steps < 0.7 * calls["CAVI"]
    np.testing.assert_allclose(brief.table.elbo, full.table.elbo, atol=0.05)
    assert [brief.models["svi", k].result_.n_starts > 1 for k in (2, 3)] == [True, False]
