"""SVI whose steps are noisy: minibatches, Adam, or natural-gradient steps of less than 1.

The loss of one step says little, so progress is judged once a window of steps, by the exact ELBO
of a fixed sample of rows. Whenever a window gains nothing, the step size is halved.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any

import pyro
import torch
from pyro.infer import SVI
from torch import Tensor

from mixzoo.data.table import Table
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.ascent import MAX_RECORDED, Ascent
from mixzoo.inference.checkpoint import State
from mixzoo.inference.job import Job
from mixzoo.inference.natural_gradient import (
    ChunkedELBO,
    NaturalGradient,
    read_store,
    write_store,
)
from mixzoo.inference.objectives import Evidence
from mixzoo.inference.runtime import reseed
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.rows import Rows

GRADIENT = "gradient_norm"
AUTO_BATCH, AUTO_BATCH_PAST = 16_384, 1_000_000  # rows, and the patterns from which that is faster
ADAM_RATE = 0.05
_MONITOR_ROWS, _POOL_CELLS = 50_000, 1 << 23
_TOLERANCE = 1e-5  # of a window's gain, as a share of the ELBO


def batch_size(job: Job) -> int | None:
    """None where every step sees all the rows."""
    size, n_patterns = job.settings.batch_size, job.patterns.n_patterns
    if isinstance(size, int):
        return size if size < job.patterns.n_rows else None
    return AUTO_BATCH if size == "auto" and n_patterns > AUTO_BATCH_PAST else None


class _Batches:
    """Independent draws of rows, so the order of the files can't matter. Step t is repeatable."""

    def __init__(self, job: Job) -> None:
        self.job, self.size = job, batch_size(job)
        self._pool: tuple[int, Table] | None = None

    def at(self, step: int) -> tuple[Iterable[Rows], int]:
        job, size = self.job, self.size
        if size is None:
            return job.data, job.patterns.n_patterns
        # One pass over data on disk serves many steps.
        per_pool = min(64, max(1, _POOL_CELLS // (size * job.layout.n_columns)))
        number, place = divmod(step, per_pool)
        if self._pool is None or self._pool[0] != number:
            self._pool = number, job.patterns.draw(per_pool * size, job.rng(2, number))
        own = job.workers.share(self._pool[1][place * size : (place + 1) * size])
        starts = range(0, len(own), job.data.chunk_size)
        chunks = (own[start : start + job.data.chunk_size] for start in starts)
        return (Rows(job.data.layout, chunk, job.patterns.n_rows) for chunk in chunks), size


class _Natural(NaturalGradient):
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


class _Adam(pyro.optim.PyroOptim):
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


def descend_noisily(job: Job, model: MixtureModel, posterior: Posterior, start: Tensor) -> Ascent:
    slot, settings = job.checkpoint.slot(), job.settings
    state = slot.load(job.device)
    if state is not None and "result" in state:
        return Ascent(**state["result"])
    elbo = ChunkedELBO(posterior, model.n_components, job.workers)
    optimizer: _Adam | _Natural = _Natural(elbo, settings.learning_rate or 1.0)
    if settings.optimizer == "adam":
        optimizer = _Adam(elbo, settings.learning_rate or ADAM_RATE, settings.betas)
    svi = SVI(model, MixtureGuide(model), optimizer, elbo)
    batches, monitor = _Batches(job), Evidence(job.data.stand_in(_MONITOR_ROWS), posterior)
    write_store(posterior, start)

    def judge(phi: Tensor) -> float:
        return float(monitor.step(phi[None], phi).value)

    if state is None:
        value = judge(start)
        state = {"step": 0, "size": optimizer.step_size, "halvings": 0, "value": value}
        state |= {"converged": False, "windows": []}
    else:
        optimizer.step_size = state["size"]
        optimizer.restore(state["optimizer"])
    fixed = settings.n_steps is not None
    last = settings.max_steps if settings.n_steps is None else settings.n_steps
    # Small batches take more halvings to average their noise away.
    enough = optimizer.halvings + (
        max(0, round(math.log2(2048 / batches.size))) if batches.size else 0
    )
    with job.bar(f"SVI K={model.n_components}", settings.n_steps, delay=0) as bar:
        while state["step"] < last and not state["converged"] and math.isfinite(state["value"]):
            first, phi = state["step"], read_store(posterior)
            steps = range(first, min(last, first + optimizer.window()))
            losses, norms = [], []
            for step in steps:
                reseed(job.seed + step, job.device)
                losses.append(svi.step(*batches.at(step)))
                norms.append(optimizer.norms())
                bar.update()
            value = judge(read_store(posterior))
            bar.set_postfix_str(f"ELBO {value:,.2f}", refresh=False)
            limit = settings.tol * job.patterns.n_rows if settings.tol else _TOLERANCE * abs(value)
            gain = value - state["value"]
            # A fixed number of Adam steps is a recipe, and runs as written.
            stalled = gain < limit and not (fixed and isinstance(optimizer, _Adam))
            settled = stalled and state["halvings"] >= enough
            if stalled and not settled:
                optimizer.step_size /= 2
            window = _window(first, phi, state["value"], losses, torch.stack(norms))
            state = {
                "step": steps.stop,
                "size": optimizer.step_size,
                "halvings": state["halvings"] + stalled,
                "value": value,
                "converged": settled and not fixed,
                "windows": [*state["windows"], window],
                "optimizer": optimizer.snapshot(),
            }
            slot.keep(state)

    phi, value = read_store(posterior), state["value"]
    if batches.size and isinstance(optimizer, _Natural) and not fixed:
        # Every row has its say once, so that the posterior is as narrow as the data allows.
        phi = Evidence(job.data, posterior).step(phi[None], phi).following[0]
    no_norms = phi.new_full((1, len(posterior.constraints)), math.nan)
    windows = [*state["windows"], _window(state["step"], phi, value, [math.nan], no_norms)]
    trail = {key: torch.cat([window[key] for window in windows]) for key in windows[0]}
    converged = torch.tensor([state["converged"]], device=job.device)
    ascent = Ascent(phi.new_full((1,), value), phi[None], converged, trail)
    slot.keep({"result": ascent._asdict()})
    return ascent


def _window(
    first: int, phi: Tensor, value: float, losses: list[float], norms: Tensor
) -> dict[str, Tensor]:
    """The record of a window: the loss of each step, and the ELBO and guide at its first."""
    return {
        "loss": phi.new_tensor(losses),
        "value": phi.new_tensor([value] + [math.nan] * (len(losses) - 1)),
        GRADIENT: norms,
        "point": (phi if phi.numel() <= MAX_RECORDED else phi[..., :1])[None],
        "point_step": torch.tensor([first], device=phi.device),
    }
