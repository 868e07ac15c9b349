"""A planted study with covariates and outcomes, and its likelihood by NumPy and SciPy alone."""

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from mixzoo import Mixture

ITEMS = [f"q{d}" for d in range(6)]
CHANCES = np.array([[0.85] * 6, [0.15] * 6, [0.85] * 3 + [0.15] * 3])
LOGITS = np.array([[0.0, 0.0, 0.0], [1.5, -0.05, 0.6], [-2.2, 0.02, -0.5]])  # 1, age, left


def study(n_rows=600, k=2, seed=0):
    rng = np.random.default_rng(seed)
    age, left = rng.uniform(18, 70, n_rows), rng.integers(2, size=n_rows)
    logits = np.c_[np.ones(n_rows), age, left] @ LOGITS[:k].T
    z = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return pd.DataFrame(rng.binomial(1, CHANCES[z]), columns=ITEMS).assign(
        age=age,
        party=np.where(left, "Left", "Centre"),
        income=rng.normal(np.array([40, 30, 50])[z], 8),
        voted=np.where(rng.random(n_rows) < np.array([0.7, 0.4, 0.5])[z], "yes", "no"),
        stratum=np.arange(n_rows) % 5,
        psu=np.arange(n_rows) % 4,
        wt=rng.uniform(0.5, 4, n_rows),
        z=z,
    )


def fit(frame, k=2, method="em", **settings):
    settings = {"columns": ITEMS, "random_state": 0, "progress": False} | settings
    return Mixture("bernoulli", k, method=method, **settings).fit(frame)


def regressors(frame):
    return np.c_[np.ones(len(frame)), frame["age"], frame["party"] == "Left"]


def item_chances(model):
    return model.parameters_at()["estimate"].to_numpy().reshape(model.n_components_, -1)[:, 1:]


def item_log_likelihoods(frame, chances):
    """[N, K]"""
    x = np.transpose([frame[name].to_numpy() for name in ITEMS])
    return x @ np.log(chances).T + (1 - x) @ np.log1p(-chances).T


def row_log_likelihoods(free, frame, rows, k=2):
    """[N], from the logits of the K x 6 chances and then the coefficients against cluster 0."""
    chances = 1 / (1 + np.exp(-free[: 6 * k].reshape(k, 6)))
    logits = rows @ np.r_[np.zeros(rows.shape[1]), free[6 * k :]].reshape(k, -1).T
    return logsumexp(log_softmax(logits, 1) + item_log_likelihoods(frame, chances), 1)


def free_of(model):
    chances, weights = item_chances(model), model.weights_
    has_covariates = model.result_.schema.covariates is not None
    of_z = model.coefficients_["estimate"] if has_covariates else np.log(weights[1:] / weights[0])
    return np.r_[np.log(chances / (1 - chances)).ravel(), of_z]


def derivative(function, at, step=1e-5):
    """[..., P], by central differences."""
    moves = step * np.eye(len(at))
    return np.stack([function(at + h) - function(at - h) for h in moves], -1) / (2 * step)


def scores_and_information(free, frame, rows, weights=1.0, k=2):
    def scores(at):
        return derivative(lambda own: row_log_likelihoods(own, frame, rows, k), at)

    return scores(free), -derivative(lambda at: (weights * scores(at).T).sum(1), free)


def between_units(terms, strata, units):
    """The textbook variance of a total under a stratified sample of clusters."""
    totals, variance = pd.DataFrame(terms).groupby([np.asarray(strata), np.asarray(units)]).sum(), 0
    for _, own in totals.groupby(level=0):
        spread = np.atleast_2d(np.cov(own.T)) * len(own) if len(own) > 1 else own.T @ own
        variance = variance + np.asarray(spread)
    return variance
