"""One report on what is wrong with some samples, under one δ and with no bounds."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import CROSSED, Family, Subject, warn
from jaxbound.certificates.screening import refuse_seen_with_training, refuse_tracing
from jaxbound.certificates.source import Drawing, Samples, Source, as_source, refuse_unused_drawing
from jaxbound.certificates.stopping import certify_source
from jaxbound.certificates.target import Target
from jaxbound.data.rows import AnyData
from jaxbound.images.features import Features
from jaxbound.reports.checks.suite import CheckSuite
from jaxbound.reports.classes import By, labelling_of, members
from jaxbound.reports.columns import ShareParts, ShareResults, fitted_columns
from jaxbound.reports.copying import copying_of
from jaxbound.reports.detection import detect
from jaxbound.reports.inputs import ArrayInputs, Inputs, TableInputs, is_tabular, trial_rows
from jaxbound.reports.parts import (
    ClassResult,
    ColumnResult,
    Columns,
    CopyingResult,
    DetectionResult,
    PairResult,
)
from jaxbound.reports.pictures import (
    illustrations,
    images_of,
    pixel_gaps,
    private_images,
)
from jaxbound.reports.result import Report, Reports
from jaxbound.reports.rows import BASELINES, Candidate, Design, ReportRows, assign_rows
from jaxbound.reports.utility import UtilityTask, check_target
from jaxbound.runtime.checks import MAX_ROWS, check_count, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, as_key, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.tables.groups import (
    GroupSpec,
    data_groups,
    groups_of_samples,
    refuse_shared_groups,
)
from jaxbound.tables.rules import Rule, RuleSpec, named_rules, read_rules
from jaxbound.tables.typed import Subset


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
    ) -> None:
        self.inputs, self.rows, self.data, self.classes = inputs, rows, rows.data, rows.classes
        self.delta, self.max_rows, self.key, self.execution = delta, max_rows, key, execution
        self.subject = Subject("", features=inputs.features, grouped=rows.grouped, seen=rows.seen)
        self.unit = self.data.unit
        self._task = None if target is None else UtilityTask(inputs, rows, target, max_rows, key)
        self._suite = CheckSuite(inputs, rows, rules, max_rows, key, execution.report)
        self._columns = fitted_columns(inputs, rows)
        self._kernel = kernel = inputs.kernel(rows.fitted)
        self._subset = self.data.at_most(max_rows, self._generator("subset of the data"))
        vectors = kernel.vectors(self._subset)
        subject = dataclasses.replace(kernel.subject, grouped=rows.grouped, seen=rows.seen)
        method = dataclasses.replace(kernel.method, seen=rows.seen)
        self._target = Target(vectors, kernel.domain, method, key, execution, encoded=subject)

    def examine(self, candidate: Candidate, budget: Budget) -> Report:
        inputs, samples, suite = self.inputs, candidate.samples, self._suite
        parts, notes = self._divide(candidate, budget), [*inputs.notes, *self.rows.notes]
        checks = suite.run(candidate, parts["checks"])
        shares = self._shares(samples, parts)
        subset = samples.at_most(self.max_rows, self._generator("subset of the samples"))
        distance = self._distance(candidate, subset, parts["distance"], notes)
        copying = self._copying(candidate, parts, notes)
        classes = self._classes(samples, parts["classes"]) if self.classes else {}
        columns = Columns({name: shares.columns[name] for name in inputs.types})

        within = (result.columns.values() for result in classes.values())
        crossed = _crossed(columns.values(), shares.pairs.values(), classes.values(), *within)
        read = (warning for side in (*self.rows.real, samples) for warning in side.warnings)
        doubts = (*read, *candidate.warnings, *checks.warnings, *distance.warnings, *crossed)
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
            pairs=shares.pairs,
            detection=self._detection(samples, parts),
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
            notes=tuple(dict.fromkeys([*notes, *checks.notes, *_unseen_notes(columns)])),
            warnings=tuple(dict.fromkeys(doubts)),
            subject=self.subject,
            unit=self.unit,
            worst_column_upper=shares.worst_column_upper,
            worst_pair_upper=shares.worst_pair_upper,
            possible_quantities=inputs.possible_quantities,
            unknown_classes=self._unknown_classes(samples),
            checks=checks.checks,
            utility=None if self._task is None else self._task.score(candidate),
            cross_tables=shares.cross_tables,
            examples=suite.examples(samples, shares.offenders),
            private_images=private_images(distance, subset, suite),
            caveats=(*self._not_valid(), *candidate.leaves_out),
        )

    def _generator(self, purpose: str) -> np.random.Generator:
        return host_generator(self.key, f"report: {purpose}")

    def _divide(self, candidate: Candidate, budget: Budget) -> dict[str, Budget]:
        width = len(self.inputs.columns)
        present = {"columns": width > 0, "pairs": width > 1, "detection": not self.rows.seen}
        present |= {"distance": True, "copying": bool(candidate.training), "checks": True}
        names = [part for part, has in (present | {"classes": bool(self.classes)}).items() if has]
        return dict(zip(names, budget.split(names), strict=True))

    def _not_valid(self) -> Iterator[str]:
        if self.rows.seen:
            worst = ", one upper bound for the worst column or pair" if self.inputs.columns else ""
            yield (
                f"detection, the exact tests of equal distributions{worst} and the test of nearest "
                f"{self.unit} for copying, which all need held-out {self.unit}"
            )

    def _shares(self, samples: Subset, parts: Mapping[str, Budget]) -> ShareResults:
        if "columns" not in parts:
            return ShareResults(Columns())
        self.execution.report("Columns and pairs", 0, 1)
        x, y = ([*self.inputs.compared(side)] for side in (self.data, samples))
        shares = ShareParts(self._columns, x, y, self.rows.seen, self._generator("quarters"))
        found = shares.certify(parts["columns"], parts.get("pairs"))
        self.execution.report("Columns and pairs", 1, 1)
        return found

    def _detection(self, samples: Subset, parts: Mapping[str, Budget]) -> DetectionResult | None:
        if "detection" not in parts:
            return None
        self.execution.report("Detection", 0, 1)
        x, y = map(self.inputs.compared, (self.data, samples))
        found = detect(x, y, parts["detection"], self._generator("detection"))
        self.execution.report("Detection", 1, 1)
        return dataclasses.replace(found, unit=self.unit)

    def _copying(
        self, candidate: Candidate, parts: Mapping[str, Budget], notes: list[str]
    ) -> CopyingResult | None:
        if not candidate.training:
            return None
        sides = candidate.training.one_a_group, self.data, candidate.samples
        generator, progress = self._generator("copying"), self.execution.report
        found, more = copying_of(
            self.inputs, *sides, self.max_rows, parts["copying"], generator, progress
        )
        notes += more
        return found

    def _distance(
        self, candidate: Candidate, samples: Subset, budget: Budget, notes: list[str]
    ) -> Certificate:
        data = self._subset
        source = as_source("samples", self._kernel.vectors(samples))
        family = Family("parts of the report", None, self.delta)
        found = certify_source(self._target, source, budget, family)
        if len(data) < len(self.data) or len(samples) < len(candidate.samples):
            also = ", as in any class that is as large" if self.classes else ""
            notes.append(
                f"The distance uses {len(data):,} of the {len(self.data):,} {self.unit} and "
                f"{len(samples):,} of the {len(candidate.samples):,} samples, drawn at random, and "
                f"its interval counts only those{also}; max_rows= allows more."
            )
        absent = (f"the column {name}" for name in self.inputs.set_aside)
        leaves_out = (*found.leaves_out, *absent, *candidate.leaves_out)
        found = dataclasses.replace(
            found, sampler=candidate.sampler, encoder=self.inputs.encoder, leaves_out=leaves_out
        )
        return illustrations(found, data, samples)

    def _classes(self, samples: Subset, budget: Budget) -> dict[int | str, ClassResult]:
        """Compare class by class. Given the labels, a class's rows are independent draws."""
        results, generator = {}, self._generator("classes")
        budgets = budget.split(map(str, self.classes))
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
        if kept := [i for i in range(len(self._columns)) if i != self.inputs.class_position]:
            budget, for_columns = budget.split(["distance", "columns"])
            rows_x, rows_y = ([side.rows[i] for i in kept] for side in (x, y))
            own = [self._columns[i] for i in kept]
            shares = ShareParts(own, rows_x, rows_y, self.rows.seen, generator).certify(for_columns)
            columns, worst = shares.columns, shares.worst_column_upper or 1.0
        method, domain = self._kernel.method, self._kernel.domain
        data, samples = (self._kernel.vectors(s.at_most(self.max_rows, generator)) for s in (x, y))
        distance = method.kind(data, domain, self.key, Execution(), **method.options)
        found = (distance.measure_seen if self.rows.seen else distance.measure)(samples, budget)
        ends = min(found.lower, found.upper), found.upper, found.estimate
        return ClassResult(label, *ends, len(x), len(y), columns, worst)

    def _unknown_classes(self, samples: Subset) -> dict[str, int]:
        """Count the samples that are in none of the data's classes, the commonest label first."""
        if not self.classes:
            return {}
        known = np.concatenate([members(samples, value) for value in self.classes.values()])
        values, counts = np.unique(np.delete(np.asarray(samples.labels), known), return_counts=True)
        at = self.inputs.class_position
        show = str if at is None else self.inputs.columns[at].show
        return {show(values[i]): int(counts[i]) for i in np.argsort(-counts, kind="stable")}


def _crossed(*groups: Iterable[ColumnResult | PairResult | ClassResult]) -> tuple[str, ...]:
    """The warning, if a lower bound had to be cut down to its upper bound."""
    met = any(result.lower == result.upper for group in groups for result in group)
    return (warn(CROSSED),) if met else ()


def _unseen_notes(columns: Columns) -> Iterator[str]:
    for column in columns.values():
        if column.unseen and not column.events:
            values = ", ".join(column.unseen[:4]) + (", …" if column.unseen[4:] else "")
            yield f"Only the samples have {values} in {column.name}, which proves no fault."


def report(
    data: AnyData,
    samples: Samples | Mapping[Hashable, Samples],
    delta: float = 0.05,
    *,
    training: AnyData = None,
    rules: RuleSpec | None = None,
    target: str | None = None,
    seen: bool = False,
    groups: GroupSpec | None = None,
    training_groups: ArrayLike | None = None,
    features: Features | None = None,
    by: By | None = None,
    matched: bool = False,
    baselines: bool = False,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
    key: Seed = None,
    max_rows: int = 20_000,
    num_samples: int | None = None,
    guidance: float | None = None,
    precision: str | None = None,
    block_size: int | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> Report | Reports:
    """Say what is wrong with the samples: columns, pairs, impossible rows, copies and utility.

    Every interval, finding and alarm holds at once with probability 1 − δ, by the union bound;
    docs/proofs/report.md has the proofs. The data must be independent rows that the generator
    never saw, unless ``groups`` or ``seen`` says otherwise, and the samples independent draws.

    Args:
        data: held-out rows: a pandas or polars frame, an array, or images. Columns match by name.
        samples: the same; a function ``(key, n)``; ``(model, schedule)``; or a dict of any of
            these by name.
        delta: the chance that anything in the report is wrong.
        training: the generator's training rows, split from the data at random by row. They add
            the test for copying, and spare the held-out rows that would fix the types and cells.
        rules: pandas expressions that good rows satisfy, such as ``"end >= start"``. A dict names
            them, and may hold functions of a frame.
        target: a column to predict, once from real rows and once from the samples.
        seen: the generator may have been trained on the data. Intervals are wider, and the parts
            that need held-out rows are left out and named.
        groups: where rows are not independent but their groups are: a column's name,
            ``"subfolders"``, the data's labels, or ``(data's labels, samples' labels)``.
        training_groups: the training rows' labels, where ``groups`` gives labels.
        features: maps a batch of rows to vectors, which are compared in their place.
        by: also compare class by class. A column's name; or the data's labels, if sample i was
            drawn at row i's label or a model is to be; or ``(data's labels, samples' labels)``.
        matched: one sample was drawn at each row's label, in any order. Half of each side is then
            used, to keep them independent. The data's labels alone as ``by`` say so already.
        baselines: add real rows, shuffled columns and a Gaussian copula, from the training rows.
        types, exclude: state a column's type, or leave columns out.
        max_rows: the parts whose time is quadratic take random subsets of this size, and say so.
        key, num_samples, guidance, precision, block_size, progress, resume: as in
            :func:`certify_samples`.

    Returns:
        A :class:`Report`; or, for a dict or with baselines, :class:`Reports`.

    Raises:
        ValueError: for columns that do not match, for data that are training rows, for a rule
            or target that cannot be used, and for options that do not go together.

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"cut": rng.choice(["fair", "good"], 400)})
    >>> report(data, pd.DataFrame({"cut": ["good"] * 400})).columns["cut"].lower > 0.25
    True
    """
    refuse_tracing()
    refuse_seen_with_training(seen, training)
    budget, key = Budget(delta), as_key(key)
    check_count("max_rows", max_rows, MAX_ROWS)
    execution = Execution(block_size, None, progress)
    drawing = Drawing(key, num_samples, precision or "highest", guidance, execution, resume)
    several = isinstance(samples, Mapping)
    alone: Hashable = "samples" if baselines else None
    entries = dict(samples) if isinstance(samples, Mapping) else {alone: samples}
    sources = _sources(entries, drawing, baselines, groups)
    for_drawing = {"num_samples": num_samples, "block_size": block_size, "resume": resume}
    refuse_unused_drawing(
        [*sources.values()], guidance=guidance, precision=precision, **for_drawing
    )
    labelling = labelling_of(by, [*sources], matched)
    data, of_data = data_groups(data, groups)
    training, of_training = _training_groups(training, groups, training_groups)
    refuse_shared_groups(of_data, of_training)
    inputs: Inputs
    if is_tabular(data, features):
        inputs = TableInputs(data, training, types, exclude, labelling.column)
    else:
        refuse_unused("a table, and no features", types=types, exclude=exclude or None)
        if labelling.column is not None:
            raise ValueError("by names a column, and these rows have none; give labels (by=)")
        inputs = ArrayInputs(data, training, features, progress)
    named = named_rules(rules)
    stated = read_rules(named, trial_rows("rules", inputs, types, exclude)) if named else ()
    target = check_target(target, inputs, types, exclude)

    design = Design(labelling, of_data, of_training, bool(seen), baselines)
    rows = assign_rows(inputs, sources, design, drawing)
    builder = ReportBuilder(inputs, rows, stated, target, budget.delta, max_rows, key, execution)
    if not (several or baselines):
        return builder.examine(rows.candidates[0], budget)
    parts = budget.split(str(candidate.name) for candidate in rows.candidates)
    reports = tuple(map(builder.examine, rows.candidates, parts))
    return Reports(reports, budget.delta, budget.shares)


def _sources(
    entries: Mapping[Hashable, Samples], drawing: Drawing, baselines: bool, groups: GroupSpec | None
) -> dict[Hashable, Source]:
    if not entries:
        raise ValueError("samples is an empty dict; name at least one generator")
    names = [*map(str, entries), *(BASELINES if baselines else ())]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two generators would be called {twice[0]!r}; rename one")
    return {
        name: as_source(
            "samples" if name is None else str(name),
            entry,
            drawing.within(f"model-{position}"),
            groups_of_samples(groups, name),
        )
        for position, (name, entry) in enumerate(entries.items())
    }


def _training_groups(
    training: AnyData, groups: GroupSpec | None, labels: ArrayLike | None
) -> tuple[AnyData, np.ndarray | None]:
    if training is None or groups is None or isinstance(groups, str):
        refuse_unused("training rows, and groups that are given as labels", training_groups=labels)
        return (None, None) if training is None else data_groups(training, groups, "training")
    if labels is None:
        raise ValueError(
            "the data are in groups, so the training rows are too; give their labels as "
            "training_groups=, or name a column of both as groups="
        )
    return data_groups(training, labels, "training")
