"""Work on the host: passes over rows in little memory, and threads.

The threads of BLAS and OpenMP spin while they wait for each other. On a busy machine, that makes
many small products or trees several times slower than on one thread.
"""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import threadpoolctl

_VALUES_A_CHUNK = 2**20

Item = TypeVar("Item")
Output = TypeVar("Output")

_controller = functools.cache(threadpoolctl.ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), 0


def chunks(rows: int, values_a_row: int) -> Iterator[slice]:
    """Slices of rows that are small enough for temporary arrays not to matter."""
    step = max(1, _VALUES_A_CHUNK // values_a_row)
    return (slice(start, start + step) for start in range(0, rows, step))


def lengths(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", differences, differences))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(
    function: Callable[[Item], Output], items: Iterable[Item], threads: int
) -> Iterator[Output]:
    """``map`` on threads. Few items are in flight, so memory is flat and Ctrl-C is prompt."""
    if threads == 1:
        yield from map(function, items)
        return
    pending: collections.deque[Future[Output]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def serial_openmp() -> contextlib.AbstractContextManager[object]:
    """Limit the calling thread's OpenMP loops to one thread, in the libraries now loaded."""
    return threadpoolctl.threadpool_limits(1, "openmp")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Limit the process's BLAS to one thread, until the last of our threads has left."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
