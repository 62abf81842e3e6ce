"""Certifying samples that are already drawn, from any generator."""

from collections.abc import Callable
from typing import Any

from jax.sharding import Mesh

from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.held_out import Bounds, HeldOut
from jaxbound.assess.certify.method import method_of
from jaxbound.assess.certify.stopping import certify_all
from jaxbound.assess.gate import check_limit
from jaxbound.assess.source import RowSource
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget
from jaxbound.transport.solver import Solver


def certify_samples(
    data: Any,
    samples: Any,
    domain: Bounds,
    delta: float,
    *,
    distance: str = "w1",
    features: Callable[..., Any] | None = None,
    max_distance: float | None = None,
    key: Seed = None,
    clip: bool = False,
    solver: Solver | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Certificate:
    """An interval that holds the distance between the two laws with probability 1 − δ.

    Each sample must be i.i.d. and independent of the other. The domain, the generator, the sizes,
    δ, the key and every option must be fixed before the data are seen.

    Args:
        data, samples: rows of the domain's shape, in any numbers. Tables are matched by column
            name, and the domain follows the order of the data's columns.
        domain: a :class:`Box`, a :class:`Ball` or a :class:`Reference`; with ``features``, theirs.
            It may be ``None`` for ``"gaussian"``, and for an :func:`image_features` encoder.
        distance: ``"w1"``; or ``"energy"`` or ``"gaussian"``, which stay informative in any
            dimension and do not bound W1.
        features: a function from a batch of rows to a batch of vectors, which is applied first.
        max_distance: the limit that the result's ``decision`` is about.
        key: shuffles the rows; ``jax.random.key(0)`` by default.
        clip: project rows that lie outside on the domain, instead of refusing them. The result
            is then about the clipped distributions, and says so.
        solver: how hard W1 looks for a transport plan.

    Other options:
        bandwidth: of ``"gaussian"``. By default it is fitted on ``training``, or else on up to
            256 held-out rows, which are then not certified.
        scale: divide each column by its ``"range"`` in the domain, or by its ``"std"`` in
            ``training`` or in the rows that a model was trained on.
        training: rows that are not being certified, for the bandwidth or the scales.
        condition: each data row's label or vector, to certify the joint law of condition and row.
            Sample ``i`` must have been drawn at condition ``i``. Half of each side is used.
        condition_domain: the Box or Ball of vector conditions, if no model gives it.
        condition_diameter: how far apart two labels are; by default the domain's diameter.
        per_column, sliced: also give :func:`certify_columns`, or :func:`certify_sliced` with this
            many directions, on the same rows. Each spends a δ of its own.

    >>> import numpy as np, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> certificate = certify_samples(x, y + 1, jb.Box(0, 2, shape=(1,)), 0.05)
    >>> 0.9 < certificate.lower < 1 < certificate.upper < 1.1
    True
    """
    budget, limit = Budget(delta), check_limit("max_distance", max_distance)
    method = method_of(distance=distance, features=features, clip=clip, solver=solver, **options)
    sources = [RowSource("samples", samples)]
    held_out = HeldOut(data, domain, method, key, Execution(None, mesh, progress), sources)
    return certify_all(held_out, sources, budget, limit)[0]
