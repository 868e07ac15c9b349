"""The contract table: for each family, known parameters and SciPy's view of them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy.sparse
from scipy import stats
from scipy.special import logsumexp

from mixzoo import Mixture

WEIGHTS = np.array([0.65, 0.35])


@dataclass(frozen=True)
class Case:
    theta: list  # [K][D][W], in the order of the table of parameters
    distribution: Callable  # one column's W numbers to a SciPy distribution
    constant: float  # a value for a constant column
    settings: dict = field(default_factory=dict)  # that a fit needs

    def log_rows(self, columns, values):
        """[N], from one component's numbers [D][W] and values [N, D] with NaN in the gaps."""
        total = np.zeros(len(values))
        for numbers, own in zip(columns, values.T, strict=True):
            cells = self.distribution(*numbers)
            log = cells.logpdf(own) if hasattr(cells, "pdf") else cells.logpmf(own)
            total += np.where(np.isnan(own), 0, log)
        return total

    def draw(self, columns, n_rows, rng):
        return [self.distribution(*own).rvs(size=n_rows, random_state=rng) for own in columns]


class JointCase(Case):
    """Its ``distribution`` takes the numbers of all columns, and which of them were seen."""

    def log_rows(self, columns, values):
        total, seen = np.zeros(len(values)), ~np.isnan(values)
        for pattern in filter(any, np.unique(seen, axis=0)):
            rows = (seen == pattern).all(axis=1)
            total[rows] = self.distribution(columns, pattern).log(values[rows][:, pattern])
        return total

    def draw(self, columns, n_rows, rng):
        return self.distribution(columns, np.full(len(columns), True)).draw(n_rows, rng).T


class Shares:
    def __init__(self, columns, seen):
        self.shares = np.ravel(columns)[seen] / np.ravel(columns)[seen].sum()

    def log(self, counts):
        totals = counts.sum(axis=1)  # of which SciPy takes no 0
        return np.where(totals, stats.multinomial.logpmf(counts, totals.clip(1), self.shares), 0)

    def draw(self, n_rows, rng):
        return rng.multinomial(1 + rng.negative_binomial(4, 0.2, n_rows), self.shares)


class Correlated:
    """A column's numbers are its mean, its covariances with earlier columns, and its variance."""

    def __init__(self, columns, seen):
        lower = np.zeros((len(columns),) * 2)
        lower[np.tril_indices_from(lower)] = np.concatenate([own[1:] for own in columns])
        self.mean = np.array([own[0] for own in columns])[seen]
        self.covariance = (lower + np.tril(lower, -1).T)[np.ix_(seen, seen)]

    def log(self, values):
        # SciPy takes a matrix whose columns are on very unlike scales for a singular one.
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(self.covariance))
        return stats.multivariate_normal(self.mean, root).logpdf(values)

    def draw(self, n_rows, rng):
        return rng.multivariate_normal(self.mean, self.covariance, n_rows)


class CorrelatedLogs(Correlated):
    def log(self, values):
        return super().log(np.log(values)) - np.log(values).sum(axis=1)

    def draw(self, n_rows, rng):
        return np.exp(super().draw(n_rows, rng))


def _normal(mean, variance):
    return stats.norm(mean, variance**0.5)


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
        _normal,
        2.5,
        {"covariance": "diag"},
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
        {"covariance": "diag"},
    ),
    "multinomial": JointCase(
        [[[0.5], [0.25], [0.1], [0.15]], [[0.1], [0.2], [0.4], [0.3]]], Shares, 2
    ),
    "gaussian-tied_diag": Case(
        [[[1000.0, 4.0], [-1.0, 0.25]], [[1006.0, 4.0], [1.0, 0.25]]],
        _normal,
        2.5,
        {"covariance": "tied_diag"},
    ),
    "gaussian-full": JointCase(
        [
            [[1000.0, 4.0], [-1.0, 0.6, 0.25], [5.0, -1.0, -0.3, 1.0]],
            [[1006.0, 1.0], [1.0, -0.5, 1.0], [9.0, 0.7, 0.5, 2.0]],
        ],
        Correlated,
        2.5,
        {"covariance": "full"},
    ),
    "lognormal-tied": JointCase(
        [[[9.0, 0.5], [-1.0, -0.2, 0.25]], [[14.0, 0.5], [1.0, -0.2, 0.25]]],
        CorrelatedLogs,
        2.5,
        {"covariance": "tied"},
    ),
}
CORRELATED = {"gaussian": "gaussian-full", "lognormal": "lognormal-tied"}
MIXED = ("bernoulli", "categorical", "poisson", "negative_binomial", "gaussian")


def settings_of(case):
    """With the family. Any other family, or a mapping of them, keeps its columns independent."""
    if isinstance(case, str) and case in CASES:
        return {"family": case.partition("-")[0], **CASES[case].settings}
    return {"family": case, **({"covariance": "diag"} if isinstance(case, dict) else {})}


def mixture(case, n_components=2, **settings):
    return Mixture(n_components=n_components, **{"random_state": 0} | settings_of(case) | settings)


def planted(family, n_rows=400, seed=0, gaps=0.0):
    rng, case = np.random.default_rng(seed), CASES[family]
    z = rng.choice(2, n_rows, p=WEIGHTS)
    draws = np.array([case.draw(columns, n_rows, rng) for columns in case.theta])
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
    table = model.parameters_at().dropna(subset="column")
    covariance = model.covariance_ or "diag"
    scores = np.tile(np.log(model.weights_), (len(frame), 1))
    for (k, family), block in table.groupby(["component", table["column"].map(model.families_)]):
        columns, values = [], []
        for name, own in block.groupby("column", sort=False):
            cells = frame[name].to_numpy(float)
            if family == "categorical":
                codes = pd.Index(own.level.astype(float)).get_indexer(cells)
                cells = np.where(codes < 0, np.nan, codes)
            columns.append(own.estimate.tolist())
            values.append(cells)
        case = CASES[CORRELATED.get(family, family) if "diag" not in covariance else family]
        scores[:, k] += case.log_rows(columns, np.transpose(values))
    return scores


def log_likelihoods(model, frame):
    return logsumexp(log_joint(model, frame), axis=1)


def baskets(n_rows, n_products, n_clusters, n_lines):
    """Sparse counts, and their clusters. Some rows buy far more than others, in every cluster."""
    rng = np.random.default_rng(0)
    popular = rng.lognormal(0, 1, n_products)
    chances = popular * (0.5 + rng.gamma(0.1, 10, (n_clusters, n_products)))
    z = rng.integers(n_clusters, size=n_rows)
    rows = np.arange(n_rows).repeat(1 + rng.negative_binomial(3, 3 / (n_lines + 2), n_rows))
    products = np.empty_like(rows)
    for k, own in enumerate(chances):
        lines = z[rows] == k
        products[lines] = rng.choice(n_products, lines.sum(), p=own / own.sum())
    cells = np.ones_like(rows), (rows, products)
    return scipy.sparse.coo_array(cells, (n_rows, n_products)).tocsr(), z
