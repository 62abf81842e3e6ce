"""Certifying one source in looks that all hold at once, so that it may stop at any of them."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.assess.certify.certificate import Certificate, Look
from jaxbound.assess.certify.forecast import outlook_of
from jaxbound.assess.certify.held_out import HeldOut
from jaxbound.assess.certify.marginals import marginals_of
from jaxbound.assess.preview import Side, examples_of, preview_of
from jaxbound.assess.source import Source
from jaxbound.data.domain import Domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.features import feature_name, is_inception
from jaxbound.data.pairing import flat
from jaxbound.data.rows import Table
from jaxbound.distances.distance import Measurement
from jaxbound.distances.feature_scores import feature_scores
from jaxbound.distances.result import Family, copy_warnings, ordered
from jaxbound.stats.budget import Budget

_FIRST_LOOK = 500  # fewer samples seldom decide anything, and each look costs a share of δ


def look_sizes(most: int) -> list[int]:
    """Doubling sizes that end at ``most``.

    >>> look_sizes(5000), look_sizes(999)
    ([625, 1250, 2500, 5000], [999])
    """
    halvings = max(most // _FIRST_LOOK, 1).bit_length() - 1
    return [-(-most // 2**power) for power in range(halvings, -1, -1)]


class Run:
    """One source against the held-out rows. Each of K looks, fixed in advance, gets δ/K."""

    def __init__(
        self, held_out: HeldOut, source: Source, budget: Budget, in_looks: bool = False
    ) -> None:
        self.held_out, self.source, self.budget = held_out, source, budget
        self.looks: list[Look] = []
        self._given: Any = None
        self._table: Table | None = None
        self._rows: chex.Array | None = None
        self._found: Measurement | None = None
        self._clipped = 0
        if source.model is None:
            self._add(source.rows(0, source.size(0)))  # bad rows are refused before any sampling
            self.sizes = [len(self._positions)]
        else:
            if held_out.method.features is None:
                held_out.space.check_order(source.name, source.columns)
            most = self._most_samples()
            self.sizes = look_sizes(most) if in_looks else [most]
        labels = [f"look {number}" for number in range(1, len(self.sizes) + 1)]
        self._budgets = budget.split(labels) if labels[1:] else [budget]

    @property
    def exhausted(self) -> bool:
        return len(self.looks) == len(self.sizes)

    def look(self) -> None:
        """Draw up to the next size, and narrow the interval."""
        held_out, number = self.held_out, len(self.looks)
        start, stop = self.sizes[number - 1] if number else 0, self.sizes[number]
        if self.source.model is not None:
            conditions = None
            if held_out.conditions is not None and held_out.replaced is not None:
                conditions = held_out.conditions[held_out.replaced[start:stop]]
            self._add(self.source.rows(start, stop, conditions))
        found = held_out.distance.measure(self._joint_rows(), self._budgets[number], self._found)
        before = self.looks[-1] if number else found
        ends = max(found.lower, before.lower), min(found.upper, before.upper)
        self.looks.append(Look(stop, *map(float, ends)))
        if found.lower >= before.lower:
            self._best = found
        self._found = found

    def certificate(
        self, max_distance: float | None = None, family: Family | None = None
    ) -> Certificate:
        """The result as it stands after the last look."""
        held_out, found, last = self.held_out, self._found, self.looks[-1]
        assert found is not None and self._table is not None
        space, method, rows = held_out.space, held_out.method, self._certified_rows()
        overlap = distinct_rows(held_out.rows, rows)
        doubts = (*held_out.side.table.warnings, *self._table.warnings, *copy_warnings(overlap))
        lower, crossed = ordered(last.lower, last.upper)
        extent = held_out.distance.domain
        shared: dict[str, Any] = {
            "delta": self.budget.delta,
            "num_data": len(held_out.rows),
            "num_samples": len(rows),
            "domain": space.domain if isinstance(space.domain, Domain) else None,
            "treatment": space.treatment(held_out.clipped, self._clipped / len(self._table)),
            "warnings": doubts + crossed,
            "family": family,
        }
        width = last.upper - float(lower)
        explained = self._best.score.gap if self._best.score and lower else 0.0
        gap = min(max(min(found.estimate, last.upper) - explained, 0.0), width)
        paired, upper_delta = held_out.conditions is not None, self._budgets[0].delta / 2
        return Certificate(
            lower=float(lower),
            upper=last.upper,
            estimate=float(found.estimate),
            **shared,
            shares=self.budget.shares,
            sampling_error=width - gap,
            transport_gap=gap,
            diameter=None if extent is None else extent.diameter,
            baselines=held_out.baselines,
            witness=self._best.witness if lower else None,
            transport=found.method,
            shared_rows=overlap.shared,
            sampler=self.source.record,
            distance=method.distance,
            largest=held_out.distance.largest,
            dimension=rows.shape[1],
            columns=space.columns,
            bandwidth=held_out.options.get("bandwidth"),
            fit=held_out.fit,
            condition_diameter=held_out.condition_diameter,
            clipped_conditions=held_out.clipped_conditions,
            max_distance=max_distance,
            looks=tuple(self.looks),
            planned_looks=len(self.sizes),
            column_weights=held_out.column_weights,
            outlook=outlook_of(held_out.distance, found, len(rows), upper_delta, paired),
            **self._illustrations(found, rows),
            **marginals_of(held_out, rows, shared, len(self.sizes)),
        )

    def _illustrations(self, found: Measurement, rows: chex.Array) -> dict[str, Any]:
        assert self._table is not None
        method, data = self.held_out.method, self.held_out.side
        samples = Side(self._given, self._table, self._positions)
        examples = found.witness_values and examples_of(data, samples, found.witness_values)
        shown: dict[str, Any] = {"examples": examples}
        if method.plain_columns:
            shown["preview"] = preview_of(data, samples, examples)
        if method.features is not None:
            shown["features"] = feature_name(method.features)
            shown["feature_notes"] = tuple(
                note
                for side in (data, samples)
                for note in side.table.notes
                if note not in getattr(side.given, "notes", ())
            )
            x, y = (flat(side.table.values) for side in (data, samples))
            shown["feature_scores"] = feature_scores(x, y, is_inception(method.features))
        return shown

    def _most_samples(self) -> int:
        replaced = self.held_out.replaced
        if replaced is None:
            return self.source.size(len(self.held_out.side.table))
        most = self.source.size(len(replaced))
        if most > len(replaced):
            raise ValueError(
                f"num_samples is {most:,}, but each sample needs a condition of its own, from the "
                f"half of the held-out rows that is not certified: at most {len(replaced):,}"
            )
        return most

    @property
    def _positions(self) -> np.ndarray:
        """Which samples are certified. Rows given with conditions have one for each data row."""
        assert self._table is not None
        replaced = self.held_out.replaced if self.source.model is None else None
        return np.arange(len(self._table)) if replaced is None else replaced

    def _certified_rows(self) -> chex.Array:
        assert self._rows is not None
        positions = self._positions
        return self._rows if len(positions) == len(self._rows) else self._rows[positions]

    def _joint_rows(self) -> chex.Array:
        rows, replaced = self._certified_rows(), self.held_out.replaced
        return (
            rows if replaced is None else self.held_out.with_conditions(rows, replaced[: len(rows)])
        )

    def _add(self, given: Any) -> None:
        held_out = self.held_out
        table = held_out.space.admit_samples(held_out.embedded(self.source.name, given))
        rows, clipped = held_out.space.place(table)
        if held_out.method.features is None:
            given = table
        if self._table is not None and self._rows is not None:
            longer = _joined(self._table, table)
            given = longer if given is table else _joined(self._given, given)
            table, rows = longer, _concatenated(self._rows, rows)
        self._given, self._table, self._rows = given, table, rows
        self._clipped += clipped


def _concatenated(first: chex.Array, second: chex.Array) -> chex.Array:
    on_device = isinstance(first, jax.Array) and isinstance(second, jax.Array)
    return (jnp if on_device else np).concatenate([first, second])


def _joined(first: Table, second: Table) -> Table:
    return first.derived(values=_concatenated(first.values, second.values))


def certify_source(
    held_out: HeldOut, source: Source, budget: Budget, family: Family | None = None
) -> Certificate:
    """All of a source's samples, in one look."""
    run = Run(held_out, source, budget)
    run.look()
    return run.certificate(family=family)
