"""The public model and guide under Pyro's own tools."""

import numpy as np
import pyro
import pytest
import torch
from planted import CASES, mixed, planted
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, AutoNormal
from pyro.optim import Adam
from scipy import stats
from scipy.special import entr, gammaln, logsumexp

from mixzoo import InputError, Mixture, pyro_pair
from mixzoo.guides import MixtureGuide
from mixzoo.models import Bernoulli, MixtureModel


@pytest.fixture(autouse=True)
def own_store():
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield


def by_hand(family, model, trace, rows):
    """log w[k] + log p(row | k) [N, K] at the traced parameters, by SciPy."""
    scores = np.tile(trace.nodes["weights"]["value"].detach().log().numpy(), (len(rows), 1))
    for block, values in zip(model.families, rows.table.blocks, strict=True):
        sites = [trace.nodes[block.prefix + name]["value"] for name in block.priors]
        theta = torch.cat([own.reshape(*own.shape[:2], -1) for own in sites], -1).detach().numpy()
        for k, d in np.ndindex(theta.shape[:2]):
            cells = CASES[family].distribution(*theta[k, d])
            log = (cells.logpdf if family == "gaussian" else cells.logpmf)(values[:, d])
            gap = values[:, d] == -1 if block.n_levels else np.isnan(values[:, d])
            scores[:, k] += np.where(gap, 0, log)
    return scores


@pytest.mark.parametrize("family", CASES)
@pytest.mark.parametrize(("n_rows", "k"), [(12, 3), (12, 1), (1, 1), (1, 2)])
@pytest.mark.parametrize("enumerated_in", ["guide", "model"])
@pytest.mark.parametrize("fast", [False, True])
def test_the_enumerated_elbo_is_a_sum_by_hand(family, n_rows, k, enumerated_in, fast):
    data = planted(family, n_rows, gaps=0.15 * (n_rows > 1))
    counts = np.arange(n_rows) + 2
    model, guide, rows = pyro_pair(data.to_numpy(), family, 1, sample_weight=counts)
    model = MixtureModel(model.families, k, fast=fast)
    guide = MixtureGuide(model)
    drawn = poutine.trace(guide).get_trace(rows)
    sites = [name for name in drawn.stochastic_nodes if name not in ("z", "rows")]
    priors = poutine.trace(poutine.replay(model, drawn)).get_trace(rows)
    expected = sum(
        float((priors.nodes[n]["fn"].log_prob(v) - drawn.nodes[n]["fn"].log_prob(v)).detach())
        for n in sites
        for v in [drawn.nodes[n]["value"]]
    )
    scores = by_hand(family, model, drawn, rows)
    if enumerated_in == "guide":
        r = drawn.nodes["z"]["fn"].probs.numpy()
        # One copy of each row has its z from the guide, and the others have it summed out.
        expected += (r * scores + entr(r)).sum() + (counts - 1) @ logsumexp(scores, axis=1)
    else:
        expected += counts @ logsumexp(scores, axis=1)
        guide = poutine.block(guide, hide=["z"])
    drawn.remove_node("z")
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(model, poutine.replay(guide, drawn), rows)
    assert -loss == pytest.approx(expected, rel=1e-8)


def test_with_one_component_the_elbo_is_the_evidence():
    answers, counts = np.array([1] * 7 + [0] * 3), np.array([0, 2, 3, 5])
    prior = {"bernoulli": {"alpha": 2, "beta": 3}, "poisson": {"shape": 2, "rate": 0.5}}
    model = Mixture("bernoulli", 1, prior=prior).fit(answers)
    assert model.elbo_ == pytest.approx(stats.betabinom.logpmf(7, 10, 2, 3) - np.log(120))
    assert model.posterior_["bernoulli.q_alpha"].item() == pytest.approx(9)
    evidence = 2 * np.log(0.5) + gammaln(12) - 12 * np.log(4.5) - gammaln(counts + 1).sum()
    assert Mixture("poisson", 1, prior=prior).fit(counts).elbo_ == pytest.approx(evidence)


@pytest.mark.parametrize("family", CASES)
def test_the_loss_meets_the_exact_elbo(family):
    last = Mixture(family, n_init=1, random_state=0).fit(planted(family)).history_.iloc[-1]
    conjugate = family not in ("gaussian", "negative_binomial")
    assert -last.loss == pytest.approx(last.elbo, abs=0.01 if conjugate else 2)


@pytest.mark.parametrize("kind", ["own", "delta", "normal"])
def test_a_stock_svi_learns_from_a_tensor(kind):
    x = torch.tensor(planted("bernoulli", 500).to_numpy())
    model = MixtureModel([Bernoulli(n_columns=5)], n_components=2)
    automatic = {"delta": AutoDelta, "normal": AutoNormal}.get(kind)
    if automatic:
        start = pyro.infer.autoguide.init_to_sample
        guide = automatic(poutine.block(model, hide=["z"]), init_loc_fn=start)
    else:
        guide = MixtureGuide(model)
    svi = SVI(model, guide, Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
    for _ in range(200):
        svi.step(x)
    draws = Predictive(model, guide=guide, num_samples=30, return_sites=["weights"])(x)
    best = Mixture(method="em", random_state=0).fit(x).weights_[0]
    assert draws["weights"].amax(-1).mean() == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_draws_new_rows(parallel):
    data, families = mixed(200)
    model, guide, rows = pyro_pair(data, families)
    guide(rows)
    draws = Predictive(model, guide=guide, num_samples=4, parallel=parallel)(n_rows=500)
    assert draws["x"].shape == (4, 500, 10)
    assert draws["x"][..., 0].mean() == pytest.approx(data.b0.mean(), abs=0.1)
    assert Predictive(model, num_samples=3, parallel=parallel)(n_rows=7)["z"].shape == (3, 7)


def test_vectorised_particles_estimate_the_same_elbo():
    model, guide, rows = pyro_pair(planted("poisson"), "poisson")
    plain, vectorised = (
        TraceEnum_ELBO(100, max_plate_nesting=1, vectorize_particles=flag).loss(model, guide, rows)
        for flag in (False, True)
    )
    assert vectorised == pytest.approx(plain, rel=0.005)


def test_fit_runs_the_public_pair_under_svi(monkeypatch):
    seen, step = [], SVI.step

    def spy(self, *arguments):
        seen.append((type(self.model), type(self.guide), self.loss_and_grads.__self__))
        return step(self, *arguments)

    monkeypatch.setattr(SVI, "step", spy)
    monkeypatch.setattr("mixzoo.inference.algorithms.em.EM.step", None)  # no help from EM
    data = planted("categorical")
    model = Mixture("categorical", n_init=1, random_state=0).fit(data)
    assert len(seen) == len(model.history_) > 5
    assert {entry[:2] for entry in seen} == {(MixtureModel, MixtureGuide)}
    assert isinstance(seen[0][2], TraceEnum_ELBO)
    assert model.elbo_ == pytest.approx(Mixture("categorical").fit(data).elbo_, abs=1e-3)
    norms = model.history_["gradient_norm:weights.concentration"]
    assert norms.iloc[-1] < norms[0] / 100


def test_a_tensor_of_other_values_is_refused():
    with pytest.raises(InputError, match=r"0\.5 is no bernoulli value"):
        MixtureModel([Bernoulli(2)], 2)(torch.tensor([[0.0, 0.5]]))
