"""SVI whose steps are noisy: minibatches, Adam, or natural-gradient steps of less than 1.

The loss of one step says little, so progress is judged once a window of steps, by the exact ELBO
of a fixed sample of rows. Whenever a window gains nothing, the step size is halved.
"""

import math

import torch
from pyro.infer import SVI
from torch import Tensor

from mixzoo.guides.mixture import MixtureGuide
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.ascent import MAX_RECORDED, Ascent
from mixzoo.inference.job import Job
from mixzoo.inference.minibatches import Batches
from mixzoo.inference.natural_gradient import (
    ChunkedELBO,
    read_store,
    write_store,
)
from mixzoo.inference.noisy_optimizers import Adam, AveragingNatural
from mixzoo.inference.objectives import Evidence
from mixzoo.inference.runtime import reseed
from mixzoo.models.mixture import MixtureModel

GRADIENT = "gradient_norm"
ADAM_RATE = 0.05
_MONITOR_ROWS = 50_000
_TOLERANCE = 1e-5  # of a window's gain, as a share of the ELBO


def descend_noisily(job: Job, model: MixtureModel, posterior: Posterior, start: Tensor) -> Ascent:
    slot, settings = job.checkpoint.slot(), job.settings
    state = slot.load(job.device)
    if state is not None and "result" in state:
        return Ascent(**state["result"])
    elbo = ChunkedELBO(posterior, model.n_components, job.workers)
    optimizer: Adam | AveragingNatural = AveragingNatural(elbo, settings.learning_rate or 1.0)
    if settings.optimizer == "adam":
        optimizer = Adam(elbo, settings.learning_rate or ADAM_RATE, settings.betas)
    svi = SVI(model, MixtureGuide(model), optimizer, elbo)
    batches, monitor = Batches(job), Evidence(job.data.stand_in(_MONITOR_ROWS), posterior)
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
            stalled = gain < limit and not (fixed and isinstance(optimizer, Adam))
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
    if batches.size and isinstance(optimizer, AveragingNatural) and not fixed:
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
