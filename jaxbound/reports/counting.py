"""Counts against all the real rows, which hold a strict gate though they prove nothing."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from os.path import commonprefix

import numpy as np

from jaxbound.data.duplicates import row_hashes
from jaxbound.reports.inputs import Inputs
from jaxbound.reports.parts import Check, Fact, listed
from jaxbound.reports.rare_values import public
from jaxbound.reports.rows import Candidate, ReportRows
from jaxbound.tables.mixed import MISSING, comparable_rows, is_missing
from jaxbound.tables.sensitive import FEWEST
from jaxbound.tables.typed import Subset

_CHANCE = 0.01
_BATCHES, _DEALS = 20, 25  # of random deals of the labels "real" and "sample"
_WIDTHS, _MANY = 100, 10
_ROUNDING = 2.0**-23
_DENSE = 10  # serial numbers fill at least one in this many of the numbers that they span
_MEND = "mend the generator, or leave the column out (exclude=)"
_NO_LEAK = 'if they are public, say copying="ignore"'
_DROP = f"drop them; {_NO_LEAK}"


class FactCounter:
    """The real rows, training and held-out together, against which samples are counted."""

    def __init__(self, inputs: Inputs, rows: ReportRows, generator: np.random.Generator) -> None:
        self._inputs, self._rows, self._generator = inputs, rows, generator
        self._hashes = np.concatenate([row_hashes(inputs.exact(side)) for side in rows.real])
        self._distinct, self._counts = np.unique(self._hashes, return_counts=True)
        self._real_repeat = len(self._distinct) < len(self._hashes)

    def repeats_by_chance(self, samples: Subset) -> bool:
        """Tell whether samples would equal rare real rows as often with their columns shuffled."""
        columns = [*self._inputs.compared(samples)] if self._inputs.columns else []
        if len(columns) < 2 or not self._real_repeat:
            return False
        # Rows that lack the same values are shuffled among themselves, if there are enough.
        gaps = row_hashes(np.stack([*map(is_missing, columns)], axis=1).astype(np.uint8))
        _, kinds, sizes = np.unique(gaps, return_inverse=True, return_counts=True)
        kinds = np.where(sizes[kinds] >= _MANY, kinds, -1)
        shuffled = [c[np.lexsort((self._generator.random(len(c)), kinds))] for c in columns]
        rare = self._distinct[self._counts < FEWEST]
        found, expected = (
            np.isin(row_hashes(comparable_rows(own)), rare).sum() for own in (columns, shuffled)
        )
        return bool(found - expected <= min(expected, 3 * math.sqrt(found + expected)))

    def facts(
        self, candidate: Candidate, checks: Sequence[Check], by_chance: bool
    ) -> tuple[Fact, ...]:
        """Count all of a generator's samples, whatever their groups. The gravest come first."""
        samples, real = candidate.all_samples, self._rows.real
        if samples is None:
            return ()
        hashes = row_hashes(self._inputs.exact(samples))
        lacks_variety = by_chance or any(check.lacks_variety for check in checks)
        found = [*self._equal_rows(hashes, lacks_variety, samples.unit)]
        for check in (check for check in checks if check.breaks_rule):
            words = f"break the rule {check.variant}, which no real row breaks"
            found.append(Fact("rule", check.columns, check.sample_count, words, "drop them", True))
        for name in filter(samples.has, self._rows.data.set_aside):
            known = np.concatenate([side.text(name) for side in real if side.has(name)])
            found += identifiers(name, known, samples.text(name))
        if (key := self._rows.design.identifying_groups) and candidate.groups is not None:
            found += identifiers(key, np.asarray(self._rows.groups), candidate.groups)
        for i, column in enumerate(samples.columns):
            found += (_outside if column.ordered else _new_categories)(i, real, samples)
        found += self._duplicates(hashes, samples.unit)
        return tuple(sorted(found, key=lambda fact: (not fact.leak, not fact.fails)))

    def _equal_rows(self, hashes: np.ndarray, lacks_variety: bool, unit: str) -> Iterator[Fact]:
        if not (count := int(np.isin(hashes, self._distinct).sum())):
            return
        words = f"equal real {unit}"
        if self._beyond_chance(hashes, count):
            why = "as with low variety" if lacks_variety else "more than chance explains"
            yield Fact("equal", (), count, f"{words}, {why}", _DROP, True, not lacks_variety)
        elif not self._real_repeat:
            words += f", though no two real {unit} are equal"
            yield Fact("equal", (), count, words, _DROP, leak=True)

    def _beyond_chance(self, hashes: np.ndarray, count: int) -> bool:
        """Test the count by dealing the pooled rows at random. Only repeated rows can add to it."""
        sizes = np.unique_counts(np.concatenate([self._hashes, hashes])).counts
        repeated, reached = sizes[sizes > 1], 0
        urn = np.append(repeated, np.count_nonzero(sizes == 1))
        for _ in range(_BATCHES):
            dealt = self._generator.multivariate_hypergeometric(urn, len(hashes), _DEALS)[:, :-1]
            reached += int(np.sum((dealt * (dealt < repeated)).sum(axis=1) >= count))
            if 1 + reached > _CHANCE * (1 + _BATCHES * _DEALS):
                return False
        return True

    def _duplicates(self, hashes: np.ndarray, unit: str) -> Iterator[Fact]:
        """Duplicates grow faster than the rows, so both sides are cut to one size to compare."""
        if not (count := len(hashes) - len(np.unique(hashes))):
            return
        size = min(len(hashes), len(self._hashes))
        ours, theirs = (
            size - len(np.unique(self._generator.choice(own, size, replace=False)))
            for own in (self._hashes, hashes)
        )
        words = (
            f"are duplicates of other samples: {theirs:,} in {size:,}, against {ours:,} in as many "
            f"real {unit}"
        )
        holds = theirs > 2 * ours + 4 * math.sqrt(ours) + _MANY
        yield Fact("duplicate", (), count, words, "draw each sample afresh", holds=holds)


def identifiers(name: str, real: np.ndarray, samples: np.ndarray) -> Iterator[Fact]:
    """Count the samples that have a real identifier, unless it is a serial number."""
    counts = Counter(filter(None, real.tolist()))
    most = max(FEWEST, _MANY * np.median([*counts.values()] or [0]))  # more have a placeholder
    known = [value for value, count in counts.items() if count < most]
    given = set(filter(None, samples.tolist()))
    taken = given.intersection(known)
    if not taken or is_serial(known, _DENSE) or is_serial([*given], 1):
        return
    start, end = _common_ends(known)
    choices = max(sum(map(_log_choices, value[start : len(value) - end])) for value in taken)
    by_chance = math.log(len(given) * len(known)) - choices >= math.log(_CHANCE)
    words = f"have a real row's {name}" + (", which may be chance" if by_chance else "")
    remedy = f"give the samples new ones, or delete their column; {_NO_LEAK}"
    count = sum(map(taken.__contains__, samples.tolist()))
    yield Fact("identifier", (name,), count, words, remedy, not by_chance, leak=True)


def is_serial(values: list[str], spacing: int) -> bool:
    """Tell whether distinct values count up, in steps of ``spacing`` or less on average."""
    start, end = _common_ends(values)
    parts = [value[start : len(value) - end] for value in values]
    if len(parts) < FEWEST or not all(part.isdecimal() and len(part) < 20 for part in parts):
        return False
    return max(map(int, parts)) - min(map(int, parts)) < spacing * len(parts)


def _common_ends(values: list[str]) -> tuple[int, int]:
    """Return the lengths of what all values start and end with. An address has no idle part."""
    if len(values) < 2 or "@" in values[0]:
        return 0, 0
    start = len(commonprefix(values))  # noqa: RUF071 (these are no paths)
    return start, len(commonprefix([value[start:][::-1] for value in values]))  # noqa: RUF071


def _log_choices(character: str) -> float:
    return math.log(10 if character.isdecimal() else 26 if character.isalpha() else 1)


def _outside(i: int, real: list[Subset], samples: Subset) -> Iterator[Fact]:
    """Count values far outside the real range, of a new sign, or past an end that acts as a cap."""
    column, values = samples.columns[i], samples.numbers(i)
    known = np.concatenate([side.numbers(i) for side in real])
    if not len(finite := known[np.isfinite(known)]):
        return
    low, high = float(finite.min()), float(finite.max())
    slack = _ROUNDING * max(-low, high) if column.kind == "number" else 0.0
    reach = _WIDTHS * (high - low) or math.inf
    values = values[~np.isin(values, known[np.isinf(known)])]
    below, above = values < low - slack, values > high + slack
    caps = [np.count_nonzero(finite == end) >= _MANY for end in (low, high)]
    far = (values < low - reach) | (values > high + reach) | np.isinf(values)
    events = {
        f"more than {_WIDTHS} times the real range outside it": far,
        "below 0, unlike any real row": below & (values < 0) & (low >= 0 and column.kind != "date"),
        "beyond an end of the range that many real rows share": below & caps[0] | above & caps[1],
    }
    counted = np.zeros(len(values), bool)
    for words, met in events.items():
        if count := int(np.count_nonzero(met & ~counted)):
            yield Fact("range", (column.name,), count, f"have {column.name} {words}", _MEND)
        counted |= met


def _new_categories(i: int, real: list[Subset], samples: Subset) -> Iterator[Fact]:
    codes = np.concatenate([side.values(i) for side in real])
    known, counts = np.unique(codes[codes != MISSING], return_counts=True)
    column, values = samples.columns[i], samples.values(i)
    new = values[~np.isin(values, known) & (values != MISSING)]
    if len(new) and len(known) and counts.min() >= _MANY:
        names = listed([public(column.show(code)) for code in np.unique(new)[:100]])
        words = f"have a category of {column.name} that no real row has ({names})"
        yield Fact("category", (column.name,), len(new), words, _MEND)
