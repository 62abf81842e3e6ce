"""One set of held-out rows, examining any number of samples part by part."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.looks import certify_source
from jaxbound.assess.certify.target import Target
from jaxbound.assess.report.classes import members
from jaxbound.assess.report.column_shares import first_quarters
from jaxbound.assess.report.columns import ShareParts
from jaxbound.assess.report.copying import copying_of
from jaxbound.assess.report.detection import detect
from jaxbound.assess.report.inputs import Inputs, Subset
from jaxbound.assess.report.parts import (
    ClassResult,
    ColumnResult,
    Columns,
    DetectionResult,
    PairResult,
    Pairs,
)
from jaxbound.assess.report.pictures import illustrations, images_of, pixel_gaps
from jaxbound.assess.report.result import Report
from jaxbound.assess.report.rows import Candidate, ReportRows
from jaxbound.assess.result import CROSSED, Family, warn
from jaxbound.assess.source import as_source
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import silent
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.tables.mixed import MISSING, is_ordered


class ReportBuilder:
    """``delta`` is that of the whole report, of which each candidate's budget is a part."""

    def __init__(
        self,
        inputs: Inputs,
        rows: ReportRows,
        delta: float,
        max_rows: int,
        key: Seed,
        execution: Execution,
    ) -> None:
        self.inputs, self.rows, self.data, self.classes = inputs, rows, rows.data, rows.classes
        self.delta, self.max_rows, self.key, self.execution = delta, max_rows, key, execution
        self._kernel = kernel = inputs.kernel(rows.fitted)
        self._subset = self.data.at_most(max_rows, self._generator("subset of the data"))
        vectors = kernel.vectors(self._subset)
        subject = dataclasses.replace(kernel.subject, grouped=rows.grouped, seen=rows.seen)
        method = dataclasses.replace(kernel.method, seen=rows.seen)
        self._target = Target(vectors, kernel.domain, method, key, execution, encoded=subject)

    def examine(self, candidate: Candidate, budget: Budget) -> Report:
        inputs, samples, progress = self.inputs, candidate.samples, self.execution.report
        counts = {"columns": len(inputs.columns), "pairs": len(inputs.columns[1:]), "detection": 1}
        counts |= {"distance": 1, "copying": bool(candidate.training), "classes": len(self.classes)}
        present = [part for part, count in counts.items() if count]
        parts = dict(zip(present, budget.split(present), strict=True))

        columns, pairs = self._columns_and_pairs(samples, parts)
        distance, notes = self._distance(candidate, parts["distance"])
        copying = None
        if candidate.training:
            sides, generator = (
                (candidate.training.one_a_group, self.data, samples),
                self._generator("copying"),
            )
            copying, more = copying_of(
                inputs, *sides, self.max_rows, parts["copying"], generator, progress
            )
            notes += more
        classes = self._classes(samples, parts["classes"]) if self.classes else {}
        detection = self._detection(samples, parts["detection"])
        doubts = candidate.warnings + distance.warnings
        within = (result.columns.values() for result in classes.values())
        doubts += _crossed(columns.values(), pairs.values(), classes.values(), *within)
        read = (warning for side in (*self.rows.real, samples) for warning in side.warnings)
        images, pixels = images_of(distance, copying, candidate), None
        if images and inputs.features is None:
            pixels = pixel_gaps(self.data, samples, self._generator("pixels"))
        return Report(
            name=candidate.name,
            is_baseline=candidate.is_baseline,
            delta=budget.delta,
            num_data=len(self.data),
            num_samples=len(samples),
            num_training=len(candidate.training) if candidate.training else None,
            columns=columns,
            pairs=pairs,
            detection=detection,
            distance=distance,
            copying=copying,
            by=self.rows.by,
            classes=classes,
            types=dict(inputs.types),
            set_aside=dict(inputs.set_aside),
            features=inputs.features,
            images=images,
            pixels=pixels,
            shares=budget.shares,
            notes=tuple(dict.fromkeys([*inputs.notes, *self.rows.notes, *notes])),
            warnings=tuple(dict.fromkeys([*read, *doubts])),
        )

    def _generator(self, purpose: str) -> np.random.Generator:
        return host_generator(self.key, f"report: {purpose}")

    @functools.cached_property
    def _known(self) -> list[np.ndarray | None]:
        """For each column of categories, the codes that some real row has."""
        columns = zip(*map(self.inputs.compared, self.rows.real), strict=True)
        return [
            None if is_ordered(parts[0]) else np.unique(np.concatenate([[MISSING], *parts]))
            for parts in columns
        ]

    def _share_parts(self, kept: Sequence[int]) -> ShareParts:
        columns, fitted = self.inputs.columns, self.rows.fitted.rows
        known = [self._known[i] for i in kept]
        return ShareParts([columns[i] for i in kept], [fitted[i] for i in kept], known)

    def _columns_and_pairs(
        self, samples: Subset, parts: Mapping[str, Budget]
    ) -> tuple[Columns, Pairs]:
        if "columns" not in parts:
            return Columns(), Pairs([])
        x, y = ([*self.inputs.compared(side)] for side in (self.data, samples))
        quarters = first_quarters(len(self.data), len(samples), self._generator("quarters"))
        shares, progress, pairs = self._share_parts(range(len(x))), self.execution.report, Pairs([])
        columns = shares.certify_columns(x, y, quarters, parts["columns"], progress)
        if "pairs" in parts:
            pairs = shares.certify_pairs(x, y, quarters, parts["pairs"], columns, progress)
        return Columns({name: columns[name] for name in self.inputs.types}), pairs

    def _detection(self, samples: Subset, budget: Budget) -> DetectionResult:
        self.execution.report("Detection", 0, 1)
        x, y = map(self.inputs.compared, (self.data, samples))
        found = detect(x, y, budget, self._generator("detection"))
        self.execution.report("Detection", 1, 1)
        if found is None:
            return DetectionResult(0.0, 0.0, (0, 0), (0, 0))
        fitted = len(self.data) - found.sizes[0], len(samples) - found.sizes[1]
        return DetectionResult(max(0.0, found.lower), found.gap, fitted, found.sizes)

    def _distance(self, candidate: Candidate, budget: Budget) -> tuple[Certificate, list[str]]:
        data = self._subset
        samples = candidate.samples.at_most(self.max_rows, self._generator("subset of the samples"))
        source = as_source("samples", self._kernel.vectors(samples))
        family = Family("parts of the report", None, self.delta)
        found = certify_source(self._target, source, budget, family)
        found = dataclasses.replace(
            found,
            sampler=candidate.sampler,
            **illustrations(found.examples, data, samples),
        )
        note = (
            f"The distance uses {len(data):,} of the {len(self.data):,} rows and {len(samples):,} "
            f"of the {len(candidate.samples):,} samples, drawn at random, and its interval counts "
            f"only those{', as in any class that is as large' * bool(self.classes)}; max_rows= "
            "(--max-rows) allows more."
        )
        return found, [note] * (len(data) < len(self.data) or len(samples) < len(candidate.samples))

    def _classes(self, samples: Subset, budget: Budget) -> dict[int | str, ClassResult]:
        """Given the labels, each class's rows are independent draws from that class's law."""
        results, generator = {}, self._generator("classes")
        budgets = budget.split(map(str, self.classes))
        for (label, value), part in zip(self.classes.items(), budgets, strict=True):
            x, y = (side.take(members(side, value)) for side in (self.data, samples))
            ends: tuple[float, float, float | None] = 0.0, self._target.distance.largest, None
            columns = Columns()
            if len(x) and len(y):
                if len(self.inputs.columns) > (self.inputs.class_position is not None):
                    part, for_columns = part.split(["distance", "columns"])
                    columns = self._class_columns(x, y, for_columns, generator)
                ends = self._class_distance(x, y, part, generator)
            results[label] = ClassResult(label, *ends, len(x), len(y), columns)
            self.execution.report("Classes", len(results), len(self.classes))
        return results

    def _class_columns(
        self, x: Subset, y: Subset, budget: Budget, generator: np.random.Generator
    ) -> Columns:
        kept = [i for i in range(len(self.inputs.columns)) if i != self.inputs.class_position]
        quarters = first_quarters(len(x), len(y), generator)
        rows_x, rows_y = ([side.rows[i] for i in kept] for side in (x, y))
        return self._share_parts(kept).certify_columns(rows_x, rows_y, quarters, budget, silent)

    def _class_distance(
        self, x: Subset, y: Subset, budget: Budget, generator: np.random.Generator
    ) -> tuple[float, float, float]:
        method, domain = self._kernel.method, self._kernel.domain
        data, samples = (self._kernel.vectors(s.at_most(self.max_rows, generator)) for s in (x, y))
        distance = method.kind(data, domain, self.key, Execution(), **method.options)
        found = distance.measure(samples, budget)
        return min(found.lower, found.upper), found.upper, found.estimate


def _crossed(*groups: Iterable[ColumnResult | PairResult | ClassResult]) -> tuple[str, ...]:
    """The warning, if a lower end had to be cut down to its upper end."""
    met = any(result.lower == result.upper for group in groups for result in group)
    return (warn(CROSSED),) if met else ()
