"""How often 95% intervals hold the truth, and how often the bootstrap test rejects a true K.

python benchmarks/calibration.py intervals [--sets 1000]
python benchmarks/calibration.py bootstrap [--sets 400]
"""

import argparse
import itertools
import sys
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mixzoo import Mixture, select

WEIGHTS = [0.65, 0.35]
# Parameters [K, D, W] of clusters that overlap: about one row in ten is nearer the wrong one.
TRUTH = {
    "bernoulli": [
        [[0.8], [0.7], [0.3], [0.75], [0.25], [0.6]],
        [[0.3], [0.25], [0.7], [0.35], [0.7], [0.2]],
    ],
    "categorical": [
        [[0.6, 0.25, 0.15], [0.15, 0.25, 0.6], [0.55, 0.3, 0.15], [0.2, 0.6, 0.2], [0.5, 0.2, 0.3]],
        [
            [0.2, 0.25, 0.55],
            [0.55, 0.3, 0.15],
            [0.15, 0.3, 0.55],
            [0.45, 0.2, 0.35],
            [0.15, 0.55, 0.3],
        ],
    ],
    "poisson": [[[2], [5], [1]], [[4.5], [2.5], [2]]],
    "negative_binomial": [[[3, 4], [12, 5], [4, 3]], [[9, 4], [4, 3], [10, 5]]],
    "gaussian": [[[0, 1], [0, 1], [5, 4]], [[1.5, 1], [-1.3, 0.7], [7.5, 3]]],
}


def draw(family, n_rows, seed):
    rng = np.random.default_rng([seed, n_rows])
    theta = np.array(TRUTH[family])[rng.choice(2, n_rows, p=WEIGHTS)]
    first, last = theta[..., 0], theta[..., -1]
    return {
        "bernoulli": lambda: rng.binomial(1, first),
        "categorical": lambda: (rng.random((*first.shape, 1)) > theta.cumsum(-1)[..., :-1]).sum(-1),
        "poisson": lambda: rng.poisson(first),
        "negative_binomial": lambda: rng.negative_binomial(last, last / (last + first)),
        "gaussian": lambda: rng.normal(first, np.sqrt(last)),
    }[family]()


def covered(family, n_rows, seed):
    """For default EM and SVI: the share covered of the weights, and of the rest."""
    x, shares = draw(family, n_rows, seed), []
    truth = np.c_[WEIGHTS, np.reshape(TRUTH[family], (2, -1))]
    for method in ("em", "svi"):
        model = Mixture(family, method=method, covariance="diag", random_state=seed, progress=False)
        model.fit(x)
        table = model.parameters_[["estimate", "lower", "upper"]]
        estimate, lower, upper = table.to_numpy().T.reshape(3, 2, -1)
        own = min(truth, truth[::-1], key=lambda t: np.median(abs(t - estimate)))
        inside = (lower <= own) & (own <= upper)
        shares += [inside[:, 0].mean(), inside[:, 1:].mean()]
    return shares


def p_value(family, k, seed):
    x = draw(family, 500, seed) if k == 2 else np.random.default_rng(seed).poisson(4, 500)
    options = {"methods": "em", "bootstrap": 39, "n_starts": 5, "n_init": 5, "progress": False}
    return select(x, [k, k + 1], family=family, random_state=seed, **options).table.bootstrap_p[
        k + 1
    ]


def start_worker():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["intervals", "bootstrap"])
    parser.add_argument("--sets", type=int)
    parser.add_argument("--families", nargs="+", default=list(TRUTH))
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 5000])
    options = parser.parse_args()
    with get_context("spawn").Pool(initializer=start_worker) as pool:
        if options.what == "bootstrap":
            for family, k in (("bernoulli", 2), ("poisson", 1)):
                p = np.array(
                    pool.starmap(p_value, [(family, k, s) for s in range(options.sets or 400)])
                )
                print(
                    f"{family}, true K={k}: {(p <= 0.05).mean():.1%} of {len(p)} rejected",
                    flush=True,
                )
            return
        methods = " | ".join(f"{m}: weights | {m}: others" for m in ("EM", "SVI"))
        print(f"| Family | N | {methods} |\n" + "| --- " * 6 + "|")
        for family, n_rows in itertools.product(options.families, options.rows):
            shares = pool.starmap(
                covered, [(family, n_rows, s) for s in range(options.sets or 1000)]
            )
            cells = " | ".join(f"{share:.1%}" for share in np.mean(shares, axis=0))
            print(f"| {family} | {n_rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
