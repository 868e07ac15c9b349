"""The processes that torchrun starts. They share rows, and exchange only sums."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.data.table import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    def share(self, table: Table, rank: int | None = None) -> Table:
        rank = self.rank if rank is None else rank
        return table[len(table) * rank // self.count : len(table) * (rank + 1) // self.count]

    def add_up(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Each tensor summed over the workers, in one exchange."""
        if self.count == 1:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return tuple(part.view(t.shape) for part, t in zip(parts, tensors, strict=True))

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def agree(self, identity: dict[str, str]) -> None:
        """Machines with different files would add up sums that mean nothing."""
        for rank, other in enumerate(self.gather(identity)):
            if changed := [key for key in identity if other.get(key) != identity[key]]:
                raise InputError(f"workers {self.rank} and {rank} differ in {', '.join(changed)}")


ALONE = Workers()


@contextmanager
def join_workers(device: str) -> Iterator[Workers]:
    """Join the other processes, if torchrun started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    cuda = device != "cpu" and torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Small data stays on the CPU even beside a GPU, so gloo is always there.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
    yield Workers(distributed.get_rank(), distributed.get_world_size())
    # Not on failure: a failed worker must exit with its error before the others lose contact.
    distributed.destroy_process_group()
