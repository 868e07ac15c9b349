"""How much of a device's memory the rows may take, and what to do when a GPU has less."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from mixzoo.data.patterns import MEMORY
from mixzoo.models.kernel import row_bytes

# By device, the most at a time: on a CPU the scores stay in cache, and on a GPU they fill the card.
_ROWS = {"cpu": 1 << 16, "cuda": 1 << 22}
_CELLS = {"cpu": 1 << 24, "cuda": 1 << 28}
_SCORES = {"cpu": 1 << 20, "cuda": 1 << 28}
_WORKING_SHARE = 4  # one chunk, with all that is computed from it, takes a quarter of the budget
_BYTES_PER_SCORE = 128  # a step of Pyro's holds about sixteen arrays [K, N] of doubles
_BYTES_PER_KERNEL_SCORE = 32  # and an E-step at most four
_LEAST_BYTES = 1 << 20


def chunk_rows(row_width: int, n_components: int, device: torch.device) -> int:
    """The most that are quick. All workers get the same number, whatever their memory."""
    return max(1, min(_ROWS[device.type], _CELLS[device.type] // max(row_width, 4 * n_components)))


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    """For a command, in place of PyTorch's traceback."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "the GPU is out of memory; stop the other programs on it, or use --device cpu"
        ) from error


@dataclass
class Budget:
    """The bytes that rows, and the work on them, may take on a device."""

    device: torch.device
    n_bytes: int

    @classmethod
    def of(cls, device: torch.device, most: int | None = None) -> "Budget":
        """Without a limit, a GPU gives all that is free on it."""
        if device.type == "cpu":
            return cls(device, most or MEMORY)
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused
        return cls(device, min(free, most or free))

    @property
    def for_keeping(self) -> int:
        """What encoded rows may hold between steps."""
        return self.n_bytes // 2

    @property
    def n_scores(self) -> int:
        """That an E-step computes at a time."""
        most = _SCORES[self.device.type]
        fitting = self.n_bytes // (_WORKING_SHARE * _BYTES_PER_KERNEL_SCORE)
        return most if self.device.type == "cpu" else min(most, fitting)

    def n_rows(self, wanted: int, feature_bytes: int, n_components: int) -> int:
        """As many of the ``wanted`` rows as fit at a time. A CPU's chunks are small anyway."""
        if self.device.type == "cpu":
            return wanted
        of_row = feature_bytes + _BYTES_PER_SCORE * n_components
        return max(1, min(wanted, self.n_bytes // (_WORKING_SHARE * of_row)))

    def attempt[T](self, work: Callable[[], T], release: Callable[[], None] = lambda: None) -> T:
        """Repeat ``work`` on half the budget each time that a GPU runs out of memory.

        Another program may have taken what was free. The work must not talk to other workers.
        """
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.device.type == "cpu" or self.n_bytes <= _LEAST_BYTES:
                    raise
            release()  # only now, for the error held on to the failed work's tensors
            self.n_bytes = max(_LEAST_BYTES, Budget.of(self.device, self.n_bytes // 2).n_bytes)


def chunk_steps(row_width: int, n_components: int, budget: Budget) -> int:
    """Of sequences. A chunk has many more steps than it would have rows, for its loop over time."""
    of_step = row_bytes(row_width, budget.device) + _BYTES_PER_SCORE * n_components
    return max(1, budget.n_bytes // (_WORKING_SHARE * of_step))
