"""How a column of text writes its numbers, dates or durations, so that samples are written alike.

A spelling is chosen by trial: the one that gives back the most cells from their values.
"""

import dataclasses
import decimal
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from jaxbound.tables.dates import SECOND, duration_text
from jaxbound.tables.numerals import number_text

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
