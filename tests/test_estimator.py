import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyro
import pytest
import scipy.sparse
import torch
from planted import mixed, planted
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from mixzoo import FitWarning, InputError, Mixture

methods = pytest.mark.parametrize("method", ["em", "svi"])
ANSWERS = planted("bernoulli", 600)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_scikit_learn_tools():
    model = Mixture("bernoulli", method="em", n_init=3, random_state=0)
    assert clone(model).get_params() == model.get_params()
    pipeline = make_pipeline(Binarizer(threshold=100), model)
    grid = GridSearchCV(pipeline, {"mixture__n_components": [1, 2]}, cv=3).fit(255 * ANSWERS)
    assert grid.best_params_ == {"mixture__n_components": 2}
    copy = pickle.loads(pickle.dumps(grid))
    np.testing.assert_array_equal(copy.predict(255 * ANSWERS), model.fit_predict(ANSWERS))


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        lambda x: x.to_numpy(bool),
        lambda x: x.to_numpy(np.float32),
        lambda x: x.to_numpy().tolist(),
        lambda x: x.astype("Int64"),
        lambda x: x.astype("category"),
        lambda x: x + 1,
        lambda x: x.map(["No", "Yes"].__getitem__),
        lambda x: torch.tensor(x.to_numpy()),
        lambda x: torch.tensor(x.to_numpy()).to_sparse(),
        lambda x: scipy.sparse.coo_matrix(x.to_numpy()),
    ],
)
def test_every_form_of_data_gives_the_same_fit(form):
    model = Mixture(method="em", n_init=2, random_state=0)
    expected = clone(model).fit(ANSWERS).predict_proba(ANSWERS)
    np.testing.assert_array_equal(model.fit(form(ANSWERS)).predict_proba(form(ANSWERS)), expected)


@methods
def test_a_fit_leaves_global_state_alone(method):
    with pyro.get_param_store().scope():
        pyro.param("weights.concentration", torch.tensor(7.0))

        def state():
            return (
                torch.get_rng_state().tolist(),
                np.random.get_state()[1].tolist(),
                random.getstate(),
                torch.get_default_dtype(),
                torch.distributions.Distribution._validate_args,
                pyro.infer.is_validation_enabled(),
                {name: value.item() for name, value in pyro.get_param_store().items()},
            )

        before = state()
        with pyro.poutine.trace() as outer, torch.inference_mode():
            model = Mixture(method=method).fit(ANSWERS)
            model.predict(ANSWERS, sample=True), model.sample(3), model.parameters_
        assert state() == before
        assert not outer.trace.nodes


def test_fits_in_threads_do_not_disturb_each_other():
    def run(family):
        data = planted(family)
        model = Mixture(family, n_init=2, random_state=1).fit(data)
        return model.history_.loss.tolist(), model.predict(data, sample=True).tolist()

    families = ["poisson", "bernoulli", "categorical", "poisson"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, families)) == list(map(run, families))


@methods
def test_the_order_of_rows_does_not_matter(method):
    data, families = mixed()
    model = Mixture(families, method=method, n_init=1, random_state=3)
    one, other = (clone(model).fit(rows) for rows in (data, data.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(one.history_, other.history_)


def test_sampled_clusters_follow_the_probabilities():
    model = Mixture(random_state=0).fit(ANSWERS)
    unsure = ANSWERS.iloc[[abs(model.predict_proba(ANSWERS)[:, 0] - 0.6).argmin()] * 4000]
    drawn = model.predict(unsure, sample=True, random_state=1)
    assert stats.binomtest(int(drawn.sum()), 4000, model.predict_proba(unsure)[0, 1]).pvalue > 1e-3


def test_only_a_draw_uses_the_generator():
    rng = np.random.default_rng(0)
    model = Mixture(method="em", n_init=2, random_state=rng).fit(ANSWERS)
    before = rng.bit_generator.state
    model.predict(ANSWERS), model.predict_proba(ANSWERS), model.score(ANSWERS)
    assert rng.bit_generator.state == before
    model.predict(ANSWERS, sample=True)
    assert rng.bit_generator.state != before


def test_two_sources_of_frequencies_are_refused():
    model = Mixture(data_options={"frequency": "n"})
    with pytest.raises(InputError, match="sample_weight"):
        model.fit(ANSWERS.assign(n=2), sample_weight=np.ones(len(ANSWERS)))


def test_a_pickle_holds_rows_that_were_spilled_to_disk():
    data = planted("gaussian", 100_000)
    model = Mixture("gaussian", method="em", n_init=1, memory_mb=1, random_state=0).fit(data)
    expected = model.checks_.classification
    content, intervals = pickle.dumps(model), model.parameters_
    del model
    gc.collect()
    copy = pickle.loads(content)
    pd.testing.assert_frame_equal(copy.parameters_, intervals)
    pd.testing.assert_frame_equal(copy.checks_.classification, expected)


def test_plain_em_is_the_textbook_algorithm():
    counts, weights, rates = planted("poisson").p0.to_numpy(), np.array([0.6, 0.4]), [1.0, 5.0]
    start = {"weights": weights, "rate": rates}
    model = Mixture("poisson", method="em", init=start, n_steps=6, accelerate=False).fit(counts)
    for step in range(7):
        joint = np.log(weights) + stats.poisson.logpmf(counts[:, None], rates)
        r, recorded = softmax(joint, axis=1), model.history_.loc[step]
        assert recorded.log_likelihood == pytest.approx(logsumexp(joint, axis=1).sum())
        assert recorded.q == pytest.approx((r * joint).sum())
        assert recorded.weight_0 == pytest.approx(weights[0])
        assert model.parameters_at(step).estimate[[1, 3]].tolist() == pytest.approx(rates)
        weights, rates = r.mean(axis=0), counts @ r / r.sum(axis=0)


def test_svi_takes_initial_values_and_a_number_of_steps():
    data = pd.DataFrame({"q": list("aaab" * 10)})
    start = {"weights": [0.5, 0.5], "probability": {"q": [[0.9, 0.1], [0.3, 0.7]]}}
    with pytest.warns(FitWarning, match="can identify at most 1"):
        model = Mixture("categorical", init=start, n_steps=0).fit(data)
    first = 1 + 30 * 0.9 / 1.2 + 10 * 0.1 / 0.8
    assert model.posterior_["weights.concentration"].tolist() == pytest.approx([first, 42 - first])


def test_adam_reaches_the_natural_gradient_optimum(brisk_adam):
    data = planted("gaussian", 200)
    natural = Mixture(random_state=0, n_init=1).fit(data)
    adam = (
        clone(natural).set_params(optimizer="adam", learning_rate=0.1, betas=(0.9, 0.99)).fit(data)
    )
    assert adam.converged_
    assert adam.elbo_ == pytest.approx(natural.elbo_, abs=1.5)


def test_an_emptied_component_gives_no_nan():
    counts = planted("poisson").p0
    with pytest.warns(FitWarning, match="No row belongs to component 2"):
        model = Mixture("poisson", 3, method="em", init={"rate": [2, 8, 1e6]}).fit(counts)
    two = Mixture("poisson", 2, method="em", random_state=0).fit(counts)
    assert model.log_likelihood_ == pytest.approx(two.log_likelihood_)
    assert np.isfinite(model.parameters_[["estimate", "sd", "lower"]]).all(axis=None)


@methods
def test_a_failed_start_loses_no_other(method, monkeypatch):
    from mixzoo.models.seeding import Seeder

    model, draw = Mixture(method=method, n_init=4, random_state=0), Seeder.draw
    expected = clone(model).fit(ANSWERS).log_likelihood_

    def spoilt(*arguments):
        starts = draw(*arguments)
        for values in starts.values():
            values[0] = torch.nan
        return starts

    monkeypatch.setattr(Seeder, "draw", spoilt)
    assert model.fit(ANSWERS).log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_an_unseen_pixel_scores_at_the_floor():
    model = Mixture("bernoulli", 1, method="em").fit([[0, 1], [0, 0]])
    assert model.score([[1, 1]]) == pytest.approx(np.log(1e-10 * 0.5))


def test_plain_words_for_a_poor_fit():
    with pytest.warns(ConvergenceWarning, match="raise max_steps"):
        assert not Mixture(method="em", n_init=1, max_steps=2).fit(ANSWERS).converged_
    twins = {"weights": [0.5, 0.5], "probability": [[0.5] * 5] * 2}
    with pytest.warns(FitWarning, match="Components 0 and 1 are the same"):
        Mixture(method="em", init=twins).fit(ANSWERS)
    noise = np.random.default_rng(0).integers(2, size=(100, 60))
    with pytest.warns(FitWarning, match="only 1 of 192 starts"):
        Mixture("bernoulli", 6, method="em", random_state=0).fit(noise)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "poison"}, "did you mean 'poisson'"),
        ({"family": {"b9": "poisson"}}, "no column 'b9'"),
        ({"method": "nuts"}, "'svi', 'em' or 'mcmc'"),
        ({"method": "mcmc", "n_steps": 3}, "at least 10"),
        ({"method": "mcmc", "n_chains": 1}, "n_chains can't be 1"),
        ({"membership": "markov"}, "'dirichlet' or 'stick_breaking'"),
        ({"membership": "stick_breaking", "prior": {"weights": [1, 2]}}, "one positive number"),
        ({"membership": "stick_breaking", "n_components": "auto"}, "finds K itself"),
        ({"n_components": "many"}, "or 'auto'"),
        ({"n_components": "auto", "init": {"weights": [1.0]}}, "not auto"),
        ({"n_components": "auto", "prior": {"weights": [1, 2]}}, "every K"),
        ({"n_components": 0}, "n_components can't be 0"),
        ({"n_components": 5000}, "1000"),
        ({"n_components": 601}, "the data has 600"),
        ({"n_init": 0}, "n_init can't be 0"),
        ({"random_state": -1}, "random_state"),
        ({"device": "cuda:99"}, "PyTorch finds"),
        ({"device": "mps"}, "not supported"),
        ({"prior": {"bernoulli": {"alfa": 1}}}, "did you mean 'alpha'"),
        ({"prior": {"bernoulli": {"alpha": 0}}}, "positive"),
        ({"prior": {"weights": "many"}}, "positive"),
        ({"init": {"weights": [0.9, 0.9]}}, "add up to 1"),
        ({"init": {"weights": [1.0]}}, "no values for 2 components"),
        ({"init": {"probability": [[2] * 5] * 2}}, "outside its range"),
        ({"init": {"probability": [0.2, 0.5]}}, "needs 5 values"),
        ({"learning_rate": 2}, "at most 1"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Mixture(**settings).fit(ANSWERS)


@pytest.mark.parametrize(
    ("family", "data", "weights", "message"),
    [
        ("poisson", [[1, 2], [3, -1]], None, "row 1, column '1': '-1' is a negative count"),
        ("poisson", [1, 2.5], None, "'2.5' is not a whole count"),
        ("gaussian", [1, np.inf], None, "'inf' is past the limit"),
        ("gaussian", [[1, np.nan], [2, np.nan]], None, "column '1' is empty"),
        ("bernoulli", [0, 1, 2, 2, 2, 0], None, "'2' is not one of"),
        ("bernoulli", [0.2, 0.7], None, "'0.2' is not one of"),
        ("categorical", np.arange(2000), None, "more than 1,000 levels"),
        ("poisson", [1, 2], [1, 0.5], "whole number"),
        ("poisson", [1, 2], [1], "there are 2 rows"),
        ("poisson", [1, 2], [0, 0], "no rows"),
        ("poisson", np.empty((0, 3)), None, "no rows"),
        ("poisson", [[1, 2], [3]], None, "differ in length"),
    ],
)
def test_bad_data(family, data, weights, message):
    with pytest.raises(InputError, match=message):
        Mixture(family, 1).fit(data, sample_weight=weights)


def test_use_before_fitting():
    with pytest.raises(NotFittedError):
        Mixture().predict(ANSWERS)
    assert not hasattr(Mixture(), "weights_")
