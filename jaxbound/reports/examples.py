"""A few samples to show with a finding, none of which equals or nearly copies a real row."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from jaxbound.reports.checks.repeats import NearRows
from jaxbound.reports.rare_values import public
from jaxbound.tables.typed import Subset

Name = TypeVar("Name")

SHOWN = 3
_CONSIDERED, _MOST_CELLS, _LONGEST = 12, 8, 60
_REAL_VALUES_AT_ONCE = 2**22


def safe_to_show(
    offered: Mapping[Name, np.ndarray], samples: Subset, real: Sequence[Subset]
) -> dict[Name, np.ndarray]:
    """Choose a few of each group of samples, by their positions as given.

    The real rows are searched in parts, which errs on the safe side: the row that a sample copies
    has fewer rivals within its own part.
    """
    offered = {name: positions[:_CONSIDERED] for name, positions in offered.items()}
    positions, copies = np.concatenate([[], *offered.values()]), np.zeros(0, int)
    asked = samples.take(np.flatnonzero(np.isin(samples.origin, positions)))
    for rows in real if len(asked) else ():
        parts = 1 + len(rows) * len(rows.columns) // _REAL_VALUES_AT_ONCE
        for part in np.array_split(np.arange(len(rows)), parts):
            search = NearRows(rows.take(part), range(len(rows.columns)))
            copies = np.append(copies, search.tally(asked).hits)
    return {name: np.setdiff1d(own, copies)[:SHOWN] for name, own in offered.items()}


def example(
    samples: Subset,
    position: int,
    names: Sequence[str],
    reveal: bool = False,
    disguise: Callable[[str], str] | None = None,
) -> str:
    """Spell some columns of the sample at this position. Only ``reveal`` shows what is private."""
    row, cells = samples.take(np.flatnonzero(samples.origin == position)[:1]), []
    for name in names[:_MOST_CELLS]:
        if name not in row.set_aside:
            column = row.column(name)
            value = column.show(column.values[0])
            cells.append(f"{name} = {_shortened(value if reveal else public(value))}")
        elif reveal or not row.text(name)[0]:
            cells.append(f"{name} = {_shortened(row.text(name)[0] or 'missing')}")
        elif disguise is None:
            cells.append(f"{name} withheld")
        else:
            cells.append(f"{name} like {_shortened(disguise(row.text(name)[0]))!r}")
    cells += ["…"] * bool(names[_MOST_CELLS:])
    return f"sample {position}: {', '.join(cells)}" if cells else f"sample {position}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
