"""Checks: events that the fitted rows fix, counted on the certified rows and on the samples."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbound.certificates.claim import OFFER_SEEN, warn
from jaxbound.reports.inputs import Inputs, TableInputs
from jaxbound.reports.parts import HELD_OUT, WHOLE_ROWS, Check
from jaxbound.reports.rare_values import public
from jaxbound.reports.repeats import (
    SHOWN,
    columns_typed_alike,
    example,
    near_copies,
    repeats,
    safe_to_show,
)
from jaxbound.reports.rows import Candidate, ReportRows
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import proved_gap
from jaxbound.tables.cells import TIMES
from jaxbound.tables.criteria import (
    Criterion,
    Fitting,
    Tally,
    categories,
    date_orders,
    orders,
    relations,
)
from jaxbound.tables.groups import dependence_note
from jaxbound.tables.rules import Rule, rule_criteria
from jaxbound.tables.typed import Subset

_MOST_FITTED_FORMS, _FEWEST_FITTED = 10_000, 20
_ON_GRID, _IN_PATTERN, _MOST_PATTERNS = 0.999, 0.99, 8
_DAY = 86_400
_DECIMALS = {1.0: "that is not a whole number", 0.1: "with more than 1 decimal"} | {
    10.0**-digits: f"with more than {digits} decimals" for digits in range(2, 7)
}
_CLOCK = {_DAY: "days", 3600: "hours", 60: "minutes", 1: "seconds"}
_CLOCK_STEPS = {step: f"that is not in whole {unit}" for step, unit in _CLOCK.items()}
_LETTER, _DIGIT, _RUN = re.compile(r"[^\W\d_]"), re.compile(r"\d"), re.compile(r"(a|9)\1+")
_WORD = re.compile(r"[^\W_]+")
_TYPED = 2000  # held-out rows that are enough to decide the types again
_RARE = 0.01  # where fewer real rows are repeats, a model is unlikely to hit one by chance
_NUMBERED = "{!r} only numbers the samples, so values that it shares with real rows prove no leak."


def ranges(fitting: Fitting) -> Iterator[Criterion]:
    """Count numbers and dates that lie below or above all the fitted ones."""
    for i in fitting.rows.ordered:
        column, values = fitting.rows.columns[i], fitting.rows.values(i)
        if not np.isnan(values).all():
            low, high = np.nanmin(values), np.nanmax(values)
            ends = f"{public(column.show(low))} to {public(column.show(high))}"
            event = f"have {column.name} outside the range of the {fitting.title} ({ends})"
            yield Criterion((column.name,), event, functools.partial(_outside, i, low, high))


def _outside(i: int, low: float, high: float, rows: Subset) -> np.ndarray:
    return (rows.values(i) < low) | (rows.values(i) > high)


def forms(fitting: Fitting) -> Iterator[Criterion]:
    """Count values off the grid or the pattern that the fitted ones keep."""
    rows = fitting.rows.at_most(_MOST_FITTED_FORMS, fitting.generator)
    for i, column in enumerate(rows.columns):
        if column.ordered:
            yield from _grid(rows, i)
        elif np.count_nonzero(np.bincount(rows.values(i) + 1) == 1) > len(rows) / 1000:
            # Real rows often bring new categories here, so a new one shows little in itself.
            labels = functools.partial(Subset.categories, i=i)
            yield from _pattern(rows, column.name, labels, fitting.title)
    yield from date_orders(fitting)
    pairing = np.random.default_rng([fitting.seed, 2])  # each side gets pairs of its own
    for name in rows.set_aside:
        text = functools.partial(Subset.text, name=name)
        yield from _pattern(rows, name, text, fitting.title)
        event = f"share their {name} with another that is drawn at random"
        yield Criterion((name,), event, functools.partial(_shared, name, pairing), "variety")


def _grid(rows: Subset, i: int) -> Iterator[Criterion]:
    """Find the coarsest grid that nearly all the fitted values keep, if there is one."""
    column, present = rows.columns[i], rows.numbers(i)[np.isfinite(rows.numbers(i))]
    if len(present) < _FEWEST_FITTED:
        return
    if column.decided.zoned and len(midnights := np.unique(present % _DAY)) <= 2:  # summer, winter
        event = f"have a value of {column.name} at another time of day"
        usual = np.append(midnights, -1)  # a missing date has no time of day

        def test(rows: Subset) -> np.ndarray:
            return ~np.isin(np.nan_to_num(rows.numbers(i) % _DAY, nan=-1), usual)

        yield Criterion((column.name,), event, test, "grid")
        return
    for step, words in (_CLOCK_STEPS if column.kind in TIMES else _DECIMALS).items():
        if np.count_nonzero(_off_grid(i, step, rows)) <= (1 - _ON_GRID) * len(present):
            event = f"have a value of {column.name} {words}"
            yield Criterion((column.name,), event, functools.partial(_off_grid, i, step), "grid")
            return


def _off_grid(i: int, step: float, rows: Subset) -> np.ndarray:
    """Mark values off the grid. What float64 leaves over, as in 0.1 + 0.2, is still on it."""
    with np.errstate(all="ignore"):
        steps = rows.numbers(i) / step
        off = np.abs(steps - np.round(steps)) > 1e-9 + 4 * np.spacing(np.abs(steps))
    return off | (rows.exact(i).imag > 0) if rows.columns[i].kind in TIMES else off


# Outlines of a text, from the finest to the coarsest: by character, run, word and presence.
_OUTLINES: list[Callable[[str], str]] = [
    lambda text: _DIGIT.sub("9", _LETTER.sub("a", text)),
    lambda text: _RUN.sub(r"\1", _OUTLINES[0](text)),
    lambda text: _WORD.sub("x", text),
    lambda text: "text" if text else "",
]


def _pattern(
    rows: Subset, name: str, read: Callable[[Subset], np.ndarray], title: str
) -> Iterator[Criterion]:
    """Find the finest kind of pattern of which a few cover nearly all the fitted values."""
    texts = read(rows)
    if len(texts) < _FEWEST_FITTED:
        return
    for outline in _OUTLINES:
        counts = Counter(map(outline, texts))
        common = counts.most_common(_MOST_PATTERNS)
        if sum(count for _, count in common if count > 1) >= _IN_PATTERN * len(texts):
            break
    else:
        return
    like = next((pattern for pattern, _ in common if pattern), "")
    event = f"have a value of {name} in no pattern of the {title}, such as {like!r}"
    if outline is _OUTLINES[-1]:
        event = f"have no {name}"

    def test(rows: Subset) -> np.ndarray:
        index, distinct = pd.factorize(read(rows))
        return np.array([outline(text) not in counts for text in distinct])[index]

    if outline is not _OUTLINES[-1] or "" not in counts:
        yield Criterion((name,), event, test, "pattern", outline)


def _shared(name: str, generator: np.random.Generator, rows: Subset) -> Tally:
    """Count disjoint pairs that share a value. Such pairs are independent draws too."""
    shuffled, half = generator.permutation(len(rows)), len(rows) // 2
    first, second, text = shuffled[:half], shuffled[half : 2 * half], rows.text(name)
    shared = first[(text[first] == text[second]) & (text[first] != "")]
    return Tally(rows.origin[np.sort(shared)], half)


# A new kind of check is one function and one line here.
KINDS: dict[str, Callable[[Fitting], Iterable[Criterion]]] = {
    "range": ranges,
    "form": forms,
    "category": categories,
    "order": orders,
    "relation": relations,
    "repeat": repeats,
}


def _with_examples(
    check: Check, criterion: Criterion, tally: Tally, samples: Subset, safe: np.ndarray | None
) -> Check:
    """Add a check's examples. With none that are ``safe``, only positions are shown."""
    revealed = [example(samples, at, check.columns, True) for at in check.rows[:SHOWN]]
    if tally.originals is not None:
        originals = zip(revealed, tally.originals, strict=False)
        revealed = [f"{text} (repeats the real one at {row})" for text, row in originals]
    shown, names = (check.rows[:SHOWN], ()) if safe is None else (safe, check.columns)
    mailed = [example(samples, at, names, False, criterion.disguise) for at in shown]
    return dataclasses.replace(check, examples=tuple(mailed), revealed_examples=tuple(revealed))


class _Member(NamedTuple):
    """A criterion, with its count among the real rows."""

    kind: str
    criterion: Criterion
    real: Tally
    unbroken: bool = False  # a rule that no real row breaks, fitted or certified
    formula: str = ""
    swapped: bool = False  # fixed by the held-out rows, and counted on the training rows


class CheckSuite:
    """The checks that a report's fitted rows fix. docs/proofs/checks.md has their proof."""

    def __init__(
        self,
        inputs: Inputs,
        rows: ReportRows,
        rules: Sequence[Rule],
        max_rows: int,
        key: Seed,
        progress: Progress,
    ) -> None:
        self._inputs, self._rows, self._progress = inputs, rows, progress
        self._data = rows.data
        self._trained = inputs.training is not None
        self._notes: list[str] = []
        if rows.groups is None:
            names = [column.name for column in inputs.columns]
            self._notes += dependence_note(inputs.compared(rows.real[0]), names or None)
        unit = self._data.unit
        title = f"training {unit}" if self._trained else f"{unit} set aside"
        seed = int(host_generator(key, "report: checks").integers(2**31))
        self._fitting = Fitting(rows.fitted, title, seed, max_rows)
        kinds = {"rule": functools.partial(rule_criteria, rules)} | KINDS
        self._members: list[_Member] = []
        for done, (kind, fit) in enumerate(kinds.items() if len(rows.fitted) else (), 1):
            criteria = (c for c in fit(self._fitting) if c.applies_to(self._data))
            self._members += [self._member(kind, criterion) for criterion in criteria]
            progress("Fitting checks", done, len(kinds))
        if self._trained and not rows.unlike_training:
            self._members += self._swapped(host_generator(key, "report: swapped check"))

    def run(
        self, candidate: Candidate, budget: Budget, by_chance: bool
    ) -> tuple[tuple[Check, ...], tuple[str, ...]]:
        """Return a candidate's checks, the largest proved excess first, and notes on them.

        δ is divided among the kinds, and then their members.
        ``by_chance`` says that low variety explains the samples that equal real rows.
        """
        samples = candidate.samples
        members = self._members_for(candidate, samples)
        # Whether the swapped check runs depends on the rows, so its share is kept either way.
        kinds = [member.kind for member in members if not member.swapped]
        kinds += ["repeat"] * self._trained
        parts = dict(zip(dict.fromkeys(kinds), budget.split(dict.fromkeys(kinds)), strict=True))
        deltas = {kind: part.spend(kinds.count(kind)) for kind, part in parts.items()}
        tallies = []
        for member in members:
            rows = self._inputs.as_read(samples) if member.swapped else samples
            tallies.append(member.criterion.tally(rows))
            self._progress("Checks", len(tallies), len(members))
        counted = [(m, t) for m, t in zip(members, tallies, strict=True) if t.total * m.real.total]
        checks = [_check(m, tally, deltas[m.kind], self._data.unit) for m, tally in counted]

        if by_chance:  # the exact repeats are low variety, and so are near copies if mostly those
            exact = next((check.lower for check in checks if check.kind == "repeat"), 0)
            for i, check in enumerate(checks):
                if check.leaks and check.variant != "identifier" and check.lower <= 2 * exact:
                    checks[i] = dataclasses.replace(check, lacks_variety=True)
        copies = np.concatenate([[], *(t.hits for _, t in counted if t.originals is not None)])
        notable = {i: check for i, check in enumerate(checks) if check.notable}
        faults = {i: check.rows for i, check in notable.items() if check.kind != "repeat"}
        offered = {i: np.setdiff1d(rows, copies) for i, rows in faults.items()}
        safe = safe_to_show(offered, samples, self._rows.real)
        for i, check in notable.items():
            member, tally = counted[i]
            checks[i] = _with_examples(check, member.criterion, tally, samples, safe.get(i))
        checks.sort(key=lambda check: (-check.lower, not check.breaks_rule, not check.notable))
        numbered = (_NUMBERED.format(m.criterion.columns[0]) for m, t in counted if t.numbered)
        return tuple(checks), (*self._notes, *self._subset_notes(checks, samples), *numbered)

    def _member(self, kind: str, criterion: Criterion) -> _Member:
        real = criterion.tally(self._data)
        if kind == "rule":
            every = (criterion.tally(rows) for rows in self._rows.real)
            return _Member(kind, criterion, real, not any(len(tally.hits) for tally in every))
        if kind == "relation":
            return _Member(kind, criterion, real, formula=_formula(criterion.columns, self._data))
        if criterion.variant in WHOLE_ROWS and not (self._trained or self._rows.design.seen):
            criterion = criterion._replace(variant=HELD_OUT)  # the rows set aside are held out too
        return _Member(kind, criterion, real)

    def _swapped(self, generator: np.random.Generator) -> Iterator[_Member]:
        """Near copies of the held-out rows, counted on the training rows and on the samples."""
        data, seed = self._inputs.as_read(self._data), int(generator.integers(2**31))
        held_out = self._fitting._replace(rows=data, title=f"held-out {data.unit}", seed=seed)
        columns: Sequence[int] | None = ()
        if isinstance(self._inputs, TableInputs):
            typed = self._data.at_most(_TYPED, generator)
            columns = columns_typed_alike(typed, self._inputs.schema)
        if columns is None:
            self._notes.append(
                "Near copies of the held-out rows were not sought, since those rows alone would "
                "give the columns other types than the training rows do; types= settles them."
            )
            return
        training = self._inputs.as_read(self._rows.fitted.one_a_group)
        training = training.at_most(max(len(self._data), 1000), generator)
        for criterion in near_copies(held_out, columns, HELD_OUT):
            yield _Member("repeat", criterion, criterion.tally(training), swapped=True)

    def _members_for(self, candidate: Candidate, samples: Subset) -> list[_Member]:
        """Samples may lack the columns that were set aside, unless a rule needs them."""
        members = []
        for member in self._members:
            if member.criterion.applies_to(samples):
                members.append(member)
            elif member.kind == "rule" and not candidate.is_baseline:
                raise ValueError(
                    f"the rule {member.criterion.variant!r} needs the columns "
                    f"{[*member.criterion.columns]}, and the samples lack one of them"
                )
        # Baselines are made from the very rows that the swapped check counts.
        return [member for member in members if not (member.swapped and candidate.is_baseline)]

    def _subset_notes(self, checks: Sequence[Check], samples: Subset) -> Iterator[str]:
        most, fitted = self._fitting.max_rows, self._fitting.rows
        if checks and max(len(samples), len(self._data)) > most:
            yield (
                f"Near copies are sought among at most {most:,} {fitted.unit} a side, drawn at "
                "random, and their counts are of those; max_rows= allows more."
            )
        if self._rows.design.seen:
            yield (
                f"Only repeats of the {len(fitted):,} {self._fitting.title} are counted, so a "
                "model that copies any of the data shows only that part of its copies."
            )


def _check(member: _Member, tally: Tally, delta: float, unit: str) -> Check:
    criterion, real = member.criterion, member.real
    lower = proved_gap(len(tally.hits), tally.total, len(real.hits), real.total, delta)
    lower, lacks_variety = 0.0 if tally.numbered else lower, False
    if lower and tally.originals is not None and len(real.hits) >= _RARE * real.total:
        lacks_variety = not proved_gap(tally.spread, tally.total, real.spread, real.total, delta)
    return Check(
        kind=member.kind,
        variant=criterion.variant,
        columns=criterion.columns,
        event=criterion.event,
        data_count=len(real.hits),
        num_data=real.total,
        sample_count=len(tally.hits),
        num_samples=tally.total,
        lower=lower,
        rows=tally.hits,
        unit=unit,
        breaks_rule=member.unbroken and len(tally.hits) > 0,
        lacks_variety=lacks_variety,
        formula=member.formula,
    )


def _formula(names: Sequence[str], rows: Subset) -> str:
    """Spell the sum or product that gives one of these columns from the others, if any does."""
    numbers = {c.name: rows.numbers(i) for i, c in enumerate(rows.columns) if c.name in names}
    table = np.array([*numbers.values()], float)
    for i, name in enumerate(numbers):
        for sign, combine in ((" + ", np.sum), (" × ", np.prod)):
            with np.errstate(all="ignore"):
                gaps = abs(combine(np.delete(table, i, 0), 0) - table[i])
                known = np.isfinite(gaps)
                if known.any() and np.mean(gaps[known] <= 1e-3 * table[i, known].std()) >= 0.99:
                    return f"{name} = {sign.join(own for own in numbers if own != name)}"
    return ""


def fitted_before_the_split(checks: Sequence[Check]) -> tuple[str, ...]:
    for check in checks:
        if check.leaks and check.variant == HELD_OUT:
            message = (
                f"{check.sample_count:,} of {check.num_samples:,} samples {check.event}, against "
                f"{check.data_count:,} of {check.num_data:,} other real {check.unit}. That "
                "suggests that the model was fitted before the split, and the guarantee needs data "
                f"that it never saw. Split first and train again; or, {OFFER_SEEN}."
            )
            return (warn(message),)
    return ()
