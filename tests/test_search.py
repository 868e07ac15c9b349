"""The search finds small clusters, sweeps build on each other, and "auto" finds K."""

from collections import Counter

import numpy as np
import pytest
import torch
from planted import CASES, mixture, planted, two_clusters
from scipy import stats
from scipy.special import logsumexp, xlogy
from sklearn.metrics import adjusted_rand_score

from mixzoo import FitWarning, InputError, Mixture, load, pyro_pair, select
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.search.growth import Grower, GrowthRows

methods = pytest.mark.parametrize("method", ["em", "svi"])
doubtful = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")


def unequal(family, k, n_rows=4000, seed=0):
    """Rows, their clusters and the truth. The smallest cluster has a fortieth of the largest."""
    rng = np.random.default_rng([seed, k])
    weights = np.geomspace(1, 1 / 40, k)
    z = rng.choice(k, n_rows, p=(weights := weights / weights.sum()))
    if family == "bernoulli":
        own = {"probability": (p := rng.beta(0.7, 0.7, (k, 30)).clip(0.03, 0.97))}
        x = rng.binomial(1, p[z])
    elif family == "categorical":
        own = {"probability": (p := 0.02 + 0.92 * rng.dirichlet([0.4] * 4, (k, 20)))}
        x = (rng.random((n_rows, 20, 1)) > p.cumsum(-1)[z][..., :-1]).sum(-1)
    elif family == "poisson":
        own = {"rate": (rate := rng.gamma(2, 2.5, (k, 12)) + 0.1)}
        x = rng.poisson(rate[z])
    else:
        own = {"mean": (mean := rng.normal(0, 3, (k, 6))), "variance": np.ones((k, 6))}
        x = rng.normal(mean[z])
    return x, z, {"weights": weights, **own}


def objective(model):
    return model.log_likelihood_ if model.method == "em" else model.elbo_


@methods
@doubtful
@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson", "gaussian"])
def test_small_clusters_are_found(family, method):
    x, _, truth = unequal(family, 16)
    from_truth = Mixture(family, 16, method=method, init=truth).fit(x)
    found = Mixture(family, 16, method=method, covariance="diag", random_state=0).fit(x)
    assert objective(found) > objective(from_truth) - 1


@doubtful
def test_a_number_of_starts_is_kept_and_their_best_is_improved():
    x, _, truth = unequal("bernoulli", 16)
    from_truth = Mixture("bernoulli", 16, method="em", init=truth).fit(x)
    one, three = (Mixture("bernoulli", 16, method="em", n_init=n, random_state=0) for n in (1, 3))
    assert one.fit(x).log_likelihood_ < from_truth.log_likelihood_ - 20
    assert three.fit(x).log_likelihood_ > from_truth.log_likelihood_ - 1
    assert three.result_.n_starts == 3


def test_the_losses_of_removing_a_component_equal_sums_by_hand():
    counts = np.random.default_rng(0).poisson(np.repeat([2.0, 4.0, 15.0], 50))
    model, _, rows = pyro_pair(counts, "poisson", 3, fast=True)
    weights, rates = np.array([0.3, 0.36, 0.34]), np.array([2.0, 4.0, 15.0])
    grower = Grower(model, GrowthRows(rows, torch.float64, len(counts)), np.random.default_rng(0))
    at = {"weights": torch.tensor(weights), "poisson.rate": torch.tensor(rates)[:, None]}
    clusters = grower.at(at)
    joint = np.log(weights) + stats.poisson(rates).logpmf(counts[:, None])
    total = logsumexp(joint, axis=1).sum()
    r = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))

    # Components 0 and 1 merge: EM's bound, with their responsibilities added and one M-step.
    both = r[:, 0] + r[:, 1]
    merged = np.log(both.mean()) + stats.poisson(both @ counts / both.sum()).logpmf(counts)
    bound = (
        both * merged - xlogy(both, both) + r[:, 2] * joint[:, 2] - xlogy(*[r[:, 2]] * 2)
    ).sum()
    # Or component 0 is dropped, and the others share out its rows' weight.
    dropped = logsumexp(joint[:, 1:], axis=1).sum() - len(counts) * np.log1p(-r[:, 0].mean())
    removals = grower.removals(clusters)
    assert removals.partner[:2].tolist() == [1, 0]
    assert removals.loss[0] == pytest.approx(min(total - bound, total - dropped))
    assert removals.loss[2] > 100


@doubtful
@methods
@pytest.mark.parametrize("seed", range(4))
def test_no_gaussian_component_settles_on_one_row(method, seed):
    values = np.random.default_rng(seed).standard_t(4, (60, 2))
    sizes = np.array(
        Mixture("gaussian", 5, method=method, random_state=0).fit(values).result_.sizes
    )
    assert not ((sizes > 0.5) & (sizes < 1.5)).any()


@methods
@pytest.mark.parametrize("n_init", [1, "auto"])
def test_a_far_outlier_gets_no_component_but_a_warning(method, n_init):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 100), rng.normal(60, 1, 100), 300]
    with pytest.warns(FitWarning) as said:
        model = Mixture("gaussian", 3, method=method, n_init=n_init, random_state=0).fit(values)
    assert any("has an outlier, 300" in str(own.message) for own in said)
    assert not any(0.5 < size < 1.5 for size in model.result_.sizes)


@doubtful
@pytest.mark.parametrize("n_init", [1, 2, "auto"])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_the_likelihood_of_a_sweep_never_falls(family, n_init):
    settings = {"family": family, "methods": "em", "n_init": n_init, "random_state": 1}
    table = select(planted(family, 60), [1, 2, 3, 4, 6, 7], **settings).table
    assert table.log_likelihood.diff().min() > -1e-8


@doubtful
def test_a_sweep_takes_less_work_than_its_fits_apart(monkeypatch):
    x, work, e_step = unequal("bernoulli", 8)[0], Counter(), Dataset.e_step

    def counted(self, coefficients, *arguments, **keywords):
        work[stage] += coefficients.shape[:2].numel()
        return e_step(self, coefficients, *arguments, **keywords)

    monkeypatch.setattr(Dataset, "e_step", counted)
    stage, settings = "together", {"family": "bernoulli", "method": "em", "random_state": 0}
    together = select(x, "5-8", **settings).table.log_likelihood
    stage = "apart"
    apart = [Mixture(n_components=k, **settings).fit(x).log_likelihood_ for k in together.index]
    assert (together > np.array(apart) - 1).all()
    assert work["together"] < work["apart"]


def wide(family, n_rows=1000, width=1000):
    """Four clear clusters, in about 20 events a row."""
    rng = np.random.default_rng(0)
    z, rates = rng.integers(4, size=n_rows), rng.gamma(0.5, 40 / width, (4, width))
    events = rng.poisson(rates[z])
    return {"bernoulli": events > 0, "categorical": events.clip(max=2)}.get(family, events), z


@doubtful
@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")
@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson"])
def test_svi_finds_the_clusters_of_a_wide_sparse_table(family):
    x, z = wide(family)
    model = Mixture(family, 4, random_state=0).fit(x)
    assert adjusted_rand_score(z, model.predict(x)) > 0.97


@doubtful
def test_default_priors_follow_a_wide_table_and_are_flat_otherwise():
    x = wide("bernoulli", 3000, 400)[0]

    def prior(data, given=None):
        return pyro_pair(data, "bernoulli", prior=given)[0].families[0].priors["probability"]

    own, common = prior(x), x.mean(0) > 0.02
    np.testing.assert_allclose(own.mean[common], x.mean(0)[common], rtol=0.02)
    assert (own.concentration1 <= 1.001).all() and (own.concentration0 <= 20).all()
    for flat in (prior(x[:, :40]), prior(x, {"bernoulli": {"alpha": 1}})):
        assert (flat.concentration1 == 1).all() and (flat.concentration0 == 1).all()


@pytest.mark.parametrize("family", CASES)
def test_auto_finds_two_clusters_of_any_family(family):
    model, two = (mixture(family, k, method="em").fit(planted(family)) for k in ("auto", 2))
    assert model.n_components_ == 2
    assert model.log_likelihood_ == pytest.approx(two.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize("covariance", ["tied", "tied_diag"])
def test_auto_parts_clusters_in_a_row_that_share_their_spread(covariance):
    centres = np.repeat(5.0 * np.arange(6), 100)[:, None] * [1, 0.5]
    model = Mixture("gaussian", "auto", method="em", covariance=covariance, random_state=0)
    assert model.fit(np.random.default_rng(0).normal(centres)).n_components_ == 6


@pytest.mark.parametrize(("k", "method"), [(1, "svi"), (7, "mcmc"), (14, "svi")])
def test_auto_needs_no_range(k, method, tmp_path):
    x, z, _ = unequal("bernoulli", k, 8000 if k > 10 else 4000)
    model = Mixture("bernoulli", "auto", method=method, random_state=0).fit(x)
    assert (model.n_components_, model.result_.method) == (k, method)
    assert adjusted_rand_score(z, model.predict(x)) > 0.95
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").n_components_ == k


def test_auto_is_not_misled_by_a_sample_that_stands_for_many_rows(monkeypatch):
    monkeypatch.setattr("mixzoo.inference.thresholds.SEARCH_ROWS", 600)
    x = unequal("bernoulli", 3, 30_000)[0]
    choice = select(x, "auto", family="bernoulli", method="em", random_state=0)
    assert choice.table.index.tolist() == [2, 3, 4]


def test_auto_shows_its_neighbours_and_follows_the_criterion():
    data, families = two_clusters()
    choice = select(data, "auto", family=families, random_state=0)
    assert (choice.n_components, choice.table.index.tolist()) == (2, [1, 2, 3])
    assert choice.table.bic.idxmin() == 2
    assert {("svi", 2), ("em", 2)} <= choice.models.keys()
    with pytest.raises(InputError, match="needs a range"):
        select(data, "auto", family=families, criterion="held_out")


@pytest.mark.parametrize("shape", ["one row", "constant"])
def test_auto_on_the_least_data(shape):
    counts = [3] if shape == "one row" else [3] * 20
    assert Mixture("poisson", "auto", random_state=0).fit(counts).n_components_ == 1


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_stick_breaking_leaves_spare_components_empty(family):
    x, z, _ = unequal(family, 5)
    model = Mixture(family, 15, membership="stick_breaking", random_state=0).fit(x)
    assert len(set(model.predict(x))) == 5
    assert adjusted_rand_score(z, model.predict(x)) > 0.9
    assert (np.diff(model.weights_[:6]) < 0).all()


def test_stick_breaking_says_when_it_is_cut_short_or_has_no_effect():
    x = unequal("bernoulli", 5)[0]
    with pytest.warns(FitWarning, match="raise n_components"):
        Mixture("bernoulli", 3, membership="stick_breaking", random_state=0).fit(x)
    with pytest.warns(FitWarning, match="EM has no prior"):
        Mixture("bernoulli", 5, membership="stick_breaking", method="em", random_state=0).fit(x)


@doubtful
def test_small_clusters_are_found_among_many_noisy_columns():
    rng = np.random.default_rng(2)
    z = rng.choice(5, 1000, p=[0.5, 0.25, 0.13, 0.07, 0.05])
    values = rng.normal(rng.normal(0, 0.27, (5, 800))[z])
    model = Mixture("gaussian", 5, method="em", n_init=2, random_state=0).fit(values)
    assert adjusted_rand_score(z, model.predict(values)) > 0.98


def test_a_tied_parameter_may_come_first_in_init():
    init = {"variance": [[1, 2]], "mean": [[0, 0], [5, 5]], "weights": [0.6, 0.4]}
    model = Mixture("gaussian", method="em", covariance="tied_diag", init=init, n_steps=0)
    model.fit(np.random.default_rng(0).normal(size=(30, 2)))
    assert list(model.parameters_at().estimate) == pytest.approx([0.6, 0, 1, 0, 2, 0.4, 5, 1, 5, 2])
