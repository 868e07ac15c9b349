"""The processes that torchrun starts. They share out the rows, and add up their sums.

A GPU adds in no fixed order, so workers' results differ in their last digits even from the same
sums. A worker that took one step more than the others would wait for them for ever. So whatever
steers a loop is either a sum that all have, or the first worker's.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from mixzoo.data.errors import InputError, counted
from mixzoo.data.table import Table
from mixzoo.data.team import Team


class Workers(Team):
    def share(self, table: Table, rank: int | None = None) -> Table:
        rank = self.rank if rank is None else rank
        return table[len(table) * rank // self.count : len(table) * (rank + 1) // self.count]

    def add_up(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Each tensor summed over the workers, in one exchange."""
        if self.count == 1:
            return tensors
        return _exchanged(tensors, distributed.all_reduce)

    def agreed(self, named: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The first worker's doubles, in one exchange. All must hold the same shapes."""
        if self.count == 1:
            return named
        first = _exchanged(list(named.values()), partial(distributed.broadcast, src=0))
        return dict(zip(named, first, strict=True))

    def gather[T](self, value: T, for_all: bool = True) -> list[T]:
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count * (for_all or self.rank == 0)
        if for_all:
            distributed.all_gather_object(values, value)
        else:
            distributed.gather_object(value, values or None, dst=0)
        return values

    def check_alike(self, identity: dict[str, str]) -> None:
        """Machines with different files would add up sums that mean nothing."""
        for rank, other in enumerate(self.gather(identity)):
            if changed := [key for key in identity if other.get(key) != identity[key]]:
                raise InputError(f"workers {self.rank} and {rank} differ in {', '.join(changed)}")


ALONE = Workers()


def _exchanged(tensors: Sequence[Tensor], exchange: Callable[[Tensor], Any]) -> tuple[Tensor, ...]:
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    exchange(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    return tuple(part.view(t.shape) for part, t in zip(parts, tensors, strict=True))


def _own_gpu(device: str) -> int:
    """NCCL needs one for each worker."""
    n_workers, n_gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    named = device.partition(":")[2]
    if n_workers > n_gpus:
        raise InputError(
            f"{n_workers} workers were started on a machine with {counted(n_gpus, 'GPU')}; "
            "start one for each GPU, or use device cpu"
        )
    if named and n_workers > 1:
        raise InputError(
            f"device {device} would put all {n_workers} workers on one GPU; use device cuda, which "
            "gives each its own"
        )
    return int(named or os.environ["LOCAL_RANK"])


@contextmanager
def join_workers(device: str) -> Iterator[Workers]:
    """Join the other processes, if torchrun started any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    cuda = device != "cpu" and torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(_own_gpu(device))
    # Small data stays on the CPU even beside a GPU, so gloo is always there.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
    yield Workers(distributed.get_rank(), distributed.get_world_size())
    # Not on failure: a failed worker must exit with its error before the others lose contact.
    distributed.destroy_process_group()
