"""The contract table: for each family, known parameters and SciPy's view of them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

WEIGHTS = np.array([0.65, 0.35])


@dataclass(frozen=True)
class Case:
    theta: list  # [K][D][W]
    distribution: Callable  # one column's W numbers to a SciPy distribution
    constant: float  # a value for a constant column
    settings: dict = field(default_factory=dict)  # that a fit needs


def _levels(*probabilities):
    return stats.rv_discrete(values=(range(len(probabilities)), probabilities)).freeze()


@dataclass(frozen=True)
class ZeroInflated:
    counts: object
    extra_zeros: float

    def logpmf(self, values):
        with np.errstate(divide="ignore", invalid="ignore"):
            own = self.counts.logpmf(values) + np.log1p(-self.extra_zeros)
            return np.where(values == 0, np.logaddexp(own, np.log(self.extra_zeros)), own)

    def rvs(self, size, random_state):
        counts = self.counts.rvs(size=size, random_state=random_state)
        return counts * (random_state.random(size) >= self.extra_zeros)


def _negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


CASES = {
    "bernoulli": Case(
        [[[0.9], [0.8], [0.2], [0.7], [0.1]], [[0.2], [0.1], [0.8], [0.2], [0.6]]],
        stats.bernoulli,
        0,
    ),
    "categorical": Case(
        [
            [[0.7, 0.2, 0.1], [0.1, 0.9], [0.1, 0.1, 0.2, 0.6], [0.8, 0.1, 0.1]],
            [[0.1, 0.2, 0.7], [0.8, 0.2], [0.6, 0.2, 0.1, 0.1], [0.1, 0.7, 0.2]],
        ],
        _levels,
        3,
    ),
    "poisson": Case([[[2.0], [9.0], [0.5]], [[8.0], [3.0], [2.0]]], stats.poisson, 0),
    "negative_binomial": Case(
        [[[3.0, 4.0], [40.0, 5.0], [2.0, 2.0]], [[30.0, 6.0], [4.0, 3.0], [12.0, 3.0]]],
        _negative_binomial,
        7,
    ),
    "gaussian": Case(
        [[[1000.0, 4.0], [-1.0, 0.25]], [[1006.0, 1.0], [1.0, 1.0]]],
        lambda mean, variance: stats.norm(mean, variance**0.5),
        2.5,
    ),
    "zero_inflated_poisson": Case(
        [[[3.0, 0.3], [12.0, 0.2], [2.0, 0.4]], [[10.0, 0.2], [4.0, 0.4], [7.0, 0.25]]],
        lambda rate, extra_zeros: ZeroInflated(stats.poisson(rate), extra_zeros),
        0,
    ),
    "zero_inflated_negative_binomial": Case(
        [
            [[8.0, 4.0, 0.3], [60.0, 5.0, 0.2], [7.0, 3.0, 0.2]],
            [[50.0, 6.0, 0.2], [9.0, 4.0, 0.3], [40.0, 4.0, 0.3]],
        ],
        lambda mean, size, extra_zeros: ZeroInflated(_negative_binomial(mean, size), extra_zeros),
        7,
    ),
    "binomial": Case(
        [[[0.2], [0.7], [0.1]], [[0.6], [0.3], [0.5]]],
        lambda probability: stats.binom(12, probability),
        12,
        {"trials": 12},
    ),
    "lognormal": Case(
        [[[9.0, 0.5], [-1.0, 0.25]], [[12.0, 0.2], [1.0, 1.0]]],
        lambda mean, variance: stats.lognorm(variance**0.5, scale=np.exp(mean)),
        2.5,
    ),
}
MIXED = ("bernoulli", "categorical", "poisson", "negative_binomial", "gaussian")


def settings_of(family):
    return CASES[family].settings if isinstance(family, str) and family in CASES else {}


def planted(family, n_rows=400, seed=0, gaps=0.0):
    rng, case = np.random.default_rng(seed), CASES[family]
    z = rng.choice(2, n_rows, p=WEIGHTS)
    draws = np.array(
        [
            [case.distribution(*own).rvs(size=n_rows, random_state=rng) for own in k]
            for k in case.theta
        ]
    )
    frame = pd.DataFrame(draws[z, :, np.arange(n_rows)]).add_prefix(family[0])
    return frame.mask(rng.random(frame.shape) < gaps) if gaps else frame


def mixed(n_rows=300, seed=0, gaps=0.1):
    """Columns of five families over the same clusters, and the family of each."""
    frames = {family: planted(family, n_rows, seed, gaps).iloc[:, :2] for family in MIXED}
    families = {name: family for family, frame in frames.items() for name in frame}
    return pd.concat(frames.values(), axis=1), families


def two_clusters(n_rows=300):
    """The columns of :func:`mixed` share random numbers. These are independent in a cluster."""
    frame, families = mixed(n_rows)
    z, rng = np.random.default_rng(0).choice(2, n_rows, p=WEIGHTS), np.random.default_rng(1)
    for name, k in itertools.product(frame, range(2)):
        frame.loc[z == k, name] = rng.permutation(frame.loc[z == k, name])
    return frame, families


def log_joint(model, frame):
    """log w[k] + log p(row | k) [N, K] from the model's table of estimates, by SciPy alone."""
    table = model.parameters_at()
    scores = np.tile(np.log(model.weights_), (len(frame), 1))
    for (k, name), own in table.groupby(["component", "column"]):
        cells = CASES[model.families_[name]].distribution(*own.estimate)
        values = frame[name].to_numpy(float)
        if model.families_[name] == "categorical":
            values = pd.Index(own.level.astype(float)).get_indexer(values)
        log = cells.logpdf(values) if hasattr(cells, "pdf") else cells.logpmf(values)
        scores[:, k] += np.where(frame[name].isna(), 0, log)
    return scores


def log_likelihoods(model, frame):
    return logsumexp(log_joint(model, frame), axis=1)
