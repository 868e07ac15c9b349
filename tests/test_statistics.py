"""Intervals, criteria, checks and resampling, against sums by hand."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from planted import CASES, log_likelihoods, mixture, planted
from scipy import stats
from scipy.special import entr
from sklearn.metrics import adjusted_rand_score

from mixzoo import FitWarning, InputError, Mixture, compare, select
from mixzoo.analysis.resampling import Resampler, shared_rows
from mixzoo.inference.execution.monitor import Monitor


def em(family, data, k=2):
    return mixture(family, k, method="em", n_init=4).fit(data)


@pytest.mark.parametrize("family", [name for name in CASES if name != "categorical"])
def test_sds_are_those_of_a_numerical_hessian(family):
    data = planted(family, 4000, gaps=0.1)
    data = data if family in ("bernoulli", "multinomial") else data.iloc[:, :2]
    table, values = em(family, data).parameters_, data.to_numpy()
    # The last of what adds up to 1 isn't free, and nor is a second copy of what is tied.
    is_last = (table.column == data.columns[-1]) & (family == "multinomial")
    is_last[len(table) // 2] = True
    is_copy = table.duplicated(["column", "parameter", "level", "estimate"]).to_numpy()
    free, names = table[~is_last & ~is_copy], table.column[: len(table) // 2]

    of_columns = [(names == name).to_numpy() for name in data]

    @functools.cache  # most nudges leave a component as it was
    def log_rows(*own):
        return CASES[family].log_rows([np.array(own)[mask] for mask in of_columns], values)

    def log_likelihood(x):
        numbers = np.zeros(len(table))
        numbers[free.index] = x
        numbers = np.where(is_copy, np.roll(numbers, len(names)), numbers).reshape(2, -1)
        numbers[1, 0] = 1 - numbers[0, 0]
        if family == "multinomial":
            numbers[:, -1] = 1 - numbers[:, 1:].sum(axis=1)
        return np.logaddexp(*(np.log(own[0]) + log_rows(0, *own[1:]) for own in numbers)).sum()

    at, steps = free.estimate.to_numpy(), np.diag(free.sd / 10)
    hessian = np.zeros(steps.shape)
    for i, j in itertools.combinations_with_replacement(range(len(at)), 2):
        signs = itertools.product((1, -1), repeat=2)
        total = sum(a * b * log_likelihood(at + a * steps[i] + b * steps[j]) for a, b in signs)
        hessian[i, j] = hessian[j, i] = total / (4 * steps[i, i] * steps[j, j])
    np.testing.assert_allclose(free.sd, np.diag(np.linalg.inv(-hessian)) ** 0.5, rtol=0.03)


@pytest.mark.parametrize("method", ["em", "svi"])
def test_one_component_has_binomial_intervals_even_at_the_boundary(method):
    data = pd.DataFrame({"q": ["a"] * 300 + ["b"] * 600 + ["c"] * 100, "never": 0})
    table = Mixture(n_components=1, method=method).fit(data).parameters_
    for row, count in zip(table[1:4].itertuples(), (300, 600, 100), strict=True):
        wilson = stats.binomtest(count, 1000).proportion_ci(method="wilson")
        assert (row.lower, row.upper) == pytest.approx(tuple(wilson), abs=1e-3)
    added = 0.5 if method == "em" else 1  # Jeffreys' interval, and that of the flat prior
    assert table.lower[4] < 1e-4
    assert table.upper[4] == pytest.approx(stats.beta(added, 1000 + added).ppf(0.975), rel=1e-3)
    assert table.loc[0, ["sd", "lower", "upper"]].tolist() == pytest.approx([0, 1, 1])


def test_fit_does_not_pay_for_intervals():
    assert em("poisson", planted("poisson")).result_.intervals is None


def test_the_table_of_criteria():
    data = planted("poisson")
    selection = select(data, "1-3", family="poisson", random_state=0)
    row, model = selection.table.loc[2], selection.best
    assert (selection.n_components, model.method) == (2, "em")
    deviance, r = -2 * log_likelihoods(model, data).sum(), model.predict_proba(data)
    assert row.aic == pytest.approx(deviance + 2 * 7)
    assert row.bic == pytest.approx(deviance + 7 * np.log(400))
    assert row.sabic == pytest.approx(deviance + 7 * np.log(402 / 24))
    assert row.caic == pytest.approx(row.bic + 7)
    assert row.icl == pytest.approx(row.bic + 2 * entr(r).sum())
    assert row.relative_entropy == pytest.approx(1 - entr(r).sum() / (400 * np.log(2)))
    assert row.smallest_cluster == pytest.approx(r.argmax(axis=1).mean())
    assert row.elbo == selection.models["svi", 2].elbo_
    means = pd.DataFrame(r).groupby(r.argmax(axis=1)).mean()
    np.testing.assert_allclose(model.checks_.classification, means)


def test_a_choice_at_the_edge_is_flagged():
    with pytest.warns(FitWarning, match="K=2 is at the edge.*more"):
        select(planted("poisson"), [1, 2], methods="em", criterion="aic", random_state=0)


def test_goodness_of_fit_over_every_pattern():
    data = planted("categorical", 500)
    model = em("categorical", data)
    observed = data.value_counts()
    cells = pd.MultiIndex.from_product([sorted(set(data[c])) for c in data], names=list(data))
    observed = observed.reindex(cells, fill_value=0).to_numpy()
    expected = 500 * np.exp(log_likelihoods(model, cells.to_frame(index=False)))
    assert (observed == 0).any()
    goodness = model.checks_.goodness
    x2 = stats.chisquare(observed, expected, ddof=model.n_parameters_)
    assert (goodness.x2, goodness.x2_p) == pytest.approx(tuple(x2))
    assert goodness.g2 == pytest.approx(stats.power_divergence(observed, expected, lambda_=0)[0])
    assert "than rows" in em("categorical", data[:30], 1).checks_.goodness.withheld
    incomplete = em("categorical", planted("categorical", gaps=0.1))
    assert "missing cells" in incomplete.checks_.goodness.withheld


def test_at_one_component_residuals_are_tests_of_independence():
    data = planted("categorical")
    residuals = em("categorical", data, 1).checks_.bivariate_residuals
    assert len(residuals) == 6
    for first, second, residual in residuals.itertuples(index=False):
        test = stats.chi2_contingency(pd.crosstab(data[first], data[second]), correction=False)
        assert residual == pytest.approx(test.statistic / test.dof)


@pytest.mark.parametrize("family", CASES)
def test_the_predictive_check_tells_a_wrong_model(family):
    data = planted(family, 1000, gaps=0.1)
    assert em(family, data).checks_.predictive.z.abs().max() < 3.5
    with pytest.warns(FitWarning) if family.endswith("poisson") else np.errstate():
        assert em(family, data, 1).checks_.predictive.z.abs().max() > 6


def test_held_out_likelihood_is_leave_one_out_by_hand():
    answers = np.array([1] * 4 + [0] * 6)
    table = select(answers, [1], methods="em", folds=10).table
    assert table.held_out[1] == pytest.approx(4 * np.log(3 / 9) + 6 * np.log(5 / 9))


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_resampling_finds_the_planted_k(family):
    options = {"bootstrap": 19, "n_starts": 3, "criterion": "held_out", "methods": "em"}
    selection = select(planted(family, 300), "1-3", family=family, random_state=0, **options)
    assert selection.table.bootstrap_p[2] == 1 / 20 < selection.table.bootstrap_p[3]
    assert selection.n_components == 2


def test_batched_replicates_equal_separate_fits_and_keep_the_gaps():
    data = planted("bernoulli", gaps=0.2)
    model = em("bernoulli", data)
    settings, rng = model.fit_settings(), np.random.default_rng(0)
    fitter = model.fitter(model.training_source(data), [2], settings)
    models, dataset = fitter.models, fitter.data
    resampler = Resampler(dataset, settings, 5, Monitor())
    replicates = list(resampler.replicates(model.result_, 3, rng))
    values, _ = resampler.refit(models[2], *shared_rows(models[2], replicates), rng)
    for table, value in zip(replicates, values, strict=True):
        assert (table.frequency @ np.isnan(table.numbers())).tolist() == data.isna().sum().tolist()
        alone = Mixture("bernoulli", method="em").fit(
            table.numbers(), sample_weight=table.frequency
        )
        assert float(value) == pytest.approx(alone.log_likelihood_, abs=0.01)


def test_comparison_matches_swapped_components():
    data = planted("poisson").set_axis(range(1000, 1400))
    first = em("poisson", data)
    swapped = {"weights": [0.4, 0.6], "rate": [[2, 9, 0.5], [6, 6, 2]]}
    with pytest.warns(FitWarning):
        second = Mixture("poisson", method="em", init=swapped, n_steps=0).fit(data)
    one, other = first.predict(data), second.predict(data)
    labels = np.where(data.p0 > 4, "High", "low")
    result = compare(first, second, data, labels)
    assert result.matching.tolist() == [1, 0]
    assert result.adjusted_rand_index == pytest.approx(adjusted_rand_score(one, other))
    assert sorted(result.disagreements.index) == list(data.index[one == other])
    np.testing.assert_array_equal(result.cross_table, pd.crosstab(one, 1 - other))
    assert result.parameters.second[:4].tolist() == pytest.approx([0.4, 2, 9, 0.5])
    assert result.summary.accuracy["first"] == pytest.approx((one == (labels == "High")).mean())
    with pytest.raises(InputError, match="same K"):
        compare(first, Mixture("gaussian", 1).fit(data), data)
