"""The loop that repeats an algorithm's step for a batch of starts, until each has converged.

SQUAREM (Varadhan and Roland, 2008) speeds it up. In each cycle of three steps, it takes a plain
step, jumps along the path of that step and the next, and takes one more plain step. It keeps the
result only if it gained. Now and then a ``leap``, if there is one, takes the jump's place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.base import Algorithm, Leap
from mixzoo.inference.execution.checkpoint import Checkpoint, Slot
from mixzoo.models.part import FLOOR
from mixzoo.models.spaces import Parameters, Space

MOVE = "move"  # in a history, how far a plain step would move each recorded number


@dataclass(frozen=True)
class Stopping:
    """A start has converged when a cycle gains less than ``tolerance``; None never stops.

    With ``patience``, a start also leaves when that many more such gains could not catch the
    leader of its group. A jump raises a growing probability to at least ``lift``: from near 0,
    plain steps take long to bring one back.
    """

    tolerance: float | None
    max_steps: int
    accelerate: bool = True
    patience: float | None = None
    record: bool = True
    lift: float = 0.0
    record_moves: bool = False


class Ascent(NamedTuple):
    """Where S starts ended, and how the best of them got there."""

    objectives: Tensor  # [S]; -inf for a start that failed
    states: Parameters
    converged: Tensor  # [S]
    history: dict[str, Tensor]  # "objective" and the diagnostics, each [steps + 1]
    path: Parameters  # the state at ``path_steps``; of a huge model, only its first parameters
    path_steps: list[int] | None = None  # None for every step


# The steps of a cycle are taken at its origin, one plain step on, and where the jump lands.
_AT_ORIGIN, _BEFORE_JUMP, _AT_JUMP = range(3)


class _Climbers(NamedTuple):
    """The starts that are left. Each field is [S], or [S, P] for a state."""

    start: Tensor
    state: Tensor  # where the next step is taken
    objective: Tensor
    origin: Tensor  # the state at the beginning of this cycle,
    origin_objective: Tensor  # its objective,
    gain: Tensor  # and the gain of the cycle before
    longest: Tensor  # jump that is allowed
    # During a jump: its length, and the two plain states to go back to.
    length: Tensor | None = None
    first: Tensor | None = None
    second: Tensor | None = None


class _Finished(NamedTuple):
    """Every start, as it was when it left."""

    objective: Tensor
    state: Tensor
    converged: Tensor


class _Record(NamedTuple):
    start: Tensor
    state: Tensor
    history: dict[str, Tensor]
    kept: Tensor | None  # during a jump, whether it gained


class _Loop(NamedTuple):
    step: int
    climbers: _Climbers
    finished: _Finished
    records: list[_Record]  # one for each step so far; this list alone is changed in place


def ascend(
    algorithm: Algorithm,
    states: Parameters,
    stopping: Stopping,
    *,
    groups: Tensor | None = None,
    lead: float = -math.inf,
    slot: Slot | None = None,
    tick: Callable[[Tensor], object] | None = None,
    leap: Leap | None = None,
    gain: float | None = None,
) -> Ascent:
    """``groups`` [S] number separate races; ``lead`` is the best objective of earlier starts.

    With the ``gain`` of its last cycle, an earlier ascent goes on from where it ended.
    """
    slot, space = slot or Checkpoint().slot(), algorithm.space
    loop = slot.load(space.device, Ascent, _Loop, _Climbers, _Finished, _Record)
    if isinstance(loop, Ascent):
        return loop
    loop = loop or _begin(space.flatten(states), gain)
    del loop.records[loop.step :]
    recorded = space.first(thresholds.MOST_RECORDED)
    n_recorded = sum(recorded.sizes)
    while loop.climbers.start.numel():
        loop = _advance(algorithm, loop, stopping, groups, lead, n_recorded, leap)
        slot.keep(loop)
        if tick is not None and loop.climbers.start.numel():
            tick(loop.climbers.objective)
    objectives, ends, converged = loop.finished
    history, path = _history_of(loop.records, int(objectives.argmax()), recorded)
    ascent = Ascent(objectives, space.unflatten(ends), converged, history, path)
    slot.keep(ascent)
    return ascent


def _begin(states: Tensor, gain: float | None) -> _Loop:
    lowest = states.new_full((len(states),), -math.inf)
    numbers = torch.arange(len(states), device=states.device)
    longest = torch.full_like(lowest, thresholds.FIRST_JUMP)
    gains = torch.full_like(lowest, math.inf if gain is None else gain)
    climbers = _Climbers(numbers, states, lowest, states, lowest, gains, longest)
    return _Loop(0, climbers, _Finished(lowest, states, lowest > 0), [])


def _advance(
    algorithm: Algorithm,
    loop: _Loop,
    stopping: Stopping,
    groups: Tensor | None,
    lead: float,
    n_recorded: int,
    leap: Leap | None,
) -> _Loop:
    """Take one step of every climber, and choose where its next one is taken."""
    old, finished, space = loop.climbers, loop.finished, algorithm.space
    phase, steps_left, tolerance = loop.step % 3, stopping.max_steps - loop.step, stopping.tolerance
    step = algorithm.step(space.unflatten(old.state), old.start)
    objective = step.objective.nan_to_num(-math.inf, -math.inf, -math.inf)
    state, following = old.state, space.flatten(step.following)
    kept = None if old.length is None else objective >= old.objective
    if stopping.record:
        own = state if n_recorded == state.shape[1] else state[:, :n_recorded].clone()
        history = {"objective": objective, **step.diagnostics}
        if stopping.record_moves:
            history[MOVE] = following[:, :n_recorded] - own
        loop.records.append(_Record(old.start, own, history, kept))

    new, converged, leaving = old, None, None
    if kept is not None and phase == _AT_JUMP:  # which is judged after one more step
        objective = old.objective
    elif kept is not None:  # go on from the jump, or go back to the plain steps
        assert old.length is not None and old.first is not None and old.second is not None
        objective = objective.maximum(old.objective)
        state = state.where(kept[:, None], old.first)
        following = following.where(kept[:, None], old.second)
        longer = old.longest.maximum(thresholds.JUMP_GROWTH * old.length)
        longest = longer.where(kept, (old.length / 2).clamp(min=thresholds.SHORTEST_JUMP))
        new = new._replace(longest=longest, length=None, first=None, second=None)
    new = new._replace(objective=objective, state=following)

    if not loop.step:
        new = new._replace(origin_objective=objective)
    elif phase == _AT_ORIGIN:
        gain = objective - old.origin_objective
        new = new._replace(origin=state, origin_objective=objective, gain=gain)
        if tolerance is not None:
            least = tolerance + thresholds.ROUNDING * objective.abs()
            # The cycle before counts too, for a refused jump leaves a small gain anywhere.
            leaving = converged = gain.maximum(old.gain * thresholds.EARLIER_GAIN) < least
            if stopping.patience is not None:
                hope = objective + stopping.patience * gain.maximum(old.gain)
                leaders = _leaders(finished.objective, new, groups).clamp(min=lead)
                leaving = leaving | (hope < leaders)
    elif phase == _BEFORE_JUMP:
        if tolerance is not None:
            leaving = converged = (objective - old.objective).abs() < tolerance * thresholds.STILL
        if stopping.accelerate and steps_left > 1:
            if leap and tolerance is not None and leap.is_due(loop.step // 3, len(objective)):
                jump, length = leap(following, tolerance), torch.ones_like(objective)
            else:
                jump, length = _jump(
                    algorithm, old.origin, state, following, old.longest, stopping.lift
                )
            new = new._replace(state=jump, length=length, first=state, second=following)

    if phase == _AT_ORIGIN or leaving is not None or steps_left == 0:
        if leaving is None or converged is None:
            leaving = converged = torch.zeros_like(objective, dtype=torch.bool)
        leaving = leaving | (objective <= (-math.inf if steps_left else math.inf))
        if leaving.any():
            new, finished = _leave(new, finished, _Finished(objective, state, converged), leaving)
    return _Loop(loop.step + 1, new, finished, loop.records)


def _leave(
    climbers: _Climbers, finished: _Finished, now: _Finished, leaving: Tensor
) -> tuple[_Climbers, _Finished]:
    gone, staying = leaving.nonzero()[:, 0], (~leaving).nonzero()[:, 0]
    pairs, starts = zip(finished, now, strict=True), climbers.start.index_select(0, gone)
    finished = _Finished._make(
        all_.index_copy(0, starts, own.index_select(0, gone)) for all_, own in pairs
    )
    return _Climbers._make(
        None if own is None else own.index_select(0, staying) for own in climbers
    ), finished


def _leaders(finished: Tensor, climbers: _Climbers, groups: Tensor | None) -> Tensor:
    objectives = finished.index_copy(0, climbers.start, climbers.objective)
    if groups is None:
        return objectives.max()
    best = torch.full_like(objectives, -math.inf).scatter_reduce(0, groups, objectives, "amax")
    return best[groups[climbers.start]]


def _jump(
    algorithm: Algorithm,
    origin: Tensor,
    first: Tensor,
    second: Tensor,
    longest: Tensor,
    lift: float,
) -> tuple[Tensor, Tensor]:
    """Where the path through three states [S, P] leads, and how many plain steps away that is."""
    space, change = algorithm.space, first - origin
    bend = (second - first).sub_(change)
    of_change, of_bend = vector_norm(space.in_units(torch.stack([change, bend]), second), dim=-1)
    length = (of_change / of_bend).nan_to_num_(1.0).clamp_(min=1).minimum(longest)
    reach = length[:, None]
    jump = origin.addcmul(reach, (2 * change).addcmul_(reach, bend))
    (lower, upper), most = space.bounds, thresholds.MOST_OF_THE_WAY
    jump = space.short_of_bounds(jump, second, most)
    if lift:
        growth = thresholds.LIFTED_GROWTH
        grows = (second > growth * first) & (first > growth * origin) & (origin > FLOOR)
        grows &= (lower == 0) & (upper == 1)
        jump = jump.where(~grows, jump.clamp(min=lift))
    landed, before = space.unflatten(jump), space.unflatten(second)
    for name in space.covariances:
        narrowed = torch.linalg.cholesky_ex(landed[name] - (1 - most) * before[name]).info.bool()
        landed[name] = before[name].where(narrowed[..., None, None], landed[name])
    return space.flatten(algorithm.project(landed)), length


def joined(earlier: Parameters, later: Parameters) -> dict[str, Tensor]:
    """Two histories or paths, of which the later begins where the earlier ends."""
    return {key: torch.cat([earlier[key][:-1], later[key]]) for key in later}


def _history_of(
    records: list[_Record], start: int, recorded: Space
) -> tuple[dict[str, Tensor], Parameters]:
    """One start's history and path, in which a refused jump repeats the step before it."""
    steps: list[tuple[_Record, int]] = []
    members, place = None, 0
    for record in records:
        if record.start is not members:
            members = record.start
            if start not in (numbers := members.tolist()):
                break
            place = numbers.index(start)
        steps.append((record, place) if record.kept is None or record.kept[place] else steps[-1])
    if not steps:
        return {}, {}
    history = {
        key: torch.stack([record.history[key][place] for record, place in steps])
        for key in records[0].history
    }
    return history, recorded.unflatten(torch.stack([record.state[at] for record, at in steps]))
