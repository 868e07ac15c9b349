"""Climb an objective from a batch of starts, by repeating a step that never lowers it.

EM and natural-gradient SVI are both such steps. SQUAREM (Varadhan and Roland, 2008) speeds them
up: after two plain steps it jumps along their path, takes one more plain step, and keeps the
result only if it gained.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mixzoo.inference.checkpoint import Checkpoint, Slot, State

MAX_RECORDED = 100_000  # a model with more numbers than this records only its weights


class Step(NamedTuple):
    value: Tensor  # [S], the objective at the points given
    following: Tensor  # [S, K, P], where one plain step leads
    notes: dict[str, Tensor]  # each [S], for the history


class Objective(Protocol):
    @property
    def bounds(self) -> tuple[Tensor, Tensor]: ...

    def step(self, points: Tensor, starts: Tensor) -> Step: ...

    def project(self, points: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Rule:
    """A start has converged when three steps gain less than ``tolerance``; None never stops.

    With ``patience``, a start also leaves when that many more such gains could not catch the
    leader of its group.
    """

    tolerance: float | None
    max_steps: int
    accelerate: bool = True
    patience: float | None = None
    record: bool = True


class Ascent(NamedTuple):
    values: Tensor  # [S]; -inf for a start that failed
    points: Tensor  # [S, K, P]
    converged: Tensor  # [S]
    trail: dict[str, Tensor]  # of the best start: "value" [T], "point" [T, K, P] and the notes


def ascend(
    objective: Objective,
    starts: Tensor,
    rule: Rule,
    *,
    groups: Tensor | None = None,
    lead: float = -math.inf,
    slot: Slot | None = None,
    tick: Callable[[Tensor], object] | None = None,
) -> Ascent:
    """``groups`` [S] number separate races; ``lead`` is a value that earlier starts reached."""
    slot = slot or Checkpoint().slot()
    state = slot.load(starts.device) or _begin(starts)
    if "result" in state:
        return Ascent(**state["result"])
    del state["trail"][state["step"] :]
    while len(state["active"]["start"]):
        state = _advance(objective, state, rule, groups, lead)
        slot.keep(state)
        if tick is not None and len(state["active"]["start"]):
            tick(state["active"]["value"])
    values, points, converged = (state["ended"][key] for key in ("value", "point", "converged"))
    ascent = Ascent(values, points, converged, _trail_of(state["trail"], int(values.argmax())))
    slot.keep({"result": ascent._asdict()})
    return ascent


def _begin(starts: Tensor) -> State:
    lowest = starts.new_full((len(starts),), -math.inf)
    active = {
        "start": torch.arange(len(starts), device=starts.device),
        "point": starts,
        "value": lowest,
        "cycle_value": lowest,
        "gain": -lowest,
        "longest": torch.full_like(lowest, 4.0),
    }
    ended = {"value": lowest, "point": starts, "converged": lowest > 0}
    return {"step": 0, "active": active, "ended": ended, "trail": []}


def _advance(
    objective: Objective, state: State, rule: Rule, groups: Tensor | None, lead: float
) -> State:
    """Evaluate every active start once, and choose its next point. ``state`` is left as it was."""
    old, ended, phase = state["active"], state["ended"], state["step"] % 3
    point, steps_left = old["point"], rule.max_steps - state["step"]
    value, following, notes = objective.step(point, old["start"])
    value = value.nan_to_num(-math.inf, -math.inf, -math.inf)
    record = {"start": old["start"], "value": value, "point": point, **notes}
    new, done = dict(old), None

    if "length" in old:  # at a jump, or one step after it
        kept = record["kept"] = value >= old["value"]
        if phase == 2:
            value = old["value"]
        else:
            length, first, second = (new.pop(key) for key in ("length", "first", "second"))
            value, whole = value.maximum(old["value"]), kept[:, None, None]
            point, following = point.where(whole, first), following.where(whole, second)
            longer = old["longest"].maximum(4 * length)
            new["longest"] = longer.where(kept, (length / 2).clamp(min=2))
    new |= {"value": value, "point": following}

    if phase == 0:
        gain = value - old["cycle_value"]
        new |= {"origin": point, "cycle_value": value, "gain": gain}
        if rule.tolerance is not None:
            # The cycle before counts too, for a refused jump leaves a small gain anywhere.
            done = converged = gain.maximum(old["gain"] / 10) < rule.tolerance + 1e-14 * value.abs()
            if rule.patience is not None:
                hope = value + rule.patience * gain.maximum(old["gain"])
                done = done | (hope < _leaders(ended["value"], new, groups).clamp(min=lead))
    elif phase == 1:
        if rule.tolerance is not None:
            done = converged = (value - old["value"]).abs() < rule.tolerance / 1000
        if rule.accelerate and steps_left > 1:
            jump, length = _jump(objective, old["origin"], point, following, old["longest"])
            new |= {"point": jump, "first": point, "second": following, "length": length}

    if rule.record:
        if old["point"][0].numel() > MAX_RECORDED:
            record["point"] = old["point"][..., :1].clone()
        state["trail"].append(record)
    if phase == 0 or done is not None or steps_left == 0:
        if done is None:
            done = converged = torch.zeros_like(value, dtype=torch.bool)
        done = done | value.isinf() | (steps_left == 0)
        if done.any():
            leaving, staying = done.nonzero()[:, 0], (~done).nonzero()[:, 0]
            last = {"value": value, "point": point, "converged": converged}
            ended = {
                key: ended[key].index_copy(0, old["start"][leaving], last[key][leaving])
                for key in ended
            }
            new = {key: tensor[staying] for key, tensor in new.items()}
    return {"step": state["step"] + 1, "active": new, "ended": ended, "trail": state["trail"]}


def _leaders(ended: Tensor, active: dict[str, Tensor], groups: Tensor | None) -> Tensor:
    values = ended.index_copy(0, active["start"], active["value"])
    if groups is None:
        return values.max()
    best = torch.full_like(values, -math.inf).scatter_reduce(0, groups, values, "amax")
    return best[groups[active["start"]]]


def _jump(
    objective: Objective, origin: Tensor, first: Tensor, second: Tensor, longest: Tensor
) -> tuple[Tensor, Tensor]:
    lower, upper = objective.bounds
    change = first - origin
    bend = second - first - change
    # Probabilities have a natural unit. Other parameters are measured against their own size.
    unit = torch.where(upper == 1, 1.0, second.abs().amax(-2, keepdim=True) + 1e-100)
    ratio = (change / unit).square().sum((1, 2)) / (bend / unit).square().sum((1, 2))
    length = ratio.sqrt().nan_to_num(1.0).clamp(min=1).minimum(longest)
    reach = length[:, None, None]
    jump = origin + 2 * reach * change + reach**2 * bend
    # A parameter that lands on its bound could never leave it, so it goes most of the way.
    jump = jump.clamp(0.9 * lower + 0.1 * second, 0.9 * upper + 0.1 * second)
    return objective.project(jump), length


def _trail_of(records: list[dict[str, Tensor]], start: int) -> dict[str, Tensor]:
    """One start's records, in which a refused jump repeats the step before it."""
    steps: list[dict[str, Tensor]] = []
    members, place = None, 0
    for record in records:
        if record["start"] is not members:
            members = record["start"]
            if start not in (numbers := members.tolist()):
                break
            place = numbers.index(start)
        if "kept" in record and not record["kept"][place]:
            steps.append(steps[-1])
        else:
            steps.append({k: v[place] for k, v in record.items() if k not in ("start", "kept")})
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]} if steps else {}
