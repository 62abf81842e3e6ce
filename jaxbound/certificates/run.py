"""One generator's samples against the data, from their drawing to their certificate."""

import dataclasses
import functools
from fractions import Fraction
from typing import Any

import chex
import jax
import numpy as np

from jaxbound.certificates import claim as claims
from jaxbound.certificates import screening
from jaxbound.certificates.certificate import Certificate, Trend
from jaxbound.certificates.claim import OFFER_SEEN, Claim, Family, warn
from jaxbound.certificates.embedding import Side
from jaxbound.certificates.plots import examples_of, preview_of
from jaxbound.certificates.source import Source
from jaxbound.certificates.target import Target
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.rows import Table, concatenated
from jaxbound.data.space import flat
from jaxbound.distances.distance import Measurement, SquaredEstimate
from jaxbound.distances.exact_test import SMALLEST_LEVEL, ExactTest
from jaxbound.distances.scores import feature_scores
from jaxbound.distances.wasserstein import bound_deltas, column_bounds, sliced_bounds
from jaxbound.runtime.streams import host_generator
from jaxbound.stats.budget import Budget

Common = dict[str, Any]  # the fields that every certificate of the same rows shares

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


class Run:
    """One source against the data. Each of K interim checks, fixed in advance, gets δ/K.

    Where it is open which assumption holds, the interval is the hull of those that each one gives.

    Args:
        several: whether a source that can draw is checked more than once.
        default_size: how many samples to draw where the user has not said.

    Attributes:
        sizes: the number of samples at each check. They double, as in 625, 1,250, 2,500, 5,000.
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
        self.memorised, self._taken, self._clipped, self._shared = False, 0, 0, 0
        self._bounds: dict[tuple[int, bool], tuple[float, float]] = {}  # by distance, and if seen
        if source.can_draw:
            if target.method.features is None and not source.streams:
                target.space.check_order(source.name, source.columns)
            most = self._most_samples(default_size)
            halvings = max(most // _FIRST_SIZE, 1).bit_length() - 1 if several else 0
            self.sizes = [-(-most // 2**power) for power in range(halvings, -1, -1)]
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
        count, key = len(self._rows), self.target.key
        return screening.Units.of("samples", count, self.source.groups, key).rows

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
        if not (seen or target.is_encoded or self.memorised) and start < screening.ROWS_EXAMINED:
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

    def common_fields(self, family: Family | None = None) -> Common:
        """Return what all certificates of these samples share, and warn if they seem dependent."""
        target, table, rows = self.target, self._samples.table, self._certified_rows()
        space, doubts = target.space, () if target.is_encoded else self._doubts(rows)
        return {
            "delta": self.budget.delta,
            "num_data": len(target.rows),
            "num_samples": len(rows),
            "domain": space.domain if isinstance(space.domain, Domain) else None,
            "treatment": space.treatment(target.clipped, self._clipped / len(table)),
            "warnings": (*target.side.table.warnings, *table.warnings, *doubts),
            "shares": self.budget.shares,
            "family": family,
            "subject": target.subject,
        }

    def certificate(
        self, max_distance: float | None = None, family: Family | None = None
    ) -> Certificate:
        """Return the result as it stands after the last check."""
        target, method, found, last = self.target, self.target.method, self.measured[0], self.claim
        rows, common = self._certified_rows(), self.common_fields(family)
        lower = float(_uncrossed(last.lower, last.upper, common))
        explained = self._best.score.gap if self._best.score and lower else 0.0
        gap = max(min(found.estimate, last.upper) - explained, 0.0)
        delta = self._budgets[0].delta / 2  # of one upper bound
        held_out, joint = not (method.seen or self.memorised), target.subject.joint
        test = self._test(delta) if held_out and not lower else None
        return Certificate(
            lower=lower,
            upper=last.upper,
            estimate=float(found.estimate),
            **common,
            transport_gap=min(gap, last.upper - lower),
            sliced=self.marginal(common, method.sliced) if held_out and method.sliced else None,
            per_column=self.marginal(common, None) if held_out and method.per_column else None,
            baselines=target.distance.baselines(),
            witness=self._best.witness if lower else None,
            transport=found.method,
            shared_rows=self._shared,
            sampler=self.source.record,
            distance=method.distance,
            largest=target.distance.largest,
            dimension=rows.shape[1],
            columns=target.space.columns,
            bandwidth=target.options.get("bandwidth"),
            encoder=target.embedding.record,
            max_distance=max_distance,
            column_weights=target.column_weights,
            far_columns=screening.far_columns(target.rows, rows, target.column_weights),
            scale_stated=method.scale is not None or target.space.reference is not None,
            memorised=self.memorised,
            squared_energy=None if family is None else self.energy.value,
            scores=target.scorer.of(self._samples.table) if target.scorer else None,
            trend=Trend.of(target.distance, found, len(rows), delta, joint) if held_out else None,
            # Times the number of checks, since the run might have stopped at any of them.
            p_value=None if test is None else min(test.p_value * len(self.sizes), 1.0),
            test_rejects=test is not None and test.rejects,
            setting=tuple(target.setting),
            remarks=self._remarks(test),
            leaves_out=self._leaves_out(untested=not lower and delta < SMALLEST_LEVEL),
            **self._illustrations(),
        )

    def marginal(self, common: Common, directions: int | None) -> Any:
        """Certify along so many random directions, or else by column, with a δ of its own."""
        x, y = np.asarray(self.target.rows), np.asarray(self._certified_rows())
        budget = whole = Budget(self.budget.delta)
        if self.sizes[1:]:  # any check may be the last
            budget = whole.part("the last interim check", Fraction(1, len(self.sizes)))
        domain: Any = self.target.space.domain
        if directions is None:
            measure, own = "each column's distance", Common(columns=self.target.space.columns)
            widths, deltas = 2 * np.ravel(domain.half_widths), bound_deltas(budget, domain.size)
            ends = column_bounds(x, y, widths, deltas)
            ends = jax.tree.map(lambda values: values.reshape(domain.shape), ends)
        else:
            measure, own = "the sliced distance", Common(num_directions=directions)
            generator = host_generator(self.target.key, "directions")
            ends = jax.tree.map(float, sliced_bounds(x, y, domain, directions, generator, budget))
        subject = dataclasses.replace(self.target.subject, measure=measure, joint=False)
        fields: Common = common | own | {"shares": whole.shares, "subject": subject}
        kind = claims.ColumnCertificates if directions is None else claims.SlicedCertificate
        return kind(_uncrossed(ends.lower, ends.upper, fields), ends.upper, ends.estimate, **fields)

    def _test(self, delta: float) -> ExactTest | None:
        """Test for equal distributions, where no upper bound can fail and so its δ is free."""
        tests = [
            distance.exact_test(self.compared(view), delta)
            for view, distance in enumerate(self.target.distances)
            if not self._bounds[view, False][0]
        ]
        return max(filter(None, tests), key=lambda test: test.p_value, default=None)

    def _doubts(self, rows: chex.Array) -> tuple[str, ...]:
        """Count the samples that equal a row of the data, and warn if the sides seem dependent."""
        target, subject = self.target, self.target.subject
        overlap = distinct_rows(target.rows, rows)
        self._shared, qualifier = overlap.shared, ""
        if subject.features is not None:
            qualifier = " in their features"
        elif target.clipped or self._clipped:
            qualifier = " once clipped"
        doubts = () if subject.seen else claims.shared_row_warnings(overlap, qualifier)
        if self.memorised and subject.joint:
            doubts += (warn(_MEMORISED_CONDITIONS),)
        given = (flat(side.table.values) for side in (target.side, self._samples))
        may_be_pairs = not (doubts or self.source.can_draw or subject.seen or subject.joint)
        if may_be_pairs and screening.share_noise(*given):
            doubts = (warn(_SHARED_NOISE),)
        return doubts + self._groups.warnings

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
        target, witness, scores = self.target, self.measured[0].witness_values, None
        data, samples = target.side, dataclasses.replace(self._samples, positions=self.positions)
        examples = witness and examples_of(data, samples, witness)
        preview = None if target.is_encoded else preview_of(data, samples, examples)
        if (encoder := target.embedding.encoder) is not None:
            x, y = (flat(side.table.values) for side in (data, samples))
            scores = feature_scores(x, y, encoder.inception)
        return {"examples": examples, "preview": preview, "feature_scores": scores}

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


def _uncrossed(lower: Any, upper: Any, common: Common) -> Any:
    """Cut the lower bound down to the upper one if they cross, and add a warning to ``common``."""
    if np.all(lower <= upper):
        return lower
    common["warnings"] += (warn(claims.CROSSED),)
    return np.minimum(lower, upper)
