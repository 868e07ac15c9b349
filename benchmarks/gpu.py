"""Run the CUDA tests and time a GPU beside two cores of its host, all within ten minutes.

    python benchmarks/gpu.py [--write]

With --write, the tables replace those in docs/benchmarks.md.
"""

import argparse
import itertools
import math
import os
import platform
import re
import subprocess
import sys
import time
import warnings

import floors
import numpy as np
import torch
import workloads
from waits import ROOT

from mixzoo import Mixture

TESTS = [f"tests/test_{name}.py" for name in ("gpu", "kernel", "covariates", "mcmc")]
FITS = [  # the data, its family, K and the starts
    ("2,000 x 20 items", lambda: workloads.items(2000), "categorical", 5, 20),
    ("200,000 x 20 items", lambda: workloads.items(200_000), "categorical", 5, "auto"),
    ("100,000 x 50 counts", lambda: workloads.counts(100_000, 50, 8), "poisson", 8, "auto"),
    ("all MNIST", workloads.mnist, "bernoulli", 10, "auto"),
    ("all MNIST", workloads.mnist, "bernoulli", 10, 100),
]
STEP_ROWS, STEP_COLUMNS, STEP_COMPONENTS = 10_000_000, 100, 32
TABLES = re.compile(r"(?<=<!-- gpu.py -->\n).*(?=<!-- end -->)", re.DOTALL)


def run_tests():
    workers = f"--numprocesses={min(8, os.cpu_count())}"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "cuda", workers, *TESTS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout.splitlines()[-1]


def timed_fit(x, family, k, n_starts, method, device):
    model = Mixture(family, k, method=method, n_init=n_starts, device=device, random_state=0)
    began = time.perf_counter()
    model.set_params(progress=False).fit(x)
    return time.perf_counter() - began, model.log_likelihood_


def fit_lines():
    yield "| Fit | Two cores, s | GPU, s | Ratio | GPU's log-likelihood less the CPU's |"
    yield "| --- " * 5 + "|"
    for device in ("cpu", "cuda"):  # loading libraries is no part of a fit
        timed_fit(workloads.items(500), "categorical", 2, 2, "svi", device)
    for name, data, family, k, n_starts in FITS:
        x, starts = data(), f", {n_starts} starts" * (n_starts != "auto")
        for method in ("em", "svi")[: 1 if n_starts == 100 else 2]:
            (cpu, expected), (gpu, found) = (
                timed_fit(x, family, k, n_starts, method, device) for device in ("cpu", "cuda")
            )
            assert math.isclose(found, expected, rel_tol=1e-3), (name, method, found, expected)
            cells = f"{cpu:.2f} | {gpu:.2f} | {cpu / gpu:.1f}x | {found - expected:z,.1f}"
            yield f"| {method.upper()}: {name}, K={k}{starts} | {cells} |"


def step_lines():
    torch.manual_seed(0)
    chances = 0.2 + 0.6 * torch.rand(STEP_COMPONENTS, STEP_COLUMNS, device="cuda")
    z = torch.randint(STEP_COMPONENTS, (STEP_ROWS,), device="cuda")
    x = np.asarray(torch.bernoulli(chances[z]).to(torch.uint8).cpu())
    del z
    bandwidth, flops = floors.limits("cuda")
    reading, arithmetic = floors.floors_of(x, "bernoulli", STEP_COMPONENTS, bandwidth, flops)
    fitter = floors.fitter_of(x, "bernoulli", STEP_COMPONENTS, "cuda")
    title = f"One step of EM on {STEP_ROWS:,} x {STEP_COLUMNS} yes/no items, K={STEP_COMPONENTS}"
    yield f"| {title} | ms | Over the memory floor |\n" + "| --- " * 3 + "|"
    times = {"reading a byte for each cell": reading, "the arithmetic of the products": arithmetic}
    for name, dtype in ("single", torch.float32), ("double", torch.float64):
        times[f"the step in {name} precision"] = floors.seconds(
            floors.step_of(fitter, 1, dtype), "cuda"
        )
    yield from (f"| {name} | {1e3 * t:.2f} | {t / reading:.0f}x |" for name, t in times.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device.")
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    versions = f"Python {platform.python_version()} and PyTorch {torch.__version__}"
    n_passed = run_tests().partition(" passed")[0]
    lines = [
        f"On one {torch.cuda.get_device_name()} with {versions}, all {n_passed} CUDA tests pass."
    ]
    print(lines[0], flush=True)
    for table in (fit_lines(), step_lines()):
        for line in itertools.chain([""], table):
            print(line, flush=True)
            lines.append(line)
    if options.write:
        page = ROOT / "docs" / "benchmarks.md"
        text = TABLES.sub(lambda _: "\n".join(lines) + "\n", page.read_text("utf-8"))
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
