"""Fit one number of components by one method."""

import time
from dataclasses import replace

import torch

from mixzoo.inference.em import fit_em
from mixzoo.inference.health import diagnose
from mixzoo.inference.job import Job
from mixzoo.inference.result import Fit
from mixzoo.inference.runtime import CPU
from mixzoo.inference.settings import Method
from mixzoo.inference.svi import fit_svi


@torch.inference_mode(False)
def fit(job: Job, method: Method, n_components: int) -> Fit:
    began = time.perf_counter()
    model = job.model(n_components).to(CPU)
    found = (fit_svi if method == "svi" else fit_em)(job, n_components)
    order = found.theta[:, 0].argsort(descending=True, stable=True)
    outcome = replace(
        found,
        theta=found.theta[order].cpu(),
        path=found.path[:, order].cpu(),
        phi=None if found.phi is None else found.phi[order].cpu(),
        records={key: values.cpu() for key, values in found.records.items()},
    )
    seconds = time.perf_counter() - began
    result = Fit(method, job.schema, model, outcome, job.patterns.n_rows, seconds, str(job.device))
    result.patterns = job.patterns
    result.warnings = diagnose(result, job.settings)
    return result
