"""One EM step beside its floor: reading a byte per cell, or the arithmetic, whichever is slower.

    python benchmarks/floors.py [--device cuda]

On a GPU it first checks each step against the CPU, and adds the cases that need a GPU.
"""

import argparse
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
    long, square = torch.ones(1 << 27, device=device), torch.ones(side, side, device=device)
    return long.nbytes / seconds(long.sum, device), 2 * side**3 / seconds(
        lambda: square @ square, device
    )


def step_of(x, family, k, n_starts, device):
    mixture = Mixture(family, k, device=device, random_state=0)
    fitter = mixture.fitter(mixture.training_source(x), [k], mixture.fit_settings())
    models, data = fitter.models, fitter.data
    starts = seeder_for(data, 0).draw(n_starts, k, np.random.default_rng(0))
    em = EM(models[k], data, data.precision_for(n_starts * k))
    return lambda: em.step(starts, torch.arange(n_starts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    bandwidth, flops = limits(device)
    print(f"Reads {bandwidth / 1e9:.0f} GB/s and multiplies at {flops / 1e9:.0f} GFLOP/s.\n")
    cases = [workloads.WORK[key] for key in ("mnist234", "mnist", "fashion", "items", "counts")]
    if device != "cpu":
        title = "10,000,000 x 100 binary"
        wide = workloads.Work(
            title, lambda: workloads.items(10**7, 100, 32, 2), "bernoulli", 32, (), 2
        )
        cases.append(wide)
    print(
        "| Work | Step, ms | Read, ms | Arithmetic, ms | Step over floor |\n" + "| --- " * 5 + "|"
    )
    for work in cases:
        x = work.data()
        step = step_of(x, work.family, work.k, work.n_starts, device)
        if device != "cpu":
            expected = step_of(x, work.family, work.k, work.n_starts, "cpu")().objective
            torch.testing.assert_close(step().objective.cpu(), expected, rtol=1e-5, atol=0)
        # Two products, of a multiply and an add for each term that isn't zero.
        terms = x.size if work.family == "categorical" else np.count_nonzero(x)
        read, arithmetic = x.size / bandwidth, 4 * terms * work.k * work.n_starts / flops
        times = (seconds(step, device), read, arithmetic)
        cells = " | ".join(f"{1000 * t:.1f}" for t in times)
        print(f"| {work.title} | {cells} | {times[0] / max(read, arithmetic):.1f}x |", flush=True)
    if device != "cpu":
        fits = [("All MNIST, K=10, 100 starts", workloads.mnist(), 10, 100, device)]
        fits += [
            (f"A small survey, device {d}", workloads.items(1000, 5), 3, 20, d)
            for d in ("auto", "cpu")
        ]
        for title, x, k, n_init, where in fits:
            model = Mixture(None, k, method="em", n_init=n_init, device=where, random_state=0)
            print(f"{title}: {seconds(lambda model=model, x=x: model.fit(x), device, 3):.2f} s")


if __name__ == "__main__":
    main()
