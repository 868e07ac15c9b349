"""Planted sequences, and what a fitted chain says of them by a sum over all paths."""

import itertools

import numpy as np
import pandas as pd
from planted import log_joint
from scipy.special import softmax

from mixzoo import HiddenMarkov

KEYS = {"id": "person", "time": "wave"}
MOVES = np.array([[0.85, 0.15], [0.3, 0.7]])
ITEMS = ["a", "b", "c", "d"]
VARIANTS = {
    "same": {},
    "by_wave": {"transitions": "by_wave"},
    "covariates": {"covariates": "dose"},
}


def panel(n_people=150, n_waves=4, seed=0, effect=0.0):
    """Four yes/no items. A dose, which changes over time, raises the log-odds of state 1."""
    rng, waves = np.random.default_rng(seed), []
    logits = np.log(np.tile([0.7, 0.3], (n_people, 1)))
    for wave in range(1, n_waves + 1):
        dose = rng.choice([0, 0.9, 2], n_people)
        state = (logits + [0, effect] * dose[:, None] + rng.gumbel(size=logits.shape)).argmax(1)
        answers = rng.random((len(ITEMS), n_people)) < np.where(state, 0.85, 0.15)
        keys = {"person": np.arange(n_people), "wave": wave, "dose": dose}
        waves.append(pd.DataFrame(keys | dict(zip(ITEMS, answers.astype(int), strict=True))))
        logits = np.log(MOVES[state])
    return pd.concat(waves).sort_values(["person", "wave"], ignore_index=True)


def fit(frame, method="em", k=2, **settings):
    settings = KEYS | {"columns": ITEMS, "n_init": 2, "random_state": 0} | settings
    return HiddenMarkov("bernoulli", k, method=method, **settings).fit(frame)


def moves_into(model, lines):
    """For one person's lines, one for each wave: the chances of each step's state [T, from, to]."""
    size, n_steps = model.n_components_, len(lines)
    if not model.covariates:
        later = (
            np.broadcast_to(model.transitions_, (n_steps - 1, size, size))
            if model.transitions == "same"
            else model.transitions_
        )
        return np.concatenate([np.tile(model.initial_, (1, size, 1)), later[: n_steps - 1]])
    logits = np.zeros((n_steps, size, size))
    for row in model.coefficients_.itertuples():
        values = row.estimate * (
            lines[row.term].to_numpy() if row.term in lines else np.ones(n_steps)
        )
        if pd.isna(row.origin):
            logits[0, :, row.component] += values[0]
        else:
            logits[1:, int(row.origin), row.component] += values[1:]
    return softmax(logits, axis=2)


def all_paths(model, lines):
    """Every path [M, T], and its log-probability together with the lines [M]."""
    of_rows = log_joint(model, lines) - np.log(model.weights_)
    paths = np.array(list(itertools.product(range(model.n_components_), repeat=len(lines))))
    steps, moves = np.arange(len(lines)), moves_into(model, lines).clip(min=1e-10)
    return paths, (np.log(moves[steps, np.roll(paths, 1, 1), paths]) + of_rows[steps, paths]).sum(1)
