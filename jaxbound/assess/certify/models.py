"""Certifying and comparing models, whose samples are drawn here."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import chex
from jax.sharding import Mesh

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.comparison import Comparison
from jaxbound.assess.certify.held_out import Bounds, HeldOut
from jaxbound.assess.certify.method import method_of
from jaxbound.assess.certify.stopping import certify_all
from jaxbound.assess.gate import check_limit
from jaxbound.assess.source import Drawing, ModelSource, as_source
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget
from jaxbound.transport.solver import Solver


def certify(
    params: Model | chex.ArrayTree,
    schedule: Schedule,
    data: Any,
    delta: float,
    *,
    distance: str = "w1",
    features: Callable[..., Any] | None = None,
    domain: Bounds = None,
    max_distance: float | None = None,
    stop_early: bool = True,
    key: Seed = None,
    num_samples: int | None = None,
    guidance: float | None = None,
    clip: bool = False,
    solver: Solver | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
    **options: Any,
) -> Certificate:
    """An interval that holds the distance from the data's law to the model's, at confidence 1 − δ.

    The data must be held out from training. The options that are not described here are those of
    :func:`certify_samples`, ``condition`` among them, and of :func:`sample`.

    Args:
        domain: in place of the model's own; with ``features``, theirs.
        num_samples: the most to draw; by default as many as the data have rows.
        max_distance: draw in doubling looks, and stop at the first whose interval lies on one
            side of this. ``stop_early=False`` draws all the samples, for a narrower interval.

    >>> import jaxbound as jb
    >>> collapsed = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1, 1, shape=(1,)),
    ...                      prediction="sample")
    >>> result = certify(collapsed, jb.linear_schedule(10), [[-1], [1]] * 500, 0.05,
    ...                  max_distance=0.5, num_samples=64_000)
    >>> result.estimate, result.decision, result.num_samples
    (1.0, 'fail', 500)
    """
    budget, limit = Budget(delta), check_limit("max_distance", max_distance)
    method = method_of(distance=distance, features=features, clip=clip, solver=solver, **options)
    execution = Execution(block_size, mesh, progress)
    drawing = Drawing(key, num_samples, precision, guidance, execution, resume)
    sources = [ModelSource("samples", params, schedule, drawing)]
    held_out = HeldOut(data, domain, method, key, execution, sources)
    until_decided = stop_early and limit is not None
    return certify_all(held_out, sources, budget, limit, until_decided=until_decided)[0]


def compare(
    data: Any,
    models: Mapping[Hashable, Any] | Sequence[Any],
    domain: Bounds = None,
    delta: float = 0.05,
    *,
    distance: str = "w1",
    features: Callable[..., Any] | None = None,
    max_distance: float | None = None,
    stop_early: bool | None = None,
    key: Seed = None,
    num_samples: int | None = None,
    guidance: float | None = None,
    clip: bool = False,
    solver: Solver | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
    **options: Any,
) -> Comparison:
    """Certify k models at δ/k each, and say which are closer to the data than which.

    The options that are not described here are those of :func:`certify`.

    Args:
        models: a mapping from names, or a list. Each entry is samples that are already drawn,
            which are all used, or a pair ``(params, schedule)``.
        domain: may be left out if there are models, and they share one.
        max_distance: decide each model against this, and stop drawing from it once decided.
        stop_early: ``True`` goes on until a model's rank is settled, and then stops. ``False``
            draws all the samples, even with ``max_distance``.

    >>> import numpy as np, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> result = compare(x, {"good": y, "narrow": y / 2}, jb.Box(0, 1, shape=(1,)), 0.05)
    >>> result.relation("good", "narrow")
    'closer'
    """
    budget, limit = Budget(delta), check_limit("max_distance", max_distance)
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError("models must be a non-empty mapping or list of samples or of models")
    entries = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    if stop_early and len(entries) == 1:
        raise ValueError("stopping early by rank needs two models; for one, give a max_distance")
    method = method_of(distance=distance, features=features, clip=clip, solver=solver, **options)
    execution = Execution(block_size, mesh, progress)
    drawing = Drawing(key, num_samples, precision, guidance, execution, resume)
    sources = [
        as_source("samples", entry, drawing.within(f"model-{position}"), str(name))
        for position, (name, entry) in enumerate(entries.items())
    ]
    if all(source.model is None for source in sources):
        asked = {"stop_early": stop_early or None, "resume": resume, "guidance": guidance}
        for name in (name for name, value in asked.items() if value is not None):
            raise ValueError(f"{name} applies only with a model; these samples are already drawn")
    held_out = HeldOut(data, domain, method, key, execution, sources)
    certificates = certify_all(
        held_out,
        sources,
        budget,
        limit,
        until_decided=limit is not None and stop_early is not False,
        until_ranked=bool(stop_early),
    )
    return Comparison(certificates, tuple(entries), budget.delta)
