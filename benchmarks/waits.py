"""Time everything else that users wait for: start-up, reading, intervals, sweeps and reports.

python benchmarks/waits.py
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import workloads

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))


def command(*arguments):
    """Run ``mixzoo`` with these arguments. Returns its seconds and its peak memory in MB."""
    # A child's own high-water mark: getrusage would count the memory of this process too.
    program = (
        "import atexit, pathlib, sys; from mixzoo.cli import main\n"
        "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()))\n"
        "sys.exit(main())"
    )
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    seconds, words = time.perf_counter() - began, done.stdout.split()
    assert done.returncode == 0, done.stderr
    return seconds, int(words[words.index("VmHWM:") + 1]) / 1024


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def commands():
    gss82, bfi = (workloads.SHARED / "surveys" / name for name in ("gss82.csv", "bfi.csv"))
    mnist, quiet = ("train", "--config", "bernoulli_mnist"), ("--set", "output.report=false")
    bikes = workloads.SHARED / "east_river_bikes_2016.zip"
    runs = {
        "`--help`": ("train", "--help"),
        "`bernoulli_mnist.yaml`": mnist,
        "the same without figures and report": (*mnist, *quiet),
        "`bernoulli_mnist_all.yaml`": ("train", "--config", "bernoulli_mnist_all"),
        "`poisson_bikes.yaml`": ("train", "--config", "poisson_bikes", "--data", bikes),
        "gss82, `-k 1-6`": ("train", "--data", gss82, "-k", "1-6"),
        "bfi, all 28 columns, `-k 1-6`": ("train", "--data", bfi, "-k", "1-6"),
        "CSV of 1,000,000 x 20, `-k 5`": ("train", "--data", "large.csv", "-k", "5"),
    }
    runs = {title: (*own, "--out", "run", "--overwrite") for title, own in runs.items()}
    runs["`mixzoo predict` on that CSV"] = ("predict", "run", "large.csv", "--overwrite")
    importing = partial(subprocess.run, [sys.executable, "-c", "import torch, pyro"], check=True)
    print(
        f'| `python -c "import torch, pyro"` | {median(timed(importing) for _ in range(3)):.2f} | |'
    )
    for title, arguments in runs.items():
        seconds, peak = map(median, zip(*(command(*arguments) for _ in range(3)), strict=True))
        print(f"| {title} | {seconds:.2f} | {peak:,.0f} |", flush=True)
    both = [("train", "--data", bfi, "-k", "1-6", "--out", out, "--overwrite") for out in "ab"]
    with ThreadPoolExecutor() as pool:
        seconds = median(max(pool.map(lambda own: command(*own)[0], both)) for _ in range(3))
    print(f"| two of the commands on bfi at once | {seconds:.2f} | |")


def overlapping_counts():
    from mixzoo import select
    from mixzoo.data import load_randhie

    visits = load_randhie()[["mdvis"]]
    for family in ("negative_binomial", "zero_inflated_negative_binomial"):
        sweep = partial(select, visits, "1-3", family=family, progress=False)
        seconds = median(timed(partial(sweep, random_state=seed)) for seed in range(3))
        print(f"| `select` of K=1 to 3: `mdvis`, `{family}` | {seconds:.2f} | |", flush=True)


def own_families():
    """Default fits of families that have only a prior and a distribution."""
    import pyro.distributions as dist

    from mixzoo import Mixture
    from mixzoo.models import Family

    class Geometric(Family):
        def prior(self):
            return {"p": dist.Beta(1.0, 1.0)}

        def distribution(self, p):
            return dist.Geometric(p)

    class Gamma(Family):
        def prior(self):
            return {"shape": dist.LogNormal(0.0, 5.0), "rate": dist.LogNormal(0.0, 5.0)}

        def distribution(self, shape, rate):
            return dist.Gamma(shape, rate)

    def fit(family, x):
        return lambda: timed(lambda: Mixture(family, 3, random_state=0, progress=False).fit(x))

    rng = np.random.default_rng(0)
    z = workloads.clusters(rng, 200_000, 3)
    failures = rng.geometric(rng.uniform(0.05, 0.7, (3, 10))[z]) - 1
    amounts = rng.gamma(rng.uniform(2, 12, (3, 3))[z], rng.uniform(0.5, 3, (3, 3))[z])
    return {
        "SVI, own geometric family: 200,000 x 10, K=3": fit(Geometric, failures),
        "SVI, own gamma family: 20,000 x 3, K=3": fit(Gamma, amounts[:20_000]),
    }


def calls():
    from mixzoo import Mixture, select
    from mixzoo.data.source import Source

    def read(path):
        source = Source(path)
        return list(source.tables(source.plan().schema))

    def intervals(x, family, k):
        model = Mixture(family, k, method="em", n_init=1, random_state=0).fit(x)
        return timed(lambda: model.parameters_)

    gss82 = workloads.survey("gss82")
    test = {"family": "categorical", "methods": "em", "bootstrap": 199, "progress": False}
    work = {
        "reading and encoding a CSV of 1,000,000 x 20": lambda: timed(lambda: read("large.csv")),
        "`pandas.read_csv` alone": lambda: timed(lambda: pd.read_csv("large.csv")),
        "reading and encoding it with answers as words": lambda: timed(lambda: read("words.csv")),
        "`pandas.read_csv` alone on those": lambda: timed(lambda: pd.read_csv("words.csv")),
        "intervals: bfi, K=5": lambda: intervals(workloads.survey("bfi", 25), "categorical", 5),
        "intervals: MNIST 2/3/4, K=3": lambda: intervals(
            workloads.mnist([2, 3, 4]), "bernoulli", 3
        ),
        "bootstrap: gss82, K=2 against 3, 199 x 20 starts": lambda: timed(
            lambda: select(gss82, [2, 3], **test)
        ),
    }
    for title, call in (work | own_families()).items():
        print(f"| {title} | {median(call() for _ in range(3)):.2f} | |", flush=True)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        answers = pd.DataFrame(workloads.items(1_000_000)).add_prefix("q")
        (answers + 1).to_csv("large.csv", index=False)
        words = ["never", "rarely", "sometimes", "often", "always"]
        answers.apply(pd.Categorical.from_codes, categories=words).to_csv("words.csv", index=False)
        print("| Work | Seconds | Peak MB |\n| --- | --- | --- |")
        calls()
        overlapping_counts()
        commands()


if __name__ == "__main__":
    main()
