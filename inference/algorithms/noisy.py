"""The loop for SVI whose steps are noisy: under minibatches, Adam, or short natural steps.

The loss of one step says little, so progress is judged once a window of steps, by an ELBO that
is free of that noise. Whenever a window gains nothing, the step size is halved.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Never

import torch
from pyro.infer import SVI
from torch import Tensor
from tqdm import tqdm

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.optimizers import Adam, NaturalGradient
from mixzoo.inference.execution.checkpoint import Slot
from mixzoo.inference.execution.runtime import reseed


class Judgement(NamedTuple):
    step: int
    elbo: float
    parameters: dict[str, Tensor]  # whatever is to be recorded of the guide


class NoisyState(NamedTuple):
    step_size: float
    halvings: int
    converged: bool
    judgements: list[Judgement]  # at the start, and after each window
    windows: list[dict[str, Tensor]]  # the loss and the gradient norms of each step
    optimizer: dict[str, Any] | None

    def history(self, device: torch.device) -> dict[str, Tensor]:
        """By step. A step that was not judged has no ELBO, and the last has only that."""
        elbo = torch.full(
            [self.judgements[-1].step + 1], math.nan, dtype=torch.float64, device=device
        )
        nothing = elbo[:1].clone()
        for judgement in self.judgements:
            elbo[judgement.step] = judgement.elbo
        names = self.windows[0] if self.windows else ["loss"]
        steps = {name: torch.cat([*(own[name] for own in self.windows), nothing]) for name in names}
        return {"objective": elbo, **steps}


@dataclass(frozen=True)
class NoisyLoop:
    """``arguments`` gives those of a step. ``judge`` gives the ELBO, and what else to record."""

    svi: SVI
    optimizer: Adam | NaturalGradient
    arguments: Callable[[int], tuple[Any, ...]]
    judge: Callable[[], tuple[float, dict[str, Tensor]]]
    seed: int
    device: torch.device

    def run(
        self,
        n_steps: int | None,
        max_steps: int,
        tolerance: float | None,
        more_halvings: int,
        slot: Slot,
        bar: "tqdm[Never]",
    ) -> NoisyState:
        """Take exactly ``n_steps``, or go on until windows gain less than ``tolerance``."""
        optimizer, last = self.optimizer, max_steps if n_steps is None else n_steps
        if (state := slot.load(self.device, NoisyState, Judgement)) is None:
            state = NoisyState(
                optimizer.step_size, 0, False, [Judgement(0, *self.judge())], [], None
            )
        else:
            optimizer.step_size = state.step_size
            optimizer.restore(state.optimizer)
        while (before := state.judgements[-1]).step < last and not state.converged:
            if not math.isfinite(before.elbo):
                break
            steps = range(before.step, min(last, before.step + optimizer.window))
            window = self._take(steps, bar)
            after = Judgement(steps.stop, *self.judge())
            bar.set_postfix_str(f"ELBO {after.elbo:,.2f}", refresh=False)
            least = tolerance or thresholds.NOISY_TOLERANCE * abs(after.elbo)
            # A fixed number of Adam steps is a recipe, and runs as written.
            is_recipe = n_steps is not None and isinstance(optimizer, Adam)
            stalled = after.elbo - before.elbo < least and not is_recipe
            settled = stalled and state.halvings >= optimizer.halvings + more_halvings
            if stalled and not settled:
                optimizer.step_size /= 2
            state = NoisyState(
                step_size=optimizer.step_size,
                halvings=state.halvings + stalled,
                converged=settled and n_steps is None,
                judgements=[*state.judgements, after],
                windows=[*state.windows, window],
                optimizer=optimizer.snapshot(),
            )
            slot.keep(state)
        return state

    def _take(self, steps: range, bar: "tqdm[Never]") -> dict[str, Tensor]:
        losses, norms = [], []
        for step in steps:
            reseed(self.seed + step, self.device)
            losses.append(self.svi.step(*self.arguments(step)))
            norms.append(self.optimizer.gradient_norms)
            bar.update()
        loss = torch.tensor(losses, dtype=torch.float64, device=self.device)
        return {"loss": loss} | {
            name: torch.stack([own[name] for own in norms]) for name in norms[0]
        }
