"""The device that a fit runs on, and the wall between a fit and its caller's global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

from mixzoo.data.errors import InputError

CPU = torch.device("cpu")
SMALL_FOR_GPU = 100_000  # cells; launching kernels would take longer than the CPU does
_PYRO_LOCK = threading.RLock()


def choose_device(name: str, n_cells: float = float("inf")) -> torch.device:
    if name == "auto":
        name = "cuda" if n_cells > SMALL_FOR_GPU and torch.cuda.is_available() else "cpu"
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


def reseed(seed: int, device: torch.device) -> None:
    """Seed only the generator that ``device`` draws from."""
    cuda = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if cuda else torch.default_generator
    generator.manual_seed(seed)


@contextmanager
def isolated(seed: int = 0, device: torch.device = CPU) -> Iterator[None]:
    """Run Pyro with its own parameters, handlers and random state, and without validation.

    All of these are global to the process, so threads take turns.
    """
    stack = pyro.poutine.runtime._PYRO_STACK
    devices = [device] if device.type == "cuda" else []
    with _PYRO_LOCK, pyro.get_param_store().scope(), torch.random.fork_rng(devices):
        handlers, validating = stack[:], torch.distributions.Distribution._validate_args
        stack.clear()
        reseed(seed, device)
        try:
            with pyro.validation_enabled(False), torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            stack[:] = handlers
            torch.distributions.Distribution.set_default_validate_args(validating)
