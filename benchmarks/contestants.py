"""One timed fit by one library, in a process of its own. ``peers.py`` starts these.

Each function returns a call to time and a way to score its result. ``setting`` is the stopping
tolerance per row or, for a library that is trained by Adam, the learning rate.
"""

import gc
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from variational import numpyro_svi
from workloads import MIXED

MAX_STEPS = 5000


def mixzoo(x, job, method):
    from mixzoo import Mixture

    family = job.family
    if family == "mixed":
        family = dict(enumerate(name for name, count in MIXED.items() for _ in range(count)))
    model = Mixture(
        family,
        job.k,
        method=method,
        covariance="diag",
        n_init=job.n_starts,
        covariates=list(range(x.shape[1] - job.n_covariates, x.shape[1])),
        tol=job.setting,
        random_state=job.seed,
        device="cpu",
        progress=False,
    )

    def report(_):
        return {"value": model.log_likelihood_, "elbo": model.elbo_, "steps": model.n_iter_}

    return lambda: model.fit(x), report, model.predict_proba


def stepmix(x, job):
    from stepmix import StepMix

    x, covariates = np.hsplit(x, [x.shape[1] - job.n_covariates])
    given, structural = [x], {}
    if job.n_covariates:  # whole Newton steps, for its default of a thousandth is far slower
        given.append((covariates - covariates.mean(0)) / covariates.std(0))
        structural = {"structural": "covariate", "structural_params": {"lr": 1.0}}
    gaps = "_nan" if np.isnan(x).any() else ""
    names = {"bernoulli": "binary", "categorical": "categorical", "gaussian": "continuous"}
    measurement = names.get(job.family, "") + gaps
    if job.family == "mixed":
        measurement = {f: {"model": names[f] + gaps, "n_columns": n} for f, n in MIXED.items()}
    model = StepMix(
        job.k,
        measurement=measurement,
        n_init=job.n_starts,
        abs_tol=job.setting,
        max_iter=MAX_STEPS,
        random_state=job.seed,
        progress_bar=0,
        **structural,
    )

    def report(_):
        return {"value": model.score(*given) * len(x)}

    return lambda: model.fit(*given), report, model.predict_proba


def pomegranate(x, job):
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    def tensor(values):
        own = torch.tensor(np.nan_to_num(values))
        own = own.long() if job.family == "categorical" else own.float()
        gaps = torch.tensor(np.isnan(values))
        return torch.masked.MaskedTensor(own, ~gaps) if gaps.any() else own

    def component():
        if job.family == "categorical":
            return distributions.Categorical(n_categories=int(np.nanmax(x)) + 1, check_data=False)
        if x.shape[1] == 1:  # its k-means start fails on tied values
            return distributions.Poisson(x.mean(axis=0) * rng.uniform(0.5, 1.5), check_data=False)
        return getattr(distributions, job.family.title())(check_data=False)

    models, rng = [], np.random.default_rng(job.seed)

    def fit():
        data = tensor(x)
        for start in range(job.n_starts):
            model = GeneralMixtureModel(
                [component() for _ in range(job.k)],
                tol=job.setting * len(x),
                max_iter=MAX_STEPS,
                random_state=100 * job.seed + start,
                check_data=False,
            )
            models.append(model.fit(data))

    def report(_):
        totals = [float(model.log_probability(tensor(x)).double().sum()) for model in models]
        return {"value": np.fmax.reduce(totals)}

    return fit, report, lambda rows: models[0].predict_proba(tensor(rows))


def _from_one(x):
    """poLCA's coding: levels from 1, and 0 if missing. It refuses a constant item."""
    return np.nan_to_num(x + 1).astype(np.int32)[:, np.nanmax(x, axis=0) > np.nanmin(x, axis=0)]


def pypolca(x, job):
    import polars
    import pypolca

    frame = polars.DataFrame(_from_one(x))
    formula = f"cbind({', '.join(frame.columns)}) ~ 1"
    settings = {"maxiter": MAX_STEPS, "tol": job.setting * len(x), "na_rm": False, "calc_se": False}

    def fit():
        return pypolca.fit(formula, frame, job.k, nrep=job.n_starts, seed=job.seed, **settings)

    return fit, lambda result: {"value": result.loglik}, None


def r_polca(x, job, package):
    def fit():
        with tempfile.TemporaryDirectory() as folder:
            items, covariates = np.hsplit(x, [x.shape[1] - job.n_covariates])
            codes = np.hstack([_from_one(items), covariates.astype(np.int32)])
            codes.tofile(Path(folder, "codes"))
            script = Path(__file__).with_name("polca.R")
            settings = [*codes.shape, job.k, job.n_starts, job.setting * len(x), job.seed]
            settings.append(job.n_covariates)
            command = [job.rscript, script, package, Path(folder, "codes"), *map(str, settings)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr.removesuffix("Execution halted\n"))
            return done.stdout

    def report(printed):
        seconds, value = map(float, printed.split()[-2:])
        return {"seconds": seconds, "value": value}

    return fit, report, None


CONTESTANTS = {
    "em": partial(mixzoo, method="em"),
    "svi": partial(mixzoo, method="svi"),
    "stepmix": stepmix,
    "pomegranate": pomegranate,
    "pypolca": pypolca,
    "r-polca": partial(r_polca, package="poLCA"),
    "polcaparallel": partial(r_polca, package="poLCAParallel"),
    "numpyro-by-hand": lambda x, job: numpyro_svi(x, job, enumerated=False),
    "numpyro-enumerated": lambda x, job: numpyro_svi(x, job, enumerated=True),
}


def _keep_clusters(job, probabilities):
    """For ``peers.py`` to compare. Its value is the mean probability of the likeliest cluster."""
    probabilities = np.asarray(probabilities)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    np.save(Path(job.path).with_name(f"{job.name}.npy"), probabilities.argmax(axis=1))
    return {"value": probabilities.max(axis=1).mean()}


def main():
    warnings.simplefilter("ignore")
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    x, contestant = np.load(job.path), CONTESTANTS[job.name]
    if job.name in ("em", "svi", "stepmix", "pomegranate", "pypolca"):
        # Lazy imports and thread pools are no part of a fit.
        warm = SimpleNamespace(**vars(job) | {"n_starts": 1, "setting": 1.0})
        contestant(x[:: max(1, len(x) // 400)], warm)[0]()
    fit, report, predict = contestant(x[:20_000] if job.task == "predict" else x, job)
    if job.task == "predict":
        fit()
        fit, report = partial(predict, x), partial(_keep_clusters, job)
    gc.collect()  # or the pass over all that was imported falls into some fits and not others
    began = time.perf_counter()
    result = fit()
    seconds = time.perf_counter() - began
    status = Path("/proc/self/status").read_text().split()
    child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak = (
        child
        if job.name in ("r-polca", "polcaparallel")
        else int(status[status.index("VmHWM:") + 1])
    )
    print(json.dumps({"seconds": seconds, "peak_mb": peak / 1024} | report(result), default=float))


if __name__ == "__main__":
    main()
