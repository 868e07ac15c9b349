"""Work that holds Python's lock, such as drawing, spread over the cores by forking."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

_MOST_PROCESSES = 6
_jobs: Sequence[Callable[[], Any]] = ()  # in a forked process, which inherits and doesn't copy them


def in_parallel[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result. Anything else that a job changes in memory may be lost.

    A new interpreter would take longer to start than the jobs take, and only Linux forks safely.
    CUDA doesn't survive a fork. So elsewhere, and after a fit on a GPU, the jobs take turns.
    """
    can_fork = sys.platform == "linux" and not torch.cuda.is_initialized()
    if not can_fork or (count := min(torch.get_num_threads(), len(jobs), _MOST_PROCESSES)) < 2:
        return [job() for job in jobs]
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(count, context, _take_over, (jobs,))
    try:
        return list(pool.map(_run, range(len(jobs))))
    finally:
        pool.shutdown(cancel_futures=True)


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
