"""Minibatches against full batches, and Parquet files larger than the memory budget.

python benchmarks/scale.py minibatch
python benchmarks/scale.py stream [--rows 5000000 50000000]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from scipy.optimize import linear_sum_assignment
from waits import command, timed

K, ITEMS, LEVELS, FILE_ROWS = 5, 20, 5, 1_000_000
RNG = np.random.default_rng(0)
CHANCES, WEIGHTS = RNG.dirichlet([2] * LEVELS, (K, ITEMS)), RNG.dirichlet([5] * K)


def sorted_rows(n_rows):
    """Runs of rows in order of cluster, which is the hard case for minibatches."""
    z = np.arange(K, dtype=np.int8).repeat(RNG.multinomial(n_rows, WEIGHTS))
    for start in range(0, n_rows, FILE_ROWS):
        yield workloads.draw_items(RNG, z[start : start + FILE_ROWS], CHANCES)


def minibatch():
    from mixzoo import Mixture

    x = np.vstack(list(sorted_rows(5_000_000)))
    fits = {}
    for size in ("full", "auto"):
        model = Mixture("categorical", K, n_init=1, random_state=0, batch_size=size, progress=False)
        seconds = timed(lambda model=model: model.fit(x))
        print(f"batch_size {size}: {seconds:.1f} s, {model.n_iter_} steps, ELBO {model.elbo_:,.1f}")
        fits[size] = model
    full, mini = (own.parameters_at().estimate.to_numpy().reshape(K, -1) for own in fits.values())
    # That of a known cluster's probability, which is less than the whole posterior's.
    sd = np.sqrt(
        full * (1 - full) / len(x) / np.c_[np.ones(K), full[:, :1].repeat(ITEMS * LEVELS, 1)]
    )
    print(f"The largest difference is {(abs(mini - full) / sd).max():.2f} posterior SDs.")


def stream(sizes):
    print("| Rows | Seconds | Peak MB | Largest error: EM | SVI |\n" + "| --- " * 5 + "|")
    for n_rows in sizes:
        with tempfile.TemporaryDirectory() as name:
            data, out = Path(name, "data"), Path(name, "out")
            data.mkdir()
            for index, codes in enumerate(sorted_rows(n_rows)):
                pd.DataFrame(codes).add_prefix("q").to_parquet(data / f"{index}.parquet")
            seconds, peak = command("train", "--data", data, "-k", K, "--out", out)
            assert json.loads((out / "summary.json").read_text())["n_rows"] == n_rows
            truth, errors = np.c_[WEIGHTS, CHANCES.reshape(K, -1)], []
            for _, own in pd.read_csv(out / "parameters.csv").groupby("method"):
                gaps = abs(own.estimate.to_numpy().reshape(K, 1, -1) - truth).max(axis=-1)
                errors.append(f"{gaps[linear_sum_assignment(gaps)].max():.4f}")
        print(f"| {n_rows:,} | {seconds:.0f} | {peak:,.0f} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["minibatch", "stream"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    options = parser.parse_args()
    minibatch() if options.what == "minibatch" else stream(options.rows)
