"""What every kind of check is made of: a test of one row, fixed by the fitted rows alone."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.data.rows import name_key
from jaxbound.reports.inputs import Inputs, Subset
from jaxbound.tables.cells import Cells
from jaxbound.tables.raw_table import RawTable
from jaxbound.tables.schema import EXCLUDED, infer_schema
from jaxbound.tables.typed import Column, type_tables

_TRIED = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class TypedRows:
    """Some rows of one input, with the report's columns. Images and other vectors have none.

    Attributes:
        set_aside: the names of the columns of identifiers and free text, which are read as text.
    """

    subset: Subset
    columns: Sequence[Column]
    set_aside: Sequence[str]
    _texts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.subset)

    def of(self, subset: Subset) -> "TypedRows":
        """Read other rows in the same way."""
        return TypedRows(subset, self.columns, self.set_aside)

    def take(self, positions: np.ndarray) -> "TypedRows":
        """Return the rows at these positions, which are sorted and distinct."""
        return self.of(self.subset.take(positions))

    def at_most(self, count: int, generator: np.random.Generator) -> "TypedRows":
        """Return a random subset, or all the rows if they are that few."""
        return self.of(self.subset.at_most(count, generator))

    @property
    def unit(self) -> str:
        """What the rows are called."""
        return self.subset.unit

    @property
    def ordered(self) -> list[int]:
        """The positions of the columns of numbers and dates."""
        return [i for i, column in enumerate(self.columns) if column.ordered]

    def values(self, i: int) -> np.ndarray:
        """Return a column's codes, or floats whose order and ties are those of its values."""
        return self.subset.rows[i]

    def exact(self, i: int) -> np.ndarray:
        """Return a column's numbers, or seconds. They are complex where float64 is too coarse."""
        values, levels = self.values(i), self.columns[i].levels
        if levels is None:
            return values
        return np.where(np.isnan(values), np.nan, levels[np.nan_to_num(values).astype(int)])

    def numbers(self, i: int) -> np.ndarray:
        """Return a column's numbers, or seconds, in float64."""
        return self.exact(i).real

    def labels(self, i: int) -> np.ndarray:
        """Return a column's categories, as strings that are empty where it is missing."""
        return np.array([*self.columns[i].labels, ""], object)[self.values(i)]

    def has(self, name: str) -> bool:
        """Tell whether these rows came with a column that was set aside. Samples need not."""
        given = self.subset.given
        return isinstance(given, RawTable) and name_key(name) in map(name_key, given.columns)

    def text(self, name: str) -> np.ndarray:
        """Return a column that was set aside, as strings that are empty where it is missing."""
        if name not in self._texts:
            cells = Cells(self.subset.given.select([name]).take(self.subset.origin), name)
            self._texts[name] = np.asarray(cells.text, object)[cells.index]
        return self._texts[name]


def read_as_text(set_aside: Mapping[str, str]) -> list[str]:
    """List the columns that were set aside for what they hold, and not at the user's wish."""
    return [name for name, reason in set_aside.items() if reason != EXCLUDED]


def trial_rows(
    option: str, inputs: Inputs, types: Mapping[str, str] | None, exclude: Collection[str]
) -> TypedRows:
    """Type a few real rows, to try an option on before any work. They decide nothing else.

    Raises:
        ValueError: if the rows are no table.
    """
    table = inputs.data if inputs.training is None else inputs.training
    if not isinstance(table, RawTable):
        raise ValueError(f"{option} applies only to a table's columns; these rows have none")
    if len(table) > _TRIED:
        table = table.take(np.sort(np.random.default_rng(0).choice(len(table), _TRIED, False)))
    schema = infer_schema(table, types=types, exclude=exclude)
    spelled = schema.locate(inputs.data) if inputs.data.named else {}
    (typed,) = type_tables(dataclasses.replace(schema, exclude=()), [table])
    columns = [dataclasses.replace(c, name=spelled.get(n, n)) for n, c in typed.columns.items()]
    subset = Subset([column.values for column in columns], np.arange(len(table)), table)
    in_data = {*map(name_key, inputs.data.columns)}
    texts = [name for name in read_as_text(schema.set_aside) if name_key(name) in in_data]
    return TypedRows(subset, columns, texts)


class Tally(NamedTuple):
    """The rows that meet a criterion.

    Attributes:
        hits: their positions in the input as it was given, sorted.
        total: the rows that were tested. Which those are must not depend on their values.
        originals: for repeats, the real row that each one repeats.
        spread: for repeats, how many are left without those of common rows and of favourite ones.
        numbered: the column only numbers the rows, so its values are no random draws.
    """

    hits: np.ndarray
    total: int
    originals: np.ndarray | None = None
    spread: int = 0
    numbered: bool = False


class Criterion(NamedTuple):
    """One event to count.

    Attributes:
        event: what the counted rows do, in words that can follow "12 samples".
        test: maps rows to a mask of those that count, each judged alone, or to their tally.
        variant: which of its kind's events it is.
        disguise: maps an identifier to what may be shown of it.
    """

    columns: tuple[str, ...]
    event: str
    test: Callable[[TypedRows], np.ndarray | Tally]
    variant: str = ""
    disguise: Callable[[str], str] | None = None

    def tally(self, rows: TypedRows) -> Tally:
        """Count the rows that meet it."""
        found = self.test(rows)
        return found if isinstance(found, Tally) else Tally(rows.subset.origin[found], len(rows))

    def applies_to(self, rows: TypedRows) -> bool:
        """Tell whether the rows have all its columns."""
        return all(rows.has(name) for name in self.columns if name in rows.set_aside)


class Fitting(NamedTuple):
    """All that a kind of check may look at.

    Attributes:
        rows: the fitted rows, which are in neither sample.
        title: what those are, in words: "training rows" or "rows set aside".
        seed: for every random choice.
        max_rows: the most rows on a side whose nearest neighbours are sought.
    """

    rows: TypedRows
    title: str
    seed: int
    max_rows: int

    @property
    def generator(self) -> np.random.Generator:
        """A fresh generator, so that no kind's choices depend on another's."""
        return np.random.default_rng(self.seed)
