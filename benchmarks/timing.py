"""Timing several contestants fairly, and the record of what was measured."""

import contextlib
import dataclasses
import importlib.util
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import psutil

OURS = "jaxbound"
Contestants = dict[str, Callable[[], Any]]


@dataclasses.dataclass
class Timing:
    first_call: float  # compilation and one run
    runs: list[float]
    peak_bytes: int  # resident in the process, which also holds the other contestants
    answer: Any

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    def row(self) -> dict[str, Any]:
        return {
            "median s": self.seconds,
            "range s": [min(self.runs), max(self.runs)],
            "compile s": max(self.first_call - self.seconds, 0.0),
            "peak GB": self.peak_bytes / 1e9,
        }


@dataclasses.dataclass
class Report:
    """One table, the ratios drawn from it, and whether the contestants' answers agree."""

    title: str
    rows: dict[str, dict[str, Any]]
    ratios: dict[str, float] = dataclasses.field(default_factory=dict)
    agree: bool = True


@dataclasses.dataclass(frozen=True)
class Effort:
    repeats: int
    shrink: int  # every size is divided by this


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


class SkippedError(Exception):
    """The rest of a section cannot run on this machine."""


def child_python(*arguments: str, **options: Any) -> str:
    """Run Python in a process of its own, and return what it printed."""
    if jax.default_backend() == "tpu":
        raise SkippedError("it needs a second process, and a TPU serves one at a time")
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@contextlib.contextmanager
def _watch_memory(timing: Timing) -> Iterator[None]:
    process, finished = psutil.Process(), threading.Event()

    def watch() -> None:
        while True:
            timing.peak_bytes = max(timing.peak_bytes, process.memory_info().rss)
            if finished.wait(0.02):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.2)  # the last contestant's threads spin for a while before they sleep
    start = time.perf_counter()
    answer = jax.block_until_ready(work())
    return time.perf_counter() - start, answer


def race(contestants: Contestants, repeats: int) -> dict[str, Timing]:
    """Contestants take turns, so that a slow spell of the machine falls on all of them."""
    timings = {name: Timing(0.0, [], 0, None) for name in contestants}
    for name, work in contestants.items():
        print(f"  {name}", file=sys.stderr, flush=True)
        with _watch_memory(timings[name]):
            timings[name].first_call, timings[name].answer = _timed(work)
    for _ in range(repeats):
        for name, work in contestants.items():
            timings[name].runs.append(_timed(work)[0])
    return timings


def lead(timings: dict[str, Timing], *prefixes: str, ours: str = OURS) -> dict[str, float]:
    """How many times as fast we are as the fastest peer with one of these names, if any ran."""
    peers = [timing.seconds for name, timing in timings.items() if name.startswith(prefixes)]
    label = f"{ours} against {' or '.join(prefixes)}"
    return {label: min(peers) / timings[ours].seconds} if peers else {}
