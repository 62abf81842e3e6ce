"""Offending samples as text, with and without what a page that gets mailed must not show."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxbound.assess.report.checks.criterion import Criterion, Tally
from jaxbound.assess.report.checks.repeats import NearRows
from jaxbound.assess.report.checks.result import Check
from jaxbound.assess.report.checks.typed_rows import TypedRows

_SHOWN, _MOST_CELLS, _LONGEST = 3, 8, 60
_REAL_VALUES_AT_ONCE = 2**22


def near_real_rows(samples: TypedRows, real: Sequence[TypedRows]) -> np.ndarray:
    """Return the positions, as given, of the samples that equal or nearly copy any real row.

    The real rows are searched in parts, which errs on the safe side: the row that a sample copies
    has fewer rivals within its own part.
    """
    found = [np.zeros(0, int)]
    for rows in real if len(samples) else ():
        width = len(rows.columns) or np.size(rows.subset.rows[0])
        for part in np.array_split(
            np.arange(len(rows)), 1 + len(rows) * width // _REAL_VALUES_AT_ONCE
        ):
            search = NearRows(rows.take(part), range(len(rows.columns)))
            found.append(search.tally(samples).hits)
    return np.unique(np.concatenate(found))


def with_examples(
    check: Check, criterion: Criterion, tally: Tally, samples: TypedRows, safe: np.ndarray
) -> Check:
    """Add a check's examples. Only the samples at the positions ``safe`` may be mailed."""
    revealed = [_example(samples, criterion, at, True) for at in check.rows[:_SHOWN]]
    if tally.originals is not None:
        originals = zip(revealed, tally.originals, strict=False)
        revealed = [f"{text} (repeats the real one at {row})" for text, row in originals]
    if check.kind == "repeat":
        mailed = [f"sample {at}" for at in check.rows[:_SHOWN]]
    else:
        shown = np.intersect1d(check.rows, safe)[:_SHOWN]
        mailed = [_example(samples, criterion, at, False) for at in shown]
    return dataclasses.replace(check, examples=tuple(mailed), revealed_examples=tuple(revealed))


def _example(samples: TypedRows, criterion: Criterion, position: int, reveal: bool) -> str:
    row = samples.take(np.flatnonzero(samples.subset.origin == position)[:1])
    cells = [_cell(row, name, criterion, reveal) for name in criterion.columns[:_MOST_CELLS]]
    if criterion.columns[_MOST_CELLS:]:
        cells.append("…")
    return f"sample {position}: {', '.join(cells)}" if cells else f"sample {position}"


def _cell(row: TypedRows, name: str, criterion: Criterion, reveal: bool) -> str:
    if name not in row.set_aside:
        i = [column.name for column in row.columns].index(name)
        return f"{name} = {_shortened(row.columns[i].show(row.values(i)[0]))}"
    text = row.text(name)[0]
    if reveal or not text:
        return f"{name} = {_shortened(text or 'missing')}"
    if criterion.disguise is None:
        return f"{name} withheld"
    return f"{name} like {_shortened(criterion.disguise(text))!r}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
