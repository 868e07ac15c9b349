"""Time fits of a full covariance with 10 starts against scikit-learn's GaussianMixture.

python benchmarks/covariances.py [names]

A time is the whole fit, as the median of five seeds (three on the large tables). scikit-learn gets
the loosest tolerance, from its default down, at which it comes as near its own best optimum as
mixzoo's search tells optima apart. mixzoo has its default stopping rule.
"""

import sys
import time
import warnings
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.mixture import GaussianMixture
from workloads import SHARED

from mixzoo import Mixture

N_STARTS, TOLERANCES = 10, (1e-3, 1e-4, 1e-5, 1e-6)


def planted(n_rows, n_columns, n_clusters, apart):
    """Each cluster has its own correlations. Its mean is about ``apart`` SDs from the centre."""
    rng = np.random.default_rng(0)
    z = rng.choice(n_clusters, n_rows, p=rng.dirichlet(np.full(n_clusters, 5.0)))
    rows = rng.normal(size=(n_rows, n_columns))
    for k in range(n_clusters):
        root = np.eye(n_columns) + 0.5 * rng.normal(size=(n_columns, n_columns)) / n_columns**0.5
        rows[z == k] = rows[z == k] @ root + rng.normal(0, apart / n_columns**0.5, n_columns)
    return rows


def faithful():
    return pd.read_csv(SHARED / "tables" / "faithful.csv").to_numpy()


TABLES = {
    "faithful": ("Old Faithful: 272 x 2, K=2", faithful, 2),
    "iris": ("Iris: 150 x 4, K=3", lambda: datasets.load_iris().data, 3),
    "wine": ("Wine: 178 x 13, K=3", lambda: datasets.load_wine().data, 3),
    "small": ("1,000 x 5, K=4", partial(planted, 1000, 5, 4, 3), 4),
    "near": ("100,000 x 20, K=5, overlapping", partial(planted, 100_000, 20, 5, 2), 5),
    "far": ("100,000 x 20, K=5, far apart", partial(planted, 100_000, 20, 5, 10), 5),
}


def timed(make, rows):
    """The median seconds and log-likelihood."""
    seconds, scores = [], []
    for seed in range(5 if len(rows) < 10_000 else 3):
        began = time.perf_counter()
        model = make(random_state=seed).fit(rows)
        seconds.append(time.perf_counter() - began)
        scores.append(model.score(rows) * len(rows))
    return median(seconds), median(scores)


def of_peer(rows, n_clusters, best):
    peer = partial(GaussianMixture, n_clusters, n_init=N_STARTS, max_iter=10_000)
    margin = 0.01 if len(rows) < 10_000 else 1e-5 * abs(best)
    found = timed(partial(peer, tol=TOLERANCES[0]), rows)
    for tolerance in TOLERANCES[1:]:
        if found[1] > best - margin:
            break
        closer = timed(partial(peer, tol=tolerance), rows)
        if closer[1] < found[1] + margin:
            break
        found = closer
    return found


def main():
    warnings.simplefilter("ignore")
    titles = "Table", "scikit-learn", "EM", "SVI", "Log-likelihood: scikit-learn", "EM", "SVI"
    print(f"| {' | '.join(titles)} |\n" + "| --- " * len(titles) + "|")
    for name in sys.argv[1:] or TABLES:
        title, load, n_clusters = TABLES[name]
        ours = partial(Mixture, "gaussian", n_clusters, covariance="full", n_init=N_STARTS)
        rows = load()
        em, svi = (timed(partial(ours, method=m, progress=False), rows) for m in ("em", "svi"))
        peer = of_peer(rows, n_clusters, em[1])
        cells = [title, f"{peer[0]:.3f} s"]
        cells += [f"{own[0]:.3f} s ({peer[0] / own[0]:.1f}x)" for own in (em, svi)]
        cells += [f"{own[1]:,.2f}" for own in (peer, em, svi)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
