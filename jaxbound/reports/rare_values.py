"""Columns that mark each value which few real rows have, and say what may be shown in its place."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxbound.tables.cells import TIMES
from jaxbound.tables.mixed import is_missing
from jaxbound.tables.sensitive import FEWEST, holders
from jaxbound.tables.typed import Column, Subset

RARE = "(rare)"
_TIME_UNITS = (86_400, 3600, 60, 1)


class PrivateText(str):
    """Text that Python objects hold, and that every output replaces by ``public``."""

    public: str


class PrivateInteger(int):
    """The same for a class's label."""

    public: str


def private(value: int | str, stand_in: str) -> Any:
    """Return an equal value that outputs show as ``stand_in``."""
    marked = PrivateText(value) if isinstance(value, str) else PrivateInteger(value)
    marked.public = stand_in
    return marked


def public(value: Any) -> Any:
    """Return what may be shown of a value."""
    return value.public if isinstance(value, PrivateText | PrivateInteger) else value


def exact(value: Any) -> Any:
    """Return a value with no stand-in, so that outputs show it as it is."""
    if isinstance(value, PrivateInteger):
        return int(value)
    return str(value) if isinstance(value, PrivateText) else value


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GuardedColumn(Column):
    """A column that spells its rare values as :class:`PrivateText`.

    Attributes:
        real, groups: the column's values in all the real rows, and their groups if they have any.
        complete: the training rows are among the real ones. If not, any other value may be a
            training row's, however many samples repeat it.
        identifies: it holds identifiers, so no value is shown.
    """

    real: np.ndarray
    groups: np.ndarray | None
    complete: bool
    identifies: bool

    def show(self, value: float) -> str:
        words = super().show(value)
        if not math.isfinite(value) or not (self.ordered or value >= 0) or not self.hides(value):
            return words
        if self.ordered and (near := self._rounded(value)) is not None:
            return private(words, f"~{Column.show(dataclasses.replace(self, levels=None), near)}")
        return private(words, RARE)

    def hides(self, value: float) -> bool:
        """Tell whether a value is rare, or could give a rare one away."""
        values, rare, _ = self._counts
        at = int(np.searchsorted(values, value))
        if at < len(values) and values[at] == value:
            return bool(rare[at])
        if self.identifies or not self.complete:
            return True
        if not self.ordered:
            return False
        beside = slice(max(at - 1, 0), at + 1)  # a sample may be a real value with a little noise
        near = abs(values[beside] - value) <= 1e-6 * max(self._grid[1], abs(value))
        return bool((rare[beside] & near).any())

    @property
    def num_rare(self) -> int:
        """The real rows that have a rare value."""
        _, rare, rows = self._counts
        return int(rows[rare].sum())

    @functools.cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct values, which of them are rare, and their numbers of rows."""
        present = ~is_missing(self.real)
        values, index = np.unique(self.real[present], return_inverse=True)
        held = holders(index, None if self.groups is None else self.groups[present])
        return values, (held < FEWEST) | self.identifies, np.bincount(index)

    @functools.cached_property
    def _grid(self) -> tuple[float, float, float, float]:
        """The median, the spread, the unit to round in, and the least step that hides a digit."""
        numbers = self.real[np.isfinite(self.real)]
        if self.levels is not None:
            numbers = self.levels[numbers.astype(int)].real
        if len(numbers := numbers[np.isfinite(numbers)]) < FEWEST:
            return 0.0, 0.0, 1.0, math.inf
        low, middle, high = np.quantile(numbers, [0.05, 0.5, 0.95], method="nearest").tolist()
        spread, unit = (high - low) or abs(middle) or float(abs(numbers).max()), 1.0
        if timed := self.kind in TIMES:
            days = not (numbers % _TIME_UNITS[0]).any()
            unit = next((u for u in _TIME_UNITS if days or spread >= 100 * u), 1)
        with np.errstate(all="ignore"):
            steps = numbers / unit
            step = next((10.0**-n for n in range(10) if (steps == steps.round(n)).all()), 0.0)
        return middle, spread, unit, max(10 * step, float(timed))

    def _rounded(self, value: float) -> float | None:
        """Round to about 1% of the column's spread, and an outlier to two digits, if that helps."""
        number = float(value if self.levels is None else self.levels[int(value)].real)
        middle, spread, unit, least = self._grid
        width = max(spread / 30, abs(number - middle) / 10) / unit
        if self.identifies or not 0 < width < math.inf or least * unit > spread:
            return None
        return round(number / unit, -math.floor(math.log10(max(width, least)))) * unit


def guarded_columns(
    real: Sequence[Subset], groups: np.ndarray | None, complete: bool, identifiers: Collection[str]
) -> list[Column]:
    """Guard each column, but those whose type the user has stated."""
    columns = [*real[0].columns]
    for i, column in enumerate(columns):
        if not column.decided.stated:
            columns[i] = GuardedColumn(
                **vars(column),
                real=np.concatenate([side.values(i) for side in real]),
                groups=groups,
                complete=complete,
                identifies=column.name in identifiers,
            )
    return columns
