"""How long work reports its progress, and a display for it on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from jaxbound.runtime.text import plain

Progress = Callable[[str, int, int], None]  # a label, the work done, and all of it

_LOG_SECONDS = 5.0


def silent(label: str, done: int, total: int) -> None:
    """The progress meter that shows nothing."""


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


@contextlib.contextmanager
def progress_display(quiet: bool = False) -> Iterator[Progress | None]:
    """Yield a meter to pass as ``progress=``, or ``None`` if ``quiet``."""
    if quiet:
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    console, in_log = Console(stderr=True), not sys.stderr.isatty()
    with bars.Progress(*columns, console=console, redirect_stdout=False, disable=in_log) as display:
        running: dict[str, bars.Task] = {}

        def report(label: str, done: int, total: int) -> None:
            if label not in running or (done < total and running[label].finished):
                display.add_task(label, total=total, logged=0.0)
                running[label] = display.tasks[-1]
            task = running[label]
            finished_before = task.finished
            display.update(task.id, completed=done)
            elapsed = task.elapsed or 0.0
            # A log cannot be redrawn, so it gets a line now and then.
            if in_log and task.finished and not finished_before:
                note(f"{label}: done in {elapsed:.1f} s")
            elif in_log and 0 < done < total and elapsed >= task.fields["logged"] + _LOG_SECONDS:
                note(f"{label}: {done / total:.0%}, {elapsed * (total / done - 1):.0f} s remaining")
                display.update(task.id, logged=elapsed)

        yield report
