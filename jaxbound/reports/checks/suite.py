"""All the checks of one report: fitted once, and then counted and bounded for each candidate."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxbound.certificates.claim import OFFER_SEEN, warn
from jaxbound.reports.checks.repeats import columns_typed_alike, near_copies, repeats
from jaxbound.reports.checks.result import HELD_OUT, WHOLE_ROWS, Check
from jaxbound.reports.checks.values import forms, ranges
from jaxbound.reports.examples import SHOWN, example, safe_to_show
from jaxbound.reports.inputs import Inputs, TableInputs
from jaxbound.reports.rows import Candidate, ReportRows
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import proved_gap
from jaxbound.tables.criteria import Criterion, Fitting, Tally, categories, orders, relations
from jaxbound.tables.groups import dependence_note
from jaxbound.tables.rules import Rule, rule_criteria
from jaxbound.tables.typed import Subset

# A new kind of check is one function and one line here.
KINDS: dict[str, Callable[[Fitting], Iterable[Criterion]]] = {
    "range": ranges,
    "form": forms,
    "category": categories,
    "order": orders,
    "relation": relations,
    "repeat": repeats,
}
_TYPED = 2000  # held-out rows that are enough to decide the types again
_RARE = 0.01  # where fewer real rows are repeats, a model is unlikely to hit one by chance
_NUMBERED = (
    "{!r} only numbers the samples, so the values that it shares with real rows prove no leak."
)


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


class CheckResults(NamedTuple):
    """One candidate's checks, the largest proved excess first."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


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
        self._notes = [] if rows.grouped else [*_dependence(inputs, rows.real[0])]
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

    def run(self, candidate: Candidate, budget: Budget, by_chance: bool) -> CheckResults:
        """Count a candidate's samples. δ is divided among the kinds, and then their members.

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
        counted = [
            (m, t) for m, t in zip(members, tallies, strict=True) if t.total and m.real.total
        ]
        checks = [_check(m, tally, deltas[m.kind], self._data.unit) for m, tally in counted]

        if by_chance:
            checks = _put_down_to_variety(checks)
        copies = np.concatenate([[], *(t.hits for _, t in counted if t.originals is not None)])
        notable = {i: check for i, check in enumerate(checks) if check.notable}
        offered = {
            i: np.setdiff1d(c.rows, copies) for i, c in notable.items() if c.kind != "repeat"
        }
        safe = safe_to_show(offered, samples, self._rows.real)
        for i, check in notable.items():
            member, tally = counted[i]
            checks[i] = _with_examples(check, member.criterion, tally, samples, safe.get(i))
        checks.sort(key=lambda check: (-check.lower, not check.breaks_rule, not check.notable))
        numbered = (_NUMBERED.format(m.criterion.columns[0]) for m, t in counted if t.numbered)
        notes = (*self._notes, *self._subset_notes(checks, samples), *numbered)
        return CheckResults(tuple(checks), notes, _fitted_before_the_split(checks))

    def _member(self, kind: str, criterion: Criterion) -> _Member:
        real = criterion.tally(self._data)
        if kind == "rule":
            every = (criterion.tally(rows) for rows in self._rows.real)
            return _Member(kind, criterion, real, not any(len(tally.hits) for tally in every))
        if kind == "relation":
            return _Member(kind, criterion, real, formula=_formula(criterion.columns, self._data))
        if criterion.variant in WHOLE_ROWS and not (self._trained or self._rows.seen):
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
        if self._rows.seen:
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


def _put_down_to_variety(checks: list[Check]) -> list[Check]:
    """Mark the exact repeats as low variety, and the near copies if they are mostly those."""
    exact = next((check.lower for check in checks if check.kind == "repeat"), 0)
    return [
        dataclasses.replace(check, lacks_variety=True)
        if check.leaks and check.variant != "identifier" and check.lower <= 2 * exact
        else check
        for check in checks
    ]


def _fitted_before_the_split(checks: Sequence[Check]) -> tuple[str, ...]:
    for check in checks:
        repeats_held_out = (check.kind, check.variant) == ("repeat", HELD_OUT)
        if repeats_held_out and check.proved and not check.lacks_variety:
            message = (
                f"{check.sample_count:,} of {check.num_samples:,} samples {check.event}, against "
                f"{check.data_count:,} of {check.num_data:,} other real {check.unit}. That "
                "suggests that the model was fitted before the split, and the guarantee needs data "
                f"that it never saw. Split first and train again; or, {OFFER_SEEN}."
            )
            return (warn(message),)
    return ()


def _dependence(inputs: Inputs, data: Subset) -> Sequence[str]:
    if not inputs.columns:
        return dependence_note(inputs.exact(data))
    names = [column.name for column in inputs.columns]
    return dependence_note([*inputs.compared(data)], names)
