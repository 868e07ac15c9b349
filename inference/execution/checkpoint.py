"""The state of a run's loops on disk, so that a broken run can go on."""

import os
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mixzoo.data.errors import InputError
from mixzoo.data.scratch import staged

State = Any
"""A named tuple of tensors, numbers, lists, dicts and further named tuples."""
_TYPE = "named tuple"


class Checkpoint:
    """A run is the same sequence of loops every time, so each loop has a numbered slot.

    A resumed run goes through its steps again, and each loop goes on from what its slot holds.
    Without a path, nothing is kept.
    """

    def __init__(
        self,
        path: Path | None = None,
        identity: dict[str, str] | None = None,
        seconds: float = 0.0,
        states: list[State] | None = None,
    ) -> None:
        self.path, self.identity, self.seconds = path, identity, seconds
        self.states = states or []
        self._taken = 0
        self._due = time.monotonic() + seconds

    def slot(self) -> "Slot":
        self._taken += 1
        return Slot(self, self._taken - 1)

    def keep(self, index: int, state: State) -> None:
        if self.path is None:
            return
        self.states[index : index + 1] = [state]
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        if self.path is None or not self.states:
            return
        began = time.monotonic()
        with staged(self.path) as draft, draft.open("wb") as file:
            torch.save({"identity": self.identity, "states": _plain(self.states)}, file)
            file.flush()
            os.fsync(file.fileno())
        # However large the state, writing it takes at most a tenth of the run.
        now = time.monotonic()
        self._due = now + max(self.seconds, 10 * (now - began))


@dataclass(frozen=True)
class Slot:
    checkpoint: Checkpoint
    index: int

    def load(self, device: torch.device, *types: type) -> State | None:
        """What was kept here in an earlier run, rebuilt from these types of named tuple."""
        states = self.checkpoint.states
        if self.index >= len(states):
            return None
        return _rebuilt(states[self.index], device, {own.__name__: own for own in types})

    def keep(self, state: State) -> None:
        """``state`` must not change afterwards, but that its lists may grow."""
        self.checkpoint.keep(self.index, state)


def _plain(value: Any) -> Any:
    """Without classes, for loading a checkpoint must run no code."""
    if hasattr(value, "_asdict"):
        return {_TYPE: type(value).__name__} | _plain(value._asdict())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _rebuilt(value: Any, device: torch.device, types: dict[str, type]) -> Any:
    if isinstance(value, dict):
        fields = {key: _rebuilt(item, device, types) for key, item in value.items() if key != _TYPE}
        return types[value[_TYPE]](**fields) if _TYPE in value else fields
    if isinstance(value, list):
        return [_rebuilt(item, device, types) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value


def _load(path: Path) -> tuple[dict[str, str], list[State]] | None:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        return dict(content["identity"]), list(content["states"])
    except Exception:  # the unpickler raises whatever the damage leads it to
        return None


def is_checkpoint(path: Path) -> bool:
    return path.is_file() and zipfile.is_zipfile(path) and _load(path) is not None


def read_states(path: Path, identity: dict[str, str]) -> list[State]:
    """The states in a checkpoint, if it is of this very run."""
    if (content := _load(path)) is None:
        raise InputError(f"{path} is damaged; delete it and start again")
    saved, states = content
    if changed := [key for key in identity if saved.get(key) != identity[key]]:
        raise InputError(
            f"can't resume from {path}, because {', '.join(changed)} changed; "
            "undo that, or start again with --overwrite"
        )
    return states
