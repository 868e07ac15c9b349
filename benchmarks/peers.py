"""Time mixzoo beside its peers, and print the tables of docs/benchmarks.md.

    python benchmarks/peers.py --peer-python PYTHON --rscript RSCRIPT [WORK ...]

Each peer gets the loosest tolerance, or the best learning rate, that reaches the optimum. Times
are medians over three seeds, of the whole ``fit`` call in a fresh process.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.metrics import adjusted_rand_score
from workloads import WORK

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
SEEDS = (0, 1, 2)
TOLERANCES = tuple(10.0**-n for n in range(1, 11))
RATES = (0.1, 0.3, 0.03)
METHODS = {"fit": ("em", "svi"), "predict": ("em", "svi"), "elbo": ("svi",)}
NAMES = {
    "em": "mixzoo EM",
    "svi": "mixzoo SVI",
    "polcaparallel": "poLCAParallel",
    "r-polca": "poLCA",
    "pypolca": "pypoLCA",
    "stepmix": "StepMix",
    "numpyro-by-hand": "NumPyro",
    "numpyro-enumerated": "NumPyro, enumerated",
}
MARGIN = 1e-4  # on large data, "as good" is within this share


class Failure(Exception):
    pass


def run(name, job, options, limit=600):
    python = sys.executable if name in METHODS["fit"] else options.peer_python
    settings = job | {"name": name, "rscript": options.rscript}
    command = [python, Path(__file__).with_name("contestants.py"), json.dumps(settings)]
    # Some machines set these for old builds of OpenBLAS, and they slow the new ones.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=environment | {"PYTHONPATH": str(ROOT)}, start_new_session=True, **pipes
    ) as process:
        try:
            out, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise Failure(f"stopped after {limit:.0f} s") from None
    if process.returncode:
        raise Failure(f"failed: {(errors.strip().splitlines() or ['killed'])[-1][:70]}")
    result = json.loads(out.splitlines()[-1])
    if not math.isfinite(result["value"]):
        raise Failure("failed: NaN")
    return result


def over_seeds(name, job, setting, options, limit=600):
    runs = [run(name, job | {"setting": setting, "seed": s}, options, limit) for s in SEEDS]
    numbers = [key for key, value in runs[0].items() if isinstance(value, int | float)]
    return runs[0] | {key: median(r[key] for r in runs) for key in numbers} | {"setting": setting}


def loosest(name, job, options, limit=600):
    """The first tolerance that reaches the goal; failing that, the peer's own optimum."""
    tried = []
    for tolerance in TOLERANCES[4 if job["published"] else 0 :]:
        tried.append(over_seeds(name, job, tolerance, options, limit))
        last = tried[-1]["value"]
        if last >= job["goal"]:
            return tried[-1]
        # Loose tolerances can all stop on the same plateau, so only tight ones show the end.
        if (
            not job["published"]
            and tolerance <= 1e-5
            and last - tried[-2]["value"] < -MARGIN * last / 3
        ):
            break
    enough = last - (0.01 if job["published"] else -MARGIN * last)
    return next(r for r in tried if r["value"] >= enough) | {"note": "a worse optimum"}


def best_rate(name, job, options):
    """The learning rate is chosen on the first seed."""
    enumerated = name.endswith("enumerated")  # far slower than by hand, so it runs only once
    rates = RATES[:1] if enumerated else RATES
    tried = {rate: run(name, job | {"setting": rate, "seed": 0}, options) for rate in rates}
    rate = min(tried, key=lambda r: (max(job["goal"] - tried[r]["value"], 0), tried[r]["seconds"]))
    result = tried[rate] | {"setting": rate} if enumerated else over_seeds(name, job, rate, options)
    return result | ({} if result["value"] >= job["goal"] else {"note": "stopped short"})


def measure(key, options):
    """Each method of mixzoo, and each peer."""
    work, peers = WORK[key], {}
    with tempfile.TemporaryDirectory() as folder:
        x = work.data()
        np.save(path := f"{folder}/x.npy", x)
        names = ("family", "k", "n_starts", "task", "n_covariates")
        job = {name: getattr(work, name) for name in names}
        job |= {"path": path, "published": work.optimum is not None}
        ours = {method: over_seeds(method, job, None, options) for method in METHODS[work.task]}
        if work.task == "elbo":
            ours["svi"]["value"] = ours["svi"]["elbo"]
        best = max(own["value"] for own in ours.values())
        job["goal"] = work.optimum - 0.01 if work.optimum else best * (1 + MARGIN)
        for name in work.peers:
            fastest = min((r["seconds"] for r in peers.values() if "seconds" in r), default=200)
            try:
                if work.task == "elbo":
                    peers[name] = best_rate(name, job, options)
                elif work.task == "predict":
                    peers[name] = checked_prediction(name, job, options)
                else:  # a peer that is behind the fastest needs no exact time
                    peers[name] = loosest(name, job, options, options.grace + 1.2 * fastest)
            except Failure as failure:
                peers[name] = {"note": str(failure)}
            print(key, name, peers[name], file=sys.stderr, flush=True)
    return ours, peers


def checked_prediction(name, job, options):
    """Each library scores the rows with its own converged fit, so their clusters should agree."""
    result = over_seeds(name, job, 1e-6, options)
    clusters = (np.load(Path(job["path"]).with_name(f"{own}.npy")) for own in ("em", name))
    return result | {"note": f"adjusted Rand index {adjusted_rand_score(*clusters):.3f} with EM"}


def print_tables(results):
    print("| Work | Fastest peer | EM | SVI |\n" + "| --- " * 4 + "|")
    for key, (ours, peers) in results.items():
        timed = {name: r for name, r in peers.items() if "seconds" in r}
        cells = ["none finished", *(f"{r['seconds']:.3f} s" for r in ours.values())]
        if timed:
            name = min(timed, key=lambda name: timed[name]["seconds"])
            seconds, note = timed[name]["seconds"], timed[name].get("note")
            cells = [f"{NAMES.get(name, name)}, {seconds:,.3f} s" + f" ({note})" * bool(note)]
            for method in ("em", "svi"):
                own = ours.get(method, {}).get("seconds")
                cells.append(f"{own:.3f} s, **{seconds / own:,.1f}x**" if own else "")
        print(f"| {WORK[key].title} | {' | '.join(cells)} |")
    headings = "Work", "Library", "Seconds", "Log-likelihood or ELBO", "Peak MB", "Setting", "Note"
    print(f"\n| {' | '.join(headings)} |\n" + "| --- " * len(headings) + "|")
    for key, (ours, peers) in results.items():
        for name, r in (ours | peers).items():
            formats = {"seconds": ",.3f", "value": ",.2f", "peak_mb": ",.0f", "setting": "g"}
            r = r | {"value": None} if WORK[key].task == "predict" else r
            cells = [format(r[k], spec) if r.get(k) else "" for k, spec in formats.items()]
            print(
                f"| {key} | {NAMES.get(name, name)} | {' | '.join(cells)} | {r.get('note', '')} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)} (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="has the peers in Python")
    parser.add_argument("--rscript", default="Rscript", help="has poLCA and poLCAParallel")
    parser.add_argument("--grace", type=float, default=10, help="seconds for a peer to start")
    options, results = parser.parse_args(), {}
    for key in options.work or WORK:
        results[key] = measure(key, options)
        print(key, results[key][0], file=sys.stderr, flush=True)
    print_tables(results)


if __name__ == "__main__":
    main()
