"""The public model and guide under Pyro's own tools."""

import inspect
import textwrap

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import CASES, mixed, mixture, planted, settings_of
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, infer_discrete
from pyro.infer.autoguide import AutoDelta, AutoNormal
from pyro.infer.mcmc.util import initialize_model
from pyro.optim import Adam
from scipy import stats
from scipy.special import entr, gammaln, logsumexp
from sklearn.exceptions import ConvergenceWarning

from mixzoo import InputError, Mixture, fit_pyro, pyro_pair
from mixzoo.guides import MixtureGuide
from mixzoo.models import FAMILIES, Bernoulli, MixtureModel


@pytest.fixture(autouse=True)
def own_store():
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield


def by_hand(family, model, trace, rows):
    """log w[k] + log p(row | k) [N, K] at the traced parameters, by SciPy."""
    scores = np.tile(trace.nodes["weights"]["value"].detach().log().numpy(), (len(rows), 1))
    for block, values in zip(model.families, rows.table.blocks, strict=True):
        own = {name: trace.nodes[block.prefix + name]["value"].detach() for name in block.priors}
        levels = [range(block.n_levels)] * block.n_columns
        names = np.array([label[0] for label in block.labels(levels)])
        values = np.where(values == -1, np.nan, values) if block.n_levels else values
        for k, numbers in enumerate(block.numbers(own).numpy()):
            columns = [numbers[names == name] for name in block.columns]
            scores[:, k] += CASES[family].log_rows(columns, values)
    return scores


@pytest.mark.parametrize("family", CASES)
@pytest.mark.parametrize(("n_rows", "k"), [(12, 3), (12, 1), (1, 1), (1, 2)])
@pytest.mark.parametrize("enumerated_in", ["guide", "model"])
@pytest.mark.parametrize("fast", [False, True])
def test_the_enumerated_elbo_is_a_sum_by_hand(family, n_rows, k, enumerated_in, fast):
    data = planted(family, n_rows, gaps=0.15 * (n_rows > 1))
    counts = np.arange(n_rows) + 2
    model, guide, rows = pyro_pair(
        data.to_numpy(), n_components=1, sample_weight=counts, **settings_of(family)
    )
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


def density(model, at, *arguments):
    """The log-density with z summed out, and its gradient, as NUTS sees them."""
    _, energy, links, _ = initialize_model(model, arguments, max_plate_nesting=1)
    free = {name: links[name](value).detach().requires_grad_() for name, value in at.items()}
    value = -energy(free)
    return [value.detach(), *torch.autograd.grad(value, list(free.values()))]


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("family", [*CASES, "mixed"])
def test_the_kernel_equals_the_plain_model_in_density_and_gradients(family):
    data, family = mixed(60) if family == "mixed" else (planted(family, 60, gaps=0.1), family)
    counts = np.random.default_rng(0).integers(1, 4, len(data))
    at = mixture(family, 3, n_init=1, n_steps=1).fit(data).result_.parameters
    plain, _, rows = pyro_pair(data, n_components=3, sample_weight=counts, **settings_of(family))
    expected = density(plain, at, rows)
    torch.testing.assert_close(density(plain.to(fast=True), at, rows), expected)
    # Frequencies stand for copies of a row, each with its own z.
    copies = rows.table[np.arange(len(data)).repeat(counts)].with_frequency(np.ones(counts.sum()))
    torch.testing.assert_close(density(plain, at, plain.encode(copies)), expected)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson", "multinomial"])
def test_the_model_at_the_top_of_a_file_is_the_one_that_runs(family):
    names = {"torch": torch, "pyro": pyro, "dist": dist}
    exec(textwrap.dedent(inspect.getmodule(FAMILIES[family]).__doc__.split("::")[1]), names)
    data = planted(family, 50).iloc[:, [0, -1]]
    at = Mixture(family, n_init=1, n_steps=1, random_state=0).fit(data).result_.parameters
    single = {name: value.float() for name, value in at.items()}
    shown = density(names["model"], single, torch.tensor(data.to_numpy(np.float32)), 2)
    model, _, rows = pyro_pair(data, family)
    expected = [own.float() for own in density(model, at, rows)]
    torch.testing.assert_close(shown, expected, atol=1e-3, rtol=0)


def test_nuts_finds_the_posterior_of_rows_with_frequencies():
    counts, times = np.array([0, 1, 2, 3, 30, 34]), np.array([10, 20, 20, 10, 10, 10])
    prior = {"poisson": {"shape": 2, "rate": 0.1}}
    model, _, rows = pyro_pair(counts, "poisson", sample_weight=times, prior=prior)
    start = pyro.infer.autoguide.init_to_value(
        values={"poisson.rate": torch.tensor([[2.0], [30.0]]).double()}
    )
    chain = MCMC(
        NUTS(model, max_plate_nesting=1, init_strategy=start), 150, 50, disable_progbar=True
    )
    chain.run(rows)
    draws, exact = chain.get_samples(), stats.gamma([92, 642], scale=[1 / 60.1, 1 / 20.1])
    np.testing.assert_allclose(draws["poisson.rate"].mean(0)[:, 0], exact.mean(), rtol=0.03)
    np.testing.assert_allclose(draws["poisson.rate"].std(0)[:, 0], exact.std(), rtol=0.3)
    assert draws["weights"][:, 0].mean() == pytest.approx(61 / 82, abs=0.02)


def test_two_blocks_of_one_family_have_their_own_sites():
    x = torch.tensor(planted("bernoulli", 30).to_numpy())
    split, whole = MixtureModel([Bernoulli(2), Bernoulli(3)], 2), MixtureModel([Bernoulli(5)], 2)
    weights, p = torch.tensor([0.3, 0.7]).double(), torch.rand(2, 5).double()
    parts = {"bernoulli.probability": p[:, :2], "bernoulli_2.probability": p[:, 2:]}
    expected = density(whole, {"weights": weights, "bernoulli.probability": p}, x)[0]
    torch.testing.assert_close(density(split, {"weights": weights, **parts}, x)[0], expected)
    assert np.isfinite(TraceEnum_ELBO(max_plate_nesting=1).loss(split, MixtureGuide(split), x))


def test_the_graph_of_the_model():
    x = torch.tensor(planted("bernoulli", 30).to_numpy())
    relations = pyro.infer.inspect.get_model_relations(MixtureModel([Bernoulli(5)], 2), (x,))
    parents = {site: set(own) for site, own in relations["sample_sample"].items() if own}
    assert parents == {"z": {"weights"}, "x": {"z", "bernoulli.probability"}}
    assert relations["sample_dist"]["x"] == "Bernoulli"
    assert relations["sample_dist"]["bernoulli.probability"] == "Beta"
    assert relations["plate_sample"] == {"rows": ["z", "x"]}


@pytest.mark.parametrize("method", ["em", "svi"])
def test_a_fitted_mixture_gives_its_pair(method):
    data, families = mixed()
    fitted = Mixture(families, method=method, n_init=2, random_state=0).fit(data)
    model, guide, rows = fitted.pyro_model_, fitted.pyro_guide_, fitted.pyro_rows(data)
    pyro.param("weights.concentration", torch.ones(7))  # what another guide has left behind
    draws = Predictive(model, guide=guide, num_samples=50, return_sites=["weights"])(rows)
    np.testing.assert_allclose(draws["weights"].mean(0)[0], fitted.weights_, atol=0.02)
    given = poutine.condition(model, dict(fitted.result_.parameters))
    z = infer_discrete(given, first_available_dim=-2, temperature=0)(rows)
    np.testing.assert_array_equal(z, fitted.predict(data))
    if method == "svi":
        loss = TraceEnum_ELBO(30, max_plate_nesting=1).loss(model, guide, rows)
        assert -loss == pytest.approx(fitted.elbo_, abs=1)


def normal_mean(x):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("x", dist.Normal(mean, 1.0), obs=x)


def test_any_pair_can_use_the_loop():
    x, guide = torch.tensor([2.0, 3.0, 1.0, 4.0]), AutoNormal(normal_mean)
    fit = fit_pyro(normal_mean, guide, x, elbo=Trace_ELBO(), random_state=0)
    assert fit.converged and not pyro.get_param_store()
    with fit.store():
        draws = Predictive(normal_mean, guide=guide, num_samples=2000, parallel=True)(x)["mean"]
    assert (draws.mean(), draws.std()) == pytest.approx((2, 0.2**0.5), abs=0.08)
    evidence = stats.multivariate_normal(np.zeros(4), np.eye(4) + 1).logpdf(x)
    assert fit.elbo == pytest.approx(evidence, abs=0.1)
    assert fit.history.elbo.iloc[-1] == fit.elbo
    assert fit.history.loss.notna().sum() == len(fit.history) - 1


def test_a_second_fit_leaves_the_first_alone():
    guide = AutoDelta(normal_mean)
    first = fit_pyro(normal_mean, guide, torch.zeros(3), n_steps=100)
    for _ in range(2):
        second = fit_pyro(normal_mean, guide, torch.full([3], 4.0), n_steps=200)
        with first.store():
            assert guide.median()["mean"] == pytest.approx(0, abs=0.05)
    found = [float(fit.parameters["AutoDelta.mean"]) for fit in (first, second)]
    assert found == pytest.approx([0, 3], abs=0.05)


def test_the_loop_says_what_is_wrong():
    x = torch.ones(3)
    with pytest.warns(ConvergenceWarning, match="in 5 steps"):
        fit_pyro(normal_mean, AutoNormal(normal_mean), x, max_steps=5)
    with pytest.raises(InputError, match=r"no pyro\.param"):
        fit_pyro(normal_mean, lambda x: pyro.sample("mean", dist.Normal(0.0, 1.0)), x)
    with pytest.raises(InputError, match="no setting 'n_init'"):
        fit_pyro(normal_mean, AutoNormal(normal_mean), x, n_init=3)


def test_with_one_component_the_elbo_is_the_evidence():
    answers, counts = np.array([1] * 7 + [0] * 3), np.array([0, 2, 3, 5])
    prior = {"bernoulli": {"alpha": 2, "beta": 3}, "poisson": {"shape": 2, "rate": 0.5}}
    model = Mixture("bernoulli", 1, prior={"bernoulli": prior.pop("bernoulli")}).fit(answers)
    assert model.elbo_ == pytest.approx(stats.betabinom.logpmf(7, 10, 2, 3) - np.log(120))
    assert model.posterior_["bernoulli.q_alpha"].item() == pytest.approx(9)
    evidence = 2 * np.log(0.5) + gammaln(12) - 12 * np.log(4.5) - gammaln(counts + 1).sum()
    assert Mixture("poisson", 1, prior=prior).fit(counts).elbo_ == pytest.approx(evidence)


@pytest.mark.parametrize("family", CASES)
def test_the_loss_meets_the_exact_elbo(family):
    model = mixture(family, n_init=1)
    last = model.fit(planted(family)).history_.iloc[-1]
    conjugate = family in ("bernoulli", "categorical", "poisson", "binomial", "multinomial")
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
