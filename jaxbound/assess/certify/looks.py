"""Certifying one source in looks that all hold at once, so that it may stop at any of them."""

from typing import Any

import chex
import numpy as np

from jaxbound.assess.certify.certificate import Certificate, Look
from jaxbound.assess.certify.forecast import trend_of
from jaxbound.assess.certify.marginals import Common, column_certificates, sliced_certificate
from jaxbound.assess.certify.target import Target
from jaxbound.assess.claim import UNEQUAL_GROUPS
from jaxbound.assess.embedding import Embedded, joined
from jaxbound.assess.preview import Side, examples_of, preview_of
from jaxbound.assess.result import Family, ordered, shared_row_warnings
from jaxbound.assess.source import Source, salvaging
from jaxbound.assess.split import Units
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.pairing import flat
from jaxbound.data.rows import concatenated
from jaxbound.distances.distance import Measurement
from jaxbound.distances.exact_test import SMALLEST_LEVEL
from jaxbound.distances.feature_scores import feature_scores
from jaxbound.stats.budget import Budget

_FIRST_LOOK = 500  # fewer samples seldom decide anything, and each look costs a share of δ


def look_sizes(most: int) -> list[int]:
    """List doubling sizes that end at ``most``.

    >>> look_sizes(5000), look_sizes(999)
    ([625, 1250, 2500, 5000], [999])
    """
    halvings = max(most // _FIRST_LOOK, 1).bit_length() - 1
    return [-(-most // 2**power) for power in range(halvings, -1, -1)]


class Looks:
    """One source against the data. Each of K looks, fixed in advance, gets δ/K.

    Args:
        several: whether a source that can draw is looked at more than once.
        default_size: how many samples to draw where the user has not said.

    Attributes:
        sizes: the number of samples at each look.
        taken: the looks so far.
        measured: the last look's own measurement.
    """

    measured: Measurement
    _best: Measurement  # the look with the highest lower end
    _samples: Embedded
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
        self.taken: list[Look] = []
        self._clipped = 0
        if source.can_draw:
            if target.method.features is None and not source.streams:
                target.space.check_order(source.name, source.columns)
            most = self._most_samples(default_size)
            self.sizes = look_sizes(most) if several else [most]
        else:
            if target.split.replaced is not None:
                source.refuse_groups_at_conditions()
            self._add(0, source.size(0))  # bad rows are refused before any sampling
            self.sizes = [len(self.positions)]
        labels = [f"look {number}" for number in range(1, len(self.sizes) + 1)]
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
        self.taken.append(Look(stop, *map(float, ends)))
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
        """Return the result as it stands after the last look."""
        target, found, last = self.target, self.measured, self.taken[-1]
        space, subject, rows = target.space, target.subject, self._certified_rows()
        common, shared_rows = self.common_fields(family)
        lower, crossed = ordered(last.lower, last.upper)
        common["warnings"] += crossed
        extent = target.distance.domain
        width = last.upper - float(lower)
        explained = self._best.score.gap if self._best.score and lower else 0.0
        gap = min(max(min(found.estimate, last.upper) - explained, 0.0), width)
        upper_delta, test = self._budgets[0].delta / 2, None
        if not (lower or subject.seen):
            # For equal laws no upper end can fail, so the test spends that end's δ again.
            test = target.distance.exact_test(self.compared(), upper_delta)
        trend = trend_of(target.distance, found, len(rows), upper_delta, subject.joint)
        return Certificate(
            lower=float(lower),
            upper=last.upper,
            estimate=float(found.estimate),
            **common,
            shares=self.budget.shares,
            sampling_error=width - gap,
            transport_gap=gap,
            diameter=None if extent is None else extent.diameter,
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
            fit=target.fit,
            features=subject.features,
            encoder=target.embedding.record,
            condition_diameter=target.condition_diameter,
            clipped_conditions=target.clipped_conditions,
            max_distance=max_distance,
            looks=tuple(self.taken),
            planned_looks=len(self.sizes),
            column_weights=target.column_weights,
            outlook=None if subject.seen else trend,
            p_value=None if test is None else test.p_value,
            test_rejects=test is not None and test.rejects,
            dependence=target.dependence,
            leaves_out=self._leaves_out(untested=not lower and upper_delta < SMALLEST_LEVEL),
            **self._illustrations(),
            **self._marginals(rows, common),
        )

    def _marginals(self, rows: chex.Array, common: Common) -> dict[str, Any]:
        target, method, looks = self.target, self.target.method, len(self.sizes)
        found: dict[str, Any] = {}
        if method.seen:  # their proofs need held-out rows
            return found
        sides = target.rows, rows, common
        if method.sliced is not None:
            found["sliced"] = sliced_certificate(*sides, method.sliced, target.key, looks)
        if method.per_column:
            found["per_column"] = column_certificates(*sides, target.space.columns, looks)
        return found

    def _shared_rows(self, rows: chex.Array) -> tuple[int, tuple[str, ...]]:
        """How many samples equal a row of the data, and the warning that this may call for."""
        target = self.target
        if target.is_encoded:
            return 0, ()
        overlap, qualifier = distinct_rows(target.rows, rows), ""
        if target.subject.features is not None:
            qualifier = " in their features"
        elif target.clipped or self._clipped:
            qualifier = " once clipped"
        return overlap.shared, () if target.subject.seen else shared_row_warnings(
            overlap, qualifier
        )

    def _leaves_out(self, untested: bool) -> tuple[str, ...]:
        method, found = self.target.method, []
        if method.seen:
            asked = {"per-column certificates": method.per_column, "the sliced one": method.sliced}
            parts = ["the exact test of equal laws", *(name for name in asked if asked[name])]
            found.append(f"{', '.join(parts)}, for want of held-out rows")
        elif untested:
            found.append(
                f"the exact test of equal laws, whose level would be below {SMALLEST_LEVEL:g}"
            )
        if self.target.units.unequal and self.source.groups is None:
            found.append(UNEQUAL_GROUPS)
        return tuple(found)

    def _illustrations(self) -> dict[str, Any]:
        target, witness = self.target, self.measured.witness_values
        data, samples = target.side, Side(*self._samples, self.positions)
        examples = witness and examples_of(data, samples, witness)
        shown: dict[str, Any] = {"examples": examples}
        if not target.is_encoded:
            shown["preview"] = preview_of(data, samples, examples)
        if (encoder := target.embedding.encoder) is not None:
            shown["feature_notes"] = tuple(
                note
                for side in (data, samples)
                for note in side.table.notes
                if note not in getattr(side.given, "notes", ())
            )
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
        parts, rows = ([self._samples], [self._rows]) if start else ([], [])
        drawn = [part.table.values for part in parts]
        with salvaging(self.source, drawn):
            for shown, table in target.embedding.batches(self.source, start, stop, condition):
                drawn.append(table.values)
                admitted = target.space.admit_samples(table)
                placed = target.space.place(admitted)
                parts.append(Embedded(admitted if shown is table else shown, admitted))
                rows.append(placed.rows)
                self._clipped += placed.clipped
        self._samples = joined(parts, self.source.name)
        treated = self._clipped or target.space.scales is not None
        self._rows = concatenated(rows) if treated else flat(self._samples.table.values)


def certify_source(
    target: Target, source: Source, budget: Budget, family: Family | None = None
) -> Certificate:
    """Certify all of a source's samples, in one look."""
    looks = Looks(target, source, budget)
    looks.take()
    return looks.certificate(family=family)
