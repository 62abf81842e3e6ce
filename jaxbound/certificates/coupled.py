"""How far did a change move a sampler? Two sources on shared noise, drawn in turns."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.certificates import source as sources
from jaxbound.certificates.claim import check_limit, decide, warn
from jaxbound.certificates.coupled_certificate import CoupledCertificate, illustrations
from jaxbound.certificates.embedding import Embedding
from jaxbound.certificates.screening import refuse_tracing, screen
from jaxbound.certificates.source import Drawing, FunctionSource, ModelSource, Samples
from jaxbound.data.conditions import one_a_row
from jaxbound.data.domain import Box, Domain, check_domain
from jaxbound.data.rows import AnyData, Table, concatenated, row_keys
from jaxbound.data.space import Space
from jaxbound.distances.coupled import FITTING_PAIRS, host_interval, shared_path
from jaxbound.images.features import Features
from jaxbound.images.pipeline_generator import pipeline_generator
from jaxbound.runtime.checks import MAX_ROWS, check_choice, check_count, check_delta, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.streams import Seed, host_generator

_DEFAULT_PAIRS = 1000
_VALUES_A_ROUND = 2**18  # small rows fill a sampler's blocks only in rounds of this size


def certify_coupled(
    a: Samples,
    b: Samples,
    domain: Domain | None = None,
    delta: float = 0.05,
    num_samples: int | None = None,
    max_distance: float | None = None,
    features: Features | None = None,
    *,
    condition: ArrayLike | None = None,
    clip: bool = False,
    key: Seed = None,
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> CoupledCertificate:
    """Bound W1 between two samplers by running them on shared noise, with probability 1 − δ.

    It needs no data, and works in any dimension. A large upper bound proves nothing, since two
    samplers can have one distribution and differ sample by sample. See docs/coupled.md.

    Args:
        a, b: ``(model, schedule)``; the same with a third item such as ``{"precision":
            "bfloat16"}`` or ``{"guidance": 3}``; a function ``(key, n)``; a diffusers pipeline; or
            paired rows. For functions and rows, pair ``i`` must depend on its own noise alone.
        domain: a Box or Ball that holds all samples, or their features. By default the models'
            own, 0..255 for ``uint8`` samples, or the unit ball for an image encoder.
        delta: the chance that the interval misses W1.
        num_samples: the most pairs to use; by default 1,000, or all the paired rows.
        max_distance: the limit of the result's ``decision``. Drawing stops once it is decided.
        condition: one label or vector for all pairs, or several, of which each pair draws one.
        key: draws the noise. A model's samples are those of :func:`sample` for this key, unless
            both samplers add noise at different steps.
        features, clip, block_size, mesh, progress, resume: as in :func:`certify_samples`.

    Returns:
        A :class:`CoupledCertificate`.

    Raises:
        ValueError: if the samples' shapes differ, or one is not finite or lies outside the domain.
            The error's attribute ``batches`` holds what A and B had drawn, as two lists.

    >>> import jax, jaxbound as jb
    >>> exact = lambda key, n: jax.random.uniform(key, (n, 100))
    >>> rounded = lambda key, n: exact(key, n).round(2)
    >>> result = certify_coupled(exact, rounded, jb.Box(0, 1, shape=(100,)), max_distance=0.5)
    >>> result.decision, result.num_samples
    ('pass', 96)
    """
    refuse_tracing()
    delta, limit = check_delta(delta), check_limit("max_distance", max_distance)
    if features is not None and callable(a) and callable(b):  # images of two sizes share batches
        block_size = block_size or FITTING_PAIRS
    report = progress or silent  # one meter for all rounds and both sides
    execution = Execution(block_size, mesh, lambda label, n, _: report(label, *pairs.done(n)))
    drawing = Drawing(key, num_samples, execution=execution, resume=resume, purpose="sample")
    sides = [_Side("A", a, drawing, condition), _Side("B", b, drawing, condition)]
    if all(side.conditions is None for side in sides):
        refuse_unused("a conditional model or function", condition=condition)
    sources.refuse_unused_drawing([side.source for side in sides], resume=resume)
    pairs = _Pairs(sides, domain, features, clip, progress)
    for order in pairs.rounds(drawing, stopping=limit is not None):
        rows = [np.asarray(concatenated(side.rows))[order] for side in sides]
        found, moves = host_interval(rows[0], rows[1], pairs.domain.diameter, delta)
        if limit is not None and decide(found.lower, found.upper, limit) != "undecided":
            break
    tables = [side.drawn.table for side in sides]
    notes = [f"{table.name}: {note}" for table in tables for note in table.notes]
    if any(side.conditions is not None for side in sides):
        notes.append("this concerns samples whose condition is drawn from those given")
    return CoupledCertificate(
        lower=float(found.lower),
        estimate=float(found.estimate),
        upper=float(found.upper),
        delta=delta,
        max_distance=limit,
        domain=pairs.domain,
        samplers=tuple(side.source.record for side in sides),
        encoder=pairs.embedding.record,
        clipped=tuple(side.clipped for side in sides) if clip else None,
        notes=tuple(notes),
        warnings=(*tables[0].warnings, *tables[1].warnings, *_repetition(rows[0])),
        **illustrations([side.drawn for side in sides], rows, moves, order),
    )


def _repetition(rows: np.ndarray) -> list[str]:
    """Warn if many rows all repeat about equally often. Independent ones repeat unevenly."""
    counts = np.unique_counts(row_keys(rows)).counts
    if len(counts) < FITTING_PAIRS or counts.min() == 1 or np.ptp(counts) > 1:
        return []
    return [warn(f"each of {len(counts):,} samples repeats; give every batch a seed of its own")]


def example_rows(entry: Samples, conditions: np.ndarray | None) -> AnyData:
    """Return rows in the format of a sampler's own. A function draws one, on a key of its own."""
    source = sources.as_source("A", entry)
    if (model := source.model) is None:
        return next(source.batches(0, 1, conditions))
    corners = model.domain.center + np.multiply.outer([-1, 1], model.domain.half_widths)
    is_bytes = model.domain == Box(0, 255, model.domain.shape)
    return Table(corners.astype(np.uint8) if is_bytes else corners, model.columns)


class _Side:
    """One sampler: its source, the conditions that it picks from, and what it has drawn."""

    def __init__(self, name: str, entry: AnyData, drawing: Drawing, condition: AnyData) -> None:
        options: dict[str, Any] = {}
        if isinstance(entry, tuple | list) and len(entry) == 3 and isinstance(entry[-1], Mapping):
            entry, options = entry[:2], dict(entry[-1])
        elif hasattr(entry, "set_progress_bar_config"):
            entry = pipeline_generator(entry)
        for option in options:
            check_choice(f"an option of {name}", option, ("precision", "guidance", "condition"))
        condition = options.pop("condition", condition)
        self.entry, self.drawing = entry, dataclasses.replace(drawing.within(name), **options)
        self.source = source = sources.as_source(name, entry, self.drawing)
        self.batches, self.rows = list[AnyData](), list[AnyData]()  # as drawn; flat and clipped
        self.drawn: Any = None  # what Embedding.collect returned last
        self.clipped, self.conditions = 0, None
        kind = source.model and source.model.condition
        calls = source.calls if isinstance(source, FunctionSource) else None
        if condition is None and (kind or (calls and calls.needs_condition)):
            raise ValueError(f"{name} is conditional: pass condition=, with one or several")
        if condition is not None and (kind or (calls and calls.takes_condition)):
            single = np.ndim(condition) == (len(kind.shape) if kind else 0)
            listed = [condition] if single else condition
            self.conditions = one_a_row("condition", listed, None, vectors=True)
            count = check_count("the number of conditions", len(self.conditions), MAX_ROWS)
            if kind:
                kind.encode(self.conditions, count)

    def pick(self, uniform: np.ndarray) -> np.ndarray | None:
        """Return a condition for each number in [0, 1). Random ones keep the pairs i.i.d."""
        known = self.conditions
        return None if known is None else known[(uniform * len(known)).astype(int)]


class _Pairs:
    """Both sides in one domain. What can be refused is refused before anything is drawn."""

    def __init__(
        self, sides: list[_Side], domain: Any, features: Any, clip: bool, progress: Any
    ) -> None:
        self.sides, self._clip, self._columns = sides, clip, None
        self._models = models = [s.source for s in sides if isinstance(s.source, ModelSource)]
        if models[1:]:
            noises = shared_path(models[0].schedule, models[1].schedule)
            for source, noise in zip(models, noises, strict=True):
                source.drawing = dataclasses.replace(source.drawing, step_noise=noise)
        self.domain: Any = domain and check_domain(domain)
        if models and features is None:
            if domain is None:
                self.domain, self._columns = models[0].model.domain, models[0].columns
            for own in (source.model.domain for source in models):
                if own.shape != self.domain.shape or (domain is None and own != self.domain):
                    fix = "give one domain=" if own.shape == self.domain.shape else "match shapes"
                    raise ValueError(f"a model's samples are in {own}, not {self.domain}; {fix}")
        embeds = features is not None
        example = example_rows(sides[0].entry, sides[0].conditions) if embeds else np.zeros((1, 1))
        self.embedding = Embedding(example, features, None if models else progress, embeds)
        for side in sides:
            with sources.blaming(side.source.name if side.source.model else None):
                first = None if side.conditions is None else side.conditions[0]
                screen(self.embedding, side.source, first, None)
                _ = side.source.record  # making a model's sampler checks its options

    def rounds(self, drawing: Drawing, stopping: bool) -> Iterator[np.ndarray]:
        """Draw from each side in turn. Yield the pairs' positions whenever an interval is due."""
        stored = {side.source.size(0) for side in self.sides if not side.source.can_draw}
        if len(stored) > 1:
            raise ValueError(f"A and B are paired row by row, but have {sorted(stored)} rows")
        asked = sources.sample_count(drawing, max(stored, default=_DEFAULT_PAIRS))
        most, size, stop = max(stored, default=asked), FITTING_PAIRS, 0
        if self._models[1:] and not stopping:
            size = max(size, _VALUES_A_ROUND // self._models[0].model.domain.size // size * size)
        self._most, picks = most, host_generator(drawing.key, "conditions of pairs")
        while (start := stop) < most:
            # Powers of two, so that a jitted sampler compiles few shapes.
            growth = 1 << max(start.bit_length() - (3 if stopping else 1), 0)
            stop = most if stored else min(start + max(size, growth), most)
            self._draw(picks.random(stop - start), stop)
            if stored:  # files may be sorted, and the lower bound needs random first pairs
                yield host_generator(drawing.key, "stored pairs").permutation(most)[:asked]
            elif stopping or stop == most:
                yield np.arange(stop)

    def done(self, in_this_round: int) -> tuple[int, int]:
        """Count the samples that were drawn, and the most that will be."""
        drawers = [side for side in self.sides if side.source.can_draw]
        before = sum(len(side.drawn.table) for side in drawers if side.drawn)
        return before + in_this_round, self._most * len(drawers)

    def _draw(self, uniform: np.ndarray, stop: int) -> None:
        try:
            for side in self.sides:
                if isinstance(source := side.source, ModelSource):  # a longer run reuses these
                    folder = side.drawing.within(f"to-{stop}").resume
                    source.drawing = dataclasses.replace(source.drawing, resume=folder)
                admit, given = functools.partial(self._admit, side), side.pick(uniform)
                with sources.blaming(source.name if source.model else None):
                    side.drawn = self.embedding.collect(source, stop, given, admit, side.drawn)
        except Exception as error:
            if any(side.batches and side.source.can_draw for side in self.sides):
                vars(error)["batches"] = [side.batches for side in self.sides]
            raise

    def _admit(self, side: _Side, table: Table) -> Table:
        side.batches.append(table.values)
        if not self.sides[0].rows:
            is_bytes = table.values.dtype == np.uint8 and Box(0, 255, table.shape[1:])
            self.domain = self.domain or self.embedding.domain(table) or is_bytes
            if not self.domain:
                raise ValueError("give domain=, bounds on the samples fixed without seeing them")
            self._space = Space(self.domain, self._clip, self._columns or table.columns)
            self._space.admit_data(table)
        rows, clipped = self._space.place(table := self._space.admit_samples(table))
        side.rows.append(rows)
        side.clipped += clipped
        return table
