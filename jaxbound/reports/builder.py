"""Measuring each part of a report, under one δ."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbound.certificates import plots
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import CROSSED, Family, Subject, warn
from jaxbound.certificates.embedding import Side
from jaxbound.certificates.run import Run
from jaxbound.certificates.source import as_source
from jaxbound.certificates.target import Target
from jaxbound.images.pixels import channels_last, thumbnails, value_span
from jaxbound.reports.checks import CheckSuite, fitted_before_the_split
from jaxbound.reports.classes import class_names, members
from jaxbound.reports.columns import ShareResults, compare_columns
from jaxbound.reports.copying import CopyingResult, copying_of
from jaxbound.reports.counting import FactCounter
from jaxbound.reports.inputs import Inputs
from jaxbound.reports.parts import ClassResult, Columns, listed
from jaxbound.reports.prediction import UtilityTask, detect
from jaxbound.reports.rare_values import GuardedColumn, private, public
from jaxbound.reports.repeats import example, safe_to_show
from jaxbound.reports.result import Report
from jaxbound.reports.rows import Candidate, ReportRows
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import Seed, host_generator, stream
from jaxbound.stats.budget import Budget
from jaxbound.tables.rules import Rule
from jaxbound.tables.typed import Subset

_NEED_HELD_OUT = (
    "detection, the exact tests of equal distributions{0} and the test of nearest {1} for copying, "
    "which all need held-out {1}"
)
_PICTURES, _ROWS_A_PIXEL = 10, 1000
_FEWEST_A_PIXEL = 20  # with fewer images, the map could show one of them


class ReportBuilder:
    """Fit once what depends on the real rows alone, and make a report for each candidate.

    ``delta`` is that of all the reports, of which each candidate's budget is a part.
    """

    def __init__(
        self,
        inputs: Inputs,
        rows: ReportRows,
        rules: Sequence[Rule],
        target: str | None,
        delta: float,
        max_rows: int,
        key: Seed,
        execution: Execution,
        is_control: bool = False,
    ) -> None:
        self.inputs, self.rows, self.data, self.classes = inputs, rows, rows.data, rows.classes
        self.delta, self.max_rows, self.key, self.execution = delta, max_rows, key, execution
        self.seen, self.unit, grouped = rows.design.seen, rows.data.unit, rows.groups is not None
        self.subject = Subject("", features=inputs.features, grouped=grouped, seen=self.seen)
        self._task = None if target is None else UtilityTask(rows, target, max_rows, key)
        self._suite = CheckSuite(inputs, rows, rules, max_rows, key, execution.report)
        self._counter = FactCounter(inputs, rows, self._generator("facts"))
        self._kernel = kernel = inputs.kernel(rows.fitted)
        self._subset = self.data.at_most(max_rows, self._generator("subset of the data"))
        vectors, method = kernel.vectors(self._subset), replace(kernel.method, seen=self.seen)
        subject = replace(self.subject, ranked=bool(inputs.columns))
        self._target = Target(vectors, kernel.domain, method, key, execution, encoded=subject)
        self._control = None
        if rows.unlike_training and not is_control:
            among = rows.among_training(self._generator("control"))
            settings = delta, max_rows, stream(key, "report: control"), execution
            self._control = ReportBuilder(inputs, among, rules, None, *settings, is_control=True)

    def examine(self, candidate: Candidate, budget: Budget) -> Report:
        """Report on one candidate. After an uneven split, the training rows must confirm it."""
        found = self._measure(candidate, budget)
        if self._control is None or not found.findings:
            return found
        untested = candidate._replace(training=None, all_samples=None)
        kept = found.agreed(self._control.examine(untested, Budget(budget.delta)), widen=False)
        return replace(kept, num_dropped=max(0, _proved(found) - _proved(kept)))

    def _measure(self, candidate: Candidate, budget: Budget) -> Report:
        inputs, samples, width = self.inputs, candidate.samples, len(self.inputs.columns)
        present = {"columns": width, "pairs": width > 1, "detection": not self.seen, "distance": 1}
        present |= {"copying": bool(candidate.training), "checks": 1, "classes": len(self.classes)}
        names = [part for part, has in present.items() if has]
        parts = dict(zip(names, budget.split(names), strict=True))
        notes, caveats = [*inputs.notes, *self.rows.notes], candidate.leaves_out

        by_chance = self._counter.repeats_by_chance(samples)
        checks, on_checks = self._suite.run(candidate, parts["checks"], by_chance)
        shares, detection, sides = ShareResults(Columns()), None, (self.data, samples)
        if width:
            self.execution.report("Columns and pairs", 0, 1)
            budgets, generator = (parts["columns"], parts.get("pairs")), self._generator("quarters")
            shares = compare_columns(self.rows, range(width), sides, generator, *budgets)
            self.execution.report("Columns and pairs", 1, 1)
        if self.seen:
            worst = ", one upper bound for the worst column or pair" if width else ""
            caveats = (_NEED_HELD_OUT.format(worst, self.unit), *caveats)
        else:
            self.execution.report("Detection", 0, 1)
            x, y = map(inputs.compared, sides)
            detection = detect(x, y, parts["detection"], self._generator("detection"))
            self.execution.report("Detection", 1, 1)
        distance = self._distance(candidate, parts["distance"], notes)
        copying = self._copying(candidate, parts.get("copying"), notes, checks, by_chance)
        classes = self._classes(samples, parts["classes"]) if self.classes else {}
        columns = Columns({name: shares.columns[name] for name in inputs.types})

        bounded: list[Any] = [*columns.values(), *shares.pairs.values(), *classes.values()]
        bounded += [column for result in classes.values() for column in result.columns.values()]
        crossed = [warn(CROSSED)] if any(own.lower == own.upper for own in bounded) else []
        read = (warning for side in (*self.rows.real, samples) for warning in side.warnings)
        unsplit = fitted_before_the_split(checks)
        doubts = (*read, *candidate.warnings, *unsplit, *distance.warnings, *crossed)
        images, pixels = images_of(distance, copying, candidate), None
        if images and inputs.features is None:
            pixels = pixel_gaps(self.data, samples, self._generator("pixels"))
        offered = {names: samples.origin[own] for names, own in shares.offenders.items()}
        safe = safe_to_show(offered, samples, self.rows.real)
        notes += [*candidate.notes, *on_checks]
        for column in (own for own in columns.values() if own.unseen and not own.events):
            form = "Only the samples have {} in {}, which proves no fault."
            both = column.unseen, [*map(public, column.unseen)]
            notes.append(private(*(form.format(listed(own, "and"), column.name) for own in both)))
        labelling = self.rows.design.labelling
        guarded = (column for column in inputs.columns if isinstance(column, GuardedColumn))
        return Report(
            name=candidate.name,
            is_baseline=candidate.is_baseline,
            delta=budget.delta,
            num_data=len(self.data),
            num_samples=len(samples),
            num_training=len(candidate.training) if candidate.training else None,
            columns=columns,
            pairs=shares.pairs,
            detection=detection and replace(detection, unit=self.unit),
            distance=distance,
            copying=copying,
            by=labelling.column or (None if labelling.of_data is None else "label"),
            classes=classes,
            types=dict(inputs.types),
            set_aside=dict(inputs.set_aside),
            features=inputs.features,
            images=images,
            pixels=pixels,
            shares=budget.shares,
            notes=tuple(dict.fromkeys(notes)),
            warnings=tuple(dict.fromkeys(doubts)),
            subject=self.subject,
            unit=self.unit,
            worst_column_upper=shares.worst_column_upper,
            worst_pair_upper=shares.worst_pair_upper,
            possible_quantities=inputs.possible_quantities,
            unknown_classes=self._unknown_classes(samples) if self.classes else {},
            checks=checks,
            facts=self._counter.facts(candidate, checks, by_chance),
            unlike_training=self.rows.unlike_training,
            utility=None if self._task is None else self._task.score(candidate),
            cross_tables=shares.cross_tables,
            examples={n: tuple(example(samples, at, n) for at in own) for n, own in safe.items()},
            rare_rows={c.name: c.num_rare for c in guarded if c.num_rare},
            files=tuple(getattr(side.given, "name", "") for side in (*self.rows.real, samples)),
            caveats=caveats,
        )

    def _generator(self, purpose: str) -> np.random.Generator:
        return host_generator(self.key, f"report: {purpose}")

    def _copying(
        self, candidate: Candidate, budget: Budget | None, notes: list, checks: tuple, chance: bool
    ) -> CopyingResult | None:
        """Test the nearest rows. ``chance`` says that low variety explains the exact copies."""
        if not (candidate.training and budget):
            return None
        sides = candidate.training.one_a_group, self.data, candidate.samples
        generator, progress = self._generator("copying"), self.execution.report
        found, more = copying_of(self.inputs, *sides, self.max_rows, budget, generator, progress)
        notes += more
        if self.rows.unlike_training:
            found = replace(found, leaning=False, copied=False, applies=False)
        matches = found.matches if found.detected or any(c.copying for c in checks) else ()
        return replace(found, matches=matches, lacks_variety=chance and found.shows_copies)

    def _distance(self, candidate: Candidate, budget: Budget, notes: list[str]) -> Certificate:
        data, generator = self._subset, self._generator("subset of the samples")
        samples = candidate.samples.at_most(self.max_rows, generator)
        run = Run(self._target, as_source("samples", self._kernel.vectors(samples)), budget)
        run.take()
        found = run.certificate(family=Family("parts of the report", None, self.delta))
        if len(data) < len(self.data) or len(samples) < len(candidate.samples):
            also = ", as in any class that is as large" if self.classes else ""
            notes.append(
                f"The distance uses {len(data):,} of the {len(self.data):,} {self.unit} and "
                f"{len(samples):,} of the {len(candidate.samples):,} samples, drawn at random, and "
                f"its interval counts only those{also}; max_rows= allows more."
            )
        absent = (f"the column {name}" for name in self.inputs.set_aside)
        leaves_out = (*found.leaves_out, *absent, *candidate.leaves_out)
        found = replace(found, sampler=candidate.sampler, encoder=self.inputs.encoder)
        return illustrations(replace(found, leaves_out=leaves_out), data, samples)

    def _classes(self, samples: Subset, budget: Budget) -> dict[int | str, ClassResult]:
        """Compare class by class. Given the labels, a class's rows are independent draws."""
        results, generator = {}, self._generator("classes")
        budgets = budget.split(str(public(label)) for label in self.classes)
        for (label, value), part in zip(self.classes.items(), budgets, strict=True):
            x, y = (side.take(members(side, value)) for side in (self.data, samples))
            results[label] = self._class(label, x, y, part, generator)
            self.execution.report("Classes", len(results), len(self.classes))
        return results

    def _class(
        self, label: int | str, x: Subset, y: Subset, budget: Budget, generator: np.random.Generator
    ) -> ClassResult:
        if not (len(x) and len(y)):
            largest = self._target.distance.largest
            return ClassResult(label, 0.0, largest, None, len(x), len(y), Columns())
        columns, worst = Columns(), 0.0
        if kept := [i for i in range(len(self.inputs.columns)) if i != self.inputs.class_position]:
            budget, for_columns = budget.split(["distance", "columns"])
            shares = compare_columns(self.rows, kept, (x, y), generator, for_columns)
            columns, worst = shares.columns, shares.worst_column_upper or 1.0
        method, domain = self._kernel.method, self._kernel.domain
        data, samples = (self._kernel.vectors(s.at_most(self.max_rows, generator)) for s in (x, y))
        distance = method.kind(data, domain, self.key, Execution(), **method.options)
        found = (distance.measure_seen if self.seen else distance.measure)(samples, budget)
        ends = min(found.lower, found.upper), found.upper, found.estimate
        return ClassResult(label, *ends, len(x), len(y), columns, worst)

    def _unknown_classes(self, samples: Subset) -> dict[str, int]:
        """Count the samples that are in none of the data's classes, the commonest label first."""
        known = np.concatenate([members(samples, value) for value in self.classes.values()])
        values, counts = np.unique(np.delete(np.asarray(samples.labels), known), return_counts=True)
        order, at = np.argsort(-counts, kind="stable"), self.inputs.class_position
        column = None if at is None else self.data.columns[at]
        names = class_names(values[order], np.zeros(len(order)), column)  # no held-out row has them
        spelled = (private(str(n), public(n)) if public(n) is not n else str(n) for n in names)
        return dict(zip(spelled, counts[order].tolist(), strict=True))


def _proved(report: Report) -> int:
    return sum(1 + len(finding.joined) for finding in report.findings)


def illustrations(found: Certificate, data: Subset, samples: Subset) -> Certificate:
    """Put a certificate's examples and pictures in terms of the inputs, not of their vectors."""
    ours, theirs = (Side(side.given, side.given, side.origin) for side in (data, samples))
    if (examples := found.examples) is not None:
        lacking = tuple(data.origin[[*examples.lacking]].tolist())
        unlikely = tuple(samples.origin[[*examples.unlikely]].tolist())
        examples = plots.Examples(lacking, unlikely, ours.names(lacking), theirs.names(unlikely))
    if data.unit == samples.unit == "images":
        found = replace(found, preview=plots.preview_of(ours, theirs, examples))
    return replace(found, examples=examples)


def images_of(
    distance: Certificate, copying: CopyingResult | None, candidate: Candidate
) -> dict[str, list[np.ndarray]] | None:
    images = distance.preview and distance.preview.images
    if not (images and copying and copying.matches and candidate.training):
        return images or None
    matches, originals = copying.matches[:_PICTURES], candidate.training.given
    rows = {
        "copies": (candidate.samples.given, [match.sample for match in matches]),
        "originals": (originals, [match.training_row for match in matches]),
    }
    return images | {role: thumbnails(*own, value_span(*own)) for role, own in rows.items()}


def pixel_gaps(data: Subset, samples: Subset, generator: np.random.Generator) -> np.ndarray | None:
    """Each pixel's W1 between some rows of each side, in its worst channel."""
    if (count := min(len(data), len(samples), _ROWS_A_PIXEL)) < _FEWEST_A_PIXEL:
        return None
    x, y = (np.asarray(side.at_most(count, generator).rows).T for side in (data, samples))
    gaps = [
        abs(np.sort(x[part].astype(float)) - np.sort(y[part])).mean(axis=1)
        for part in chunks(*x.shape)
    ]
    return channels_last(np.concatenate(gaps).reshape(data.given.shape[1:])).max(axis=2)
