"""Hidden Markov models: their speed beside hmmlearn, and how often their intervals hold the truth.

    python benchmarks/sequences.py speed coverage

hmmlearn gets the loosest tolerance that comes within 0.001% of mixzoo's log-likelihood. Once it
has run for a minute it begins no further start, and its time is then a lower bound.
"""

import argparse
import logging
import time
import warnings
from statistics import median

import numpy as np
import pandas as pd
from waits import ROOT  # noqa: F401  (puts the checkout on the path)

from mixzoo import HiddenMarkov

N_STATES, N_STARTS, SEEDS, MARGIN, MOST_SECONDS = 4, 10, (0, 1, 2), 1e-5, 60
WORKS = [
    ("categorical", 2000, 50),
    ("poisson", 2000, 50),
    ("categorical", 1, 100_000),
    ("poisson", 1, 100_000),
]


def paths(rng, transitions, n_sequences, n_steps):
    ends, tickets = transitions.cumsum(axis=1), rng.random((n_steps, n_sequences, 1))
    states = [rng.integers(len(ends), size=n_sequences)]
    for own in tickets[1:]:
        states.append((own > ends[states[-1], :-1]).sum(axis=1))
    return np.stack(states, axis=1)


def observed(rng, family, states):
    """The states overlap: each favours one of six answers, or has one of these rates."""
    if family == "poisson":
        return rng.poisson(np.array([2.0, 5.0, 9.0, 15.0])[states])
    chances = 0.45 * np.eye(N_STATES, 6) + 0.55 * rng.dirichlet([3] * 6, N_STATES)
    return (rng.random((*states.shape, 1)) > chances.cumsum(axis=1)[states][..., :-1]).sum(axis=-1)


def long_form(x):
    person, step = np.indices(x.shape)
    return pd.DataFrame({"person": person.ravel(), "step": step.ravel(), "x": x.ravel()})


def by_mixzoo(x, family, method, seed):
    frame, settings = long_form(x), {"method": method, "n_init": N_STARTS, "random_state": seed}
    model = HiddenMarkov(family, N_STATES, id="person", time="step", device="cpu", **settings)
    began = time.perf_counter()
    model.set_params(progress=False).fit(frame)
    return time.perf_counter() - began, model.log_likelihood_


def by_hmmlearn(x, family, tolerance, seed):
    from hmmlearn import hmm

    kind = hmm.PoissonHMM if family == "poisson" else hmm.CategoricalHMM
    rows, lengths, models = x.reshape(-1, 1), [x.shape[1]] * len(x), []
    began = time.perf_counter()
    for start in range(N_STARTS):
        settings = {"n_iter": 1000, "tol": tolerance, "random_state": 100 * seed + start}
        models.append(kind(N_STATES, implementation="scaling", **settings).fit(rows, lengths))
        if (seconds := time.perf_counter() - began) > MOST_SECONDS:
            break
    return seconds, max(model.score(rows, lengths) for model in models), len(models)


def speed(works):
    print("| Work | hmmlearn | Its tolerance | EM | SVI | EM's gain in log-likelihood |")
    print("| --- " * 6 + "|")
    for method in ("em", "svi"):  # loading libraries is no part of a fit
        by_mixzoo(np.random.default_rng(0).poisson(3, (20, 10)), "poisson", method, 0)
    for family, n_sequences, n_steps in works:
        rng = np.random.default_rng(0)
        transitions = 0.8 * np.eye(N_STATES) + 0.2 * rng.dirichlet([2] * N_STATES, N_STATES)
        x = observed(rng, family, paths(rng, transitions, n_sequences, n_steps))
        ours = {
            method: [
                *map(median, zip(*(by_mixzoo(x, family, method, s) for s in SEEDS), strict=True))
            ]
            for method in ("em", "svi")
        }
        for tolerance in (1.0, 0.1, 0.01):
            seconds, value, n_starts = by_hmmlearn(x, family, tolerance, 0)
            if value >= ours["em"][1] * (1 + MARGIN) or n_starts < N_STARTS:
                break
        cells = [f"{own:.2f} s, **{seconds / own:.1f}x**" for own, _ in ours.values()]
        what = "counts" if family == "poisson" else "a six-level item"
        title = f"{n_sequences:,} x {n_steps:,} steps, {what}"
        gain = ours["em"][1] - value
        peer = f"{seconds:.1f} s" + f" for {n_starts} starts" * (n_starts < N_STARTS)
        print(
            f"| {title} | {peer} | {tolerance:g} | {' | '.join(cells)} | {gain:z.2f} |",
            flush=True,
        )


def coverage(n_tables):
    print("| Data | Intervals | Held the truth |\n" + "| --- " * 3 + "|")
    transitions = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.1, 0.15, 0.75]])
    for family, n_sequences, n_steps in ("bernoulli", 400, 4), ("poisson", 1, 1000):
        held = []
        for seed in range(n_tables):
            rng = np.random.default_rng(seed)
            states = paths(rng, transitions, n_sequences, n_steps)
            if family == "poisson":
                truth = np.array([[2.0], [7.0], [15.0]])
                x = rng.poisson(truth[states])
            else:
                truth = np.array([[0.15] * 6, [0.85] * 3 + [0.15] * 3, [0.85] * 6])
                x = rng.binomial(1, truth[states])
            frame = long_form(states).drop(columns="x")
            frame = frame.join(pd.DataFrame(x.reshape(states.size, -1)).add_prefix("q"))
            settings = {"id": "person", "time": "step", "method": "em", "n_init": 4}
            model = HiddenMarkov(family, 3, random_state=seed, progress=False, **settings).fit(
                frame
            )
            rank = (
                model.parameters_.dropna(subset="column").groupby("component").estimate.sum().rank()
            )
            table, true_state = model.dynamics_.transitions, rank.to_numpy(int) - 1
            values = transitions[true_state[table.origin], true_state[table.component]]
            held += list((table.lower <= values) & (values <= table.upper))
        title = f"{n_sequences:,} x {n_steps:,} steps, {family}"
        print(f"| {title} | {len(held):,} | {np.mean(held):.1%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["speed", "coverage"])
    parser.add_argument("--tables", type=int, default=100, help="for each line of the coverage")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if "speed" in options.parts:
        speed(WORKS)
    if "coverage" in options.parts:
        coverage(options.tables)


if __name__ == "__main__":
    main()
