"""Optimisers for noisy steps: each has a step size to lower, and a state for checkpoints."""

import copy
import math
from typing import Any

import pyro
import torch
from torch import Tensor

from mixzoo.inference.checkpoint import State
from mixzoo.inference.natural_gradient import (
    ChunkedELBO,
    NaturalGradient,
    read_store,
    write_store,
)


class AveragingNatural(NaturalGradient):
    halvings = 3

    def window(self) -> int:
        return max(5, math.ceil(3 / self.step_size))

    def norms(self) -> Tensor:
        return self.gradient_norms

    def snapshot(self) -> State:
        return {"average": self.average, "phi": read_store(self.elbo.posterior)}

    def restore(self, state: State) -> None:
        self.average = state["average"]
        write_store(self.elbo.posterior, state["phi"])


class Adam(pyro.optim.PyroOptim):
    """Pyro's Adam, with a learning rate that can be lowered."""

    halvings = 7

    def __init__(self, elbo: ChunkedELBO, step_size: float, betas: tuple[float, float]) -> None:
        super().__init__(torch.optim.Adam, {"lr": step_size, "betas": betas})
        self.elbo, self.step_size = elbo, step_size

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for optimizer in self.optim_objs.values():
            optimizer.param_groups[0]["lr"] = self.step_size
        self.pt_optim_args = {**self.pt_optim_args, "lr": self.step_size}  # type: ignore[dict-item]
        with torch.device("cpu"):  # where Adam counts its steps
            super().__call__(params, *args, **kwargs)

    def window(self) -> int:
        return 100

    def norms(self) -> Tensor:
        return self.elbo.gradient_norms

    def snapshot(self) -> State:
        leaves = dict(pyro.get_param_store().named_parameters())
        moments = copy.deepcopy(self.get_state())
        return {"moments": moments, "leaves": {k: v.detach().clone() for k, v in leaves.items()}}

    def restore(self, state: State) -> None:
        moments = copy.deepcopy(state["moments"])
        for saved in moments.values():
            saved["param_groups"][0]["lr"] = self.step_size
        self.set_state(moments)
        for name, leaf in pyro.get_param_store().named_parameters():
            leaf.data.copy_(state["leaves"][name])
