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
from workloads import WORK

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
SEEDS = (0, 1, 2)
TOLERANCES = tuple(10.0**-n for n in range(1, 11))
RATES = (0.1, 0.3, 0.03)
DEFAULT_TOLERANCES = {"r-polca": lambda n_rows: 1e-10 / n_rows, "stepmix": lambda _: 1e-10}
WITH_TORCH = ("mixzoo", "pomegranate", "plain-pyro")
MARGIN = 1e-4  # on large data, "as good" is within this share


class Failure(Exception):
    pass


def run(name, job, options, limit=600):
    python = sys.executable if name in WITH_TORCH else options.peer_python
    settings = job | {"name": name, "rscript": options.rscript, "device": options.device}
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
        if last >= job["goal"] or job["task"] == "predict":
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


def measure(key, options, kept):
    """``kept`` holds the results of peers that need not run again."""
    work = WORK[key]
    with tempfile.TemporaryDirectory() as folder:
        x = work.data()
        np.save(path := f"{folder}/x.npy", x)
        job = {
            name: getattr(work, name)
            for name in ("family", "k", "n_starts", "task", "n_covariates")
        }
        job |= {"path": path, "published": work.optimum is not None}
        ours = over_seeds("mixzoo", job, None, options)
        if options.device != "cpu":
            on_cpu = over_seeds(
                "mixzoo", job, None, argparse.Namespace(**vars(options) | {"device": "cpu"})
            )
            assert math.isclose(ours["value"], on_cpu["value"], rel_tol=MARGIN), (ours, on_cpu)
        job["goal"] = work.optimum - 0.01 if work.optimum else ours["value"] * (1 + MARGIN)
        for name in [name for name in work.peers if name not in kept]:
            times = [r["seconds"] for r in kept.values() if "seconds" in r]
            try:
                if name == "plain-pyro":
                    kept[name] = run(name, job | {"seed": 0}, options)
                elif name.startswith("numpyro"):
                    kept[name] = best_rate(
                        name, job | {"goal": ours["elbo"] * (1 + MARGIN)}, options
                    )
                elif options.defaults and name in DEFAULT_TOLERANCES:
                    setting = DEFAULT_TOLERANCES[name](len(x))
                    limit = 15 + 1.2 * min(times, default=200)
                    kept[name] = over_seeds(name, job, setting, options, limit)
                else:  # a peer that is far behind the fastest needs no exact time
                    kept[name] = loosest(name, job, options, 15 + 1.2 * min(times, default=200))
            except Failure as failure:
                kept[name] = {"note": str(failure)}
            print(key, name, kept[name], file=sys.stderr, flush=True)
        fastest = min((r["seconds"] for r in kept.values() if "seconds" in r), default=math.inf)
        missed = work.task == "em" and fastest < work.target * ours["seconds"]
        ours["matched"] = loosest("mixzoo", job, options) if missed else None
    return ours


def print_tables(results):
    print(
        "| Work | mixzoo | Fastest peer | Ratio | Target | If missed: with `tol` as loose |\n"
        + "| --- " * 6
        + "|"
    )
    for key, (ours, peers) in results.items():
        timed = {name: r for name, r in peers.items() if "seconds" in r}
        if not timed:
            print(f"| {WORK[key].title} | {ours['seconds']:.3f} s | none finished | | | |")
            continue
        name = min(timed, key=lambda name: timed[name]["seconds"])
        seconds, target = timed[name]["seconds"], WORK[key].target
        note = f" ({timed[name]['note']})" if "note" in timed[name] else ""
        ratio = seconds / ours["seconds"]
        matched = f"{seconds / ours['matched']['seconds']:.1f}x" if ours["matched"] else ""
        print(
            f"| {WORK[key].title} | {ours['seconds']:.3f} s | {name}, {seconds:,.2f} s{note} "
            f"| **{ratio:,.1f}x** | {target:,}x{', missed' * (ratio < target)} | {matched} |"
        )
    print(
        "\n| Work | Library | Seconds | Log-likelihood or ELBO | Peak MB | Setting | Note |\n"
        + "| --- " * 7
        + "|"
    )
    for key, (ours, peers) in results.items():
        against_elbo = any(name.startswith("numpyro") for name in peers)
        own = ours | {"value": ours["elbo"]} if against_elbo else ours
        for name, r in {"mixzoo": own, **peers}.items():
            formats = {"seconds": ",.3f", "value": ",.2f", "peak_mb": ",.0f", "setting": "g"}
            cells = [format(r[k], spec) if r.get(k) else "" for k, spec in formats.items()]
            print(f"| {key} | {name} | {' | '.join(cells)} | {r.get('note', '')} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)} (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="has stepmix, polca, numpyro")
    parser.add_argument("--rscript", default="Rscript", help="has poLCA")
    parser.add_argument(
        "--device", default="cpu", help="mixzoo's; a GPU is checked against the CPU"
    )
    parser.add_argument("--keep", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument(
        "--defaults", action="store_true", help="poLCA and StepMix keep their own tolerances"
    )
    options = parser.parse_args()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    results = {}
    for key in options.work or WORK:
        results[key] = measure(key, options, kept.setdefault(key, {})), kept[key]
        print(key, "mixzoo", results[key][0], file=sys.stderr, flush=True)
        if options.keep:
            options.keep.write_text(json.dumps(kept, indent=1))
    print_tables(results)


if __name__ == "__main__":
    main()
