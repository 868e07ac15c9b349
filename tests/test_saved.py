import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import mixed
from scipy.special import expit

from mixzoo import InputError, Mixture, load
from mixzoo.saved import FORMAT_VERSION

KEPT = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("method", ["em", "svi"])
def test_a_model_opens_whole(method, tmp_path):
    data, families = mixed()
    model = Mixture(families, method=method, n_init=2, random_state=0, missing=[-9]).fit(data)
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    np.testing.assert_array_equal(opened.predict_proba(data.fillna(-9)), model.predict_proba(data))
    pd.testing.assert_frame_equal(opened.parameters_, model.parameters_)
    pd.testing.assert_frame_equal(opened.history_, model.history_)
    assert (opened.elbo_, opened.bic(data)) == (model.elbo_, model.bic(data))
    assert opened.fit(data).log_likelihood_ == model.log_likelihood_


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens(version):
    model, rows = load(KEPT / f"version{version}.mixzoo"), pd.read_csv(KEPT / "rows.csv")
    np.testing.assert_allclose(model.score_samples(rows), rows[f"score_{version}"])
    assert set(model.families_.values()) >= {"bernoulli", "categorical", "poisson", "gaussian"}
    assert model.parameters_.sd.notna().all()
    assert model.history_.elbo.iloc[-1] == model.elbo_
    assert model.posterior_["weights.concentration"].sum() == pytest.approx(302)


def test_a_kept_model_with_exposures_trials_extra_zeros_and_prices_opens():
    model = load(KEPT / "version2_amounts.mixzoo")
    row = {"right": 4, "visits": 0, "claims": 11, "price": 9000.0, "falls": 3, "days": 2.0}
    assert model.score_samples(pd.DataFrame([row])) == pytest.approx(-18.0298092)
    assert model.parameters_.sd.notna().all()


def test_kept_models_of_joint_families_and_of_a_log_open():
    model = load(KEPT / "version2_joint.mixzoo")
    row = pd.DataFrame([[9000, 0.4, 1001, np.nan, 5.5, 4, 2, 0, 1]], columns=[*model.families_])
    assert model.score_samples(row) == pytest.approx(-15.17707019)
    assert model.covariance_ == "tied" and model.parameters_.sd.notna().all()
    model = load(KEPT / "version2_log.mixzoo")
    lines = pd.DataFrame({"customer": 1, "product": ["beer", "pizza"], "quantity": [2, 1]})
    assert model.score_samples(lines) == pytest.approx(-4.93195568)
    assert model.shapes_.families.tolist() == ["multinomial", "poisson"]


def test_a_kept_model_with_covariates_a_group_and_a_design_opens():
    model = load(KEPT / "version2_study.mixzoo")
    row = pd.DataFrame([{"area": "s", "age": 30, "party": "Left"}]).reindex(
        columns=["area", "age", "party", *model.families_]
    )
    log_odds = model.coefficients_["estimate"] @ np.array([1, 1, 30, 1, 30])
    assert log_odds == pytest.approx(0.7699365, abs=1e-6)
    assert model.predict_proba(row)[0, 1] == pytest.approx(expit(log_odds))
    assert model.coefficients_["sd"].notna().all()
    assert (len(model.group_weights_), len(model.invariance_.items)) == (4, 6)


def test_a_kept_model_of_sequences_opens():
    model = load(KEPT / "version2_panel.mixzoo")
    rows = pd.DataFrame({"person": 1, "wave": ["2024-01", "2024-03"], "dose": 0.5, "a": [0, 1]})
    rows = rows.reindex(columns=[*rows, *"bcd"])
    assert model.score_samples(rows).sum() == pytest.approx(-1.3759038)
    assert model.dynamics_.transitions.sd.notna().all() and len(model.coefficients_) == 6


def rewritten(tmp_path, change, **arrays):
    content = dict(np.load(KEPT / "version1.mixzoo"))
    description = json.loads(content["description"].tobytes())
    change(description)
    content["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    np.savez(tmp_path / "changed.npz", **content | arrays)
    return tmp_path / "changed.npz"


def test_a_model_from_a_gpu_opens_anywhere(tmp_path):
    model = load(rewritten(tmp_path, lambda d: d["fit"].update(device="cuda:5")))
    rows = pd.read_csv(KEPT / "rows.csv")
    np.testing.assert_allclose(model.score_samples(rows), rows.score_1)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match="upgrade mixzoo"):
        load(rewritten(tmp_path, lambda d: d.update(version=99)))


def test_pickled_objects_are_refused(tmp_path):
    with pytest.raises(InputError, match="damaged"):
        load(rewritten(tmp_path, dict, theta=np.array([{}], dtype=object)))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("theta", np.s_[:, 0], 0.9, "weights add up to 1.8"),
        ("theta", np.s_[0, 1], 1.5, "outside its range"),
        ("theta", np.s_[0, 3], 0.999, "don't add up"),
        ("theta", np.s_[0, -1], 0.0, "variance is too small"),
        ("theta", np.s_[0, -2], np.inf, "outside its range"),
        ("theta", np.s_[1, 2], np.nan, "outside its range"),
        ("phi", np.s_[0, 0], -3.0, "posterior"),
        ("intervals", np.s_[0, 0, 0], -1.0, "intervals"),
    ],
)
def test_impossible_values_are_refused(tmp_path, name, place, value, message):
    array = np.load(KEPT / "version1.mixzoo")[name]
    array[place] = value
    with pytest.raises(InputError, match=f"damaged: .*{message}"):
        load(rewritten(tmp_path, dict, **{name: array}))


def test_damage_is_never_a_wrong_answer(tmp_path):
    content, rng = (KEPT / "version1.mixzoo").read_bytes(), np.random.default_rng(0)
    expected, refused = load(KEPT / "version1.mixzoo").parameters_, 0
    for place in rng.integers(len(content), size=60):
        flipped = content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]
        for damaged in (flipped, content[:place]):
            (tmp_path / "model").write_bytes(damaged)
            try:
                pd.testing.assert_frame_equal(load(tmp_path / "model").parameters_, expected)
            except InputError:
                refused += 1
    assert refused > 90
