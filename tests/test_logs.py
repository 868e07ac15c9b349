"""A log has a line for each id and item."""

import numpy as np
import pandas as pd
import pytest
from planted import baskets, planted
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

from mixzoo import DataWarning, FitWarning, InputError, Mixture, inspect, load, relate
from mixzoo.cli import main

COUNTS, CLUSTERS = baskets(300, 50, 2, 15)
_CELLS = COUNTS.tocoo()
LOG = pd.DataFrame(
    {
        "customer": [f"{n:04d}" for n in _CELLS.row],
        "product": [f"p{n}" for n in _CELLS.col],
        "quantity": _CELLS.data,
    }
).sample(frac=1, random_state=0, ignore_index=True)
WIDE = LOG.pivot(index="customer", columns="product", values="quantity").fillna(0)
WIDE = WIDE.loc[LOG.customer.unique()]
LONG = {"item": "product", "value": "quantity"}
KEYS = ["--set", "data.id=customer", "--set", "data.long={item: product, value: quantity}"]


def fitted(log, family="multinomial", long=LONG, **settings):
    options = {"id": "customer", "long": long}
    return Mixture(family, method="em", random_state=0, data_options=options, **settings).fit(log)


@pytest.fixture(scope="module")
def model():
    return fitted(LOG)


def test_a_log_is_fitted_as_its_table_is(model):
    wide = Mixture("multinomial", method="em", random_state=0).fit(WIDE)
    assert model.log_likelihood_ == pytest.approx(wide.log_likelihood_)
    shares = model.parameters_at().pivot(index="component", columns="column", values="estimate")
    counts = WIDE.to_numpy()
    scores = [
        np.log(weight) + stats.multinomial.logpmf(counts, counts.sum(axis=1), own.clip(1e-300))
        for weight, own in zip(model.weights_, shares[WIDE.columns].to_numpy(), strict=True)
    ]
    np.testing.assert_allclose(model.score_samples(LOG), logsumexp(scores, axis=0), atol=1e-6)
    np.testing.assert_allclose(model.score_samples(WIDE), model.score_samples(LOG))


def test_lines_add_up_and_are_counted_without_a_value(model):
    lines = LOG.loc[LOG.index.repeat(LOG.quantity)].assign(quantity=1)
    for found in (fitted(lines), fitted(lines.iloc[:, :2], long={"item": "product"})):
        assert found.log_likelihood_ == pytest.approx(model.log_likelihood_)


def test_a_log_as_people_type_it_gives_the_same(model, file):
    typed = LOG.assign(note="x")
    typed.loc[::7, "product"] = typed["product"].str.upper() + " "
    text = "Purchases in 2026\n\n" + typed.to_csv(sep=";", index=False) + ";;;\n0001;;4;x\n"
    with pytest.warns(DataWarning) as said:
        assert fitted(file(text)).log_likelihood_ == pytest.approx(model.log_likelihood_)
    notes = " ".join(str(own.message) for own in said)
    assert "Read as one item" in notes and "1 line without 'product'" in notes and "'note'" in notes


def test_new_items_are_counted_and_left_out(model):
    lines = [("a", "p1", 2), ("a", "new", 5), ("b", "P1", 2), ("c", "new", 1), ("c", "newer", 1)]
    with pytest.warns(DataWarning, match="never saw: 3 lines of 2 items"):
        found = model.predict_proba(pd.DataFrame(lines, columns=LOG.columns))
    np.testing.assert_allclose(found[0], found[1])
    np.testing.assert_allclose(found[2], model.weights_)
    with pytest.raises(InputError, match="never saw any of its items"):
        model.predict(LOG.assign(product="x" + LOG["product"]))


def test_the_commands_take_a_log(train, refusal, capsys):
    LOG.to_csv("log.csv", index=False)
    assert "set data.id to customer and data.long to {item: product, value: quantity}" in refusal(
        "train", "--data", "log.csv"
    )
    assert main(["inspect", "log.csv", *KEYS, "--out", "plan.yaml"]) == 0
    assert "50 items: p0, p1, p2 and 47 more" in capsys.readouterr().out
    summary = train("--config", "plan.yaml", report=True)
    assert set(summary["families"].values()) == {"multinomial"} and summary["n_rows"] == 300
    assert "figures/shares.png" in summary["files"]
    assigned = pd.read_csv("out/assignments.csv", dtype={"customer": str})
    assert assigned.customer.tolist() == WIDE.index.tolist()
    assert adjusted_rand_score(CLUSTERS[assigned.customer.astype(int)], assigned.em_cluster) > 0.8
    assert main(["predict", "out", "log.csv", "--out", "scored.csv"]) == 0
    np.testing.assert_array_equal(pd.read_csv("scored.csv").cluster, assigned.em_cluster)
    np.testing.assert_array_equal(load("out").predict(LOG), assigned.em_cluster)


@pytest.mark.parametrize(
    "names",
    [("CustomerID", "StockCode", "Quantity"), ("doc", "word", "n"), ("id", "item", "value")],
)
def test_a_log_is_known_by_its_columns(names):
    with pytest.raises(InputError, match=f"looks like a log.*item: {names[1]}, value: {names[2]}"):
        inspect(LOG.set_axis(names, axis=1))


def test_a_table_with_one_line_for_each_id_is_no_log():
    assert inspect(LOG.drop_duplicates("customer")).n_rows == 300
    assert inspect(LOG, columns=["quantity"]).n_rows == len(LOG)


def test_stacked_answers_are_missing_where_they_are_absent():
    wide = planted("categorical", 200, gaps=0.1).dropna(how="all")
    log = wide.rename_axis("customer").melt(var_name="q", value_name="answer", ignore_index=False)
    with pytest.warns(DataWarning, match="Read as missing"):
        model = fitted(log.dropna().reset_index(), None, {"item": "q", "value": "answer"})
    expected = Mixture("categorical", method="em", random_state=0).fit(wide).log_likelihood_
    assert model.log_likelihood_ == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_amounts_that_could_be_answers_need_a_word_from_the_user():
    log = LOG.assign(quantity=LOG.quantity * 1.5).rename(columns={"quantity": "x"})
    with pytest.raises(InputError, match=r"set data\.long\.absent"):
        fitted(log, "gaussian", {"item": "product", "value": "x"})
    model = fitted(log, "gaussian", {"item": "product", "value": "x", "absent": "zero"}, n_init=1)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(WIDE * 1.5).sum())


def test_what_is_known_of_each_id_predicts_its_cluster(model):
    rng = np.random.default_rng(0)
    age = 40 + 8 * CLUSTERS + rng.normal(0, 8, 300)
    log = LOG.assign(age=age[LOG.customer.astype(int)])
    assert abs(fitted(log, covariates="age").coefficients_["estimate"][1]) > 0.08
    with pytest.warns(DataWarning, match="other columns"):
        plain = fitted(log)
    means = relate(plain, log, outcomes="age").outcomes["estimate"]
    np.testing.assert_allclose(sorted(means), [40, 48], atol=1.5)
    log.loc[len(log) - 1, "age"] = 99
    with pytest.raises(InputError, match="differs from an earlier line"):
        fitted(log, covariates="age")


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
def test_an_exposure_holds_for_all_the_items_of_an_id():
    weeks = pd.Series(np.random.default_rng(0).integers(1, 9, 300), WIDE.index)
    model = fitted(LOG.assign(weeks=LOG.customer.map(weeks)), "poisson", exposure="weeks")
    wide = Mixture("poisson", method="em", exposure="weeks", random_state=0)
    assert model.log_likelihood_ == pytest.approx(
        wide.fit(WIDE.assign(weeks=weeks)).log_likelihood_
    )


def test_a_word_among_the_quantities_is_named():
    log = LOG.astype({"quantity": object})
    log.loc[5, "quantity"] = "many"
    with pytest.raises(InputError, match=r"row 5.*'many' is not a number"):
        fitted(log)


def test_the_return_of_an_earlier_purchase_counts_as_none(model):
    returned = LOG.assign(quantity=LOG.quantity.mask(LOG.index == len(LOG) - 1, -2))
    with pytest.warns(DataWarning, match="more was returned than bought: 1 total of 'quantity'"):
        assert fitted(returned).log_likelihood_ == pytest.approx(fitted(LOG[:-1]).log_likelihood_)
    with pytest.warns(DataWarning, match="more was returned"):
        np.testing.assert_allclose(model.score_samples(returned), model.score_samples(LOG[:-1]))


@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning")
@pytest.mark.parametrize("sizes", [[1, 2, 6, 12, 24], [0.5, 1.25]])
def test_packs_and_fractions_are_counted_by_the_line(sizes, tmp_path):
    counts, z = baskets(600, 300, 3, 25)
    cells, rng = counts.tocoo(), np.random.default_rng(0)
    lines = {"customer": cells.row, "product": cells.col, "quantity": rng.choice(sizes, cells.nnz)}
    log = pd.DataFrame(lines)
    with pytest.warns(DataWarning, match="Counted the lines"):
        model = fitted(log, None, n_components="auto")
    model.save(tmp_path / "model")
    assert model.n_components_ == 3
    assert adjusted_rand_score(z, load(tmp_path / "model").predict(log)) > 0.85
    assert load(tmp_path / "model").score(log) == pytest.approx(model.log_likelihood_ / 600)


def test_packs_under_a_named_multinomial_are_called_overdispersed():
    with pytest.warns(FitWarning, match="shares are overdispersed"):
        fitted(LOG.assign(quantity=12 * LOG.quantity))


def test_ratings_under_any_name_are_never_taken_for_quantities():
    log = LOG.assign(quantity=np.random.default_rng(0).integers(1, 6, len(LOG)))
    with pytest.raises(InputError, match="could hold amounts or answers"):
        fitted(log.rename(columns={"quantity": "x"}), None, {"item": "product", "value": "x"})
    rated = log.set_axis(["userId", "movieId", "rating"], axis=1).assign(timestamp=log.index)
    with pytest.raises(InputError, match="item: movieId, value: rating"):
        inspect(rated)


def test_ids_go_with_the_predictions(model):
    log = LOG.assign(customer=LOG.customer.mask(LOG.index == 3))
    with pytest.warns(DataWarning, match="1 line without 'customer'"):
        found = pd.Series(model.predict(log), model.ids(log))
    assert (found[WIDE.index] == model.predict(LOG)).mean() > 0.99
