"""What is particular to the families whose columns go together. The contract covers the rest."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.path import Path
from planted import log_likelihoods, mixture, planted
from scipy import optimize, stats
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from mixzoo import FitWarning, InputError, Mixture, load, report
from mixzoo.analysis.describing.scatter import scatter
from mixzoo.models.matrices import CovarianceTransform, InverseWishart

SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
doubtful = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")


def test_the_inverse_wishart_is_scipys():
    own, other = (InverseWishart(torch.tensor(df).double(), torch.tensor(SCALE)) for df in (9, 4))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = own.sample((40_000,))
    expected = stats.invwishart(9, SCALE)
    np.testing.assert_allclose(
        own.log_prob(draws[:9]), [expected.logpdf(x) for x in draws[:9].numpy()]
    )
    np.testing.assert_allclose(draws.mean(0), expected.mean(), atol=0.01)
    ratios = own.log_prob(draws) - other.log_prob(draws)
    divergence = torch.distributions.kl_divergence(own, other)
    assert divergence.item() == pytest.approx(ratios.mean().item(), abs=0.03)


def test_the_transform_has_the_jacobian_that_autograd_finds():
    link, packed = CovarianceTransform(), tuple(torch.tril_indices(3, 3))
    free = link.inv(torch.tensor(SCALE)).clone()
    np.testing.assert_allclose(link(free), SCALE)
    jacobian = torch.autograd.functional.jacobian(lambda x: link(x)[packed], free)
    assert link.log_abs_det_jacobian(free, link(free)) == pytest.approx(jacobian.slogdet()[1])


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_iris_has_scikit_learns_optimum(covariance):
    x = load_iris().data
    peer = GaussianMixture(3, covariance_type=covariance, tol=1e-9, reg_covar=0, n_init=3)
    peer.set_params(random_state=0, max_iter=1000).fit(x)
    model = Mixture("gaussian", 3, method="em", covariance=covariance, random_state=0).fit(x)
    assert model.bic(x) < peer.bic(x) + 1e-3
    assert model.n_parameters_ == peer._n_parameters()


def test_the_default_fit_finds_three_kinds_of_iris():
    x, species = load_iris(return_X_y=True)
    labels = Mixture(n_components=3, random_state=0).fit_predict(x)
    assert adjusted_rand_score(species, labels) > 0.85


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_gaps_that_depend_on_another_column_bias_nothing(method):
    x, y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000).T
    frame, seen = pd.DataFrame({"x": x, "y": np.where(x < 0.3, y, np.nan)}), x < 0.3
    # The maximum likelihood is x's own, and the regression among the whole rows.
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    rest = np.var(y[seen] - slope * x[seen])
    expected = [1, x.mean(), x.var(), intercept + slope * x.mean(), slope * x.var()]
    expected.append(rest + slope**2 * x.var())
    found = mixture("gaussian-full", 1, method=method).fit(frame).parameters_at().estimate
    np.testing.assert_allclose(found, expected, atol=1e-5 if method == "em" else 0.01)


@doubtful
def test_a_multinomial_with_gaps_is_at_its_maximum():
    data = planted("multinomial", 300, gaps=0.3)
    counts, seen = data.fillna(0).to_numpy(), data.notna().to_numpy()

    def loss(logits):
        weights = np.exp(np.append(0, logits))
        return counts.sum(1) @ np.log((seen @ weights).clip(1e-300)) - counts.sum(0) @ np.log(
            weights
        )

    best = np.exp(np.append(0, optimize.minimize(loss, np.zeros(3)).x))
    found = mixture("multinomial", 1, method="em").fit(data).parameters_at().estimate[1:]
    np.testing.assert_allclose(found, best / best.sum(), atol=1e-5)


@pytest.mark.parametrize("case", ["gaussian-full", "multinomial"])
def test_the_gaps_of_repeated_rows_are_drawn_one_by_one(case):
    fit, data = mixture(case, 1, method="em").fit(planted(case)).result_, planted(case, 3) * 1.0
    data.iloc[0, :2] = data.iloc[1, 1] = np.nan
    table, times = fit.model.table(torch.tensor(data.to_numpy())), np.array([5, 2, 1])
    drawn = []
    for rows in (table.with_frequency(times), table[np.arange(3).repeat(times)]):
        batch, generator = fit.model.encode(rows), torch.Generator().manual_seed(len(rows))
        coefficients = batch.feature_map.coefficients(fit.parameters).expand(20_000, -1, -1)
        drawn.append(batch.expectation(coefficients, batch.counts, generator).statistics[:, 0])
    spread, exact = drawn[1].std(0), batch.statistics(fit.parameters)[0]
    np.testing.assert_allclose(drawn[0].std(0), spread, rtol=0.05, atol=1e-9)
    assert all(((own.mean(0) - exact).abs() <= 0.03 * spread + 1e-9).all() for own in drawn)


@pytest.mark.parametrize("method", ["em", "svi"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_columns_unit_changes_nothing(method, unit):
    data = planted("gaussian-full", gaps=0.1)
    plain, scaled = (
        mixture("gaussian-full", method=method).fit(own).predict_proba(own)
        for own in (data, data * [unit, 1, 1 / unit])
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-3)


@pytest.mark.parametrize("method", ["em", "svi"])
def test_a_total_beside_its_parts_is_named(method):
    data = planted("gaussian-full").round(1)
    with pytest.warns(FitWarning, match="follows from other columns"):
        model = mixture("gaussian-full", method=method).fit(data.assign(total=data.sum(axis=1)))
    np.testing.assert_allclose(model.weights_, [0.65, 0.35], atol=0.07)


@doubtful
def test_no_component_has_fewer_rows_than_its_covariance_needs():
    values = np.random.default_rng(0).standard_t(4, (80, 4))
    sizes = np.array(mixture("gaussian-full", 5, method="em").fit(values).result_.sizes)
    assert not ((sizes > 0.5) & (sizes < 4.5)).any()


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_joint_blocks_mix_with_others(method):
    cases = {"gaussian-full": "gaussian", "multinomial": "multinomial", "bernoulli": "bernoulli"}
    frames = {family: planted(case, 300, gaps=0.1) for case, family in cases.items()}
    data = pd.concat(frames.values(), axis=1)
    families = {name: family for family, frame in frames.items() for name in frame}
    model = mixture(families, method=method, covariance="full").fit(data)
    assert model.log_likelihood_ == pytest.approx(log_likelihoods(model, data).sum())
    assert model.n_parameters_ == 1 + 2 * (9 + 3 + 5)


@pytest.mark.parametrize("covariance", ["tied", "full"])
@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_a_lognormal_column_is_correlated_with_gaussians_by_its_log(covariance, method, tmp_path):
    logs = planted("gaussian-full", gaps=0.1)
    data, families = (
        logs.assign(g1=np.exp(logs.g1)),
        {"g0": "gaussian", "g1": "lognormal", "g2": "gaussian"},
    )
    model, twin = (
        mixture(family, method=method, covariance=covariance).fit(own)
        for family, own in ((families, data), ("gaussian", logs))
    )
    scores, error = twin.score_samples(logs) - logs.g1.fillna(0), 0.1 if method == "mcmc" else 0.01
    np.testing.assert_allclose(model.score_samples(data), scores, atol=error)
    np.testing.assert_allclose(model.parameters_.sd, twin.parameters_.sd, rtol=error)
    assert model.parameters_.parameter[3] == "mean_of_log"
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").score_samples(data), model.score_samples(data)
    )
    assert np.log(model.sample(5000)[0].g1).mean() == pytest.approx(logs.g1.mean(), abs=0.1)
    assert covariance == "tied" or model.checks_.predictive.z.abs().max() < 3.5
    for plot in (report.plot_scatter, partial(report.plot_histogram, column="g1")):
        assert plot(model, Figure().subplots()).lines
    plain, rows = model.pyro_model_, model.pyro_rows(data)
    z, at = torch.arange(2)[:, None], model.result_.parameters
    by_plain, by_kernel = (
        sum(own.log_prob(x) for _, own, x in one.likelihoods(at, z, rows))
        for one in (plain, plain.to(fast=True))
    )
    torch.testing.assert_close(by_plain, by_kernel)


@pytest.mark.parametrize("case", ["gaussian-full", "lognormal-tied", "multinomial"])
def test_groups_and_weights_work_with_a_joint_block(case):
    data = planted(case, 600, gaps=0.05).assign(site=np.resize(["a", "b"], 600))
    assert mixture(case, method="em", group="site").fit(data).invariance_.table.p_value[1] > 0.001
    plain = mixture(case, method="em").fit(data := data.drop(columns="site")).parameters_
    weighted = mixture(case, method="em", weight="wt").fit(data.assign(wt=2.5)).parameters_
    np.testing.assert_allclose(weighted.estimate, plain.estimate, rtol=1e-4)
    np.testing.assert_allclose(weighted.sd, plain.sd, rtol=0.25)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"family": "multinomial"}, np.arange(9), "is its only one"),
        ({"covariance": "spherical"}, np.arange(9.0), "covariance"),
        (
            {"covariance": "full", "family": "poisson"},
            np.arange(9),
            "is for gaussian and lognormal",
        ),
        ({"covariance": "full", "family": "gaussian"}, np.eye(201) / 3, "limited to 200 columns"),
    ],
)
def test_mistakes_are_named(settings, data, message):
    with pytest.raises(InputError, match=message):
        Mixture(**settings).fit(data)


@pytest.mark.parametrize("case", ["gaussian", "gaussian-full", "lognormal-tied"])
def test_a_contour_holds_95_percent_of_its_cluster(case):
    model = mixture(case, method="em").fit(planted(case, gaps=0.05))
    rows, z = model.sample(20_000)
    view = scatter(model.result_, tuple(rows.columns[:2]))
    for k, contour in enumerate(view.contours):
        inside = Path(contour).contains_points(rows[z == k].iloc[:, :2].to_numpy())
        assert inside.mean() == pytest.approx(0.95, abs=0.01)
    ax = report.plot_scatter(model, Figure().subplots(), columns=rows.columns[:2])
    assert ax.get_xscale() == ("log" if case == "lognormal-tied" else "linear")


def test_the_bars_are_each_clusters_shares():
    model = mixture("multinomial", method="em").fit(planted("multinomial"))
    shares = model.parameters_at().dropna(subset="column").estimate.to_numpy()
    ax = report.plot_shares(model, Figure().subplots(), columns=model.families_)
    lengths = [np.ptp(bar[:, 0]) for own in ax.collections[:2] for bar in own.get_segments()]
    np.testing.assert_allclose(lengths / np.max(lengths), shares / shares.max())
    with pytest.raises(InputError, match="two gaussian or lognormal"):
        report.plot_scatter(model)
