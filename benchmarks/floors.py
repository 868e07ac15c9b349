"""One EM step beside its floor: reading a byte per cell, or the arithmetic, whichever is slower.

python benchmarks/floors.py
"""

import time
from statistics import median

import numpy as np
import torch
import workloads
from waits import ROOT  # noqa: F401  (puts the checkout on the path)

from mixzoo import Mixture
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.search.starts import seeder_for


def seconds(call, device, repeats=9):
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        call()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return median(times[1:])


def limits(device):
    """Bytes read, and single-precision operations, in a second."""
    side = 2048 if device == "cpu" else 8192
    long, square = torch.rand(1 << 27, device=device), torch.rand(side, side, device=device)
    return long.nbytes / seconds(long.sum, device), 2 * side**3 / seconds(
        lambda: square @ square, device
    )


def fitter_of(x, family, k, device):
    mixture = Mixture(family, k, device=device, random_state=0)
    return mixture.fitter(mixture.training_source(x), [k], mixture.fit_settings())


def step_of(fitter, n_starts, dtype=None):
    """By default in the precision of a search."""
    ((k, model),), data = fitter.models.items(), fitter.data
    starts = seeder_for(data, 0).draw(n_starts, k, np.random.default_rng(0))
    em = EM(model, data, dtype or data.precision_for(n_starts * k))
    return lambda: em.step(starts, torch.arange(n_starts))


def floors_of(x, family, n_scores, bandwidth, flops):
    """The seconds of reading, and of two products with a multiply and an add for each term."""
    terms = x.size if family == "categorical" else np.count_nonzero(x)
    return x.size / bandwidth, 4 * terms * n_scores / flops


def main():
    bandwidth, flops = limits("cpu")
    print(f"Reads {bandwidth / 1e9:.0f} GB/s and multiplies at {flops / 1e9:.0f} GFLOP/s.\n")
    print(
        "| Work | Step, ms | Read, ms | Arithmetic, ms | Step over floor |\n" + "| --- " * 5 + "|"
    )
    for key in ("mnist234", "mnist", "fashion", "items", "counts"):
        work = workloads.WORK[key]
        x = work.data()
        step = seconds(step_of(fitter_of(x, work.family, work.k, "cpu"), work.n_starts), "cpu")
        floors = floors_of(x, work.family, work.k * work.n_starts, bandwidth, flops)
        cells = " | ".join(f"{1000 * t:.1f}" for t in (step, *floors))
        print(f"| {work.title} | {cells} | {step / max(floors):.1f}x |", flush=True)


if __name__ == "__main__":
    main()
