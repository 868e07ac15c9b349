"""How often the default search finds planted clusters of very unequal size, and how "auto" finds K.

python benchmarks/search.py optimum [--tables 5] [--peer-python peers/bin/python]
python benchmarks/search.py auto [--tables 1] [--even]

A fit succeeds if it ends within 1 nat of a fit that starts at the truth, in the log-likelihood for
EM and in the ELBO for SVI. Each process has one thread, and times are its CPU seconds.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mixzoo import Mixture, select

FAMILIES = {"bernoulli": "30 yes/no", "categorical": "15 four-level", "poisson": "10 counts"}
# One start after another until the time is up. The start that is under way then may finish.
STEPMIX = """
import sys, time, warnings, numpy as np
from stepmix import StepMix
warnings.simplefilter("ignore")
x, measurement, k, seconds = np.load(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
began, scores = time.process_time(), []
while time.process_time() - began < seconds:
    settings = {"abs_tol": 1e-5, "random_state": len(scores), "progress_bar": 0}
    model = StepMix(k, measurement=measurement, **settings)
    scores.append(model.fit(x).score(x) * len(x))
print(max(scores))
"""


def planted(family, k, n_rows, seed, even=False):
    """The rows, and the truth. Weights are even, or fall geometrically to a last of 0.5%."""
    rng = np.random.default_rng([seed, k, n_rows, len(family)])
    weights = np.geomspace(1, 1 / 8 if k >= 50 else 1 / 40, k)
    weights = np.append(0.995 * weights[:-1] / weights[:-1].sum(), 0.005) if k > 1 else weights
    weights = np.full(k, 1 / k) if even else weights
    z = rng.choice(k, n_rows, p=weights)
    if family == "poisson":
        rates = rng.gamma(2, 2.5, (k, 10)) + 0.1
        return rng.poisson(rates[z]), {"weights": weights, "rate": rates}
    if family == "bernoulli":
        chances = rng.beta(0.7, 0.7, (k, 30)).clip(0.03, 0.97)
        x = (rng.random((n_rows, 30)) < chances[z]).astype(int)
    else:
        chances = 0.02 + 0.92 * rng.dirichlet([0.7] * 4, (k, 15))
        x = (rng.random((n_rows, 15, 1)) > chances.cumsum(-1)[z][..., :-1]).sum(-1)
    return x, {"weights": weights, "probability": chances}


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def optimum(family, k, n_rows, seed, peer_python):
    """Whether EM succeeded and its time, the same of SVI, and whether StepMix did in EM's time."""
    x, truth = planted(family, k, n_rows, seed)
    found, yardsticks = [], {}
    for method, objective in (("em", "log_likelihood_"), ("svi", "elbo_")):
        model = Mixture(family, k, method=method, init=truth, random_state=seed, progress=False)
        yardsticks[method] = getattr(model.fit(x), objective) - 1
        _, seconds = timed(lambda model=model: model.set_params(init=None).fit(x))
        found += [getattr(model, objective) >= yardsticks[method], seconds]
    if not peer_python or family == "poisson":  # StepMix has no counts
        return [*found, np.nan]
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "x.npy"), x)
        command = [peer_python, "-c", STEPMIX, file, family, str(k), str(found[1])]
        printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return [*found, float(printed.split()[-1]) >= yardsticks["em"]]


def auto(family, k, seed, even):
    """Whether "auto" was right and its time, and the same of a sweep from 1 to K + 2."""
    x, _ = planted(family, k, 5000, seed, even)
    settings = {"family": family, "method": "em", "random_state": seed, "progress": False}
    model, seconds = timed(lambda: Mixture(n_components="auto", **settings).fit(x))
    sweep, sweep_seconds = timed(lambda: select(x, range(1, k + 3), **settings))
    return model.n_components_ == k, seconds, sweep.n_components == k, sweep_seconds


def start_worker():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    Mixture("poisson", progress=False).fit([1, 2, 3, 9, 9, 11])  # the first fit loads libraries


def print_row(labels, results):
    """Successes and mean seconds alternate in each result."""
    cells = [
        f"{np.mean(own):.2f}" if place % 2 else f"{np.sum(own):.0f}/{len(own)}"
        for place, own in enumerate(zip(*results, strict=True))
    ]
    cells = ["" if cell.startswith("nan") else cell for cell in cells]
    print("|", " | ".join(map(str, [*labels, *cells])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["optimum", "auto"])
    parser.add_argument("--tables", type=int, default=5, help="for each family, K and N")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--peer-python", help="a Python that has StepMix")
    parser.add_argument("--even", action="store_true", help="equal weights, for auto")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.tables)
    with get_context("spawn").Pool(initializer=start_worker) as pool:
        if options.what == "auto":
            print("| K | auto: right | seconds | Sweep: right | seconds |\n" + "| --- " * 5 + "|")
            for k in options.sizes or (1, 2, 3, 5, 10, 20, 30):
                print_row(
                    [k],
                    pool.starmap(auto, itertools.product(FAMILIES, [k], seeds, [options.even]), 1),
                )
            return
        print("| Columns | K | EM | seconds | SVI | seconds | StepMix |\n" + "| --- " * 7 + "|")
        for family, k in itertools.product(FAMILIES, options.sizes or (5, 10, 20, 50)):
            jobs = itertools.product([family], [k], (5000, 20_000), seeds, [options.peer_python])
            print_row([FAMILIES[family], k], pool.starmap(optimum, jobs, 1))


if __name__ == "__main__":
    main()
