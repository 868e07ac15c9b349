"""What is said of each cluster, and the profile plot, against figures worked out by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from planted import CASES, mixture, planted
from scipy import integrate, stats

from mixzoo import InputError, Mixture, compare, load, report
from mixzoo.analysis.agreement import Confusion
from mixzoo.analysis.describing.contrasts import of_answers, of_measurements, others_of
from mixzoo.analysis.describing.profile import profile_table
from mixzoo.data.table import Column
from mixzoo.data.titles import titles_of
from mixzoo.report.descriptions import describe_label

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.FitWarning", "ignore::mixzoo.DataWarning")
SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
STEM = "How much do you agree with the following statements?"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def at(family, rows, n_components=2, **init):
    """A model with exactly these parameters."""
    settings = {"method": "em", "n_steps": 0, "covariance": "diag", "init": init}
    return Mixture(family, n_components, **settings).fit(rows)


def test_neighbouring_answers_are_told_together_and_the_clearest_item_leads():
    rows = pd.DataFrame({"tea": ["no", "yes"] * 3, "trust": [*SCALE, "Don't know"]})
    trust = [[0.02, 0.03, 0.08, 0.42, 0.4, 0.05], [0.3, 0.3, 0.08, 0.2, 0.11, 0.01]]
    model = at(
        {"trust": "categorical"},
        rows,
        weights=[0.7, 0.3],
        probability={"trust": trust, "tea": [0.2, 0.5]},
    )
    table = model.describe()
    assert list(table.description) == [
        "trust: 82% answer “Agree” or “Strongly agree”, against 31% of the rest",
        "tea: only 20% answer “yes”, against 50% of the rest",
        "trust: 60% answer “Strongly disagree” or “Disagree”, against 5% of the rest",
        "tea: 50% answer “yes”, against 20% of the rest",
    ]
    np.testing.assert_allclose(table.separation, [0.51, 0.3, 0.55, 0.3])
    np.testing.assert_allclose(table.weight, [0.7, 0.7, 0.3, 0.3])
    assert list(model.describe(1).column) == ["trust", "trust"]
    with pytest.raises(InputError, match="n can't be 0"):
        model.describe(0)


def test_the_rest_are_weighted_by_their_sizes():
    rows = pd.DataFrame({"x": [1.5, 2.5, 4.5, 9.5]})
    model = at("gaussian", rows, 3, weights=[0.5, 0.3, 0.2], mean=[5, 1, 9], variance=[1, 1, 1])
    assert list(model.describe().description) == [
        "x: in between, with a mean of 5.0 where the other clusters have 1.0 to 9.0",
        "x: low, with a mean of 1.0 against 6.1 for the rest",
        "x: high, with a mean of 9.0 against 3.5 for the rest",
    ]


def test_a_cluster_that_ties_for_the_lowest_is_low():
    rows = pd.DataFrame({"x": [1.5, 2.5, 4.5, 9.5]})
    model = at("gaussian", rows, 3, weights=[0.5, 0.3, 0.2], mean=[2, 1.9, 9], variance=[1, 1, 1])
    assert list(model.describe().direction) == ["low", "low", "high"]


def test_a_rare_product_does_not_lead_among_2000():
    rates = np.full((2, 2000), 0.01)
    rates[:, 7], rates[:, 1500] = (0.02, 1e-9), (0.6, 0.2)
    rows = np.random.default_rng(0).poisson(0.5, (30, 2000))
    table = at("poisson", rows, weights=[0.6, 0.4], rate=rates).describe()
    assert list(table.column) == ["1500", "7"] * 2
    assert table.separation[0] == pytest.approx(np.exp(-0.2) - np.exp(-0.6))


@pytest.mark.parametrize("seed", range(5))
def test_the_best_run_of_answers_is_found(seed):
    rng = np.random.default_rng(seed)
    chances, others = rng.dirichlet([0.5] * 7, (3, 20)), others_of(rng.dirichlet([3] * 3))
    gaps = chances - np.tensordot(others, chances, 1)
    runs = [gaps[..., i:j].sum(-1) for i in range(7) for j in range(i + 1, 8)]
    found, best = of_answers(chances, others, [7] * 20), np.max(runs, axis=0)
    assert (found.separation <= best + 1e-12).all() and (found.separation >= best - 0.06).all()
    np.testing.assert_allclose(of_answers(chances, others, [0] * 20).separation, gaps.max(-1))


@pytest.mark.parametrize(("mean", "sd", "direction"), [(-1, 1, "high"), (0, 3, "uniform")])
def test_separation_is_the_total_variation_distance(mean, sd, direction):
    moments = np.array([[0.0], [mean]]), np.array([[1.0], [sd**2]])
    found = of_measurements(*moments, others_of(np.array([0.5, 0.5])))
    x = np.linspace(-20, 20, 4001)
    exact = integrate.trapezoid(abs(stats.norm.pdf(x) - stats.norm.pdf(x, mean, sd)), x) / 2
    assert found.separation[0, 0] == pytest.approx(exact, abs=0.03)
    assert found.direction[0, 0] == direction


def test_rates_and_trials_are_told_in_their_own_units():
    wards = pd.DataFrame({"falls": [1, 9, 20, 10, 50, 200], "days": [10, 90, 200, 10, 50, 200]})
    settings = {"method": "em", "random_state": 0}
    rates = Mixture("poisson", exposure="days", **settings).fit(wards).describe()
    np.testing.assert_allclose(sorted(rates.value), [0.1, 1.0], rtol=0.01)
    shares = Mixture("binomial", trials="days", **settings).fit(wards).describe()
    assert "falls: 10% of their trials, against 100% for the rest" in list(shares.description)


@pytest.mark.parametrize("family", CASES)
def test_every_family_is_described_and_profiled_also_when_saved(family, tmp_path):
    data = planted(family, 600)
    model = mixture(family, method="em", n_init=1).fit(data)
    lines = report.plot_profiles(model).lines
    table, members = profile_table(model.result_), model.predict_proba(data)
    assert len(lines) == 2 and set(table.column) == set(data) == {*model.describe(9).column}
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    for point in table.itertuples():
        values = data[point.column].to_numpy()
        values = values if pd.isna(point.level) else values == float(point.level)
        weights = members[:, point.component]
        if family != "multinomial":  # whose totals differ by row
            assert point.lower < np.average(values, weights=weights) < point.upper
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(profile_table(load(tmp_path / "model").result_), table)
    pd.testing.assert_frame_equal(load(tmp_path / "model").describe(), model.describe())


@pytest.mark.parametrize("method", ["em", "svi", "mcmc"])
def test_the_interval_of_a_mean_answer_is_the_textbook_one(method):
    codes = np.random.default_rng(0).choice(6, (2000, 2), p=[0.3, 0.1, 0.1, 0.1, 0.3, 0.1])
    rows = pd.DataFrame(np.array([*SCALE, "Don't know"])[codes], columns=["a", "b"])
    ax = report.plot_profiles(Mixture(None, 1, method=method, random_state=0).fit(rows))
    scores = np.where(codes < 5, codes + 1.0, np.nan)
    mean, reach = np.nanmean(scores, 0), 1.96 * stats.sem(scores, nan_policy="omit")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), mean, atol=0.01)
    ends = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(ends, np.c_[mean - reach, mean + reach], atol=0.015)


def test_columns_in_other_units_are_standardised_and_none_is_dropped_in_silence():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 70)))
    means = np.array([np.arange(70.0), -np.arange(70.0)])
    model = at("gaussian", rows, weights=[0.6, 0.4], mean=means, variance=np.ones((2, 70)))
    ax = report.plot_profiles(model.result_)
    assert "Of 70 columns, these 60" in ax.get_legend().get_title().get_text()
    assert ax.get_yticklabels()[0].get_text().endswith("10")
    ax = report.plot_profiles(model.result_, columns=["1", "69"])
    overall = np.array([0.2, 13.8])
    sd = np.sqrt(1 + np.array([1, 69**2]) - overall**2)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ([1, 69] - overall) / sd)


def test_a_scale_diverges_from_its_middle():
    chances = [[0.1, 0.2, 0.4, 0.2, 0.1], [0.0, 0.0, 0.2, 0.3, 0.5]]
    model = at(None, pd.DataFrame({"q": SCALE}), weights=[0.6, 0.4], probability=chances)
    ax = report.plot_answers(model)
    boxes = np.array([own.vertices[:2, 0] for own in ax.collections[0].get_paths()])
    for bars, middle, own in zip(
        (boxes[5:10], boxes[11:16]), boxes[[10, 16]], chances, strict=True
    ):
        np.testing.assert_allclose(np.diff(bars).ravel() / np.ptp(bars), own, atol=1e-6)
        assert bars[2].mean() == pytest.approx(middle.mean())
    assert [text.get_text() for text in ax.texts[:4]] == ["30%", "30%", "0%", "80%"]


@pytest.mark.parametrize(
    ("names", "titles"),
    [
        ([f"{STEM} [I like tea]", f"{STEM} [I like rain]"], ["I like tea", "I like rain"]),
        ([f"{STEM} - Tea - green", f"{STEM} - Rain"], ["Tea - green", "Rain"]),
        ([f"{STEM} Tea", f"{STEM} Rain", "Your age"], ["Tea", "Rain", "Your age"]),
        ([f"{STEM} [Tea]", "Your age"], [f"{STEM} [Tea]", "Your age"]),
        ([f"I do not trust the government to handle {own}" for own in ("money", "war")], None),
        (
            [f"Which of these would you never buy at all? [{own}]" for own in ("Tea", "Gin")],
            [f"{own} (Which of these would you never buy at all?)" for own in ("Tea", "Gin")],
        ),
        (
            [f"次の意見にどの程度賛成しますか。お答えください [{own}]" for own in "茶酒"],
            ["茶", "酒"],
        ),
        (["Do you like it? Tea", "Do you like it? Rain"], None),
        (
            [
                f"When you think of last year, how much do you agree with the statement number {n}?"
                for n in (1, 2)
            ],
            ["…statement number 1?", "…statement number 2?"],
        ),
    ],
)
def test_grid_questions_keep_what_differs(names, titles):
    found = titles_of(Column(name, "bernoulli", "binary") for name in names)
    assert [own.text for own in found.values()] == (titles or names)


def test_two_grids_about_the_same_things_stay_apart():
    stems = [f"In your own experience, how {word} are these?" for word in ("fair", "quick")]
    names = [f"{stem} [{row}]" for stem in stems for row in ("Police", "Courts")]
    titles = [own.text for own in titles_of(Column(n, "", "binary") for n in names).values()]
    assert len(set(titles)) == 4 and titles[0].startswith("Police") and "fair" in titles[0]


@pytest.mark.parametrize(
    ("levels", "expected"), [(list("12345"), "50% are “1”,"), (SCALE, "100% are “Strongly dis")]
)
def test_a_labels_neighbours_are_pooled_only_if_words_make_them_a_scale(levels, expected):
    confusion = Confusion(mixture("poisson").fit(planted("poisson")).result_)
    groups = pd.Categorical.from_codes([0, 1, 2, 3, 4], levels, ordered=True)
    confusion.add(groups, np.array([0, 0, 1, 1, 1]), np.full(5, 100.0))
    assert describe_label(confusion, "label")[0].startswith(f"label: {expected}")


def test_a_comparison_says_if_it_has_renumbered_the_clusters():
    data = planted("poisson")
    first, second = (mixture("poisson", method="em").fit(data) for _ in range(2))
    assert "renumbered" not in repr(compare(first, second, data))
    fit = second.result_
    swapped = fit.model.space.reorder(fit.parameters, torch.tensor([1, 0]))
    second.result_ = replace(fit, parameters=swapped)
    assert "second fit's clusters 1, 0, renumbered" in repr(compare(first, second, data))
