"""A GPU gives what the CPU does. Tests run on a pretended one, and on a real one if present."""

import os
from contextlib import contextmanager, nullcontext

import chains
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import CASES, baskets, mixed, mixture, planted
from pretend_gpu import pretend_gpu
from studies import ITEMS, fit, study

from mixzoo import InputError, Mixture, fit_pyro, load, relate, select
from mixzoo.cli import main
from mixzoo.inference.execution.workers import join_workers
from mixzoo.models.kernel import Features

pytestmark = pytest.mark.filterwarnings(
    "ignore::mixzoo.FitWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
families = pytest.mark.parametrize("family", CASES)
methods = pytest.mark.parametrize("method", ["em", "svi"])
NOISY = {"adam": {"optimizer": "adam", "n_steps": 3}, "minibatch": {"batch_size": 50, "n_steps": 3}}
MB = 1 << 20


@contextmanager
def real_gpu(capacity=None):
    torch.cuda.empty_cache()
    if capacity:  # beyond what the libraries' workspaces hold
        torch.ones(9, 9, device="cuda").double().matrix_power(2).sum().item()
        capacity += torch.cuda.memory_reserved()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((capacity or total) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(params=[pretend_gpu, pytest.param(real_gpu, marks=pytest.mark.cuda)])
def gpu(request):
    return request.param


def on_both(gpu, work):
    with gpu():
        on_gpu = work("cuda")
    return work("cpu"), on_gpu


def assert_same(gpu, work, rtol=1e-5):
    for expected, found in zip(*on_both(gpu, work), strict=True):
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, rtol=rtol, atol=1e-7)
        else:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-7)


@families
@methods
def test_every_family_takes_the_same_steps(gpu, family, method):
    data = planted(family, 2000, gaps=0.1)

    def work(device):
        model = mixture(family, method=method, n_init=1, n_steps=4, device=device).fit(data)
        assert model.result_.device.startswith(device)
        return model.parameters_at(), model.predict_proba(data), model.predict(data)

    assert_same(gpu, work, rtol=1e-4)


@families
@pytest.mark.parametrize("settings", [*NOISY, "mcmc"])
def test_every_family_takes_random_steps(gpu, family, settings):
    """A GPU has other random numbers, so only where the steps end can be compared."""
    data, settings = planted(family, 200, gaps=0.1), NOISY.get(settings)
    settings = settings or {"method": "mcmc", "n_steps": 10, "n_chains": 2, "tol": 0.01}

    def work(device):
        return mixture(family, n_init=1, device=device, **settings).fit(data).log_likelihood_

    expected, found = on_both(gpu, work)
    assert found == pytest.approx(expected, rel=0.02)


@families
@methods
@pytest.mark.cuda
def test_every_family_finds_the_same_optimum_and_intervals(family, method):
    data = planted(family, 30_000, gaps=0.1)
    cpu, cuda = (
        mixture(family, method=method, n_init=3, device=device).fit(data)
        for device in ("cpu", "cuda")
    )
    assert cuda.log_likelihood_ == pytest.approx(cpu.log_likelihood_, rel=1e-6)
    np.testing.assert_allclose(cuda.predict_proba(data), cpu.predict_proba(data), atol=2e-3)
    np.testing.assert_allclose(cuda.parameters_.sd, cpu.parameters_.sd, rtol=0.02)


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
@pytest.mark.parametrize("membership", ["dirichlet", "stick_breaking", "logit"])
def test_every_membership_ends_alike(gpu, membership, method):
    if (membership, method) == ("stick_breaking", "em"):
        pytest.skip("EM has no prior to break a stick with")
    frame, settings = study(), {"n_init": 2, "n_steps": 30 if method == "mcmc" else None}
    settings |= {"covariates": "age"} if membership == "logit" else {"membership": membership}
    cpu, cuda = on_both(gpu, lambda on: fit(frame, 2, method, device=on, **settings).parameters_)
    assert (abs(cuda.estimate - cpu.estimate) < 0.4 * cpu.sd).all()
    np.testing.assert_allclose(cuda.sd, cpu.sd, rtol=0.3)


@pytest.mark.parametrize("family", ["gaussian-full", "negative_binomial", "multinomial"])
def test_intervals_and_checks(gpu, family):
    data = planted(family, 1500, gaps=0.1)

    def work(device):
        model = mixture(family, method="em", n_init=1, device=device).fit(data)
        return model.parameters_, model.checks_.classification, model.sample(5)[0]

    assert_same(gpu, work, rtol=0.01)


def test_a_survey_with_groups_a_design_and_outcomes(gpu):
    frame, design = study(), {"weight": "wt", "strata": "stratum", "psu": "psu"}

    def work(device):
        grouped = fit(frame, n_init=1, group="party", covariates="age", device=device, **design)
        plain = fit(frame, n_init=1, device=device, **design)
        related = relate(plain, frame, "age", ["income", "voted"])
        return grouped.coefficients_, grouped.invariance_.table, related.tests, related.outcomes

    assert_same(gpu, work, rtol=0.01)


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
@pytest.mark.parametrize("variant", chains.VARIANTS)
def test_sequences(gpu, variant, method):
    frame = chains.panel(*(60, 3) if variant == "by_wave" else (4, 40))  # whole, or in pieces
    settings = {"n_init": 1, "n_steps": 10 if method == "mcmc" else 4} | chains.VARIANTS[variant]

    def work(device):
        model = chains.fit(frame, method, device=device, **settings)
        if method == "mcmc":
            return [model.log_likelihood_]
        return model.transitions_, model.predict(frame), model.forecast(frame)

    assert_same(gpu, work, rtol=0.01 if method == "mcmc" else 1e-5)


def test_choosing_k(gpu):
    data = planted("poisson")
    settings = {"family": "poisson", "random_state": 0, "n_init": 2, "methods": "em"}

    def work(device):
        swept = select(data, "1-2", bootstrap=3, folds=2, n_starts=2, device=device, **settings)
        found = select(data, "auto", device=device, **settings).n_components
        return swept.table[["bic", "held_out", "bootstrap_p"]], found

    assert_same(gpu, work)


@pytest.mark.parametrize("family", ["multinomial", "poisson", "bernoulli"])
def test_rare_events(gpu, family):
    counts = baskets(1500, 600, 2, 8)[0]
    counts = counts.sign() if family == "bernoulli" else counts
    settings = {"n_init": 2, "random_state": 0}
    assert_same(gpu, lambda on: [Mixture(family, device=on, **settings).fit(counts).elbo_], 1e-4)


def test_a_pair_of_ones_own(gpu):
    def model(x):
        mean = pyro.sample("mean", dist.Normal(x.new_zeros(()), 10.0))
        pyro.sample("x", dist.Normal(mean, 1.0).expand(x.shape).to_event(1), obs=x)

    def guide(x):
        pyro.sample("mean", dist.Delta(pyro.param("at", x.new_zeros(()))))

    x = torch.linspace(0, 2, 50)
    assert_same(
        gpu, lambda on: [fit_pyro(model, guide, x, n_steps=20, device=on).history.loss[:-1]]
    )


def test_the_command_trains_on_a_gpu_and_predicts_on_either(gpu, train):
    study()[ITEMS].to_csv("data.csv", index=False)
    with gpu():
        summary = train("--data=data.csv", "--device=cuda", "--set=inference.n_init=2", report=True)
        assert summary["device"] == "cuda:0"
        devices = [load("out", device=own).scorer().device.type for own in (None, "cpu", "cuda")]
        assert devices == ["cuda", "cpu", "cuda"]
        for device in ("cpu", "cuda"):
            assert (
                main(["predict", "out", "data.csv", f"--device={device}", f"--out={device}"]) == 0
            )
    pd.testing.assert_frame_equal(pd.read_csv("cuda"), pd.read_csv("cpu"), atol=1e-8)
    with pytest.raises(InputError, match="PyTorch finds"):
        load("out", device="cuda:99")


def test_huge_counts_are_drawn_whole(gpu):
    counts = np.random.default_rng(0).poisson(8e9, 50)
    with gpu():
        drawn = Mixture("poisson", 1, method="em", device="cuda").fit(counts).sample(50)[0]
    np.testing.assert_allclose(drawn, 8e9, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("autocast", [False, True])
def test_products_keep_their_digits_whatever_the_caller_has_set(device, autocast):
    rows, left = np.random.default_rng(0).normal(size=(2, 256, 256))
    features = Features([rows[:, 1:]], torch.device(device))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device) if autocast else nullcontext():
            found = features.scores(torch.tensor(left, dtype=torch.float32, device=device))
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(found.cpu(), left[:, :1] + left[:, 1:] @ rows[:, 1:].T, atol=1e-4)


@pytest.fixture(scope="module")
def wide():
    """Written out as indicators in double precision, these rows take 80 MB."""
    return np.random.default_rng(0).integers(5, size=(20_000, 100))


@pytest.mark.parametrize("settings", [{"method": "em"}, {}, NOISY["adam"], {"batch_size": 15_000}])
def test_a_gpu_that_runs_out_of_memory_goes_on_with_fewer_rows(gpu, wide, settings, monkeypatch):
    model = Mixture("categorical", n_init=1, random_state=0, **{"n_steps": 2} | settings)
    expected = model.set_params(device="cpu").fit(wide).score_samples(wide)
    with gpu(60 * MB), monkeypatch.context() as patch:
        # As if another program took the memory just after it was seen to be free
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 32, 1 << 32))
        found = model.set_params(device="cuda").fit(wide).score_samples(wide)
    if "optimizer" in settings:  # whose gradients are at another draw for each batch
        assert found.mean() == pytest.approx(expected.mean(), rel=1e-3)
    else:
        np.testing.assert_allclose(found, expected)


@methods
@pytest.mark.parametrize(("capacity", "limit"), [(40, "auto"), (4000, 40)])
def test_rows_are_sized_to_the_free_memory_and_to_the_limit(wide, method, capacity, limit):
    settings = {"n_init": 1, "n_steps": 2, "memory_mb": limit, "device": "cuda"}
    with pretend_gpu(capacity * MB) as card:
        Mixture("categorical", method=method, **settings).fit(wide).predict(wide)
    assert not card.n_overflows and 10 * MB < card.peak < 40 * MB


def test_a_full_gpu_is_named(refusal):
    mixed()[0].to_csv("data.csv", index=False)
    with pretend_gpu(1000):
        assert "or use --device cpu" in refusal("train", "--data=data.csv", "--device=cuda")


@pytest.mark.parametrize(
    ("n_gpus", "device", "message"),
    [(1, "auto", "2 workers .* 1 GPU;"), (2, "cuda:0", "all 2 workers on one GPU")],
)
def test_workers_cannot_share_a_gpu(n_gpus, device, message, monkeypatch):
    launched = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}
    monkeypatch.setattr(os, "environ", os.environ | launched)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    with pytest.raises(InputError, match=message), join_workers(device):
        pass


def test_the_pretended_gpu_catches_what_a_real_one_would():
    with pretend_gpu():
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert (there * 2).device.type == "cuda" and (there.cpu() + here).numpy().sum() == 6
        for mistake in (there.numpy, lambda: there + here, lambda: here[there.long()]):
            with pytest.raises((TypeError, RuntimeError)):
                mistake()
