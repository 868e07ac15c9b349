"""Optimisers for ``pyro.infer.SVI``. Each has a step size to lower, and a state for checkpoints."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import pyro
import torch
from pyro.optim import PyroOptim
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.elbo import ChunkedELBO
from mixzoo.models.spaces import Parameters, Space

GRADIENT_NORM = "gradient_norm:"  # in the history, before a parameter's name


class NaturalGradient(PyroOptim):
    """Under a conjugate prior, the ELBO's natural gradient is ``prior + statistics - current``.

    A step of size ``rho`` therefore updates the guide from a running average of the statistics,
    in which the newest have the share ``rho``.
    """

    halvings = thresholds.NATURAL_HALVINGS

    def __init__(self, elbo: ChunkedELBO, step_size: float = 1.0) -> None:
        self.elbo, self.step_size, self.space = elbo, step_size, elbo.mean_field.space
        self.average: Tensor | None = None

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        if self.average is None or self.step_size == 1:
            self.average = self.elbo.statistics
        else:
            self.average = self.average.lerp(self.elbo.statistics, self.step_size)
        current = read_store(self.space.shapes)
        self.latest = self.elbo.mean_field.update(self.average, current)
        self.gradient_norms = {
            GRADIENT_NORM + name: (self.latest[name] - value).norm() / self.step_size
            for name, value in current.items()
        }
        write_store(self.latest, self.space)

    @property
    def window(self) -> int:
        """The steps that the running average takes to forget."""
        return max(5, math.ceil(3 / self.step_size))

    def snapshot(self) -> dict[str, Any]:
        return {"average": self.average, "guide": read_store(self.space.shapes)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.average = saved["average"]
        write_store(saved["guide"], self.space)


class Adam(PyroOptim):
    """Pyro's Adam, with a learning rate that can be lowered."""

    halvings, window = thresholds.ADAM_HALVINGS, thresholds.ADAM_WINDOW

    def __init__(self, step_size: float | None, betas: tuple[float, float]) -> None:
        self.step_size = step_size or thresholds.ADAM_RATE
        super().__init__(torch.optim.Adam, {"lr": self.step_size, "betas": betas})

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self.gradient_norms = {
            GRADIENT_NORM + name: leaf.new_zeros(()) if leaf.grad is None else leaf.grad.norm()
            for name, leaf in pyro.get_param_store().named_parameters()
        }
        for optimizer in self.optim_objs.values():
            optimizer.param_groups[0]["lr"] = self.step_size
        self.pt_optim_args = {**self.pt_optim_args, "lr": self.step_size}  # type: ignore[dict-item]
        with torch.device("cpu"):  # where Adam counts its steps
            super().__call__(params, *args, **kwargs)

    def snapshot(self) -> dict[str, Any]:
        leaves = dict(pyro.get_param_store().named_parameters())
        moments = copy.deepcopy(self.get_state())
        return {"moments": moments, "leaves": {k: v.detach().clone() for k, v in leaves.items()}}

    def restore(self, saved: dict[str, Any]) -> None:
        moments = copy.deepcopy(saved["moments"])
        for own in moments.values():
            own["param_groups"][0]["lr"] = self.step_size
        self.set_state(moments)
        for name, leaf in pyro.get_param_store().named_parameters():
            leaf.data.copy_(saved["leaves"][name])


def read_store(names: Iterable[str]) -> Parameters:
    store = pyro.get_param_store()
    return {name: store[name].detach().clone() for name in names}


def write_store(parameters: Parameters, space: Space) -> None:
    store = pyro.get_param_store()
    for name, support in space.supports.items():
        if name in store:
            store[name] = parameters[name].clone()
        else:
            store.setdefault(name, parameters[name].clone(), support)
