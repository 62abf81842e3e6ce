"""Keeping BLAS on one thread while our own threads share out the work.

Its threads spin while they wait for each other. On a busy machine, that made the many small
products of a certificate several times slower.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_controller = functools.cache(threadpoolctl.ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), 0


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
