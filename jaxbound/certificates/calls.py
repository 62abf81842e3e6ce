"""The calls that certify: any samples, a diffusion model, several generators, or columns alone."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.claim import ColumnCertificates, Family, SlicedCertificate, check_limit
from jaxbound.certificates.comparison import Comparison, Pair, Ranking
from jaxbound.certificates.run import Run
from jaxbound.certificates.source import RowSource, Samples, Source, as_source, blaming
from jaxbound.certificates.target import Bounds, Method, Target, settings_of
from jaxbound.data.domain import Domain, check_domain
from jaxbound.data.rows import AnyData
from jaxbound.data.space import Reference
from jaxbound.diffusion.model import Params
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.images.features import Features
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget
from jaxbound.tables.groups import groups_of_samples


def certify_samples(
    data: AnyData,
    samples: Samples,
    domain: Bounds,
    delta: float,
    *,
    distance: str = "w1",
    features: Features | None = None,
    max_distance: float | None = None,
    stop_early: bool = True,
    **options: Any,
) -> Certificate:
    """Bound the distance between a generator and its data, with probability 1 − δ.

    The data must be independent draws that the generator never saw, unless ``groups`` or ``seen``
    says otherwise. The domain, the generator, the sizes, δ, the key and every option must be fixed
    without looking at the data. docs/proofs has the proofs.

    Args:
        data: rows of the domain's shape. Tables are matched by column name, and the domain
            follows the order of the data's columns.
        samples: independent rows; or a function ``(key, n)`` that returns n of them, as an array,
            a frame or images; or a pair ``(params, schedule)``.
        domain: a :class:`Box`, a :class:`Ball` or a :class:`Reference`; with ``features``, theirs.
            It may be ``None`` for ``"gaussian"``, and for an :func:`image_features` encoder.
        delta: the chance that anything in the result is wrong.
        distance: ``"w1"``; or ``"energy"`` or ``"gaussian"``, which stay informative in any
            dimension and do not bound W1.
        features: a function or PyTorch module from a batch of rows to a batch of vectors, which
            is applied first.
        max_distance: the limit that the result's ``decision`` is about. Samples are then drawn in
            doubling sizes, up to the first whose interval lies on one side of it.
        stop_early: ``False`` draws all the samples even so, for a narrower interval.

    Keyword Args:
        clip: project rows that lie outside on the domain, instead of refusing them. The result
            is then about the clipped distributions, and says so.
        scale: divide each column by its ``"range"`` in the domain, or by its ``"std"`` in
            ``training`` or in the rows that a model was trained on. ``"none"`` says that the
            columns' own units are meant, so that a gate may pass though a small column is far off.
        bandwidth: of ``"gaussian"``. By default it is fitted on ``training``, or else on up to
            256 rows of the data, which are then not certified.
        solver: how hard W1 looks for a transport plan.
        training: rows that are not being certified, for the bandwidth or the scales.
        seen: the generator may have been trained on the data. The interval is wider.
        groups: where rows are not independent but their groups are: a column's name,
            ``"subfolders"``, the data's labels, or ``(data's labels, samples' labels)``. One row
            is drawn from each group. By default a table's visible key, such as a ``patient_id``
            that repeats, groups the rows; ``False`` says that they are independent.
        condition: each data row's label or vector, to certify conditions and rows jointly.
            Sample ``i`` must have been drawn at condition ``i``, and a function is called with
            ``(key, n, condition)``. Half of each side is used.
        condition_domain: the Box or Ball of vector conditions, if no model gives it.
        condition_diameter: how far apart two labels are; by default the domain's diameter.
        per_column, sliced: also give :func:`certify_columns`, or :func:`certify_sliced` with this
            many directions, on the same rows. Each spends a δ of its own.
        scores: also give :func:`scores` of the same rows.
        key: shuffles the rows and draws the samples; ``jax.random.key(0)`` by default.
        num_samples: the most to draw; by default as many as the data have rows.
        guidance, precision: for a model, as in :func:`sample`.
        block_size: the most samples to draw in one call.
        mesh: the devices to use.
        progress: called with a label, the work done and all of it.
        resume: a folder that keeps the samples, so that an interrupted run goes on from there.

    Returns:
        A :class:`Certificate`.

    Raises:
        ValueError: for rows outside the domain or of another shape, for options that do not go
            together, and for a function that ignores its key or returns another count. If a
            function had drawn anything, the error's attribute ``batches`` holds it.

    >>> import numpy as np, jax, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> line = jb.Box(0, 2, shape=(1,))
    >>> certificate = certify_samples(x, y + 1, line, 0.05)
    >>> 0.9 < certificate.lower < 1 < certificate.upper < 1.1
    True
    >>> too_wide = lambda key, n: 2 * jax.random.uniform(key, (n, 1))
    >>> result = certify_samples(x, too_wide, line, 0.05, num_samples=64_000, max_distance=0.1)
    >>> result.decision, result.num_samples
    ('fail', 500)
    """
    method, drawing = settings_of(distance=distance, features=features, **options)
    budget, limit = Budget(delta), check_limit("max_distance", max_distance)
    source = as_source("samples", samples, drawing, groups_of_samples(method.groups, "samples"))
    drawing.refuse_unused([source], num_samples=drawing.num_samples)
    target = Target(data, domain, method, drawing.key, drawing.execution, [source])
    run = Run(target, source, budget, several=stop_early and limit is not None)
    run.take()
    while not run.exhausted and run.claim.decision(limit or 0.0) == "undecided":
        run.take()
    return run.certificate(limit)


def certify(
    params: Params,
    schedule: Schedule,
    data: AnyData,
    delta: float,
    *,
    domain: Bounds = None,
    **options: Any,
) -> Certificate:
    """Bound the distance between a diffusion model and its data, with probability 1 − δ.

    This is :func:`certify_samples` of ``(params, schedule)``.

    Args:
        params: a :class:`Model`.
        schedule: its sampler's steps.
        data: rows that the model never saw, unless ``seen`` says otherwise.
        delta: the chance that anything in the result is wrong.
        domain: in place of the model's own; with ``features``, theirs.
        **options: any keyword of :func:`certify_samples`, such as ``distance`` or ``max_distance``.

    Returns:
        A :class:`Certificate`.

    Raises:
        ValueError: as :func:`certify_samples`, and for data that the model records as its
            training rows.

    >>> import jaxbound as jb
    >>> collapsed = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1, 1, shape=(1,)),
    ...                      prediction="sample")
    >>> result = certify(collapsed, jb.linear_schedule(10), [[-1], [1]] * 500, 0.05,
    ...                  max_distance=0.5, num_samples=64_000)
    >>> result.estimate, result.decision, result.num_samples
    (1.0, 'fail', 500)
    """
    return certify_samples(data, (params, check_schedule(schedule)), domain, delta, **options)


def compare(
    data: AnyData,
    models: Mapping[Hashable, Samples] | Sequence[Samples],
    domain: Bounds = None,
    delta: float = 0.05,
    *,
    distance: str = "w1",
    max_distance: float | None = None,
    stop_early: bool | None = None,
    paired: bool = False,
    **options: Any,
) -> Comparison:
    """Certify several generators under one δ, and say which are closer to the data than which.

    Args:
        data: rows that no generator saw, unless ``seen`` says otherwise.
        models: a mapping from names, or a list. Each entry is samples that are already drawn,
            which are all used; a function ``(key, n)``; or a pair ``(params, schedule)``.
        domain: may be left out if there are diffusion models, and they share one.
        delta: the chance that anything in the result is wrong.
        distance: as in :func:`certify_samples`.
        max_distance: decide each generator against this, and stop drawing from it once decided.
        stop_early: ``True`` goes on until a generator's rank is settled, and then stops. ``False``
            draws all the samples, even with ``max_distance``.
        paired: also rank by the differences between samples on the same noise, which orders far
            closer generators under a kernel distance. Diffusion models and pipelines share their
            noise sample by sample. Of functions and rows you state that sample ``i`` of each
            depends on noise ``i`` alone; sorting or deduplicating breaks that.
        **options: any other keyword of :func:`certify_samples`, such as ``features`` or ``clip``.

    Returns:
        A :class:`Comparison`.

    Raises:
        ValueError: as :func:`certify_samples`, and for paired samples of unequal numbers.

    >>> import numpy as np, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> result = compare(x, {"good": y, "narrow": y / 2}, jb.Box(0, 1, shape=(1,)), 0.05)
    >>> result.relation("good", "narrow")
    'closer'
    """
    method, drawing = settings_of(distance=distance, **options)
    budget, limit = Budget(delta), check_limit("max_distance", max_distance)
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError("models must be a non-empty mapping or list of samples or of models")
    entries = dict[Hashable, Samples](models if isinstance(models, Mapping) else enumerate(models))
    if stop_early and len(entries) == 1:
        raise ValueError("stopping early by rank needs two models; for one, give a max_distance")
    if paired and len(entries) == 1:
        raise ValueError("paired ranks models against each other, and needs at least two")
    if paired and not method.kind.ranks_pairs:
        raise ValueError(
            f'{method.kind.title} has no paired ranking; use distance="energy" or "gaussian"'
        )
    sources: dict[Hashable, Source] = {}
    for position, (name, entry) in enumerate(entries.items()):
        own = drawing.within(f"model-{position}")  # they share one key, but not a folder
        with blaming(str(name)):
            sources[name] = as_source("samples", entry, own, groups_of_samples(method.groups, name))
        sources[name].label = str(name)
    drawing.refuse_unused([*sources.values()], stop_early=stop_early or None)
    target = Target(data, domain, method, drawing.key, drawing.execution, [*sources.values()])
    return _compare(target, sources, budget, limit, stop_early, bool(paired))


def _compare(
    target: Target,
    sources: Mapping[Hashable, Source],
    budget: Budget,
    limit: float | None,
    stop_early: bool | None,
    paired: bool,
) -> Comparison:
    """Certify each of k sources at δ/k; if they are paired, at δ/2k, and rank them with the rest.

    Sources take turns, a check at a time. One stops when all that was asked of it is settled.
    """
    count, margins = len(sources), dict[Pair, float]()
    parts = budget.split(["intervals", "margins"]) if paired else [budget]
    several = bool(stop_early) or (stop_early is None and limit is not None)
    running = _start(target, sources, parts[0], several, paired)
    checks = max(len(run.sizes) for run in running.values())
    margin_delta = parts[1].spend(count * (count - 1) * checks) if paired else 0.0
    members = "models and their margins" if paired else "models"
    family = Family(members, count, budget.delta) if count > 1 else None
    latest, finished, squares = {}, {}, {}

    def finish(name: Hashable) -> None:  # and let go of its samples
        run = running.pop(name)
        finished[name] = run.certificate(limit, family)
        if family is not None:
            own = target.distance.squared_estimate(run.measured[0])
            squares[name] = run.energy, own or run.energy

    while running:
        for name, run in list(running.items()):
            with blaming(run.source.label):
                run.take()
            latest[name] = run.claim
            if run.memorised and any(name in pair for pair in margins):
                margins.clear()  # they assume unseen rows, and add up along chains through this one
            if run.exhausted and not paired:
                finish(name)
        if paired:
            _raise_margins(margins, running, margin_delta)
        ranking = Ranking(latest, margins)
        for name, run in list(running.items()):
            relations = [ranking.relation(name, other) for other in sources if other != name]
            ranked = not stop_early or "undecided" not in relations
            decided = limit is None or run.claim.decision(limit) != "undecided"
            if run.exhausted or (ranked and decided):
                finish(name)

    differences = []
    for a, b in itertools.combinations(sources, 2):
        # Samples that are drawn here share a key, whether or not they are ranked as pairs.
        drawn_alike = sources[a].can_draw and sources[b].can_draw
        matched = finished[a].num_samples == finished[b].num_samples and (paired or drawn_alike)
        found = [x.minus(y, matched) for x, y in zip(squares[a], squares[b], strict=True)]
        negated = (own and own._replace(value=-own.value) for own in found)
        differences += [((a, b), tuple(found)), ((b, a), tuple(negated))]
    certificates = tuple(finished[name] for name in sources)
    proved = tuple(margins.items())
    return Comparison(certificates, (*sources,), budget.delta, paired, proved, (*differences,))


def _start(
    target: Target, sources: Mapping[Hashable, Source], budget: Budget, several: bool, paired: bool
) -> dict[Hashable, Run]:
    runs, size = {}, None
    if paired and (at_hand := [s.size(0) for s in sources.values() if not s.can_draw]):
        several, size = False, at_hand[0]  # pairs must be compared at the same check
    for (name, source), part in zip(sources.items(), budget.split(map(str, sources)), strict=True):
        with blaming(source.label):
            runs[name] = Run(target, source, part, several, size)
    for a, b in itertools.pairwise(runs) if paired else ():
        if runs[a].sizes != runs[b].sizes:
            counts = f"{a} has {runs[a].sizes[-1]:,} and {b} has {runs[b].sizes[-1]:,}"
            raise ValueError(f"paired samples are matched row by row, but {counts}")
        if not np.array_equal(sources[a].groups, sources[b].groups):  # type: ignore[arg-type]
            raise ValueError(f"paired samples are matched, but {a} and {b} have different groups")
    return runs


def _raise_margins(margins: dict[Pair, float], running: dict[Hashable, Run], delta: float) -> None:
    """Rank the sources that are still drawing, and so are at the same check, but no memoriser."""
    names = [name for name, run in running.items() if not run.memorised]
    if len(runs := [running[name] for name in names]) < 2:
        return
    found = [
        distance.margins([r.compared(view) for r in runs], [r.measured[view] for r in runs], delta)
        for view, distance in enumerate(runs[0].target.distances)
    ]
    for a, b in set(found[0]).intersection(*found):
        margin = min(each[a, b] for each in found)
        margins[names[a], names[b]] = max(margin, margins.get((names[a], names[b]), 0.0))


def certify_sliced(
    data: AnyData,
    samples: AnyData,
    domain: Domain | Reference,
    delta: float,
    *,
    num_directions: int = 128,
    key: Seed = None,
    clip: bool = False,
) -> SlicedCertificate:
    """Bound ``mean_k W1(θ_k·x, θ_k·y)`` over random unit θ_k, with probability 1 − δ.

    The lower bound holds for W1 too; the upper bound does not.

    Args:
        data, samples, domain, delta, clip: as in :func:`certify_samples`, for rows at hand.
        num_directions: how many directions to draw.
        key: draws the directions.

    Returns:
        A :class:`SlicedCertificate`.

    Raises:
        ValueError: for rows outside the domain or of another shape.
    """
    method = Method(clip=clip, groups=False, sliced=num_directions or 0)  # None is refused
    return _marginal(data, samples, domain, Budget(delta), method, key)


def certify_columns(
    data: AnyData, samples: AnyData, domain: Domain | Reference, delta: float, *, clip: bool = False
) -> ColumnCertificates:
    """Bound the W1 of each column alone, all together with probability 1 − δ.

    The widths grow only like ``√(log D / n)``, so they stay informative in high dimension.

    Args:
        data, samples, domain, delta, clip: as in :func:`certify_samples`, for rows at hand.

    Returns:
        :class:`ColumnCertificates`.

    Raises:
        ValueError: for rows outside the domain or of another shape.

    >>> import numpy as np, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 3))
    >>> result = certify_columns(x, y * [1, 0.5, 1], jb.Box(0, 1, shape=(3,)), 0.05)
    >>> (result.lower > 0).tolist()
    [False, True, False]
    """
    return _marginal(data, samples, domain, Budget(delta), Method(clip=clip, groups=False), None)


def _marginal(
    data: AnyData, samples: AnyData, domain: Any, budget: Budget, method: Method, key: Seed
) -> Any:
    source = RowSource("samples", samples)
    bounds = domain if isinstance(domain, Reference) else check_domain(domain)
    run = Run(Target(data, bounds, method, key, sources=[source]), source, budget)
    return run.marginal(run.common_fields(), method.sliced)
