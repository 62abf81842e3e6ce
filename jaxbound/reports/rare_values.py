"""Columns that mark each value which few real rows have, and say what may be shown in its place."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxbound.tables.cells import TIMES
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


@dataclasses.dataclass(frozen=True, eq=False)
class Rarity:
    """How many real rows have each value of a column.

    Attributes:
        real, groups: the column in all the real rows, and their groups if they have any.
        samples: the column in each set of samples, with their groups if they have any.
        complete: the training rows are among the real ones. If not, a value that only a few
            samples have may be a training row's.
        identifies: it holds identifiers, so no value is shown.
    """

    real: Subset
    groups: np.ndarray | None
    samples: Sequence[tuple[np.ndarray, np.ndarray | None]]
    complete: bool
    identifies: bool

    @functools.cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct values, which of them are rare, and their numbers of rows."""
        present = ~self.real.column(self.real.columns[0].name).missing
        values, index = np.unique(self.real.values(0)[present], return_inverse=True)
        held = holders(index, None if self.groups is None else self.groups[present])
        return values, (held < FEWEST) | self.identifies, np.bincount(index)

    @property
    def num_rows(self) -> int:
        """The real rows that have a rare value."""
        _, rare, rows = self._counts
        return int(rows[rare].sum())

    def hides(self, value: float) -> bool:
        """Tell whether a value is rare, or could give a rare one away."""
        values, rare, _ = self._counts
        at = int(np.searchsorted(values, value))
        if at < len(values) and values[at] == value:
            return bool(rare[at])
        if self.identifies or not self.complete:
            return self.identifies or not self._common_in_samples(value)
        if not self.real.columns[0].ordered:
            return False
        beside = slice(max(at - 1, 0), at + 1)  # a sample may be a real value with a little noise
        near = abs(values[beside] - value) <= 1e-6 * max(self._grid[1], abs(value))
        return bool((rare[beside] & near).any()) and not self._common_in_samples(value)

    def _common_in_samples(self, value: float) -> bool:
        held = (
            np.flatnonzero(own == value) if of is None else {*of[own == value]}
            for own, of in self.samples
        )
        return any(len(rows) >= FEWEST for rows in held)

    @functools.cached_property
    def _grid(self) -> tuple[float, float, float, float]:
        """The median, the spread, the unit to round in, and the least step that hides a digit."""
        numbers = self.real.numbers(0)[np.isfinite(self.real.numbers(0))]
        if len(numbers) < FEWEST:
            return 0.0, 0.0, 1.0, math.inf
        low, middle, high = np.quantile(numbers, [0.05, 0.5, 0.95], method="nearest").tolist()
        spread, unit = (high - low) or abs(middle) or float(abs(numbers).max()), 1.0
        if timed := self.real.columns[0].kind in TIMES:
            days = not (numbers % _TIME_UNITS[0]).any()
            unit = next((u for u in _TIME_UNITS if days or spread >= 100 * u), 1)
        with np.errstate(all="ignore"):
            own = (
                10.0**-n for n in range(10) if (numbers / unit == (numbers / unit).round(n)).all()
            )
            return middle, spread, unit, max(10 * next(own, 0.0), float(timed))

    def rounded(self, number: float) -> float | None:
        """Round to about 1% of the column's spread, and an outlier to two digits, if that helps."""
        middle, spread, unit, least = self._grid
        width = max(spread / 30, abs(number - middle) / 10) / unit
        if self.identifies or not 0 < width < math.inf or least * unit > spread:
            return None
        power = math.floor(math.log10(max(width, least)))
        return round(number / unit, -power) * unit


@dataclasses.dataclass(frozen=True, eq=False)
class GuardedColumn(Column):
    """A column that spells its rare values as :class:`PrivateText`."""

    rarity: Rarity = dataclasses.field(kw_only=True)

    def show(self, value: float) -> str:
        words = super().show(value)
        if not math.isfinite(value) or not (self.ordered or value >= 0):
            return words
        if not self.rarity.hides(value):
            return words
        if self.ordered:
            number = value if self.levels is None else self.levels[int(value)].real
            if (near := self.rarity.rounded(float(number))) is not None:
                return private(
                    words, f"~{Column.show(dataclasses.replace(self, levels=None), near)}"
                )
        return private(words, RARE)


def guarded_columns(
    real: Sequence[Subset],
    groups: np.ndarray | None,
    samples: Sequence[tuple[Subset, np.ndarray | None]],
    complete: bool,
    identifiers: Collection[str],
) -> list[Column]:
    """Guard each column, but those whose type the user has stated."""
    columns = [*real[0].columns]
    for i, column in enumerate(columns):
        if not column.decided.stated:
            values = np.concatenate([side.values(i) for side in real])
            pooled = Subset([values], np.arange(len(values)), columns=[column])
            drawn = [(side.values(i), labels) for side, labels in samples]
            rarity = Rarity(pooled, groups, drawn, complete, column.name in identifiers)
            columns[i] = GuardedColumn(**vars(column), rarity=rarity)
    return columns


def rare_rows(columns: Sequence[Column]) -> dict[str, int]:
    """Count the real rows with a rare value, in each column that has any."""
    counts = {own.name: own.rarity.num_rows for own in columns if isinstance(own, GuardedColumn)}
    return {name: count for name, count in counts.items() if count}
