"""The sampler against posteriors that are known, its diagnostics against ArviZ, and its uses."""

import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import CASES, WEIGHTS, log_likelihoods, mixed, mixture, planted, two_clusters
from scipy import stats
from scipy.special import betaln, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from mixzoo import FitWarning, InputError, Mixture, load, pyro_pair
from mixzoo.cli import main
from mixzoo.data.patterns import Patterns
from mixzoo.inference.algorithms.gibbs import Gibbs, Move
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.sampling.mixing import mixing_of
from mixzoo.inference.sampling.relabelling import Relabeller
from mixzoo.models import Family
from mixzoo.models.draws import tallies

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # ArviZ announces its next release
    import arviz


def sampled(family, data, k=2, weights=None, **settings):
    model = mixture(family, k, method="mcmc", **settings)
    with warnings.catch_warnings():
        if "n_steps" in settings:
            warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(data, sample_weight=weights)


def always_hamiltonian(monkeypatch):
    always = {"FIRST_CHECK": 8, "GIBBS_ALONE": 8, "SLOW_ESS": 1e9}
    for name, value in (always | {"ROWS_PER_HAMILTONIAN_PARAMETER": 1}).items():
        monkeypatch.setattr(f"mixzoo.inference.thresholds.{name}", value)


def pooled(model, name):
    return model.result_.draws[name].flatten(end_dim=1).numpy()


def weak(k, n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    patterns = np.array([[1] * 8, [0] * 8, [1, 0] * 4])[:k]
    z = rng.choice(k, n_rows, p=[0.5, 0.3, 0.2] if k == 3 else WEIGHTS)
    return rng.binomial(1, 0.3 + 0.4 * patterns[z])


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("counts", [[1] * 8, [1, 1, 1, 1, 1, 1, 2, 3], [2, 2, 3, 2, 1, 0, 0, 0]])
def test_the_posterior_equals_the_sum_over_every_assignment(counts):
    """Of what no label changes: the chance that a new row is all yes, and the weights' product."""
    patterns = np.array(list(itertools.product([1, 0], repeat=3)))
    x = patterns.repeat(counts, axis=0)
    z = np.array(list(itertools.product([0, 1], repeat=len(x))))
    sizes, n_yes = np.stack([z.sum(1), (1 - z).sum(1)], 1), np.stack([z @ x, (1 - z) @ x], 1)
    of_cells = betaln(1 + n_yes, 1 + sizes[..., None] - n_yes).sum((1, 2))
    chance = softmax(betaln(*(1 + sizes.T)) + of_cells)
    total = 2 + len(x)
    all_yes = ((1 + sizes) / total * ((1 + n_yes) / (2 + sizes[..., None])).prod(-1)).sum(1)
    product = (1 + sizes).prod(1) / (total * (total + 1))

    model = sampled("bernoulli", patterns, weights=counts, n_steps=150)
    weights, p = pooled(model, "weights"), pooled(model, "bernoulli.probability")
    assert (weights * p.prod(-1)).sum(1).mean() == pytest.approx(chance @ all_yes, abs=0.005)
    assert weights.prod(1).mean() == pytest.approx(chance @ product, abs=0.005)


@pytest.mark.parametrize("counts", [[1, 1, 1, 1], [1, 1, 1, 5], [4, 900, 2, 1]])
def test_rows_are_shared_out_by_their_responsibilities(counts):
    chances = torch.tensor([[0.2, 0.0, 0.5, 0.1], [0.3, 0.4, 0.5, 0.1], [0.5, 0.6, 1e-30, 0.8]])
    counts, generator = torch.tensor(counts).double(), torch.Generator().manual_seed(0)
    drawn = tallies(chances.double().repeat(20_000, 1, 1), counts, generator)
    assert (drawn.sum(1) == counts).all()
    np.testing.assert_allclose(drawn.mean(0) / counts, chances, atol=0.012)
    np.testing.assert_allclose(drawn.var(0) / counts, chances * (1 - chances), atol=0.012)


def on_a_grid(log_density, *axes):
    """The mean and the SD along each axis."""
    grids = np.meshgrid(*axes, indexing="ij")
    chance = softmax(log_density(*grids))
    means = [(chance * grid).sum() for grid in grids]
    return means, [(chance * (g - m) ** 2).sum() ** 0.5 for g, m in zip(grids, means, strict=True)]


def assert_moments(draws, means, sds):
    for own, mean, sd in zip(draws, means, sds, strict=True):
        assert own.mean() == pytest.approx(mean, abs=0.1 * sd)
        assert own.std() == pytest.approx(sd, rel=0.08)


def test_a_prior_that_is_not_conjugate_is_sampled_by_metropolis():
    counts = np.array([0, 2, 1, 0, 4])
    model = sampled("poisson", counts, 1, prior={"poisson": {"rate": dist.LogNormal(1.0, 0.5)}})

    def log_density(rate):
        of_rows = stats.poisson(rate[:, None]).logpmf(counts).sum(1)
        return stats.lognorm(0.5, scale=np.e).logpdf(rate) + of_rows

    expected = on_a_grid(log_density, np.linspace(0.01, 8, 800))
    assert_moments([pooled(model, "poisson.rate")], *expected)


def test_a_gaussian_is_sampled_one_parameter_at_a_time():
    values = np.random.default_rng(0).normal(3, 2, 12)
    prior = {"gaussian": {"mean": 1, "spread": 1.5, "shape": 3, "scale": 4}}
    model = sampled("gaussian", values, 1, prior=prior)

    def log_density(mean, log_variance):
        of_rows = stats.norm(mean[..., None], np.exp(log_variance / 2)[..., None]).logpdf(values)
        of_variance = stats.invgamma(3, scale=4).logpdf(np.exp(log_variance)) + log_variance
        return stats.norm(1, 1.5).logpdf(mean) + of_variance + of_rows.sum(-1)

    expected = on_a_grid(log_density, np.linspace(-1, 6, 200), np.linspace(-2, 4, 200))
    draws = pooled(model, "gaussian.mean"), np.log(pooled(model, "gaussian.variance"))
    assert_moments(draws, *expected)


class Gamma(Family):
    def prior(self):
        return {"shape": dist.LogNormal(0.0, 1.0), "rate": dist.LogNormal(0.0, 1.0)}

    def distribution(self, shape, rate):
        return dist.Gamma(shape, rate)


def test_a_family_of_the_users_with_parameters_that_trade_off():
    values = np.random.default_rng(0).gamma(4, 2, 30)
    model = sampled(Gamma, values, 1)

    def log_density(log_shape, log_rate):
        cells = stats.gamma(np.exp(log_shape)[..., None], scale=np.exp(-log_rate)[..., None])
        return cells.logpdf(values).sum(-1) - (log_shape**2 + log_rate**2) / 2

    expected = on_a_grid(log_density, np.linspace(-1, 3, 200), np.linspace(-3, 1, 200))
    assert_moments([np.log(pooled(model, f"gamma.{own}")) for own in ("shape", "rate")], *expected)


def test_a_prior_on_the_weights_that_is_not_a_dirichlet():
    prior = {"weights": dist.LogisticNormal(torch.tensor([0.0]), torch.tensor([0.5]))}
    model = sampled("poisson", np.repeat([1, 1000], [16, 4]), prior=prior)
    expected = on_a_grid(
        lambda t: -2 * t**2 - 16 * np.log1p(np.exp(-t)) - 4 * np.log1p(np.exp(t)),
        np.linspace(-3, 4, 500),
    )
    weights = pooled(model, "weights")
    assert_moments([np.log(weights[:, 0] / weights[:, 1])], *expected)


@pytest.mark.parametrize("family", CASES)
def test_every_family_agrees_with_the_normal_approximation_on_many_rows(family):
    data = planted(family, 1500, gaps=0.1)
    model, normal = sampled(family, data, n_init=1), mixture(family, n_init=1)
    exact, normal = model.parameters_, normal.fit(data).parameters_
    assert model.converged_ and model.r_hat_ < 1.01 and model.ess_ >= 400
    assert (abs(exact.estimate - normal.estimate) < 0.5 * exact.sd).all()
    np.testing.assert_allclose(exact.sd, normal.sd, rtol=0.2)
    assert model.log_likelihood_ == pytest.approx(log_likelihoods(model, data).sum())


def test_labels_are_put_back():
    rng, rates = np.random.default_rng(0), np.array([1.0, 10, 40, 90])
    model, _, rows = pyro_pair(rng.poisson(rates.repeat(30)), "poisson", 4, fast=True)
    estimate = {
        "weights": torch.full([4], 0.25).double(),
        "poisson.rate": torch.tensor(rates)[:, None],
    }
    relabelled = Relabeller(model, Dataset(rows.feature_map, Patterns([rows.table])), estimate)
    orders = np.array([rng.permutation(4) for _ in range(50)])
    noisy = torch.tensor(rates[orders] * rng.uniform(0.8, 1.2, (50, 4)))[..., None]
    found = relabelled({"weights": estimate["weights"].expand(50, 4), "poisson.rate": noisy})
    np.testing.assert_allclose(found["poisson.rate"][..., 0], np.tile(rates, (50, 1)), rtol=0.2)


@pytest.mark.parametrize("moves", ["gibbs", "hamiltonian"])
def test_components_with_priors_of_their_own_keep_their_numbers(moves, monkeypatch):
    counts = np.array(
        [2, 0, 7, 1, 1, 3, 0, 0, 3, 5, 0, 2, 4, 2, 2, 1, 4, 1, 2, 0, 2, 5, 5, 8, 5, 8]
    )
    if moves == "hamiltonian":  # with no Gibbs sweeps to cover for it, once it has begun
        always_hamiltonian(monkeypatch)
        step, n_taken = Gibbs.step, itertools.count()
        monkeypatch.setattr(
            Gibbs,
            "step",
            lambda self, at: (
                step(self, at) if next(n_taken) < 30 else Move(at["weights"][:, 0], at)
            ),
        )
    prior = {"poisson": {"shape": [[30.0], [2.0]], "rate": [[10.0], [0.8]]}}
    model = sampled("poisson", counts, prior=prior, n_steps=400)

    def log_density(weight, first, second):
        chances = [stats.poisson(own[..., None]).pmf(counts) for own in (first, second)]
        of_rows = np.log(weight[..., None] * chances[0] + (1 - weight[..., None]) * chances[1])
        of_priors = stats.gamma(30, scale=0.1).logpdf(first) + stats.gamma(2, scale=1.25).logpdf(
            second
        )
        return of_rows.sum(-1) + of_priors

    axes = np.linspace(0.0125, 0.9875, 40), np.linspace(1, 6, 40), np.linspace(0.05, 11.95, 120)
    rates = pooled(model, "poisson.rate")[..., 0]
    assert_moments([pooled(model, "weights")[:, 0], *rates.T], *on_a_grid(log_density, *axes))


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_hamiltonian_moves_mix_where_gibbs_creeps(monkeypatch):
    x = weak(3, 20_000)
    with_them = sampled("bernoulli", x, 3, n_steps=250, n_chains=4).ess_
    monkeypatch.setattr("mixzoo.inference.thresholds.MOST_HAMILTONIAN_PARAMETERS", 0)
    assert with_them > 3 * sampled("bernoulli", x, 3, n_steps=250, n_chains=4).ess_


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_chains_that_switch_labels_still_give_two_clusters():
    model = sampled("poisson", [0, 1, 0, 2, 1, 9, 8, 12])
    rates = np.sort(pooled(model, "poisson.rate")[..., 0].mean(0))
    assert model.r_hat_ < 1.01 and rates[0] < 1.6 and rates[1] > 8


def test_r_hat_and_ess_equal_arviz():
    rng = np.random.default_rng(0)
    noise, draws = rng.normal(size=(4, 3000, 4)), np.zeros((4, 3000, 4))
    for t in range(1, 3000):
        draws[:, t] = np.array([0, 0.5, 0.9, 0.5]) * draws[:, t - 1] + noise[:, t]
    draws[0, :, 3] *= 3  # one chain is wider, which only the folded R-hat sees
    r_hat, ess = mixing_of(torch.tensor(np.exp(draws)))
    by_parameter = np.exp(draws).transpose(2, 0, 1)
    np.testing.assert_allclose(r_hat, [arviz.rhat(own) for own in by_parameter], atol=1e-3)
    np.testing.assert_allclose(ess, [arviz.ess(own) for own in by_parameter], rtol=0.1)
    assert r_hat[3] > 1.05


def test_it_says_when_the_chains_have_not_mixed_and_repeats_with_a_seed():
    with pytest.warns(ConvergenceWarning, match=r"did not mix in 12 steps \(R-hat 1\."):
        model = sampled("bernoulli", weak(3), 3, max_steps=12)
    assert not model.converged_ and len(model.history_) == 13
    again = sampled("bernoulli", weak(3), 3, n_steps=12)
    once_more = sampled("bernoulli", weak(3), 3, n_steps=12)
    pd.testing.assert_frame_equal(again.parameters_, once_more.parameters_)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_weak_clusters_get_their_intervals_from_the_sampler():
    x = weak(3)
    exact = sampled("bernoulli", x, 3).parameters_.query("parameter == 'weight'")
    for method in ("em", "svi"):
        model = Mixture("bernoulli", 3, method=method, random_state=0).fit(x)
        own = model.parameters_.query("parameter == 'weight'")
        assert model.result_.interval_ess > 100
        width = (exact.upper - exact.lower).mean()
        assert (own.upper - own.lower).mean() == pytest.approx(width, 0.2)
        sharp = Mixture("bernoulli", method=method, random_state=0).fit(planted("bernoulli"))
        assert sharp.parameters_.sd.notna().all() and sharp.result_.interval_ess is None


@pytest.mark.filterwarnings("ignore:The best optimum")
def test_intervals_that_need_more_sampling_than_is_affordable_say_so(monkeypatch):
    monkeypatch.setattr("mixzoo.analysis.thresholds.INTERVAL_WORK", 1e5)
    model = Mixture("bernoulli", 3, method="em", random_state=0).fit(weak(3))
    with pytest.warns(FitWarning, match="may be too narrow; the method mcmc"):
        assert model.parameters_.sd.notna().all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_gets_named_draws_and_each_rows_log_likelihood_in_order(tmp_path):
    data = planted("categorical", 120, gaps=0.1).assign(visits=planted("poisson", 120).p0)
    families = dict.fromkeys(data, "categorical") | {"visits": "poisson"}
    model = sampled(families, data, n_steps=60)
    found = model.to_arviz()
    summary, table = arviz.summary(found, round_to="none"), model.parameters_
    row = table.query("component == 1 and column == 'c2' and level == '3'").iloc[0]
    assert summary.loc["probability[1, c2=3]", "mean"] == pytest.approx(row.estimate)
    assert summary.loc["probability[1, c2=3]", "r_hat"] == pytest.approx(row.r_hat, abs=2e-3)
    assert len(summary) == len(table) and "rate[0, visits]" in summary.index

    draw = found.posterior.isel(chain=3, draw=7)
    scores = np.log(draw["weight"].values) + stats.poisson(draw["rate"].values.T).logpmf(
        data[["visits"]]
    )
    for name in data.columns[:-1]:
        for n, value in data[name].dropna().items():
            scores[n] += np.log(draw["probability"].sel(probability_of=f"{name}={value:g}").values)
    np.testing.assert_allclose(found.log_likelihood["x"][3, 7], logsumexp(scores, axis=1))
    loo = arviz.loo(found, pointwise=True)
    assert loo.pareto_k.size == len(data) and loo.p == pytest.approx(model.n_parameters_, 0.3)

    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    pd.testing.assert_frame_equal(opened.parameters_, table)
    np.testing.assert_allclose(opened.to_arviz(data).log_likelihood["x"], found.log_likelihood["x"])
    with pytest.raises(InputError, match="pass the data as X"):
        opened.to_arviz()


def test_arviz_after_em_samples_in_its_numbering_and_repeats_rows():
    counts, frequency = np.array([0, 1, 2, 30, 33, 41]), np.array([5, 9, 3, 2, 0, 4])
    model = Mixture("poisson", method="em", random_state=0).fit(counts, sample_weight=frequency)
    found = model.to_arviz()
    assert found.log_likelihood["x"].shape[-1] == 23
    rates = found.posterior["rate"].mean(("chain", "draw")).values[:, 0]
    np.testing.assert_allclose(rates, [16 / 17, 225 / 6], rtol=0.03)


def test_the_command_compares_all_three_methods(train):
    data, families = two_clusters()
    data.to_csv("data.csv", index=False)
    settings = ["--set", "inference.methods=[mcmc,svi,em]", "--set", f"model.family={families}"]
    summary = train(
        "--data", "data.csv", "-k", "auto", "--set=inference.n_init=1", *settings, report=True
    )
    assert summary["selected_n_components"] == 2
    (mcmc,) = (fit for fit in summary["fits"] if fit["method"] == "mcmc")
    assert mcmc["r_hat"] < 1.01 and mcmc["intervals"] == "sampler"
    assert [own["methods"] for own in summary["comparisons"]] == [["em", "svi"], ["em", "mcmc"]]
    assert all(own["agreement"] > 0.98 for own in summary["comparisons"])
    table = pd.read_csv("out/parameters.csv")
    assert (table.r_hat.notna() == (table.method == "mcmc")).all()
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "EM against SVI and MCMC" in page and "largest R-hat" in page
    assert main(["predict", "out", "data.csv", "--method", "mcmc"]) == 0
    clusters = pd.read_csv("out/assignments.csv").mcmc_cluster
    assert (pd.read_csv("data_scored.csv").cluster == clusters).all()
    assert json.loads(Path("out/summary.json").read_text())["files"].count("mcmc.mixzoo") == 1
    assert train("--config", "out/config.yaml", out="again")["selected_n_components"] == 2


@pytest.mark.parametrize("methods", ["mcmc", "[svi,mcmc]"])
def test_the_command_without_em(train, methods):
    planted("poisson").to_csv("data.csv", index=False)
    summary = train("--data", "data.csv", "--set", f"inference.methods={methods}", report=True)
    assert summary["fits"][-1]["weights"] == pytest.approx(WEIGHTS, abs=0.07)
    assert Path("out/figures/mcmc_log_likelihood.png").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("membership", ["dirichlet", "stick_breaking"])
def test_a_gpu_samples_the_same_posterior(membership):
    data, families = mixed()
    cpu, gpu = (
        sampled(families, data, device=device, membership=membership).parameters_
        for device in ("cpu", "cuda")
    )
    assert (abs(cpu.estimate - gpu.estimate) < 0.4 * cpu.sd).all()


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize(("membership", "size"), [("dirichlet", "auto"), ("stick_breaking", 2)])
def test_no_tensor_strays_from_its_device(membership, size, monkeypatch):
    always_hamiltonian(monkeypatch)
    data, families = two_clusters(60)
    with torch.device("meta"):
        model = sampled(families, data, size, n_steps=10, membership=membership, device="cpu")
        other = Mixture("bernoulli", 3, random_state=0, membership=membership, device="cpu")
        table = other.fit(weak(3, 100)).parameters_
    assert model.n_components_ == 2 and table.sd.notna().all()
