"""One generator's samples against the data, from their drawing to their certificate."""

import dataclasses
import functools
from typing import Any

import chex
import numpy as np

from jaxbound.certificates import guards
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import (
    OFFER_SEEN,
    Claim,
    Family,
    ordered,
    shared_row_warnings,
    warn,
)
from jaxbound.certificates.embedding import Side, examples_of, preview_of
from jaxbound.certificates.forecast import trend_of
from jaxbound.certificates.marginals import Common, column_certificates, sliced_certificate
from jaxbound.certificates.screening import Units
from jaxbound.certificates.source import Source
from jaxbound.certificates.target import Target
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.rows import Table, concatenated
from jaxbound.data.space import flat
from jaxbound.distances.distance import Measurement, SquaredEstimate
from jaxbound.distances.exact_test import SMALLEST_LEVEL, ExactTest
from jaxbound.distances.scores import feature_scores
from jaxbound.stats.budget import Budget

_FIRST_SIZE = 500  # fewer samples seldom decide anything, and each check costs a part of δ
_SHARED_NOISE = (
    "Row i of the samples lies next to row i of the data, so the two sides are not independent, as "
    "this guarantee needs. If two samplers ran on the same noise, certify_coupled (jaxbound "
    f"coupled) bounds their distance far more tightly; {OFFER_SEEN}."
)
_MEMORISED_CONDITIONS = (
    "The samples nearly copy rows of the data. A model that has seen the rows may have memorised "
    "their conditions, and the joint distribution then has no guarantee; use held-out rows."
)


def interim_sizes(most: int) -> list[int]:
    """List doubling sizes that end at ``most``.

    >>> interim_sizes(5000), interim_sizes(999)
    ([625, 1250, 2500, 5000], [999])
    """
    halvings = max(most // _FIRST_SIZE, 1).bit_length() - 1
    return [-(-most // 2**power) for power in range(halvings, -1, -1)]


class Run:
    """One source against the data. Each of K interim checks, fixed in advance, gets δ/K.

    Where it is open which assumption holds, the interval is the hull of those that each one gives.

    Args:
        several: whether a source that can draw is checked more than once.
        default_size: how many samples to draw where the user has not said.

    Attributes:
        sizes: the number of samples at each check.
        measured: the last check's own measurement, for each of the target's distances.
        memorised: whether the samples have looked like copies of the data's rows.
    """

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
        self.measured: dict[int, Measurement] = {}
        self.memorised, self._taken, self._clipped = False, 0, 0
        self._bounds: dict[tuple[int, bool], tuple[float, float]] = {}  # by distance, and if seen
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
        self._groups = target.units.against(source.label or "the samples", source.groups)
        labels = [f"interim check {number}" for number in range(1, len(self.sizes) + 1)]
        self._budgets = budget.split(labels) if labels[1:] else [budget]

    @property
    def exhausted(self) -> bool:
        return self._taken == len(self.sizes)

    @property
    def positions(self) -> np.ndarray:
        """Which samples are certified. Rows given with conditions have one for each data row."""
        replaced = self.target.split.replaced
        if replaced is not None and not self.source.can_draw:
            return replaced
        return Units.of("samples", len(self._rows), self.source.groups, self.target.key).rows

    @property
    def claim(self) -> Claim:
        """The interval as it stands."""
        lowers, uppers = zip(*self._bounds.values(), strict=True)
        estimate = self.measured[0].estimate
        return Claim(self.target.subject, float(min(lowers)), float(max(uppers)), estimate)

    @functools.cached_property
    def energy(self) -> SquaredEstimate:
        """The unbiased squared energy distance after the last check, which ranks models."""
        return self.target.distance.energy_estimate(self.compared(), self.measured[0])

    def compared(self, ungrouped: int = False) -> chex.Array:
        """Return the samples as a distance sees them, each beside its condition if it has one."""
        if (replaced := self.target.split.replaced) is None:
            return self._rows if ungrouped else self._certified_rows()
        rows = self._certified_rows()
        return self.target.with_conditions(rows, replaced[: len(rows)])

    def take(self) -> None:
        """Draw up to the next size, and narrow the interval."""
        target, budget, seen = self.target, self._budgets[self._taken], self.target.subject.seen
        start, stop = [0, *self.sizes][self._taken : self._taken + 2]
        if self.source.can_draw:
            self._add(start, stop)
        if not (seen or target.is_encoded or self.memorised) and start < guards.ROWS_EXAMINED:
            self.memorised = target.guard.fires(self._certified_rows())
        self._taken += 1
        # Each interval of a hull may spend the whole δ, since only one has to hold.
        for view in range(len(target.distances)):
            self._narrow(view, seen, Budget(budget.delta) if view else budget)
            if self.memorised:
                self._narrow(view, True, Budget(budget.delta))

    def _narrow(self, view: int, seen: bool, budget: Budget) -> None:
        distance = self.target.distances[view]
        measure = distance.measure_seen if seen else distance.measure
        found = measure(self.compared(view), budget, self.measured.get(view))
        lower, upper = self._bounds.get((view, seen), (0.0, found.upper))
        self._bounds[view, seen] = max(lower, found.lower), min(upper, found.upper)
        if seen == self.target.subject.seen:
            self.measured[view] = found
            if view == 0 and found.lower >= lower:
                self._best = found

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
        target, found, last = self.target, self.measured[0], self.claim
        space, rows = target.space, self._certified_rows()
        common, shared_rows = self.common_fields(family)
        lower, crossed = ordered(last.lower, last.upper)
        common["warnings"] += crossed
        width = last.upper - float(lower)
        explained = self._best.score.gap if self._best.score and lower else 0.0
        gap = min(max(min(found.estimate, last.upper) - explained, 0.0), width)
        upper_delta = self._budgets[0].delta / 2
        held_out = not (target.subject.seen or self.memorised)
        test = self._test(upper_delta) if held_out and not lower else None
        trend = trend_of(target.distance, found, len(rows), upper_delta, target.subject.joint)
        return Certificate(
            lower=float(lower),
            upper=last.upper,
            estimate=float(found.estimate),
            **common,
            shares=self.budget.shares,
            transport_gap=gap,
            baselines=target.distance.baselines(),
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
            far_columns=guards.far_columns(target.rows, rows, target.column_weights),
            scale_stated=target.scale_stated,
            memorised=self.memorised,
            squared_energy=None if family is None else self.energy.value,
            trend=trend if held_out else None,
            p_value=None if test is None else test.p_value,
            test_rejects=test is not None and test.rejects,
            setting=(*target.setting, *target.dependence),
            remarks=self._remarks(test),
            leaves_out=self._leaves_out(untested=not lower and upper_delta < SMALLEST_LEVEL),
            **self._illustrations(),
            **self._marginals(rows, common),
        )

    def _test(self, delta: float) -> ExactTest | None:
        """Test for equal distributions, where no upper bound can fail and so its δ is free."""
        tests = [
            distance.exact_test(self.compared(view), delta)
            for view, distance in enumerate(self.target.distances)
            if not self._bounds[view, False][0]
        ]
        return max(filter(None, tests), key=lambda test: test.p_value, default=None)

    def _marginals(self, rows: chex.Array, common: Common) -> dict[str, Any]:
        target, method, checks = self.target, self.target.method, len(self.sizes)
        found: dict[str, Any] = {"sliced": None, "per_column": None}
        if method.seen or self.memorised:  # their proofs need held-out rows
            return found
        sides = target.rows, rows, common
        if method.sliced is not None:
            found["sliced"] = sliced_certificate(*sides, method.sliced, target.key, checks)
        if method.per_column:
            found["per_column"] = column_certificates(*sides, target.space.columns, checks)
        return found

    def _shared_rows(self, rows: chex.Array) -> tuple[int, tuple[str, ...]]:
        """Count the samples that equal a row of the data, and warn if the sides seem dependent."""
        target = self.target
        if target.is_encoded:
            return 0, ()
        overlap, qualifier = distinct_rows(target.rows, rows), ""
        if target.subject.features is not None:
            qualifier = " in their features"
        elif target.clipped or self._clipped:
            qualifier = " once clipped"
        doubts = () if target.subject.seen else shared_row_warnings(overlap, qualifier)
        if self.memorised and target.subject.joint:
            doubts += (warn(_MEMORISED_CONDITIONS),)
        at_hand = not (self.source.can_draw or target.subject.seen or target.subject.joint)
        given = (flat(side.table.values) for side in (target.side, self._samples))
        if at_hand and not doubts and guards.share_noise(*given):
            doubts = (warn(_SHARED_NOISE),)
        return overlap.shared, doubts + self._groups.warnings

    def _leaves_out(self, untested: bool) -> tuple[str, ...]:
        method, found = self.target.method, []
        if method.seen or self.memorised:
            asked = {"per-column certificates": method.per_column, "the sliced one": method.sliced}
            parts = ["the exact test of equal distributions", *filter(asked.get, asked)]
            found.append(f"{', '.join(parts)}, for want of held-out rows")
        elif untested:
            found.append(f"the exact test, whose level would be below {SMALLEST_LEVEL:g}")
        return (*found, *self._groups.leaves_out)

    def _remarks(self, test: ExactTest | None) -> tuple[str, ...]:
        remarks = [
            f"Note: {note}."
            for side in (self.target.side, self._samples)
            for note in side.table.notes
            if self.target.embedding.encoder and note not in getattr(side.given, "notes", ())
        ]
        if test and test.rejects and test.column is not None and self.target.column_weights:
            names = (*self.target.column_weights.names, "the condition")
            remarks.append(f"The exact test points to {names[min(test.column, len(names) - 1)]}.")
        if self.sizes[1:]:
            place = f"interim check {self._taken} of {len(self.sizes)}"
            remarks.append(f"Stopped at {place}; the probability covers them all.")
        return (*remarks, *self._groups.notes)

    def _illustrations(self) -> dict[str, Any]:
        target, witness = self.target, self.measured[0].witness_values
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
