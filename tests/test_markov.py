"""Hidden Markov models against sums over all paths, plain recursions and stock Pyro."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from chains import ITEMS, KEYS, MOVES, VARIANTS, all_paths, fit, panel
from planted import CASES, planted, settings_of
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, infer_discrete
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from test_own_parts import Geometric

from mixzoo import (
    DataWarning,
    FitWarning,
    HiddenMarkov,
    InputError,
    Mixture,
    compare,
    load,
    relate,
    report,
    select,
)
from mixzoo.models.markov import lanes
from mixzoo.models.markov.paths import paths as drawn_paths
from mixzoo.models.markov.trellis import Trellis

pytestmark = pytest.mark.filterwarnings(
    "ignore::mixzoo.FitWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
variants = pytest.mark.parametrize("variant", VARIANTS)
PANEL = panel(effect=0.6)


def assert_as_all_paths(model, frame):
    """Some rows are left out of what the model sees. To the sum they are rows without items."""
    items = list(model.families_)
    is_seen = (np.random.default_rng(0).random(len(frame)) < 0.75) | (frame.wave == 1)
    frame = frame.assign(**frame[items].where(is_seen))
    seen = frame[is_seen | ("dose" in frame)].sample(frac=1, random_state=0)
    found = seen[["person", "wave"]].assign(
        score=model.score_samples(seen),
        state=model.predict(seen),
        of_0=model.predict_proba(seen)[:, 0],
    )
    for person, own in found.groupby("person"):
        lines = frame[(frame.person == person) & (frame.wave <= own.wave.max())]
        (paths, scores), steps = all_paths(model, lines), own.wave - 1
        assert own.score.sum() == pytest.approx(logsumexp(scores), abs=1e-7)
        np.testing.assert_allclose(own.of_0, (softmax(scores) @ (paths == 0))[steps], atol=1e-8)
        np.testing.assert_array_equal(own.state, paths[scores.argmax(), steps])


@pytest.mark.parametrize("family", CASES)
@pytest.mark.parametrize("method", ["em", "svi"])
def test_every_family_equals_a_sum_over_all_paths(family, method):
    frame = planted(family, 200, gaps=0.1).assign(
        person=np.arange(200) // 5, wave=np.arange(200) % 5 + 1
    )
    settings = settings_of(family) | KEYS | {"n_init": 1, "n_steps": 2, "random_state": 0}
    model = HiddenMarkov(method=method, **settings).fit(frame)
    assert model.score_samples(frame).sum() == pytest.approx(model.log_likelihood_, rel=1e-9)
    assert_as_all_paths(model, frame[:15])


@variants
def test_every_chain_equals_a_sum_over_all_paths(variant):
    model = fit(PANEL, k=3, n_steps=5, **VARIANTS[variant])
    assert model.n_parameters_ == 12 + {"same": 8, "by_wave": 20, "covariates": 16}[variant]
    assert_as_all_paths(model, PANEL[:40].drop(columns=["dose"] * (variant != "covariates")))


@variants
def test_one_more_state_is_priced_with_its_transitions(variant):
    two, three = (fit(PANEL, k=k, n_init=1, n_steps=1, **VARIANTS[variant]) for k in (2, 3))
    assert two.result_.model.n_parameters_of_component == three.n_parameters_ - two.n_parameters_


@variants
@pytest.mark.parametrize("seed", range(3))
def test_sequences_that_are_cut_into_pieces_equal_whole_ones(variant, seed, monkeypatch):
    rng, frame = np.random.default_rng(seed), panel(4, 60, seed)
    frame = frame[frame.wave <= np.append(rng.integers(1, 60, 3), 60)[frame.person]]
    frame = frame[(rng.random(len(frame)) < 0.8) | (frame.wave == 1) | (frame.person == 3)]
    found = []
    for shortest in (100, rng.integers(1, 9)):
        monkeypatch.setattr(lanes, "_SHORTEST_PIECE", shortest)
        model = fit(frame, k=3, n_init=1, n_steps=2, **VARIANTS[variant])
        assert model.pyro_rows(frame).lanes.is_cut == (shortest < 100)
        found.append([model.transitions_, model.predict_proba(frame), model.predict(frame)])
    for whole, cut in zip(*found, strict=True):
        np.testing.assert_allclose(cut, whole, atol=1e-8)


def test_a_million_steps_take_a_short_loop_and_do_not_underflow(monkeypatch):
    """With rates so far apart every state is certain, so the likelihood is a plain sum."""
    rng, ahead, n_calls = np.random.default_rng(0), Trellis._ahead, []
    states = (rng.random(1_000_000) < 0.1).cumsum() % 2
    counts = rng.poisson(np.where(states, 3000.0, 2.0))
    model = HiddenMarkov("poisson", method="em", n_init=2, random_state=0).fit(counts[:300])
    rates = model.parameters_at().dropna(subset="column").estimate.to_numpy()
    states = states if rates[1] > rates[0] else 1 - states
    expected = stats.poisson.logpmf(counts, rates[states]).sum() + np.log(model.initial_[states[0]])
    expected += np.log(model.transitions_[states[:-1], states[1:]]).sum()
    monkeypatch.setattr(Trellis, "_ahead", lambda *given: n_calls.append(1) or ahead(*given))
    assert model.score_samples(counts).sum() == pytest.approx(expected, rel=1e-11)
    assert len(n_calls) < 1000
    np.testing.assert_array_equal(model.predict(counts), states)


@variants
def test_the_plain_pyro_model_equals_the_fast_one_and_its_likeliest_path(variant):
    fitted = fit(PANEL, "svi", n_steps=4, **VARIANTS[variant])
    frame = PANEL[:32].drop([2, 6, 7, 9, 29])
    plain, guide = fitted.pyro_model_, fitted.pyro_guide_
    rows, found = fitted.pyro_rows(frame, sample_weight=1 + frame.person % 3), []
    elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    for model in (plain, plain.to(fast=True)):
        with pyro.get_param_store().scope(), torch.random.fork_rng([]):
            torch.manual_seed(0)
            loss = elbo.differentiable_loss(model, guide, rows)
            leaves = [own for _, own in sorted(pyro.get_param_store().named_parameters())]
            found.append([loss, *torch.autograd.grad(loss, leaves)])
    torch.testing.assert_close(*found)
    given = poutine.condition(
        plain, {n: fitted.result_.parameters[n] for n in plain.sample_parameters()}
    )
    states = infer_discrete(given, first_available_dim=-2, temperature=0)(fitted.pyro_rows(frame))
    np.testing.assert_array_equal(
        states.numpy()[frame.person, frame.wave - 1], fitted.predict(frame)
    )


@variants
def test_paths_are_drawn_by_their_probabilities(variant):
    model, lines = fit(PANEL, n_steps=1, n_init=1, **VARIANTS[variant]), PANEL[:4]
    paths, scores = all_paths(model, lines)
    copies = lines.iloc[np.tile(range(4), 5000)].assign(person=np.arange(20_000) // 4)
    drawn = model.predict(copies, sample=True).reshape(-1, 4) @ [8, 4, 2, 1]
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=len(paths)) / 5000, softmax(scores), atol=0.02
    )


def test_a_series_in_pieces_is_drawn_by_its_smoothed_chances():
    frame = panel(1, 60, effect=0.6)
    model = fit(PANEL, n_steps=1, n_init=1, covariates="dose")
    rows = model.pyro_rows(frame)
    trellis = rows.trellis(
        rows.feature_map.coefficients(model.result_.parameters).expand(4000, -1, -1)
    )
    z = drawn_paths(trellis, torch.Generator().manual_seed(0))
    pairs = rows.pairs(trellis)[0]
    assert rows.lanes.is_cut
    np.testing.assert_allclose((z[:, :-1] * z[:, 1:]).double().mean(0), pairs[1, 1, 1:], atol=0.03)


@variants
def test_the_methods_agree_and_their_objectives_rise(variant):
    em, svi = (fit(PANEL, method, **VARIANTS[variant]) for method in ("em", "svi"))
    mcmc = fit(PANEL, "mcmc", n_steps=60, n_chains=4, **VARIANTS[variant])
    assert (em.history_.log_likelihood.diff().dropna() > -1e-6).all()
    assert (svi.history_.elbo.diff().dropna() > -1e-6).all()
    expected = em.dynamics_.transitions
    for other in (svi, mcmc):
        found = other.dynamics_.transitions
        assert (abs(found.estimate - expected.estimate) < 0.6 * expected.sd).all()
        np.testing.assert_allclose(found.sd, expected.sd, rtol=0.25)
    assert compare(em, svi, PANEL).agreement > 0.98


def test_adam_ends_near_the_natural_gradient(brisk_adam):
    expected, found = fit(PANEL, "svi"), fit(PANEL, "svi", optimizer="adam", n_init=1, n_steps=80)
    np.testing.assert_allclose(found.transitions_, expected.transitions_, atol=0.04)


def test_covariates_are_found_with_errors_that_follow_the_likelihood():
    frame = panel(600, effect=0.6)
    table = (model := fit(frame, covariates="dose")).coefficients_
    slopes = table[table.term == "dose"]
    sign = 1 if model.parameters_at().estimate[1] < 0.5 else -1  # which state is planted as 1
    assert (abs(slopes.estimate - 0.6 * sign * np.array([1, 1, -1])) < 3 * slopes.sd).all()
    # Wald's statistic and the likelihood ratio measure the same thing.
    later = fit(frame, covariates="dose", covariates_on="transitions")
    assert (
        later.n_parameters_ == model.n_parameters_ - 1 and later.coefficients_.origin.notna().all()
    )
    ratio = 2 * (model.log_likelihood_ - later.log_likelihood_)
    assert model.wald_tests_.statistic[0] == pytest.approx(ratio, rel=0.1)


def test_covariates_whose_effects_cannot_be_measured_are_named():
    with pytest.warns(FitWarning, match="Left out as collinear: 'twice'"):
        fit(PANEL.assign(twice=2 * PANEL.dose), covariates=["dose", "twice"])
    frame = PANEL.assign(cured=np.where((PANEL.person < 50) & (PANEL.wave > 1), "yes", "no"))
    frame.loc[frame.cured == "yes", ITEMS] = 0
    with pytest.warns(FitWarning, match="In the moves from state .: No row with 'cured=yes'"):
        model = fit(frame, covariates="cured", covariates_on="transitions")
    lines = [own.get_text() for own in report.plot_odds_ratios(model).get_yticklabels()]
    assert [line[-6:] for line in lines] == ["from 0", "from 1"]


def test_too_many_parameters_for_errors_cost_no_estimate(monkeypatch):
    expected = fit(PANEL, covariates="dose").transitions_
    monkeypatch.setattr("mixzoo.analysis.thresholds.MOST_PARAMETERS", 5)
    np.testing.assert_allclose(fit(PANEL, covariates="dose").transitions_, expected)


def test_frequencies_and_weights_count_people():
    times = 1 + PANEL.person % 3
    copies = PANEL.loc[PANEL.index.repeat(times)]
    copies = copies.assign(person=copies.person * 3 + copies.groupby(level=0).cumcount())
    expected = fit(copies)
    counted = fit(PANEL.assign(n=times), data_options={"frequency": "n"})
    pd.testing.assert_frame_equal(counted.dynamics_.transitions, expected.dynamics_.transitions)
    weighted = fit(PANEL.assign(wt=7.0 * times), weight="wt")
    np.testing.assert_allclose(weighted.transitions_, expected.transitions_, atol=1e-5)
    assert weighted.log_likelihood_ == pytest.approx(expected.log_likelihood_ / 2)
    with pytest.raises(
        InputError, match="row 0 and row 1 are in one sequence, and differ in their weight"
    ):
        fit(PANEL.assign(wt=PANEL.wave), weight="wt")


def test_errors_under_a_design_are_those_of_a_jackknife():
    frame = panel(400).assign(wt=lambda own: 1 + own.person % 4, psu=lambda own: own.person // 40)
    model = fit(frame, weight="wt", psu="psu")
    others = [fit(frame[frame.psu != psu], weight="wt", n_init=1) for psu in range(10)]
    for found, values in (
        (model.dynamics_.transitions.sd, [own.transitions_.ravel() for own in others]),
        (model.parameters_.query("parameter == 'weight'").sd, [own.weights_ for own in others]),
    ):
        np.testing.assert_allclose(found, 3 * np.std(values, axis=0), rtol=0.1)


def test_the_test_of_the_transitions_and_the_tables_of_the_waves():
    frame = panel(300)
    model, by_wave = fit(frame), fit(frame, transitions="by_wave")
    test = model.dynamics_.transition_test.iloc[1]
    ratio = 2 * (by_wave.log_likelihood_ - model.log_likelihood_)
    assert (test.statistic, test.df) == pytest.approx((ratio, 4), abs=1e-3)
    assert test.p_value == pytest.approx(stats.chi2.sf(ratio, 4), abs=1e-3) and test.p_value > 0.05
    turned = frame.assign(**abs(frame[ITEMS].sub(frame.wave == 4, axis=0)))
    assert fit(turned).dynamics_.transition_test.p_value[1] < 1e-10
    shares = pd.DataFrame(model.predict_proba(frame)).groupby(frame.wave).mean().to_numpy()
    np.testing.assert_allclose(model.dynamics_.wave_shares.share, shares.ravel())
    flows = model.dynamics_.flows.share.to_numpy().reshape(3, 2, 2)
    np.testing.assert_allclose([flows.sum(2), flows.sum(1)], [shares[:-1], shares[1:]])
    np.testing.assert_allclose(
        model.dynamics_.stays.estimate, 1 / (1 - model.transitions_.diagonal())
    )


def test_a_wave_that_nobody_attended_adds_no_parameters():
    gapped = PANEL.assign(wave=PANEL.wave + (PANEL.wave > 2))
    with pytest.warns(DataWarning, match="though no row has this 'wave': 3. "):
        found = fit(gapped).dynamics_.transition_test.iloc[1]
        with pytest.raises(InputError, match="nothing was observed at wave 3"):
            fit(gapped, transitions="by_wave")
    expected = fit(PANEL).dynamics_.transition_test.iloc[1]
    assert (found.n_parameters, found.df) == (15, 4)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)


def test_a_forecast_is_the_last_chances_times_the_transitions():
    model, frame = fit(PANEL), PANEL[:7]
    found, last = model.forecast(frame, 2), model.predict_proba(frame)[[3, 6]]
    assert found[["person", "wave"]].to_numpy().tolist() == [[0, 5], [0, 6], [1, 4], [1, 5]]
    chances = np.array(
        [own @ np.linalg.matrix_power(model.transitions_, n) for own in last for n in (1, 2)]
    )
    np.testing.assert_allclose(found[["probability_0", "probability_1"]], chances, atol=1e-8)
    yes = model.parameters_at().query("column == 'a'").estimate
    np.testing.assert_allclose(found["expected_a=1"], chances @ yes)
    with pytest.raises(InputError, match="whole number of steps"):
        model.forecast(frame, 0)


def test_new_sequences_follow_the_transitions():
    frame, states = (model := fit(PANEL)).sample(10, n_sequences=3000)
    paths = states.reshape(-1, 10)
    moves = pd.crosstab(paths[:, :-1].ravel(), paths[:, 1:].ravel(), normalize="index")
    np.testing.assert_allclose(moves, model.transitions_, atol=0.02)
    assert paths[:, 0].mean() == pytest.approx(model.initial_[1], abs=0.03)
    assert (model.predict(frame) == states).mean() > 0.9


@pytest.mark.parametrize(
    ("variant", "method"), list(zip(VARIANTS, ["mcmc", "svi", "em"], strict=True))
)
def test_a_saved_model_opens_whole(variant, method, tmp_path):
    model = fit(PANEL, method, n_steps=12, **VARIANTS[variant])
    model.names_ = ["well", "ill"]
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    assert type(opened) is HiddenMarkov and repr(clone(opened)) == repr(opened)
    pd.testing.assert_frame_equal(opened.forecast(PANEL), model.forecast(PANEL))
    for name, table in vars(model.dynamics_).items():
        if table is not None:
            pd.testing.assert_frame_equal(getattr(opened.dynamics_, name), table)
    assert (
        set(opened.predict(PANEL))
        == set(opened.dynamics_.transitions.origin_name)
        == {"well", "ill"}
    )
    if method == "mcmc":
        draws = opened.to_arviz(PANEL)
        assert draws["log_likelihood"]["x"].shape[2:] == (150,)
        np.testing.assert_allclose(
            draws["posterior"]["transitions"].mean(("chain", "draw")), model.transitions_
        )


def test_a_family_of_ones_own_needs_nothing_more():
    rng = np.random.default_rng(0)
    states = (rng.random(1500) < 0.05).cumsum() % 2
    waits = rng.geometric(np.where(states, 0.1, 0.7))
    model = HiddenMarkov(Geometric, n_init=1, random_state=0).fit(waits - 1)
    found = sorted(model.parameters_.dropna(subset="column").estimate)
    np.testing.assert_allclose(found, [1 / waits[states == k].mean() for k in (1, 0)], atol=0.02)
    assert (abs(model.transitions_.diagonal() - 0.95) < 0.03).all()


def test_k_is_found_for_one_item_whose_rows_alone_show_nothing():
    rng = np.random.default_rng(0)
    answers = (
        rng.random(2000) < np.where((rng.random(2000) < 0.03).cumsum() % 2, 0.85, 0.15)
    ).astype(int)
    choice = select(answers, "auto", time="row", methods="em", n_init=3, random_state=0)
    assert choice.n_components == 2
    assert choice.table.bic[2] < choice.table.mixture_bic.min() - 500
    assert choice.table.mixture_bic[1] == pytest.approx(choice.table.bic[1])


def test_a_cycle_is_found_and_priors_and_initial_values_are_followed():
    counts = np.random.default_rng(0).poisson(np.tile([2, 6, 12], 100))
    model = HiddenMarkov("poisson", 3, method="em", n_init=6, random_state=0).fit(counts)
    assert model.transitions_.max(axis=1).min() > 0.95 and model.transitions_.trace() < 0.05
    held = fit(PANEL, "svi", prior={"transitions": 1e6})
    np.testing.assert_allclose(held.transitions_, 0.5, atol=1e-3)
    given = fit(PANEL, n_init=1, n_steps=0, init={"weights": [0.6, 0.4], "transitions": MOVES})
    np.testing.assert_allclose([given.initial_, *given.transitions_], [[0.6, 0.4], *MOVES])


@pytest.mark.parametrize("way", [1, -1])
def test_a_prior_for_a_cycle_numbers_the_states_along_it(way):
    rng, cycle = np.random.default_rng(0), np.roll(np.eye(3), way, 1)
    counts = rng.poisson(np.array([2, 12, 30])[(rng.random(200) < 0.95).cumsum() % 3])
    prior = {"transitions": 1 + 20 * cycle, "initial": 2}
    model = HiddenMarkov("poisson", 3, prior=prior, n_init=12, random_state=0).fit(counts)
    np.testing.assert_allclose(model.transitions_, cycle, atol=0.15)
    assert not model.result_.warnings


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(PANEL, batch_size=50, method="svi"), "fitted whole"),
        (lambda: fit(PANEL, membership="stick_breaking"), "for a plain mixture"),
        (lambda: fit(PANEL, group="dose"), "name the group among the covariates"),
        (lambda: fit(PANEL, transitions="by_wave", covariates="dose"), "without covariates"),
        (lambda: fit(PANEL, prior={"transitions": [1, 2, 3]}), r"of the shape \[2, 2\]"),
        (lambda: fit(PANEL[PANEL.wave == 1]), "no sequence has two steps"),
        (lambda: relate(fit(PANEL, n_steps=0), PANEL, "dose"), "takes rows as independent"),
        (lambda: select(PANEL, "1-2", bootstrap=9, **KEYS), "can't be used on sequences"),
        (lambda: Mixture(data_options=KEYS).fit(PANEL), "use HiddenMarkov"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
