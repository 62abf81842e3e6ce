"""How far did a change move a sampler? Two sources on shared noise, drawn in turns."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxbound.certificates import source as sources
from jaxbound.certificates.claim import Decision, Subject, check_limit, decide, subject_words, warn
from jaxbound.certificates.embedding import Embedding, FeatureRecord
from jaxbound.certificates.plots import draw_sheet
from jaxbound.certificates.screening import refuse_tracing, screen
from jaxbound.certificates.source import Drawing, ModelSource, Samples
from jaxbound.data.conditions import one_a_row
from jaxbound.data.domain import Box, Domain, check_domain
from jaxbound.data.rows import AnyData, Columns, Table, row_keys
from jaxbound.data.space import Space
from jaxbound.diffusion.sampling import SamplerRecord
from jaxbound.distances.coupled import FITTING_PAIRS, host_interval, shared_path
from jaxbound.images.features import Features
from jaxbound.images.pipeline_generator import pipeline_generator
from jaxbound.images.pixels import check_same_scale, holds_images, thumbnails, value_span
from jaxbound.runtime import plots, text
from jaxbound.runtime.checks import MAX_ROWS, check_choice, check_count, check_delta, refuse_unused
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.host import lengths
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.streams import Seed, host_generator

_DEFAULT_PAIRS, _SHOWN, _ROWS_OF_ESTIMATES = 1000, 10, 1000
_VALUES_A_ROUND = 2**18  # small rows fill a sampler's blocks only in rounds of this size


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CoupledCertificate:
    """``lower ≤ W1(A, B) ≤ upper``, with probability 1 − δ. docs/coupled.md lists the fields."""

    lower: float
    estimate: float
    upper: float
    delta: float
    num_samples: int
    max_distance: float | None
    unrelated: float
    constant: float
    most_moved: tuple[int, ...]
    domain: Domain | None  # None if training rows gave it, since its bounds are then real values
    diameter: float
    samplers: tuple[SamplerRecord | None, ...]
    encoder: FeatureRecord | None
    clipped: tuple[int, ...] | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    moves: np.ndarray
    _shown: list[Any]  # for A and B: thumbnails, or flat tables whose first rows moved most

    @property
    def decision(self) -> Decision | None:
        """Whether W1 is within ``max_distance``. Only the lower bound can fail it."""
        limit, in_doubt = self.max_distance, bool(self.warnings)
        return None if limit is None else decide(self.lower, self.upper, limit, in_doubt)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in strict JSON values."""
        return text.fields_dict(self, ("moves", "_shown")) | {"decision": self.decision}

    def to_frame(self) -> Any:
        """Return the figures as a pandas DataFrame of one row."""
        row = {name: value for name, value in self.to_dict().items() if np.isscalar(value)}
        return text.frame_of([{"model": "A against B"} | row])

    def plot(self, path: PathLike | None = None, *, ax: Any = None) -> Any:
        """Draw the pairs that moved most, on ``ax`` or in a file, and return the axes."""
        a, b = self._shown
        with plots.plot_axes(path, ax, 9, 6 if isinstance(a, Table) else 3.6) as ax:
            ax.set_title(self._headline())
            if isinstance(a, Table):
                _draw_moves(ax, a.values, b.values, a.columns)
                return ax
            sheet = {"A": a, "B": b}
            if not self.encoder:  # with one, the images may differ in size
                gaps = np.abs(np.subtract(a, b, dtype=float))
                sheet["|A − B|, stretched"] = [*(255 * gaps / (gaps.max() or 1)).astype(np.uint8)]
            draw_sheet(ax, sheet)
            moves = map(text.nearest, np.sort(self.moves)[::-1][:_SHOWN])
            ax.set(xticks=np.arange(len(a)) + 0.5, xticklabels=[*moves], xlabel="move")
            return ax

    @property
    def _subject(self) -> str:
        features = getattr(self.encoder, "name", None)
        return subject_words(Subject("W1", bool(self.clipped), features=features))

    def _headline(self) -> str:
        ends, chance = text.interval(self.lower, self.upper), text.confidence(self.delta)
        return f"{self._subject} is in {ends} with probability {chance} ({len(self.moves):,} pairs)"

    def __repr__(self) -> str:
        proved = "the samplers differ" if self.lower else "no difference is proved"
        ratio = self.constant and f"; about {text.percent(self.upper / self.constant)} of constant"
        figures = [
            ["lower", text.round_down(self.lower), f"guarantee: {proved}"],
            ["upper", text.round_up(self.upper), f"guarantee{ratio or ''}"],
            ["mean move", text.nearest(self.estimate), "estimate: upper nears it with more pairs"],
            ["unrelated", text.nearest(self.unrelated), "estimate: the move without shared noise"],
            ["constant", text.nearest(self.constant), "estimate: W1 between A and its mean sample"],
        ]
        lines = [f"{name}: {own}." for name, own in zip("AB", self.samplers, strict=True) if own]
        lines.append(f"Moved most (counting from 0): pairs {', '.join(map(str, self.most_moved))}.")
        lines.append("This assumes that each pair depends on its own noise alone.")
        if self.encoder:
            lines.append(f"Features: {self.encoder.name}; {self.encoder.preprocessing}.")
        if self.clipped:
            lines.append("Clipped: {:,} samples of A, and {:,} of B.".format(*self.clipped))
        if self.estimate > 0.8 * self.unrelated and self.num_samples > 1:
            lines.append("The pairs are about as far apart as unrelated ones: do they share noise?")
        lines += [f"Note: {note}." for note in self.notes]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines += [] if self.max_distance is None else [self._gate(self.max_distance)]
        return "\n".join([self._headline(), text.table(figures), *map(text.plain, lines)])

    def _gate(self, limit: float) -> str:
        within, above = (f"{self._subject} is {side} {limit}" for side in ("at most", "above"))
        if self.decision != "undecided":
            return f"Passed: {within}." if self.decision == "pass" else f"Failed: {above}."
        if self.upper <= limit:
            return "Undecided: the warning above puts the guarantee in doubt."
        if self.estimate < limit:
            least = np.log(4 / self.delta) * self.diameter  # n times the narrowest margin
            margin = max(self.num_samples * (self.upper - self.estimate), least)
            more = margin / (limit - self.estimate)
            return f"Undecided: to show that {within}, try {more:,.0f} pairs or more."
        return (
            f"Undecided: the pairs move by more than the limit, which does not prove that {above}. "
            "To look for a difference, give independent samples to certify_samples."
        )


def _draw_moves(ax: Any, a: np.ndarray, b: np.ndarray, columns: Columns) -> None:
    """Draw both sides in the two coordinates that moved most, and join the first pairs."""
    shown = np.sort(np.argsort(-((a - b) ** 2).sum(axis=0))[:2])
    names = [plots.label(columns[i]) if columns else f"coordinate {i + 1}" for i in shown]
    ends = np.stack([a[:, shown], b[:, shown]])
    if len(shown) == 1:  # each pair then gets a height of its own
        names, ends = [*names, "pairs"], np.dstack([ends, np.tile(np.arange(len(a)), (2, 1))])
    for rows, name, colour in zip(ends, "AB", (plots.DATA_COLOUR, plots.MODEL_COLOUR), strict=True):
        ax.scatter(*rows.T, s=8, linewidths=0, alpha=0.6, color=colour, label=name)
    ax.plot(*ends[:, :_SHOWN].transpose(2, 0, 1), color="black")[0].set_label("moved most")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend()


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
    notes = ["this concerns samples whose condition is drawn from those given"]
    if all(side.conditions is None for side in sides):
        refuse_unused("a conditional model or function", condition=condition)
        notes = []
    drawing.refuse_unused([side.source for side in sides])
    pairs = _Pairs(sides, domain, features, clip, progress)
    for order in pairs.rounds(drawing, stopping=limit is not None):
        placed, clipped = zip(*(pairs.space.place(side.drawn.table) for side in sides), strict=True)
        x, y = (np.asarray(rows)[order] for rows in placed)
        found, moves = host_interval(x, y, pairs.domain.diameter, delta)
        if limit is not None and decide(found.lower, found.upper, limit) != "undecided":
            break
    tables, top = [side.drawn.table for side in sides], np.argsort(-moves, kind="stable")[:_SHOWN]
    few, others = (rows[:_ROWS_OF_ESTIMATES].astype(np.float64) for rows in (x, y))
    first = np.r_[top, np.setdiff1d(range(len(few)), top)]
    shown = _thumbnails([side.drawn.given for side in sides], order[top])
    trained = (source.model for source in pairs.models if source.model.domain == pairs.domain)
    from_rows = any(model.training and model.training.bounds_from_rows for model in trained)
    return CoupledCertificate(
        lower=float(found.lower),
        estimate=float(found.estimate),
        upper=float(found.upper),
        delta=delta,
        num_samples=len(moves),
        max_distance=limit,
        unrelated=float(lengths(few - np.roll(others, 1, axis=0)).mean()),
        constant=float(lengths(few - few.mean(axis=0)).mean()),
        most_moved=tuple(order[top].tolist()),
        domain=None if from_rows else pairs.domain,
        diameter=pairs.domain.diameter,
        samplers=tuple(side.source.record for side in sides),
        encoder=pairs.embedding.record,
        clipped=clipped if clip else None,
        notes=(*(f"{table.name}: {note}" for table in tables for note in table.notes), *notes),
        warnings=(*tables[0].warnings, *tables[1].warnings, *_repetition(x)),
        moves=moves[np.argsort(order)],
        _shown=shown or [Table(rows[first].astype(float), pairs.space.columns) for rows in (x, y)],
    )


def _thumbnails(sides: list[AnyData], positions: np.ndarray) -> list[Any]:
    if not all(map(holds_images, sides)):
        return []
    spans = np.array([value_span(rows, positions) for rows in sides])
    if type(sides[0]) is type(sides[1]):  # one span shows a change of brightness
        spans[:] = spans.min(), spans.max()
    return [thumbnails(rows, positions, span) for rows, span in zip(sides, spans, strict=True)]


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
        self.batches, self.conditions = list[AnyData](), None
        self.drawn: Any = None  # what Embedding.collect returned last
        if condition is None and source.needs_condition:
            raise ValueError(f"{name} is conditional: pass condition=, with one or several")
        if condition is not None and source.takes_condition:
            kind = source.model and source.model.condition
            single = np.ndim(condition) == (len(kind.shape) if kind else 0)
            listed = [condition] if single else condition
            self.conditions = one_a_row("condition", listed, None, vectors=True)
            count = check_count("the number of conditions", len(self.conditions), MAX_ROWS)
            if kind:
                kind.encode(self.conditions, count)


class _Pairs:
    """Both sides in one domain. What can be refused is refused before anything is drawn."""

    def __init__(
        self, sides: list[_Side], domain: Any, features: Any, clip: bool, progress: Any
    ) -> None:
        self.sides, self._clip, self._columns = sides, clip, None
        self.models = models = [s.source for s in sides if isinstance(s.source, ModelSource)]
        if len(models) == 2:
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
        asked = drawing.count(max(stored, default=_DEFAULT_PAIRS))
        most, size, stop = max(stored, default=asked), FITTING_PAIRS, 0
        if len(self.models) == 2 and not stopping:
            size = max(size, _VALUES_A_ROUND // self.models[0].model.domain.size // size * size)
        self._most, picks = most, host_generator(drawing.key, "conditions of pairs")
        while (start := stop) < most:
            # Powers of two, so that a jitted sampler compiles few shapes.
            growth = 1 << max(start.bit_length() - (3 if stopping else 1), 0)
            stop = most if stored else min(start + max(size, growth), most)
            uniform = picks.random(stop - start)
            for side in self.sides:
                self._draw(side, start, stop, uniform)
            if stored:  # files may be sorted, and the lower bound needs random first pairs
                yield host_generator(drawing.key, "stored pairs").permutation(most)[:asked]
            elif stopping or stop == most:
                yield np.arange(stop)

    def done(self, in_this_round: int) -> tuple[int, int]:
        """Count the samples that were drawn, and the most that will be."""
        drawers = [side for side in self.sides if side.source.can_draw]
        before = sum(len(side.drawn.table) for side in drawers if side.drawn)
        return before + in_this_round, self._most * len(drawers)

    def _draw(self, side: _Side, start: int, stop: int, uniform: np.ndarray) -> None:
        """Draw one round. Each pair picks its condition at random, which keeps the pairs i.i.d."""

        def admit(table: Table) -> Table:
            side.batches.append(table.values)
            if side is self.sides[0] and len(side.batches) == 1:
                is_bytes = table.values.dtype == np.uint8 and Box(0, 255, table.shape[1:])
                self.domain = self.domain or self.embedding.domain(table) or is_bytes
                if not self.domain:
                    raise ValueError("give domain=, bounds that were fixed without the samples")
                self.space = Space(self.domain, self._clip, self._columns or table.columns)
                self.space.admit_data(table)
            elif len(side.batches) == 1 and not self.embedding.encoder:
                check_same_scale(self.sides[0].drawn.table, table, "B")
            self.space.place(table := self.space.admit_samples(table))  # refuses rows outside
            return table

        source, known = side.source, side.conditions
        given = None if known is None else known[(uniform * len(known)).astype(int)]
        if isinstance(source, ModelSource):  # a longer run reuses the finished rounds
            folder = side.drawing.within(f"{start}-{stop}").resume
            source.drawing = dataclasses.replace(source.drawing, resume=folder)
        try:
            with sources.blaming(source.name if source.model else None):
                side.drawn = self.embedding.collect(source, stop, given, admit, side.drawn)
        except Exception as error:
            if any(own.batches and own.source.can_draw for own in self.sides):
                vars(error)["batches"] = [own.batches for own in self.sides]
            raise
