"""How often default 95% intervals hold the truth, and how wide they are, in the hard cases.

python benchmarks/hard_intervals.py [--sets 100] [--methods em svi mcmc]

Every fit has the default settings and its own random starts.
"""

import argparse
import itertools
import sys
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mixzoo import Mixture

PATTERNS = np.array([list(map(int, p)) for p in ("11111111", "00000000", "10101010", "11001100")])
WEIGHTS = {2: [0.6, 0.4], 3: [0.5, 0.3, 0.2], 4: [0.4, 0.3, 0.2, 0.1]}
# The chance that each of the 8 yes/no items departs from its cluster's pattern.
SLIPS = {"weak": [0.3] * 8, "strong": [0.1] * 8, "near 0 and 1": [0.01, 0.02, 0.05, 0.3] * 2}


def covered(method, case, k, n_rows, seed):
    """For the weights and the rest, the share covered and the mean width; and if it sampled."""
    rng = np.random.default_rng([seed, k, n_rows])
    chances = np.abs(PATTERNS[:k] - np.array(SLIPS[case]))
    x = rng.binomial(1, chances[rng.choice(k, n_rows, p=WEIGHTS[k])])
    model = Mixture("bernoulli", k, method=method, random_state=seed, progress=False).fit(x)
    table = model.parameters_[["estimate", "lower", "upper"]]
    estimate, lower, upper = table.to_numpy().T.reshape(3, k, -1)
    distances = ((estimate[:, None, 1:] - chances) ** 2).sum(-1)
    truth = np.c_[WEIGHTS[k], chances][linear_sum_assignment(distances)[1]]
    inside, width = (lower <= truth) & (truth <= upper), upper - lower
    sampled = model.result_.interval_ess is not None
    return (
        inside[:, 0].mean(),
        inside[:, 1:].mean(),
        width[:, 0].mean(),
        width[:, 1:].mean(),
        sampled,
    )


def start_worker():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--methods", nargs="+", default=["em", "svi", "mcmc"])
    parser.add_argument("--cases", nargs="+", default=list(SLIPS))
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 5000])
    parser.add_argument("--sizes", nargs="+", type=int, default=list(WEIGHTS))
    options = parser.parse_args()
    titles = " | ".join(f"{m.upper()}: weights | others | sampled" for m in options.methods)
    print(f"| Clusters | N | K | {titles} |\n" + "| --- " * (3 + 3 * len(options.methods)) + "|")
    with get_context("spawn").Pool(initializer=start_worker) as pool:
        for case, n_rows, k in itertools.product(options.cases, options.rows, options.sizes):
            cells = []
            for method in options.methods:
                jobs = [(method, case, k, n_rows, seed) for seed in range(options.sets)]
                *shares, narrow, wide, sampled = np.mean(pool.starmap(covered, jobs, 1), axis=0)
                cells += [f"{s:.0%} ({w:.2f})" for s, w in zip(shares, (narrow, wide), strict=True)]
                cells.append(f"{sampled:.0%}")
            print(f"| {case} | {n_rows:,} | {k} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
