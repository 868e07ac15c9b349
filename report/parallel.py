"""Work that holds Python's lock, such as drawing, spread over the cores by forking."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

import torch

_MOST_PROCESSES = 6
_jobs: Sequence[Callable[[], Any]] = ()  # in a forked process, which inherits and doesn't copy them


def in_parallel[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result. Anything else that a job changes in memory may be lost.

    A new interpreter would take longer to start than the jobs take, and only Linux forks safely.
    Beside a GPU, neither CUDA nor autograd survives a fork. So there the jobs take turns, as they
    do if a process can't be started or is killed.
    """
    can_fork = sys.platform == "linux" and not torch.accelerator.is_available()
    if can_fork and (count := min(torch.get_num_threads(), len(jobs), _MOST_PROCESSES)) > 1:
        with suppress(BrokenProcessPool, NotImplementedError, OSError):
            return _forked(jobs, count)
    return [job() for job in jobs]


def _forked[T](jobs: Sequence[Callable[[], T]], count: int) -> list[T]:
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(count, context, _take_over, (jobs,)) as pool:
        try:
            return list(pool.map(_run, range(len(jobs))))
        except BaseException:
            pool.kill_workers()
            raise


def _take_over(jobs: Sequence[Callable[[], Any]]) -> None:
    global _jobs
    _jobs = jobs
    torch.set_num_threads(1)  # the parent's pool of threads is not in this process
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent says what happened
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or a killed run would leave this process waiting for work."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(index: int) -> Any:
    return _jobs[index]()
