"""Time the whole command on purchase logs of growing length, and note its peak memory.

python benchmarks/baskets.py [--customers 62500 250000 1000000] [--format csv]

Each customer has 20 lines on average, though some buy far more than others. Half of what a cluster
buys is its own taste, and half is what all buy. The lines are in random order.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import adjusted_rand_score

N_PRODUCTS, N_CLUSTERS, LINES_EACH = 20_000, 20, 20


def purchases(n_customers, n_products=N_PRODUCTS, n_clusters=N_CLUSTERS, lines_each=LINES_EACH):
    """The log, and each customer's cluster."""
    rng = np.random.default_rng(0)
    popular = rng.lognormal(0, 1.2, n_products)
    tastes = popular * rng.gamma(0.1, 10, (n_clusters, n_products))
    chances = popular / popular.sum() + tastes / tastes.sum(1, keepdims=True)
    z = rng.choice(n_clusters, n_customers, p=rng.dirichlet(np.full(n_clusters, 5.0)))
    volume = rng.lognormal(0, 0.7, n_customers)
    more = rng.choice(n_customers, (lines_each - 1) * n_customers, p=volume / volume.sum())
    customer = rng.permutation(np.append(np.arange(n_customers), more))
    product = np.empty(len(customer), np.int32)
    for k, own in enumerate(chances):
        lines = np.flatnonzero(z[customer] == k)
        product[lines] = rng.choice(n_products, len(lines), p=own / own.sum())
    log = {"customer": customer, "product": product, "quantity": 1 + rng.poisson(0.2, len(product))}
    return pd.DataFrame(log), z


def write_log(n_customers, path):
    log, z = purchases(n_customers)
    names = {"customer": ("C", n_customers), "product": ("SKU-", N_PRODUCTS)}
    columns = {
        name: pa.array([f"{prefix}{n:07d}" for n in range(size)]).take(log[name].to_numpy())
        for name, (prefix, size) in names.items()
    }
    table = pa.table(columns | {"quantity": log["quantity"].to_numpy()})
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        pyarrow.parquet.write_table(table, path)
    return z


def run(n_customers, suffix, folder):
    path, out = folder / f"log{n_customers}.{suffix}", folder / f"out{n_customers}"
    with ProcessPoolExecutor(1) as pool:  # or the command would inherit this process's peak
        z = pool.submit(write_log, n_customers, path).result()
    keys = ["data.id=customer", "data.long={item: product, value: quantity}"]
    command = [sys.executable, "-m", "mixzoo", "train", "--data", path, "--out", out]
    command += ["-k", str(N_CLUSTERS), *(f"--set={key}" for key in keys)]
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began
    assert not status
    summary = json.loads((out / "summary.json").read_text())
    found = pd.read_csv(out / "assignments.csv", usecols=["customer", "em_cluster"])
    index = adjusted_rand_score(z[found["customer"].str[1:].astype(int)], found["em_cluster"])
    fits = {fit["method"]: f"{fit['seconds']:.0f}" for fit in summary["fits"]}
    return [
        f"{LINES_EACH * n_customers:,}",
        *set(summary["families"].values()),
        f"{seconds:.0f}",
        fits["em"],
        fits["svi"],
        f"{usage.ru_maxrss * 1024 / 1e9:.2f}",
        f"{index:.3f}",
    ]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--customers", type=int, nargs="+", default=[62_500, 250_000, 1_000_000])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    options = parser.parse_args()
    print("| Lines | Family | Command, s | EM, s | SVI, s | Peak, GB | Adjusted Rand index |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for n_customers in options.customers:
            print(f"| {' | '.join(run(n_customers, options.format, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
