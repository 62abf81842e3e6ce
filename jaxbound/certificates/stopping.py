"""Drawing until a question is answered, in interim checks that all hold at once."""

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import chex
import numpy as np

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import (
    UNEQUAL_GROUPS,
    Claim,
    Family,
    decide,
    ordered,
    shared_row_warnings,
)
from jaxbound.certificates.comparison import Comparison
from jaxbound.certificates.embedding import Side, examples_of, preview_of
from jaxbound.certificates.forecast import trend_of
from jaxbound.certificates.marginals import Common, column_certificates, sliced_certificate
from jaxbound.certificates.ranking import Ranking
from jaxbound.certificates.screening import Units
from jaxbound.certificates.source import Source, blaming
from jaxbound.certificates.target import Target
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.rows import Table, concatenated
from jaxbound.data.space import flat
from jaxbound.distances.distance import Measurement
from jaxbound.distances.exact_test import SMALLEST_LEVEL
from jaxbound.distances.scores import feature_scores
from jaxbound.stats.budget import Budget

_FIRST_SIZE = 500  # fewer samples seldom decide anything, and each check costs a share of δ

Margins = dict[tuple[Hashable, Hashable], float]  # by the sources' names, the closer one first


def interim_sizes(most: int) -> list[int]:
    """List doubling sizes that end at ``most``.

    >>> interim_sizes(5000), interim_sizes(999)
    ([625, 1250, 2500, 5000], [999])
    """
    halvings = max(most // _FIRST_SIZE, 1).bit_length() - 1
    return [-(-most // 2**power) for power in range(halvings, -1, -1)]


class Run:
    """One source against the data. Each of K interim checks, fixed in advance, gets δ/K.

    Args:
        several: whether a source that can draw is checked more than once.
        default_size: how many samples to draw where the user has not said.

    Attributes:
        sizes: the number of samples at each check.
        taken: the interval as it stood after each check so far.
        measured: the last check's own measurement.
    """

    measured: Measurement
    _best: Measurement  # the check with the highest lower bound
    _samples: Side
    _rows: chex.Array  # flat and treated

    def __init__(
        self,
        target: Target,
        source: Source,
        budget: Budget,
        several: bool = False,
        default_size: int | None = None,
    ) -> None:
        self.target, self.source, self.budget = target, source, budget
        self.taken: list[Claim] = []
        self._clipped = 0
        if source.can_draw:
            if target.method.features is None and not source.streams:
                target.space.check_order(source.name, source.columns)
            most = self._most_samples(default_size)
            self.sizes = interim_sizes(most) if several else [most]
        else:
            if target.split.replaced is not None:
                source.refuse_groups_at_conditions()
            self._add(0, source.size(0))  # bad rows are refused before any sampling
            self.sizes = [len(self.positions)]
        labels = [f"interim check {number}" for number in range(1, len(self.sizes) + 1)]
        self._budgets = budget.split(labels) if labels[1:] else [budget]

    @property
    def exhausted(self) -> bool:
        return len(self.taken) == len(self.sizes)

    @property
    def positions(self) -> np.ndarray:
        """Which samples are certified. Rows given with conditions have one for each data row."""
        replaced = self.target.split.replaced
        if replaced is not None and not self.source.can_draw:
            return replaced
        return Units.of("samples", len(self._rows), self.source.groups, self.target.key).rows

    def compared(self) -> chex.Array:
        """Return the samples as the distance sees them, each beside its condition if it has one."""
        rows, replaced = self._certified_rows(), self.target.split.replaced
        return (
            rows if replaced is None else self.target.with_conditions(rows, replaced[: len(rows)])
        )

    def take(self) -> None:
        """Draw up to the next size, and narrow the interval."""
        distance, number = self.target.distance, len(self.taken)
        start, stop = self.sizes[number - 1] if number else 0, self.sizes[number]
        if self.source.can_draw:
            self._add(start, stop)
        measure = distance.measure_seen if self.target.subject.seen else distance.measure
        found = measure(self.compared(), self._budgets[number], self.measured if number else None)
        before = self.taken[-1] if number else found
        ends = max(found.lower, before.lower), min(found.upper, before.upper)
        self.taken.append(Claim(self.target.subject, *map(float, ends), found.estimate))
        if found.lower >= before.lower:
            self._best = found
        self.measured = found

    def common_fields(self, family: Family | None = None) -> tuple[Common, int]:
        """Return what all certificates of these samples share, and how many equal a data row."""
        target, table, rows = self.target, self._samples.table, self._certified_rows()
        space, (shared_rows, doubts) = target.space, self._shared_rows(rows)
        common = {
            "delta": self.budget.delta,
            "num_data": len(target.rows),
            "num_samples": len(rows),
            "domain": space.domain if isinstance(space.domain, Domain) else None,
            "treatment": space.treatment(target.clipped, self._clipped / len(table)),
            "warnings": (*target.side.table.warnings, *table.warnings, *doubts),
            "family": family,
            "subject": target.subject,
        }
        return common, shared_rows

    def certificate(
        self, max_distance: float | None = None, family: Family | None = None
    ) -> Certificate:
        """Return the result as it stands after the last check."""
        target, found, last = self.target, self.measured, self.taken[-1]
        space, subject, rows = target.space, target.subject, self._certified_rows()
        common, shared_rows = self.common_fields(family)
        lower, crossed = ordered(last.lower, last.upper)
        common["warnings"] += crossed
        width = last.upper - float(lower)
        explained = self._best.score.gap if self._best.score and lower else 0.0
        gap = min(max(min(found.estimate, last.upper) - explained, 0.0), width)
        upper_delta, test = self._budgets[0].delta / 2, None
        if not (lower or subject.seen):
            # For equal distributions no upper bound can fail, so the test reuses its δ.
            test = target.distance.exact_test(self.compared(), upper_delta)
        trend = trend_of(target.distance, found, len(rows), upper_delta, subject.joint)
        return Certificate(
            lower=float(lower),
            upper=last.upper,
            estimate=float(found.estimate),
            **common,
            shares=self.budget.shares,
            transport_gap=gap,
            baselines=target.baselines,
            witness=self._best.witness if lower else None,
            transport=found.method,
            shared_rows=shared_rows,
            sampler=self.source.record,
            distance=target.method.distance,
            largest=target.distance.largest,
            dimension=rows.shape[1],
            columns=space.columns,
            bandwidth=target.options.get("bandwidth"),
            encoder=target.embedding.record,
            max_distance=max_distance,
            column_weights=target.column_weights,
            trend=None if subject.seen else trend,
            p_value=None if test is None else test.p_value,
            test_rejects=test is not None and test.rejects,
            setting=(*target.setting, *target.dependence),
            remarks=self._remarks(),
            leaves_out=self._leaves_out(untested=not lower and upper_delta < SMALLEST_LEVEL),
            **self._illustrations(),
            **self._marginals(rows, common),
        )

    def _marginals(self, rows: chex.Array, common: Common) -> dict[str, Any]:
        target, method, checks = self.target, self.target.method, len(self.sizes)
        found: dict[str, Any] = {"sliced": None, "per_column": None}
        if method.seen:  # their proofs need held-out rows
            return found
        sides = target.rows, rows, common
        if method.sliced is not None:
            found["sliced"] = sliced_certificate(*sides, method.sliced, target.key, checks)
        if method.per_column:
            found["per_column"] = column_certificates(*sides, target.space.columns, checks)
        return found

    def _shared_rows(self, rows: chex.Array) -> tuple[int, tuple[str, ...]]:
        """Count the samples that equal a row of the data, and warn if they are too many."""
        target = self.target
        if target.is_encoded:
            return 0, ()
        overlap, qualifier = distinct_rows(target.rows, rows), ""
        if target.subject.features is not None:
            qualifier = " in their features"
        elif target.clipped or self._clipped:
            qualifier = " once clipped"
        doubts = () if target.subject.seen else shared_row_warnings(overlap, qualifier)
        return overlap.shared, doubts

    def _leaves_out(self, untested: bool) -> tuple[str, ...]:
        method, found = self.target.method, []
        if method.seen:
            asked = {"per-column certificates": method.per_column, "the sliced one": method.sliced}
            parts = ["the exact test of equal distributions", *filter(asked.get, asked)]
            found.append(f"{', '.join(parts)}, for want of held-out rows")
        elif untested:
            found.append(f"the exact test, whose level would be below {SMALLEST_LEVEL:g}")
        if self.target.units.unequal and self.source.groups is None:
            found.append(UNEQUAL_GROUPS)
        return tuple(found)

    def _remarks(self) -> tuple[str, ...]:
        remarks = [
            f"Note: {note}."
            for side in (self.target.side, self._samples)
            for note in side.table.notes
            if self.target.embedding.encoder and note not in getattr(side.given, "notes", ())
        ]
        if self.sizes[1:]:
            place = f"interim check {len(self.taken)} of {len(self.sizes)}"
            remarks.append(f"Stopped at {place}; the probability covers them all.")
        return tuple(remarks)

    def _illustrations(self) -> dict[str, Any]:
        target, witness = self.target, self.measured.witness_values
        data, samples = target.side, dataclasses.replace(self._samples, positions=self.positions)
        examples = witness and examples_of(data, samples, witness)
        shown: dict[str, Any] = dict.fromkeys(("preview", "feature_scores", "scores"))
        shown["examples"] = examples
        if not target.is_encoded:
            shown["preview"] = preview_of(data, samples, examples)
        if (encoder := target.embedding.encoder) is not None:
            x, y = (flat(side.table.values) for side in (data, samples))
            shown["feature_scores"] = feature_scores(x, y, encoder.inception)
        if target.method.scores:
            shown["scores"] = target.scorer.of(self._samples.table)
        return shown

    def _most_samples(self, default: int | None) -> int:
        replaced = self.target.split.replaced
        if replaced is None:
            return self.source.size(default or len(self.target.side.table))
        most = self.source.size(len(replaced))
        if most > len(replaced):
            raise ValueError(
                f"num_samples is {most:,}, but each sample needs a condition of its own, from the "
                f"half of the held-out rows that is not certified: at most {len(replaced):,}"
            )
        return most

    def _certified_rows(self) -> chex.Array:
        positions = self.positions
        return self._rows if len(positions) == len(self._rows) else self._rows[positions]

    def _add(self, start: int, stop: int) -> None:
        target, condition = self.target, None
        if target.conditions is not None and target.split.replaced is not None:
            condition = target.conditions[target.split.replaced[start:stop]]
        rows, earlier = ([self._rows], self._samples) if start else ([], None)

        def admit(table: Table) -> Table:
            table = target.space.admit_samples(table)
            placed, clipped = target.space.place(table)
            rows.append(placed)
            self._clipped += clipped
            return table

        self._samples = target.embedding.collect(self.source, stop, condition, admit, earlier)
        treated = self._clipped or target.space.scales is not None
        self._rows = concatenated(rows) if treated else flat(self._samples.table.values)


def certify_source(
    target: Target, source: Source, budget: Budget, family: Family | None = None
) -> Certificate:
    """Certify all of a source's samples, in one check."""
    run = Run(target, source, budget)
    run.take()
    return run.certificate(family=family)


class Question(NamedTuple):
    """What is asked of the sources, and whether drawing stops once it is answered."""

    max_distance: float | None = None
    until_decided: bool = False
    until_ranked: bool = False
    paired: bool = False


def certify_all(
    target: Target, sources: Mapping[Hashable, Source], budget: Budget, question: Question
) -> Comparison:
    """Certify each of k sources at δ/k; if they are paired, at δ/2k, and rank them with the rest.

    Sources take turns, a check at a time. One stops when all that was asked of it is settled.
    Intervals only shrink and margins only grow, so what is settled stays settled.
    """
    count, margins = len(sources), Margins()
    parts = budget.split(["intervals", "margins"]) if question.paired else [budget]
    running = _start(target, sources, parts[0], question)
    checks = max(len(run.sizes) for run in running.values())
    margin_delta = parts[1].spend(count * (count - 1) * checks) if question.paired else 0.0
    members = "models and their margins" if question.paired else "models"
    family = Family(members, count, budget.delta) if count > 1 else None
    latest: dict[Hashable, Claim] = {}
    finished: dict[Hashable, Certificate] = {}
    measured: dict[Hashable, Measurement] = {}

    def finish(name: Hashable) -> None:  # and let go of its samples
        measured[name] = running[name].measured
        finished[name] = running.pop(name).certificate(question.max_distance, family)

    while running:
        for name, run in list(running.items()):
            with blaming(run.source.label):
                run.take()
            latest[name] = run.taken[-1]
            if run.exhausted and not question.paired:
                finish(name)
        if question.paired:
            _raise_margins(margins, running, margin_delta)
        for name in list(running):
            if running[name].exhausted or _settled(name, latest, margins, question):
                finish(name)

    differences = {}
    squares = {at: target.distance.squared_estimate(found) for at, found in measured.items()}
    for a, b in itertools.combinations(sources, 2):
        # Samples that are drawn here share a key, whether or not they are ranked as pairs.
        drawn_alike = sources[a].can_draw and sources[b].can_draw
        same_size = finished[a].num_samples == finished[b].num_samples
        matched = same_size and (question.paired or drawn_alike)
        if (first := squares[a]) and (second := squares[b]) and not target.subject.seen:
            differences[a, b] = first.minus(second, matched)
    return Comparison(
        tuple(finished[name] for name in sources),
        tuple(sources),
        budget.delta,
        paired=question.paired,
        margins=tuple(margins.items()),
        differences=tuple((pair, found) for pair, found in differences.items() if found),
    )


def _start(
    target: Target, sources: Mapping[Hashable, Source], budget: Budget, question: Question
) -> dict[Hashable, Run]:
    budgets = budget.split(source.label or source.name for source in sources.values())
    several, size = question.until_decided or question.until_ranked, None
    if question.paired and (at_hand := [s.size(0) for s in sources.values() if not s.can_draw]):
        several, size = False, at_hand[0]  # pairs must be compared at the same check
    running = {}
    for (name, source), part in zip(sources.items(), budgets, strict=True):
        with blaming(source.label):
            running[name] = Run(target, source, part, several, size)
    if question.paired:
        _check_pairs([*running.values()])
    return running


def _check_pairs(runs: Sequence[Run]) -> None:
    first = runs[0]
    for other in runs[1:]:
        if other.sizes != first.sizes:
            raise ValueError(
                f"paired samples are matched row by row, but {first.source.label} has "
                f"{first.sizes[-1]:,} and {other.source.label} has {other.sizes[-1]:,}"
            )
        if not np.array_equal(other.source.groups, first.source.groups):  # type: ignore[arg-type]
            raise ValueError(
                f"paired samples are matched row by row, but {first.source.label} and "
                f"{other.source.label} have different groups"
            )


def _raise_margins(margins: Margins, running: Mapping[Hashable, Run], delta: float) -> None:
    """Rank the sources that are still drawing, and so are at the same check."""
    names, runs = list(running), list(running.values())
    samples, measured = [run.compared() for run in runs], [run.measured for run in runs]
    for (a, b), margin in runs[0].target.distance.margins(samples, measured, delta).items():
        pair = names[a], names[b]
        margins[pair] = max(margin, margins.get(pair, 0.0))


def _settled(
    name: Hashable, latest: Mapping[Hashable, Claim], margins: Margins, question: Question
) -> bool:
    own, limit = latest[name], question.max_distance or 0.0
    if question.until_decided and decide(own.lower, own.upper, limit) == "undecided":
        return False
    ranking = Ranking(latest, margins)
    relations = (ranking.relation(name, other) for other in latest if other != name)
    return not question.until_ranked or "undecided" not in relations
