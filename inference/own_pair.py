"""The SVI loop for a Pyro model and guide of the user's own."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyro
import torch
from pyro.infer import ELBO, SVI, TraceEnum_ELBO
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.noisy import NoisyLoop
from mixzoo.inference.algorithms.optimizers import Adam
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import choose_device, isolated, reseed
from mixzoo.inference.settings import Settings
from mixzoo.models.mixture import MixtureModel


@dataclass(frozen=True)
class PyroFit:
    parameters: dict[str, Tensor]  # under their names in Pyro's store
    history: pd.DataFrame  # by step: the loss, the gradient norms and, once a window, the ELBO
    elbo: float
    converged: bool
    device: torch.device
    _store: Any

    @contextmanager
    def store(self) -> Iterator[None]:
        """Within this, Pyro's store holds the fitted parameters, as ``Predictive`` needs."""
        with pyro.get_param_store().scope(copy.deepcopy(self._store)):
            yield


def fit_pair(
    model: Callable[..., Any],
    guide: Callable[..., Any],
    arguments: Sequence[Any],
    elbo: ELBO | None,
    settings: Settings,
) -> PyroFit:
    if not isinstance(elbo, ELBO | None):
        raise InputError("elbo must be an instance of one of Pyro's, such as Trace_ELBO()")
    device = choose_device(settings.device, sum(a.numel() for a in arguments if torch.is_tensor(a)))
    if isinstance(model, MixtureModel):  # its priors are on a device already
        if settings.device != "auto" and device != model.device:
            raise InputError(f"the model is on {model.device}; give pyro_pair the device {device}")
        device = model.device
    arguments = tuple(own.to(device) if torch.is_tensor(own) else own for own in arguments)
    for module in (model, guide):
        if isinstance(module, torch.nn.Module):
            module.to(device)
    optimizer = Adam(settings.learning_rate, settings.betas)
    svi = SVI(model, guide, optimizer, elbo or TraceEnum_ELBO(strict_enumeration_warning=False))

    def judge() -> tuple[float, dict[str, Tensor]]:
        reseed(settings.seed, device)  # the same draws each time, so only the guide can move it
        losses = [svi.evaluate_loss(*arguments) for _ in range(thresholds.JUDGED_DRAWS)]
        return -sum(losses) / len(losses), {}

    loop = NoisyLoop(svi, optimizer, lambda step: arguments, judge, settings.seed, device)
    monitor = Monitor(settings.progress)
    # Tensors that the user's code makes without naming a device are made on this one.
    with isolated(settings.seed, device), nullcontext() if device.type == "cpu" else device:
        with pyro.validation_enabled():  # once, so that a mistake in the pair is reported
            svi.loss(model, guide, *arguments)
        if not (store := pyro.get_param_store()):
            raise InputError("the model and the guide have no pyro.param to fit")
        with monitor.bar("SVI", settings.n_steps, delay=0) as bar:
            slot = monitor.checkpoint.slot()
            ended = loop.run(settings.n_steps, settings.max_steps, settings.tol, 0, slot, bar)
        parameters = {name: value.detach().clone() for name, value in store.items()}
        state = copy.deepcopy(store.get_state())  # an autoguide keeps its tensors, and may go on
    if not math.isfinite(last := ended.judgements[-1].elbo):
        raise InputError("SVI diverged; lower the learning_rate")
    steps = {name: values.cpu().numpy() for name, values in ended.history(device).items()}
    history = pd.DataFrame(steps).rename(columns={"objective": "elbo"}).rename_axis("step")
    return PyroFit(parameters, history, last, ended.converged, device, state)
