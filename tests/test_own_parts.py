"""Families and a membership from outside the package."""

import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import planted
from pyro.infer import SVI, TraceEnum_ELBO
from scipy import optimize, stats
from scipy.special import expit, logsumexp

from mixzoo import InputError, Mixture, load, report, select
from mixzoo.cli import main
from mixzoo.guides import MixtureGuide
from mixzoo.models import Bernoulli, Family, Membership, MixtureModel, Poisson

methods = pytest.mark.parametrize("method", ["em", "svi"])


class Geometric(Family):
    def prior(self):
        return {"p": dist.Beta(1.0, 1.0)}

    def distribution(self, p):
        return dist.Geometric(p)


class Gamma(Family):
    def prior(self, spread=5.0):
        return {"shape": dist.LogNormal(0.0, spread), "rate": dist.LogNormal(0.0, spread)}

    def distribution(self, shape, rate):
        return torch.distributions.Gamma(shape, rate)


class Laplace(Family):
    def prior(self):
        return {"centre": dist.Normal(0.0, 1000.0), "scale": dist.LogNormal(0.0, 5.0)}

    def distribution(self, centre, scale):
        return dist.Laplace(centre, scale)


class PlainPoisson(Family):
    def prior(self):
        return {"rate": dist.Gamma(2.0, 0.1)}

    def distribution(self, rate):
        return dist.Poisson(rate)


class PlainChoice(Family):
    kind = "choice"

    def prior(self):
        return {"probability": dist.Dirichlet(torch.ones(self.n_levels))}

    def distribution(self, probability):
        return dist.Categorical(probability)


# For each family: its SciPy twin, and the parameters [K][D][W] that are planted.
TWINS = {
    Geometric: (lambda p: stats.geom(p, loc=-1), [[[0.6], [0.05], [0.5]], [[0.08], [0.5], [0.1]]]),
    Gamma: (lambda a, b: stats.gamma(a, scale=1 / b), [[[3, 1], [9, 0.1]], [[20, 2], [4, 0.2]]]),
    Laplace: (stats.laplace, [[[100, 2], [-1, 0.5]], [[112, 1], [2, 1]]]),
}


def drawn(family, n_rows=600, seed=0):
    (twin, truth), rng = TWINS[family], np.random.default_rng(seed)
    cells = np.array([[twin(*own).rvs(n_rows, random_state=rng) for own in k] for k in truth])
    frame = pd.DataFrame(cells[(rng.random(n_rows) < 0.35) * 1, :, np.arange(n_rows)].round(3))
    return frame.add_prefix(family.name).mask(rng.random(frame.shape) < 0.05)


def log_likelihood(family, frame, weights, parameters):
    cells = TWINS[family][0](*np.moveaxis(parameters, -1, 0)[:, :, None])  # [K, 1, D]
    log = (cells.logpdf if hasattr(cells, "pdf") else cells.logpmf)(frame.to_numpy())
    return logsumexp(np.nansum(log, -1) + np.log(weights)[:, None], axis=0).sum()


def fitted(family, data, method, k=2, **settings):
    return Mixture(family, k, method=method, n_init=3, random_state=0, **settings).fit(data)


@methods
@pytest.mark.parametrize("family", TWINS)
def test_a_prior_and_a_distribution_are_enough(family, method):
    data, truth = drawn(family), np.array(TWINS[family][1])
    model = fitted(family, data, method)
    table = model.parameters_.query("parameter != 'weight'")
    estimates = table.estimate.to_numpy().reshape(truth.shape)
    expected = log_likelihood(family, data, model.weights_, estimates)
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-6)
    assert model.score_samples(data).sum() == pytest.approx(expected, abs=1e-6)
    assert expected > log_likelihood(family, data, [0.65, 0.35], truth)
    assert (abs(table.estimate - truth.ravel()) < 4 * table.sd).all()
    assert (table.sd < 0.2 * abs(truth.ravel())).all()
    assert (model.n_parameters_, model.converged_) == (truth.size + 1, True)


@methods
def test_the_interval_of_a_parameter_at_a_kink(method):
    values = np.random.default_rng(0).laplace(10, 3, 900)
    centre, scale = fitted(Laplace, values, method, 1).parameters_.iloc[1:].itertuples()
    assert centre.estimate == pytest.approx(np.median(values), abs=0.03)
    assert [centre.sd, scale.sd] == pytest.approx([scale.estimate / 30] * 2, rel=0.02)


@methods
def test_starts_are_compared_on_a_sample_of_many_distinct_values(method, monkeypatch):
    data = drawn(Gamma)
    expected = fitted(Gamma, data, method).log_likelihood_
    monkeypatch.setattr("mixzoo.inference.thresholds.MANY_TABULATED", 100)
    monkeypatch.setattr("mixzoo.inference.thresholds.TABULATED_SEARCH_ROWS", 100)
    assert fitted(Gamma, data, method).log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_em_reaches_the_maximum_that_scipy_finds():
    data = drawn(Geometric)

    def loss(free):
        share, p = expit(free[0]), expit(free[1:]).reshape(2, 3, 1)
        return -log_likelihood(Geometric, data, [share, 1 - share], p)

    best = optimize.minimize(loss, [0, 1, -2, 1, -2, 1, -2])
    model = fitted(Geometric, data, "em")
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-5)
    assert model.history_.log_likelihood.diff().min() > -1e-8


@methods
@pytest.mark.parametrize(
    ("family", "built_in"), [(PlainPoisson, "poisson"), (PlainChoice, "categorical")]
)
def test_the_defaults_agree_with_the_closed_forms(family, built_in, method):
    data = planted(built_in, 1500, gaps=0.1)
    prior = (
        {"poisson": {"shape": 2, "rate": 0.1}} if (method, built_in) == ("svi", "poisson") else None
    )
    plain, closed = fitted(family, data, method), fitted(built_in, data, method, prior=prior)
    one, other = plain.parameters_, closed.parameters_
    assert (abs(one.estimate - other.estimate) < (0.01 if method == "em" else 0.25) * one.sd).all()
    np.testing.assert_allclose(one.sd, other.sd, rtol=0.05)
    # A normal on the logit scale is a little farther from the posterior than a Dirichlet.
    assert plain.elbo_ == (None if method == "em" else pytest.approx(closed.elbo_, abs=2))


@methods
def test_beside_built_in_families_from_fit_to_figures(method, tmp_path):
    data = drawn(Geometric).join(drawn(Gamma, seed=1).iloc[:, :1])
    data["agrees"] = np.where(data.geometric0 > 3, "yes", "no")
    given = dict.fromkeys(data.columns[:3], Geometric) | {"gamma0": Gamma}
    model = fitted(given, data, method)
    assert list(model.families_.values()) == [*["geometric"] * 3, "gamma", "bernoulli"]
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="your own family 'geometric'"):
        load(tmp_path / "model")
    for copy in (
        load(tmp_path / "model", families=[Gamma, Geometric]),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy.predict_proba(data), model.predict_proba(data))
        pd.testing.assert_frame_equal(copy.parameters_, model.parameters_)
        assert copy.fit(data).log_likelihood_ == model.log_likelihood_
    rows = model.sample(5000)[0]
    assert rows.geometric1.mean() == pytest.approx(data.geometric1.mean(), rel=0.1)
    for column in ("geometric0", "gamma0"):
        assert len(report.plot_histogram(model, column=column).lines) >= 2
    assert report.plot_profiles(model).has_data() and report.plot_predictive(model).has_data()
    plt.close("all")


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_select_finds_the_planted_number():
    options = {"n_init": 3, "random_state": 0, "folds": 2, "bootstrap": 4, "n_starts": 2}
    choice = select(drawn(Geometric, 300), "1-3", family=Geometric, **options)
    assert choice.n_components == 2
    assert choice.table.held_out[2] > choice.table.held_out[1] + 50


def test_the_command_takes_a_file_of_families(train, refusal):
    Path("mine.py").write_text(
        "import pyro.distributions as dist\nfrom mixzoo.models import Family, Poisson\n"
        "class Geometric(Family):\n"
        "    def prior(self, alpha=1.0): return {'p': dist.Beta(alpha, 1.0)}\n"
        "    def distribution(self, p): return dist.Geometric(p)\n"
    )
    (data := drawn(Geometric)).to_csv("tries.csv", index=False)
    arguments = "--data", "tries.csv", "--family", "geometric"
    assert "--families" in refusal("train", *arguments)
    prior = "--set", "model.prior.geometric.alpha=2"
    summary = train(*arguments, "--families", "mine.py", *prior, report=True)
    em = next(fit for fit in summary["fits"] if fit["method"] == "em")
    model = fitted(Geometric, data, "em")
    assert em["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=1e-4)
    assert "geometric" in Path("out/report.html").read_text(encoding="utf-8")
    assert "--families" in refusal("predict", "out", "tries.csv")
    assert main(["predict", "out", "tries.csv", "--families", "mine.py", "--out", "new.csv"]) == 0
    np.testing.assert_array_equal(pd.read_csv("new.csv").cluster, model.predict(data))
    assert "dist." not in json.dumps(np.load("out/em.mixzoo")["description"].tobytes().decode())


@methods
def test_an_edited_distribution_is_what_is_fitted(method):
    class Doubled(Poisson):
        def distribution(self, rate):
            return dist.Poisson(2 * rate)

    counts = np.random.default_rng(0).poisson(6, 500)
    rate = fitted(Doubled, counts, method, 1).parameters_.estimate[1]
    assert rate == pytest.approx(counts.mean() / 2, rel=2e-3)


@pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.5}])
def test_an_edited_prior_is_what_is_fitted(settings):
    class Sceptical(Bernoulli):
        def prior(self):
            return {"probability": dist.Beta(2.0, 50.0)}

    model = fitted(Sceptical, np.array([1] * 7 + [0] * 3), "svi", 1, **settings)
    assert model.parameters_.estimate[1] == pytest.approx(9 / 62)


def test_edited_defaults_stand_before_those_from_the_data():
    class Tight(Poisson):
        def prior(self, shape=1000.0, rate=500.0):
            return super().prior(shape, rate)

    assert fitted(Tight, np.array([1, 3]), "svi", 1).parameters_.estimate[1] == pytest.approx(
        1004 / 502
    )


def test_a_parameter_that_runs_off_gains_nothing_from_rounding():
    class Overdispersed(Family):
        def prior(self):
            return {"mean": dist.LogNormal(0.0, 5.0), "size": dist.LogNormal(0.0, 5.0)}

        def distribution(self, mean, size):
            return dist.NegativeBinomial(size, logits=(mean / size).log())

    counts = np.random.default_rng(0).binomial(20, 0.4, 500)
    limit = stats.poisson.logpmf(counts, counts.mean()).sum()
    assert fitted(Overdispersed, counts, "em", 1).log_likelihood_ == pytest.approx(limit, abs=1e-3)


@methods
def test_no_tensor_of_an_own_family_is_made_without_a_device(method):
    data = drawn(Gamma, 200)
    with torch.device("meta"):
        stray = fitted(Gamma, data, method, device="cpu").parameters_
    pd.testing.assert_frame_equal(stray, fitted(Gamma, data, method).parameters_)


class Unfinished(Family):
    def prior(self):
        return {"p": dist.Beta(1.0, 1.0)}


class Misnamed(Geometric):
    def prior(self):
        return {"chance": dist.Beta(1.0, 1.0)}


class Unbounded(Geometric):
    def prior(self):
        return {"p": dist.Normal(0.0, 1.0)}


class Unnamed(Geometric):
    def prior(self):
        return dist.Beta(1.0, 1.0)


class Rowwise(Geometric):
    def distribution(self, p):
        return dist.Geometric(p).to_event(1)


class Moving(Geometric):
    def distribution(self, p):
        return dist.Uniform(0.0, 100 * p)


class Taken(Geometric):
    name = "poisson"


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (Unfinished, "must define distribution"),
        (Misnamed, "chance"),
        (Unbounded, "prior of the unbounded family allows"),
        (Unnamed, "for each parameter by name"),
        (Rowwise, "without to_event"),
        (Moving, "must not depend on the parameters"),
        (Taken, "two families are named 'poisson'"),
        (dist.Geometric, "subclass of Family"),
        (Gamma, "column 'x' holds -1, which the gamma family can't give"),
    ],
)
def test_a_mistake_in_a_family_is_named(family, message):
    with pytest.raises(InputError, match=message):
        Mixture(family).fit(pd.DataFrame({"x": [3, 2, 5, -1 if family is Gamma else 1]}))


def test_a_value_with_no_finite_density_is_refused():
    with pytest.raises(InputError, match="holds 0, which the gamma family can't give"):
        Mixture(Gamma).fit(np.array([0, 2.5, 3.1, 1.2]))


@methods
def test_a_bounded_family_under_a_bounded_prior(method):
    class OutOfTen(Family):
        def prior(self):
            return {"p": dist.Uniform(0.01, 0.99)}

        def distribution(self, p):
            return dist.Binomial(10, p)

    values = np.random.default_rng(0).binomial(10, np.repeat([0.2, 0.8], [600, 300]))
    model = fitted(OutOfTen, values, method)
    np.testing.assert_allclose(model.parameters_.estimate, [2 / 3, 0.2, 1 / 3, 0.8], atol=0.02)
    assert max(report.plot_histogram(model).lines[0].get_xdata()) == 10
    plt.close("all")


@pytest.mark.parametrize("seed", range(3))
def test_intervals_stay_with_the_estimate_of_an_angle(seed):
    class Angle(Family):
        def prior(self):
            return {"mean": dist.Normal(0.0, 10.0), "kappa": dist.LogNormal(0.0, 3.0)}

        def distribution(self, mean, kappa):
            return dist.VonMises(mean, kappa)

    values = np.random.default_rng(seed).vonmises(np.repeat([3.1, 0.5], [300, 200]), 5)
    table = fitted(Angle, values, "em").parameters_
    np.testing.assert_allclose(table.upper - table.lower, 3.92 * table.sd, rtol=0.05)


def test_em_intervals_discount_a_prior_that_the_data_contradicts():
    class Tame(Laplace):
        def prior(self):
            return {"centre": dist.Normal(0.0, 1.0), "scale": dist.LogNormal(0.0, 5.0)}

        def distribution(self, centre, scale):
            return dist.Normal(centre, scale)

    values = np.random.default_rng(0).normal(500, 40, 400)
    found = fitted(Tame, values, "em", 1).parameters_.iloc[1]
    expected = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    np.testing.assert_allclose([found.lower, found.upper], expected, atol=0.5)


class Logits(Membership):
    """A membership with other parameters than the weights."""

    name = "logits"

    def __init__(self, n_components):
        self.n_components, self.device = n_components, torch.device("cpu")
        self.priors = {"logits": dist.Normal(self.tensor([0.0] * n_components), 3.0).to_event(1)}
        self.supports = self.prior_supports = {"logits": dist.constraints.real_vector}

    def distribution(self, logits):
        return dist.Categorical(logits=logits)

    def shares(self, logits):
        return logits.softmax(-1)

    def with_shares(self, shares):
        return {"logits": shares.log()}

    def like(self, n_components, device):
        return Logits(n_components)


@methods
def test_any_membership_goes_with_any_families(method):
    from mixzoo.inference import fitting
    from mixzoo.inference.execution.monitor import Monitor

    template, data = Mixture("poisson", method=method, n_init=2, random_state=0), planted("poisson")
    settings = template.fit_settings()
    fitter = template.fitter(template.training_source(data), [2], settings)
    schema, models, rows = fitter.schema, fitter.models, fitter.data
    model = MixtureModel(models[2].families, 2, Logits(2), fast=True)
    rows = type(rows)(model.feature_map(rows.patterns), rows.patterns)
    fit = fitting.fit(method, model, schema, rows, settings, Monitor(False))
    assert set(fit.parameters) == {"logits", "poisson.rate"}
    np.testing.assert_allclose(fit.weights, template.fit(data).weights_, atol=2e-3)
    with pyro.get_param_store().scope():
        plain, elbo = model.to(fast=False), TraceEnum_ELBO(max_plate_nesting=1)
        svi = SVI(plain, MixtureGuide(plain), pyro.optim.Adam({"lr": 0.01}), elbo)
        assert svi.step(torch.tensor(data.to_numpy())) > -fit.log_likelihood
