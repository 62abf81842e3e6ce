"""The command as a process of its own: how it starts, how it ends, and signals.

Python turns Ctrl-C into an exception only between bytecodes of the main thread. A long native call
delays it, a callback swallows it, and an extension that is being imported may crash on it. So a
second thread watches too, and the process ends without waiting for any other thread.
SIGTERM and SIGHUP are treated as Ctrl-C.
"""

import atexit
import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from types import FrameType
from typing import NoReturn

from jaxbound.cli import INTERRUPTED, INTERRUPTED_MESSAGE

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_GRACE = 0.7  # seconds that a command gets to unwind by itself
_SHOW_CURSOR = "\x1b[?25h"  # progress bars hide it


class _Process:
    def __init__(self) -> None:
        self.interrupted = threading.Event()
        self.code: int | None = None
        self._signal: int = signal.SIGINT
        self._ending = threading.RLock()

    def watch_for_interrupts(self) -> None:
        self._signals, self._wakeup = socket.socketpair()  # written to at once, in C
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as for background jobs, or nohup
                signal.signal(number, self._on_signal)
        sys.unraisablehook = self._on_swallowed
        threading.Thread(target=self._watch, daemon=True).start()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        again, self._signal = self.interrupted.is_set(), number
        self.interrupted.set()
        callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        importing = any(name.startswith("<frozen importlib") for name in callers)
        if again or self.code is not None or importing:
            self.abort()
        raise KeyboardInterrupt

    def _on_swallowed(self, report: "sys.UnraisableHookArgs") -> None:
        if self.interrupted.is_set():
            self.abort()
        sys.__unraisablehook__(report)

    def _watch(self) -> None:
        while (number := self._signals.recv(1)[0]) not in _SIGNALS:
            pass
        self._signal = number
        time.sleep(_GRACE)
        self.abort()

    def abort(self) -> NoReturn:
        """End now. Writing to the descriptor takes no lock that another thread may hold."""
        with self._ending:
            try:
                if atomic := sys.modules.get("jaxbound.runtime.files"):
                    atomic.remove_unfinished()
                if self.code != INTERRUPTED:
                    cursor = f"\n{_SHOW_CURSOR}" if os.isatty(2) else ""
                    os.write(2, f"{cursor}{INTERRUPTED_MESSAGE}\n".encode())
            finally:
                os._exit(128 + self._signal)  # as a shell reports it

    def finish(self) -> None:
        """Skip the teardown of modules, which is slow, and deaf to our handler."""
        if self.code is not None:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(self.code)


def _cache_compilations() -> None:
    from jaxbound.runtime.files import cache_folder

    with contextlib.suppress(OSError, RuntimeError):  # without a cache it is only slower
        cache = cache_folder()
        cache.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def run() -> NoReturn:
    """Run the command line and end the process. From Python, call ``cli.main.main`` instead."""
    process = _Process()
    atexit.register(process.finish)  # the first in is the last to run
    try:
        process.watch_for_interrupts()
        from jaxbound.cli.main import main, prepare_process

        prepare_process()
        _cache_compilations()
        if "--quiet" in sys.argv:  # transformers draws bars of its own
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        process.code = main()
    finally:
        if process.interrupted.is_set():
            process.abort()
    raise SystemExit(process.code)
