"""One column of an encoding: its cells as coordinates, as plain numbers, and as cells again."""

import dataclasses
import decimal
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbound.tables.cells import TIMES, Cells, ColumnType
from jaxbound.tables.codes import LIMIT, Categories, Quantiles, whole_numbers
from jaxbound.tables.dates import NANOSECONDS, SECOND, duration_text, read_dates, read_durations
from jaxbound.tables.dtypes import Calendar, Dtype, each_cell, in_zone, stored_cell, zone_of
from jaxbound.tables.numerals import is_text, number_text, probe_rows
from jaxbound.tables.sensitive import FEWEST, holders, is_rare

# strftime's, and these flags: - drops a zero, ^ makes capitals, : divides an offset, + is six days
# on, and a digit counts decimals. %q is the quarter.
_FLAGGED = re.compile(r"%([-^:+1-9])([a-zA-Z])|%q")
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *(m.join([*d, y]) for d in (["%d", "%m"], ["%m", "%d"]) for y in ("%Y", "%y") for m in "/.-"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d/%b/%Y", "%d%b%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"),
    *("%d %b, %Y", "%d %B, %Y", "%d %b, %y", "%b %d, %y"),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y"),
    *("%Y%m%d", "%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "Q%q-%Y", "%G-W%V", "%Y-%m-%d/%+Y-%+m-%+d"),
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_ZONES = ("Z", " UTC", " GMT", "%z", " %z", "%:z", " %:z", "%3z")
_DIGITS = re.compile(r"[.,]?[0-9](?:[0-9.,'’\s]*[0-9])?(?:[eE][-+]?[0-9]+)?")
_SECONDS = {"d": "86400", "h": "3600", "mi": "60", "s": "1", "ms": "0.001"}
_LENGTHS: dict[str, Callable[[pd.Timedelta], str]] = {
    "pandas": str,
    "python": lambda length: str(length.to_pytimedelta()),
    "iso": lambda length: _signed(length, abs(length).isoformat()),
    "short iso": lambda length: _signed(length, _short_iso(abs(length))),
    "iso seconds": lambda length: _signed(length, f"PT{_in_units(abs(length), 1)}S"),
    "days and clock": lambda length: duration_text(complex(*divmod(length.value, SECOND))),
}
RARE = -1  # the position of a category that was not kept
EMPTY = Categories(("",), (None,), (1,))
Decoded = Any  # positions of categories; or exact values, and a mask of the missing ones

_SPELLED = 100
# A text file's cells come back typed if the writers would spell them so again.
_TYPED_LAYOUTS = {"{}", "pandas", "%Y-%m-%d"} | {
    f"%Y-%m-%d %H:%M:%S{fraction}{zone}"
    for fraction in ("", ".%6f", ".%9f")
    for zone in ("", "%:z")
}


@dataclasses.dataclass(frozen=True)
class Spelling:
    """A way to write values.

    Attributes:
        kind: number, date or duration.
        layout: for dates, a strftime format. For numbers, the text around ``{}``. For durations,
            either of those, or the name of a common form.
        negative: the layout of a negative number.
        digits: a number's format, such as ``,.2f``.
        marks: its decimal mark, and the mark that groups its thousands.
    """

    kind: str
    layout: str
    negative: str = "-{}"
    digits: str = "f"
    marks: str = ".,"

    def write(self, value: Any) -> str:
        if self.kind == "date":
            return _strftime(value, self.layout)
        return self._number(value) if self.kind == "number" else self._duration(value)

    def _number(self, value: float) -> str:
        exact = decimal.Decimal(abs(value) if isinstance(value, int) else number_text(abs(value)))
        digits = format(exact if self.digits.endswith("f") else float(exact), self.digits)
        if decimal.Decimal(digits.replace(",", "")) != exact:  # nothing is rounded for its looks
            digits = format(exact, ",f" if "," in self.digits else "f")
        marked = digits.translate(str.maketrans(".,", self.marks))
        return (self.negative if value < 0 else self.layout).replace("{}", marked)

    def _duration(self, length: pd.Timedelta) -> str:
        if self.layout in _LENGTHS:
            return _LENGTHS[self.layout](length)
        if self.layout.startswith("{}"):
            unit = self.layout[2:].strip()
            seconds = decimal.Decimal(_SECONDS.get(unit[:2]) or _SECONDS[unit[0]])
            return self.layout.replace("{}", _in_units(length, seconds))
        hours = abs(length) // pd.Timedelta(hours=1)  # they may pass 23
        layout = self.layout.replace("%H", f"{hours:02}").replace("%-H", str(hours))
        return _signed(length, _strftime(pd.Timestamp(0) + abs(length), layout))


def _signed(length: pd.Timedelta, text: str) -> str:
    return f"-{text}" if length < pd.Timedelta(0) else text


def _in_units(length: pd.Timedelta, seconds: int | decimal.Decimal) -> str:
    return format((decimal.Decimal(length.value) / 10**9 / seconds).normalize(), "f")


def _short_iso(length: pd.Timedelta) -> str:
    return re.sub("(?<![0-9.])0[DHMS]", "", length.isoformat()).rstrip("T") if length else "PT0S"


def _strftime(moment: pd.Timestamp, layout: str) -> str:
    def field(match: re.Match[str]) -> str:
        flag, letter = match.groups()
        if letter is None:
            return str(moment.quarter)
        if letter == "f":
            return f"{moment.microsecond:06}{moment.nanosecond:03}"[: int(flag)]
        later = flag == "+" and moment.year < 9999  # strftime knows no year after that
        text = (moment + pd.Timedelta(days=6) if later else moment).strftime(f"%{letter}")
        changed = {"-": text.removeprefix("0"), "^": text.upper(), ":": f"{text[:3]}:{text[3:]}"}
        return text[: int(flag)] if flag.isdigit() else changed.get(flag, text)

    return moment.strftime(_FLAGGED.sub(field, layout).replace("%Y", f"{moment.year:04}"))


def fit_spelling(kind: str, values: Sequence[Any], texts: Sequence[str]) -> Spelling:
    """Find the spelling that writes the most of these values as these texts.

    >>> fit_spelling("number", [1000.0, -2.5], ["$1,000.00", "($2.50)"]).write(-12345.6)
    '($12,345.60)'
    >>> days = [pd.Timestamp("2020-07-31"), pd.Timestamp("2020-08-01")]
    >>> fit_spelling("date", days, ["31 Jul 2020", "1 Aug 2020"]).layout
    '%-d %b %Y'
    """
    if kind == "date":
        return _date_spelling(values, texts)
    found = _number_spellings(values, texts) if kind == "number" else _duration_spellings(texts)
    pairs = list(zip(values, texts, strict=True))
    return max(found, key=lambda each: sum(each.write(value) == text for value, text in pairs))


def _commonest_layout(texts: Iterable[str], default: str) -> str:
    layouts = Counter(_DIGITS.sub("{}", text, count=1) for text in texts if _DIGITS.search(text))
    return max(layouts, key=layouts.__getitem__, default=default)


def _number_spellings(values: Sequence[float], texts: Sequence[str]) -> list[Spelling]:
    pairs = list(zip(values, texts, strict=True))
    layout = _commonest_layout((text for value, text in pairs if value >= 0), "")
    negative = _commonest_layout((text for value, text in pairs if value < 0), "")
    layout = layout or re.sub("[-−()]", "", negative) or "{}"
    negative = negative or f"-{layout.removeprefix('+')}"
    places = {len(found) for text in texts for found in re.findall("[.,]([0-9]+)", text)[-1:]}
    fixed = [f".{count}{form}" for count in sorted(places) for form in "feE"]
    groups = {mark for text in texts for mark in text if mark in "'’ \u00a0\u202f\u2009"}
    marks = [".,", ",.", *(point + group for point in ".," for group in sorted(groups))]
    choices = itertools.product(("", ","), marks, ("f", *fixed, ""))
    return [Spelling("number", layout, negative, by + form, mark) for by, mark, form in choices]


def _duration_spellings(texts: Sequence[str]) -> list[Spelling]:
    fractions = [f"%H:%M:%S.%{count}f" for count in range(1, 10)]
    layouts = [*_LENGTHS, *_variants([*_CLOCKS, *fractions])]
    if re.fullmatch(r"\{\} ?[a-z]+", counted := _commonest_layout(texts, "")):
        layouts.append(counted)
    return [Spelling("duration", layout) for layout in layouts]


def _variants(layouts: Iterable[str]) -> list[str]:
    """Return each layout as it is, without leading zeros, and with its month in capitals."""
    changes = [("", ""), ("%([dmHI])", r"%-\1"), ("%d", "%-d"), ("%b", "%^b")]
    found = (re.sub(old, new, layout) for layout in layouts for old, new in changes)
    return list(dict.fromkeys(found))


def _date_spelling(moments: Sequence[pd.Timestamp], texts: Sequence[str]) -> Spelling:
    """Choose a layout part by part, each to match the most of what is left of the texts.

    A part that some moment needs is never left out, though no text may show how it is spelled.
    """
    clocks = [gap + clock for gap in (" ", "T", ", ") for clock in _variants(_CLOCKS)]
    clocks += ["%H%M%S", "T%H%M%S"]
    places = max(len(_strftime(moment, "%9f").rstrip("0")) for moment in moments)
    fractions = [f".%{count}f" if count else "" for count in range(places, 10)]
    zones = ["%:z", *_ZONES] if moments[0].tzinfo else [""]
    if places or any(moment.second for moment in moments):
        clocks = [clock for clock in clocks if "%S" in clock]
    elif not any(moment.hour or moment.minute or moment.tzinfo for moment in moments):
        clocks.insert(0, "")
    layout, left = "", list(texts)

    def explained(choice: str) -> list[int]:
        written = (_strftime(moment, choice) for moment in moments)
        return [len(w) if rest.startswith(w) else 0 for w, rest in zip(written, left, strict=True)]

    for choices in (_variants(_DAYS), clocks, fractions, zones):
        best = choices[0]
        if any(left):
            best = max(choices, key=lambda choice: sum(explained(choice)))
            left = [rest[size:] for rest, size in zip(left, explained(best), strict=True)]
        layout += best
    return Spelling("date", layout)


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    """A column's type, its code, and the form of its cells: dtype, spelling and calendar."""

    type: ColumnType
    dtype: Dtype
    code: Quantiles | Categories
    spelling: Spelling | None = None
    calendar: Calendar | None = None

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "EncodedColumn":
        record = record if "spelling" in record else _from_version_2(record)
        code, spelling, calendar = record["code"], record["spelling"], record["calendar"]
        return cls(
            ColumnType(**record["type"]),
            Dtype(**record["dtype"]),
            Quantiles(**code) if "knots" in code else Categories(**code),
            Spelling(**spelling) if spelling else None,
            Calendar(**calendar) if calendar else None,
        )

    @property
    def _unit(self) -> int:
        return SECOND if self.type.kind in TIMES else 1

    def _positions(self, code: Categories, cells: Cells) -> np.ndarray:
        position_of = {label: position for position, label in enumerate(code.labels)}
        labels = self.type.checked_categories(cells)
        return np.array([position_of.get(label, RARE) for label in labels])[cells.index]

    def encode(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        """Return coordinates. A category that was not kept becomes a random one that was."""
        if isinstance(code := self.code, Categories):
            rare = (positions := self._positions(code, cells)) == RARE
            if rare.any():
                positions[rare] = rng.choice(len(code.labels), rare.sum(), p=code.fractions)
            return code.encode(positions, rng)
        values, missing = _ordered_values(cells, self.type)
        unknown = "was not in the training rows", "the model has no code for it"
        cells.refuse(missing & (not code.flagged), *unknown)
        if self.calendar is not None:
            values = self.calendar.counts(values)
        return code.encode(values[cells.index], missing[cells.index], rng)

    def numbers_of(self, cells: Cells) -> np.ndarray:
        """Return floats, with NaN where missing: numbers, seconds, or positions of categories."""
        if isinstance(self.code, Categories):
            return self.numbers(self._positions(self.code, cells))
        return self.type.ordered_values(cells).real[cells.index]

    def numbers(self, decoded: Decoded) -> np.ndarray:
        """Return such floats for what the code decoded."""
        if isinstance(self.code, Categories):
            return np.where(decoded == (*self.code.labels, "").index(""), np.nan, decoded)
        values, missing = decoded
        if self.calendar is not None:
            values = self.calendar.instants(values)
        return np.where(missing, np.nan, values.astype(float) / self._unit)

    def nearest(self, numbers: np.ndarray) -> Decoded:
        """Return what the code could decode to that lies nearest to such floats."""
        if isinstance(self.code, Categories):
            blank = (*self.code.labels, "").index("") % len(self.code.labels)
            return np.where(np.isfinite(numbers), numbers, blank).astype(int)
        ends = self.numbers((self.code.nearest(np.array([-np.inf, np.inf])), False))
        values = np.nan_to_num(numbers).clip(*ends) * self._unit
        if self.calendar is not None:
            values = self.calendar.counts(values + SECOND / 2)
        return self.code.nearest(values), np.isnan(numbers) & self.code.flagged

    @property
    def spacing(self) -> float:
        """The distance between neighbouring floats of this column, or 0 if there is no grid."""
        if isinstance(self.code, Categories) or (self.calendar and self.calendar.months):
            return 0
        return self.code.spacing / (1 if self.calendar else self._unit)

    def cells(self, decoded: Decoded) -> pd.Series:
        """Give what the code decoded the form of the training cells."""
        if isinstance(self.code, Categories):
            return self.dtype.cells(self.code.cells, self.type).iloc[decoded].reset_index(drop=True)
        values, missing = decoded
        grid = self.code.grid if self.type.kind in TIMES else 1
        if self.calendar is not None:
            values, grid = self.calendar.instants(values), SECOND
        column = _plain(self.type, self.dtype, values, missing, grid)
        if self.spelling is None:
            return self.dtype.restore(column)
        texts = each_cell(column, self.spelling.write)
        if self.type.compact and self.dtype.element != "text" and "T" not in self.spelling.layout:
            digits = texts.fillna("0").to_numpy().astype(np.int64)
            return self.dtype.restore(_numbers(digits, missing))
        return texts.infer_objects() if self.dtype.name is None else self.dtype.restore(texts)

    def words(self, cells: Cells) -> np.ndarray:
        """Return two 64-bit words for each distinct cell, which depend on its value alone."""
        if isinstance(self.code, Categories):
            texts = (label.encode(errors="replace") for label in self.type.categories(cells))
            digests = b"".join(hashlib.sha256(text).digest()[:16] for text in texts)
            return np.frombuffer(digests, "<u8").reshape(-1, 2)
        values = self.type.ordered_values(cells) + 0.0  # turns −0.0 into 0.0
        return np.where(np.isnan(values), 0.5j, values).view(np.uint64).reshape(-1, 2)


def _from_version_2(record: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrade a column of version 2, which has no spelling or calendar, and dates as text."""
    dtype, code = record["dtype"], dict(record["code"])
    if "cells" in code and dtype["element"] == "day":
        code["cells"] = tuple(cell and ("day", cell) for cell in code["cells"])
    elif "cells" in code and dtype["zone"] is not None and record["type"]["holds"] == "date":
        zone = dtype["zone"] if isinstance(dtype["zone"], str) else None
        code["cells"] = tuple(cell and ("instant", cell, zone) for cell in code["cells"])
    return {**record, "code": code, "spelling": None, "calendar": None}


def fit_column(
    decided: ColumnType, cells: Cells, scores: np.ndarray, groups: np.ndarray | None
) -> tuple[EncodedColumn, int, list[str]]:
    """Fit one column. Count its rows with a rare value, and say how samples will differ in form.

    Args:
        decided: the column's type.
        cells: its training cells.
        scores: those of the ordered columns, which tell how alike two categories are.
        groups: each row's group, if the rows come in groups.

    Raises:
        ValueError: if the column cannot be learnt, or samples of its type cannot be made.
    """
    decided = dataclasses.replace(decided, labels=())
    dtype = Dtype.of(cells, zone_of(cells, decided))
    fit = _fit_ordered if decided.ordered else _fit_categories
    column, rare, notes = fit(decided, dtype, cells, groups)
    if isinstance(code := column.code, Categories) and len(code.labels) > 1:
        known = (positions := column._positions(code, cells)) != RARE
        column = dataclasses.replace(column, code=code.arranged(positions[known], scores[known]))
    try:  # now, and not when the training is done
        ends = np.repeat([[-LIMIT, -1.0], [LIMIT, -1], [0, 1]], [1, code.width - 1], 1)
        column.cells(code.decode(ends))
    except (ValueError, TypeError, ArithmeticError, NotImplementedError) as error:
        raise ValueError(
            f"{cells.table.name}: samples of the column {decided.name!r} cannot be given its type, "
            f"{dtype.name} ({error}); convert it, or leave it out with exclude="
        ) from None
    return column, int(rare), notes


def _emptied(decided: ColumnType, dtype: Dtype) -> EncodedColumn:
    """Return a column that is missing in every sample, since none of its values may be kept."""
    plain = dtype.categories is None and dtype.name in ("float64", "object", "str")
    return EncodedColumn(decided, dtype if plain else Dtype(None), EMPTY)


def _fit_categories(
    decided: ColumnType, dtype: Dtype, cells: Cells, groups: np.ndarray | None
) -> tuple[EncodedColumn, int, list[str]]:
    labels, first, positions = np.unique(
        decided.checked_categories(cells), return_index=True, return_inverse=True
    )
    written = [stored_cell(cell) for cell in cells.distinct.iloc[first]]
    if decided.kind == "boolean" and cells.table.from_text:
        written = [{"True": True, "False": False}.get(str(cell).title(), cell) for cell in written]
    rows = positions[cells.index]
    counts, kept = np.bincount(rows), (holders(rows, groups) >= FEWEST) | (labels == "")
    kept |= decided.stated
    rare = counts[~kept].sum()
    if rare and not labels[kept].any():
        return _emptied(decided, dtype), rare, []
    written = [written[i] if labels[i] else None for i in np.flatnonzero(kept)]
    if dtype.categories is not None and not decided.stated:  # an unused one may be a held-out row's
        used = tuple(filter(set(written).__contains__, dtype.categories))
        dtype = dataclasses.replace(dtype, categories=used)
    code = Categories(tuple(labels[kept]), tuple(written), tuple(counts[kept].tolist()))
    return EncodedColumn(decided, dtype, code), rare, []


def _fit_ordered(
    decided: ColumnType, dtype: Dtype, cells: Cells, groups: np.ndarray | None
) -> tuple[EncodedColumn, int, list[str]]:
    values, missing = _ordered_values(cells, decided)
    if missing.all():
        raise ValueError(
            f"{cells.table.name}: the column {decided.name!r} has no value, so it cannot be "
            f"learnt as a {decided.kind}; leave it out of types="
        )
    present = ~missing[cells.index]
    spelling, notes = None, list[str]()
    if is_text(cells.distinct) or decided.compact:
        tried = np.flatnonzero(~missing)[_telling(values[~missing])]
        grid = int(np.gcd.reduce(values)) if decided.kind in TIMES else 1
        plain = _plain(decided, dtype, values[tried], missing[tried], grid)
        spelling, notes = _spelling(decided, cells, plain.tolist(), tried)
    calendar = Calendar.fit(values[~missing], dtype.zone) if decided.kind == "date" else None
    if calendar is not None:
        values = calendar.counts(values)
    values, groups = values[cells.index][present], None if groups is None else groups[present]
    code = Quantiles.fit(values, float(1 - present.mean()), groups, decided.stated)
    rare = 0 if decided.stated else is_rare(values, groups).sum()
    if rare == len(values) and code.knots == (0,):  # too few values to average
        return _emptied(decided, dtype), rare, []
    return EncodedColumn(decided, dtype, code, spelling, calendar), rare, notes


def _telling(values: np.ndarray) -> np.ndarray:
    """Choose a few rows to try spellings on, with both extremes and any finer grid among them."""
    tried = np.append(probe_rows(len(values), _SPELLED), [values.argmin(), values.argmax()])
    while values.dtype.kind != "f" and (off := values % (np.gcd.reduce(values[tried]) or 1)).any():
        tried = np.append(tried, np.argmax(off != 0))
    return np.unique(tried)


def _spelling(
    decided: ColumnType, cells: Cells, values: list[Any], tried: np.ndarray
) -> tuple[Spelling | None, list[str]]:
    """Find the cells' spelling, unless it would lose part of some value, or none is needed."""
    texts = cells.texts(np.isin(np.arange(len(cells.counts)), tried))
    spelling = fit_spelling(decided.holds, values, texts)
    written, usable = list(map(spelling.write, values)), True
    if decided.kind in TIMES and written != texts:
        again, order = pd.Series(written, dtype=object), decided.order or decided.usual_order
        is_date = decided.kind == "date"
        read = read_dates(again, order).instants if is_date else read_durations(again)
        usable = np.array_equal(read, decided.ordered_values(cells)[tried])
    typed = cells.table.from_text and spelling.layout in _TYPED_LAYOUTS
    alike = (written if usable else list(map(str, values))) == texts or (typed and usable)
    note = f"{decided.name!r} will be spelled in one way, which some cells are not"
    return (spelling if usable and not typed else None), [] if alike else [note]


def _plain(
    decided: ColumnType, dtype: Dtype, values: np.ndarray, missing: np.ndarray, grid: int
) -> pd.Series:
    """Return values in the plainest dtype that holds them. ``grid`` divides every time."""
    if decided.kind not in TIMES:
        return _numbers(values, missing)
    unit = next(unit for unit, size in NANOSECONDS.items() if grid % size == 0)
    ticks = (values // NANOSECONDS[unit]).astype(np.int64)
    base = "datetime64" if decided.kind == "date" else "timedelta64"
    column = pd.Series(ticks.view(f"{base}[{unit}]")).mask(missing)
    return in_zone(column, dtype.zone or "UTC") if decided.zoned else column


def _numbers(values: np.ndarray, missing: np.ndarray) -> pd.Series:
    if values.dtype == object and np.all((values >= -(2**63)) & (values < 2**63)):
        values = values.astype(np.int64)
    nullable = "Int64" if values.dtype.kind == "i" and missing.any() else values.dtype
    return pd.Series(values, dtype=nullable).mask(missing)


def _ordered_values(cells: Cells, decided: ColumnType) -> tuple[np.ndarray, np.ndarray]:
    """Return floats, whole numbers or nanoseconds, with 0 where missing, and a mask of those."""
    exact = decided.ordered_values(cells)
    missing = np.isnan(exact)
    fix = f"empty the cell, or say {decided.option('category')}"
    cells.refuse(np.abs(exact) > 1e307, "is infinite, or too large to be learnt", fix)
    exact = np.where(missing, 0, exact)
    if decided.kind == "number" or np.modf(exact.real)[0].any():
        return exact.real, missing
    unit = SECOND if decided.kind in TIMES else 1
    if np.abs(exact.real).max() < 2**61 / unit:
        return exact.real.astype(np.int64) * unit + exact.imag.astype(np.int64), missing
    whole = [int(value.real) * unit + int(value.imag) for value in exact.tolist()]
    return whole_numbers(whole), missing
