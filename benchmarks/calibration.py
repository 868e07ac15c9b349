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
from scipy import stats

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


def mean_field(family, q):
    """The guide's own 2.5% and 97.5% points [2, K, P], from SciPy."""
    ends = np.array([0.025, 0.975])[:, None, None, None]
    own = {name.partition("q_")[2]: value.numpy() for name, value in q.items()}

    def dirichlet(a):
        return stats.beta(a, a.sum(-1, keepdims=True) - a).ppf(ends)

    def both(first, second):
        return np.stack([first.ppf(ends[..., 0]), second.ppf(ends[..., 0])], axis=-1)

    parts = {
        "bernoulli": lambda: stats.beta(own["alpha"], own["beta"]).ppf(ends),
        "categorical": lambda: dirichlet(own["concentration"]),
        "poisson": lambda: stats.gamma(own["shape"], scale=1 / own["rate"]).ppf(ends),
        "negative_binomial": lambda: both(
            *(
                stats.lognorm(own[f"{p}_scale"], scale=np.exp(own[f"{p}_loc"]))
                for p in ("mean", "size")
            )
        ),
        "gaussian": lambda: both(
            stats.norm(own["loc"], own["spread"]), stats.invgamma(own["shape"], scale=own["scale"])
        ),
    }[family]()
    weights = dirichlet(q["weights.concentration"].numpy())
    return np.concatenate([weights.reshape(2, 2, 1), parts.reshape(2, 2, -1)], axis=-1)


def covered(family, n_rows, seed):
    """For EM, SVI and the mean-field guide: the share covered of the weights, and of the rest."""
    x, shares = draw(family, n_rows, seed), []
    truth = np.c_[WEIGHTS, np.reshape(TRUTH[family], (2, -1))]
    model = Mixture(family, method="em", n_init=4, random_state=seed, tol=1e-6, progress=False)
    for method in ("em", "svi"):
        if method == "svi":  # from EM's estimates, which saves most of the time
            estimates = model.parameters_at().groupby("parameter").estimate
            start = {
                name: own.to_numpy().reshape(2, x.shape[1], -1)
                for name, own in estimates
                if name != "weight"
            }
            model.set_params(
                method="svi", n_init=1, tol=1e-5, init={"weights": model.weights_, **start}
            )
        model.fit(x)
        estimate, *ends = (
            model.parameters_[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, 2, -1)
        )
        own = min(truth, truth[::-1], key=lambda t: np.median(abs(t - estimate)))
        for lower, upper in [ends] + (
            [mean_field(family, model.posterior_)] if method == "svi" else []
        ):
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
        methods = " | ".join(f"{m}: weights | {m}: others" for m in ("EM", "SVI", "Mean-field"))
        print(f"| Family | N | {methods} |\n" + "| --- " * 8 + "|")
        for family, n_rows in itertools.product(options.families, (500, 5000)):
            shares = pool.starmap(
                covered, [(family, n_rows, s) for s in range(options.sets or 1000)]
            )
            cells = " | ".join(f"{share:.1%}" for share in np.mean(shares, axis=0))
            print(f"| {family} | {n_rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
