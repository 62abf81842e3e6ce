"""How long work reports its progress, and a display for it on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from jaxbound.runtime.text import plain

Progress = Callable[[str, int, int], None]  # a label, the work done, and all of it

_SECONDS_BETWEEN_LINES = 5.0


def silent(label: str, done: int, total: int) -> None:
    """The progress meter that shows nothing."""


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


@contextlib.contextmanager
def progress_display(quiet: bool = False) -> Iterator[Progress | None]:
    """Yield a meter to pass as ``progress=``, or ``None`` if ``quiet``."""
    if quiet or not sys.stderr.isatty():
        yield None if quiet else _log_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:
        running: dict[str, bars.TaskID] = {}

        def report(label: str, done: int, total: int) -> None:
            if label not in running or (done < total and display.tasks[running[label]].finished):
                running[label] = display.add_task(label, total=total)
            display.update(running[label], completed=done)

        yield report


def _log_lines() -> Progress:
    current, started, shown, previous = "", 0.0, 0.0, 0

    def report(label: str, done: int, total: int) -> None:
        nonlocal current, started, shown, previous
        now = time.monotonic()
        if label != current or done < previous:
            current, started, shown, previous = label, now, now, -1
        if done == total and previous != total:
            note(f"{label}: done in {now - started:.1f} s")
        elif 0 < done < total and now - shown >= _SECONDS_BETWEEN_LINES:
            remaining = (now - started) * (total - done) / done
            note(f"{label}: {done / total:.0%}, {remaining:.0f} s remaining")
            shown = now
        previous = done

    return report
