"""The device that a fit runs on, and the wall between a fit and its caller's global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import pyro
import torch

from mixzoo.data.errors import InputError
from mixzoo.inference import thresholds

CPU = torch.device("cpu")
_PYRO_LOCK = threading.RLock()


def choose_device(name: str, n_cells: float = float("inf")) -> torch.device:
    if name == "auto":
        name = "cuda" if n_cells > thresholds.SMALL_FOR_GPU and torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return CPU
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"device {name!r} is not supported; use auto, cpu, cuda or cuda:N")
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(index or 0) >= found:
        raise InputError(
            f"device {name!r} was asked for, but PyTorch finds {found or 'no'} CUDA "
            f"device{'s' * (found > 1)}; use device auto or cpu"
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def if_present(name: str) -> torch.device:
    """That device or else the CPU, for a fitted model may have moved to another machine."""
    try:
        return choose_device(name)
    except InputError:
        return CPU


class Stream(IntEnum):
    """Each purpose has its own random numbers, so that one fit doesn't depend on another."""

    PILOT, STARTS, MINIBATCHES, BOOTSTRAP, FOLDS, FOLD_STARTS, GROWTH, CHAINS, SHAPES = range(9)


def random_stream(seed: int, stream: Stream, *numbers: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *numbers])


def reseed(seed: int, device: torch.device) -> None:
    """Seed only the generator that ``device`` draws from."""
    cuda = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if cuda else torch.default_generator
    generator.manual_seed(seed)


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """For many tiny operations. On a busy machine, threads that wait for each other take ages."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, count))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def isolated(seed: int = 0, device: torch.device = CPU) -> Iterator[None]:
    """Run Pyro with its own parameters, handlers and random state, and without validation.

    All of these are global to the process, so threads take turns.
    """
    devices = [device] if device.type == "cuda" else []
    with _PYRO_LOCK, pyro.get_param_store().scope(), torch.random.fork_rng(devices):
        # Pyro's switch also sets torch's own, which has no public way to be read.
        validating = torch.distributions.Distribution._validate_args
        reseed(seed, device)
        try:
            with (
                pyro.poutine.block(),
                pyro.validation_enabled(False),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                yield
        finally:
            torch.distributions.Distribution.set_default_validate_args(validating)
