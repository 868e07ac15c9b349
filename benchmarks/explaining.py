"""How often 95% intervals hold the truth for coefficients and outcomes, and under a design.

python benchmarks/explaining.py [steps design invariance k speed] [--sets 400]

Three clusters answer eight yes/no items. Every fit has the default settings and random starts.
"""

import argparse
import itertools
import sys
import time
import warnings
from collections import defaultdict
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import log_softmax, softmax
from workloads import items_with_covariates

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mixzoo import Mixture, relate, select

PATTERNS = np.array([list(map(int, own)) for own in ("11111111", "00000000", "11110000")])
ITEMS = [f"q{d}" for d in range(8)]
# Each cluster's log-odds for the constant, age in years, and being a woman.
LOGITS = np.array([[0.0, 0.0, 0.0], [1.5, -0.05, 0.6], [-2.0, 0.03, -0.5]])
INCOME, VOTED = np.array([40.0, 30.0, 50.0]), np.array([0.7, 0.4, 0.55])
SCORE = np.array([0.0, 0.8, -0.5])
COVARIATES, OUTCOMES = ["age", "woman"], ["score", "income", "voted"]


def people(rng, n_rows, slip, lean=0.0):
    """``lean`` [N, K] is what a neighbourhood adds to the log-odds, unknown to the model."""
    age, woman = rng.uniform(18, 70, n_rows), rng.integers(2, size=n_rows)
    logits = np.c_[np.ones(n_rows), age, woman] @ LOGITS.T + lean
    z = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    answers = rng.binomial(1, np.abs(PATTERNS - slip)[z])
    income = rng.gamma(6, INCOME[z] / 6)  # skewed, and with a spread that differs by cluster
    known = {
        "age": age,
        "woman": woman,
        "income": income,
        "score": rng.normal(SCORE[z]),
        "voted": rng.binomial(1, VOTED[z]),
    }
    return pd.DataFrame(answers, columns=ITEMS).assign(**known), z


def fitted(frame, seed, method="em", **settings):
    """The model, and the true cluster of each of its components."""
    model = Mixture("bernoulli", 3, method=method, columns=ITEMS, random_state=seed, **settings)
    model.set_params(progress=False).fit(frame)
    chances = model.parameters_at()["estimate"].to_numpy().reshape(3, -1)[:, 1:]
    return model, linear_sum_assignment(((chances[:, None] - PATTERNS) ** 2).sum(-1))[1]


def held(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def slopes_held(table, logits, order):
    truth = (logits[order[1:]] - logits[order[0]])[:, 1:].ravel()
    return held(table[table["term"] != "intercept"], truth)


def related(model, order, frame, correction, logits=LOGITS):
    found = relate(model, frame, COVARIATES, OUTCOMES, correction=correction)
    outcomes = found.outcomes
    return {
        "coefficients": slopes_held(found.coefficients, logits, order),
        "normal means": held(outcomes[outcomes["outcome"] == "score"], SCORE[order]),
        "skewed means": held(outcomes[outcomes["outcome"] == "income"], INCOME[order]),
        "shares": held(outcomes[outcomes["outcome"] == "voted"], VOTED[order]),
    }


def steps(seed, n_rows, slip, with_mcmc):
    frame, _ = people(np.random.default_rng([seed, n_rows]), n_rows, slip)
    found = {}
    for method in ("em", "svi", "mcmc") if with_mcmc else ("em", "svi"):
        model, order = fitted(frame, seed, method, covariates=COVARIATES)
        own = slopes_held(model.coefficients_, LOGITS, order)
        found[f"one step, {method.upper()}"] = {"coefficients": own}
        if method == "em":
            found["three steps after one, by default"] = related(model, order, frame, "auto")
    model, order = fitted(frame, seed)
    for correction, name in (("bch", "BCH"), ("ml", "ML"), ("none", "uncorrected")):
        found[f"three steps, {name}"] = related(model, order, frame, correction)
    found["three steps on those over 40, by default"] = related(
        model, order, frame[frame["age"] > 40], "auto"
    )
    return found


def population(rng, n_psus, size):
    """Neighbourhoods lean to some clusters, and are richer or poorer."""
    lean = rng.normal(0, 0.5, (n_psus, 3)).repeat(size, axis=0)
    frame, z = people(rng, n_psus * size, 0.15, lean)
    frame["income"] += rng.normal(0, 4, n_psus).repeat(size)
    return frame.assign(psu=np.arange(n_psus).repeat(size)), z


def population_values():
    """The shares and the logit over all neighbourhoods, from a very large population."""
    frame, z = population(np.random.default_rng(0), 1_000_000, 2)
    rows, members = np.c_[np.ones(len(z)), frame["age"] / 50, frame["woman"]], np.eye(3)[z]

    def loss(free):
        logits = rows @ np.r_[np.zeros((1, 3)), free.reshape(2, 3)].T
        slope = (softmax(logits, 1) - members).T @ rows / len(z)
        return -(members * log_softmax(logits, 1)).sum() / len(z), slope[1:].ravel()

    free = minimize(loss, np.zeros(6), jac=True, tol=1e-9).x
    return members.mean(0), np.r_[np.zeros((1, 3)), free.reshape(2, 3)] / [1, 50, 1]


def design(seed, n_strata, shares, logits):
    """Two neighbourhoods in each stratum. Who is sampled depends on an answer and on income."""
    rng = np.random.default_rng([seed, n_strata])
    frame, _ = population(rng, 2 * n_strata, 4000 // n_strata)
    frame["stratum"] = frame["psu"] // 2
    chance = (
        (0.12 + 0.2 * frame["q0"] + 0.1 * (frame["income"] > 45)) * (1 + frame["stratum"] % 2) / 1.5
    )
    frame = frame.assign(wt=1 / chance)[rng.random(len(frame)) < chance]
    whole = {"weight": "wt", "strata": "stratum", "psu": "psu"}
    found = {}
    for name, method, given in (
        ("the design, EM", "em", whole),
        ("the design, SVI", "svi", whole),
        ("weights alone, EM", "em", {"weight": "wt"}),
        ("nothing, EM", "em", {}),
    ):
        model, order = fitted(frame, seed, method, **given)
        table = model.parameters_
        is_weight, chances = table["parameter"] == "weight", np.abs(PATTERNS - 0.15)[order].ravel()
        own = {
            "weights": held(table[is_weight], shares[order]),
            "items": held(table[~is_weight], chances),
        }
        later = related(model, order, frame, "auto", logits)
        model, order = fitted(frame, seed, method, covariates=COVARIATES, **given)
        own["one step"] = slopes_held(model.coefficients_, logits, order)
        found[name] = own | {"three steps": later.pop("coefficients"), **later}
    return found


def invariance(seed, n_rows):
    """The clusters are the same for women and men."""
    frame, _ = people(np.random.default_rng([seed, n_rows]), n_rows, 0.15)
    table = fitted(frame, seed, group="woman")[0].invariance_.table
    by_test, by_bic = table["p_value"].iloc[1] < 0.05, table["bic"].iloc[1] < table["bic"].iloc[0]
    return {"rejected": {"by the test": by_test, "by BIC": by_bic}}


def start_worker():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


def show(title, results):
    cells = defaultdict(lambda: defaultdict(list))
    for result in results:
        for line, own in result.items():
            for column, value in own.items():
                cells[line][column].append(value)
    table = pd.DataFrame(
        {line: {c: np.mean(v) for c, v in own.items()} for line, own in cells.items()}
    )
    print(f"\n{title}\n{table.T.to_string(float_format='{:.1%}'.format, na_rep='')}", flush=True)


def sizes(seed, spread):
    """The weights are log-normal, and have nothing to do with the answers."""
    frame, _ = people(rng := np.random.default_rng(seed), 2000, 0.15)
    frame["wt"] = rng.lognormal(0, spread, len(frame))
    settings = {"columns": ITEMS, "weight": "wt", "methods": "em", "progress": False}
    table = select(frame, "2-5", family="bernoulli", random_state=seed, **settings).table
    return {"found K=3": {name: table[name].idxmin() == 3 for name in ("bic", "dbic")}}


def speed():
    """The median of three seeds, with all cores."""
    for n_items, n_levels in ((20, 5), (8, 2)):
        frame = items_with_covariates(1_000_000, n_items, n_levels)
        items, covariates = list(frame)[:n_items], list(frame)[n_items:]
        for method in ("em", "svi"):
            seconds = []
            for seed, given in itertools.product(range(3), ((), covariates)):
                model = Mixture("categorical", 5, method=method, columns=items, covariates=given)
                began = time.perf_counter()
                model.set_params(random_state=seed, progress=False).fit(frame)
                seconds.append(time.perf_counter() - began)
            plain, full = np.median(np.reshape(seconds, (3, 2)), axis=0)
            title = f"{n_items} items of {n_levels} levels, {method.upper()}"
            print(f"| {title} | {plain:.1f} s | {full:.1f} s | {full / plain:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["steps", "design", "invariance", "k", "speed"])
    parser.add_argument("--sets", type=int, default=400)
    parser.add_argument("--mcmc-sets", type=int, default=100)
    options = parser.parse_args()
    if "speed" in options.parts:
        speed()
    seeds = range(options.sets)
    with get_context("spawn").Pool(initializer=start_worker) as pool:
        for n_rows, slip in ((500, 0.15), (2000, 0.15), (2000, 0.25)) * ("steps" in options.parts):
            jobs = [(seed, n_rows, slip, seed < options.mcmc_sets) for seed in seeds]
            show(f"N={n_rows:,}, answers slip by {slip}", pool.starmap(steps, jobs, 1))
        if "design" in options.parts:
            truth = population_values()
            for n_strata in (15, 50):
                jobs = [(seed, n_strata, *truth) for seed in seeds]
                show(f"{n_strata} strata of two units", pool.starmap(design, jobs, 1))
        for n_rows in (300, 1000, 4000) * ("invariance" in options.parts):
            jobs = [(seed, n_rows) for seed in seeds]
            show(f"Two like groups, N={n_rows:,}", pool.starmap(invariance, jobs, 1))
        for spread in (0.5, 1.0, 1.3) * ("k" in options.parts):
            jobs = [(seed, spread) for seed in seeds]
            show(
                f"Weights with a design effect of {np.exp(spread**2):.1f}",
                pool.starmap(sizes, jobs, 1),
            )


if __name__ == "__main__":
    main()
