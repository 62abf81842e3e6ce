"""The two-sided certificate on W1 itself."""

from typing import Any

from jaxbound.certificates.distance import Baselines
from jaxbound.certificates.result import Certificate
from jaxbound.certificates.wasserstein import Wasserstein
from jaxbound.data.pairing import Pair, ordered, prepare
from jaxbound.runtime.checks import check_delta
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.stats.budget import Budget
from jaxbound.transport.solver import Solver


def certify_samples(
    data: Any,
    samples: Any,
    domain: Any,
    delta: float,
    *,
    key: Any = None,
    clip: bool = False,
    solver: Solver | None = None,
    progress: Progress | None = None,
) -> Certificate:
    """An interval that holds W1(data's law, samples' law) with probability 1 − δ.

    Each sample must be i.i.d. and independent of the other. The domain, the generator, the sizes,
    δ and the key must be fixed before the data are seen.

    Args:
        data, samples: rows of the domain's shape, in any numbers. Tables are matched by column
            name, and the domain follows the order of the data's columns.
        domain: a :class:`Box`, a :class:`Ball` or a :class:`Reference`.
        key: shuffles the rows; ``jax.random.key(0)`` by default.
        clip: project rows that lie outside on the domain, instead of refusing them. The result
            is then about the clipped distributions, and says so.

    >>> import numpy as np, jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> certificate = certify_samples(x, y + 1, jb.Box(0, 2, shape=(1,)), 0.05)
    >>> 0.9 < certificate.lower < 1 < certificate.upper < 1.1
    True
    """
    delta = check_delta(delta)
    return certify_pair(prepare(data, samples, domain, clip), delta, key, solver, progress)


def certify_pair(
    pair: Pair,
    delta: float,
    key: Any,
    solver: Solver | None,
    progress: Progress | None,
    baselines: Baselines | None = None,
) -> Certificate:
    """Each end gets δ/2. Baselines depend on the data alone, so several pairs can share them."""
    distance = Wasserstein(pair.x, pair.frame.domain, key, Execution(progress=progress), solver)
    found = distance.measure(pair.y, Budget(delta))
    cost, upper, method, diameter = found.estimate, found.upper, found.method, distance.largest
    lower, crossed = ordered(found.lower, upper)
    width, gap = upper - float(lower), found.score.gap if found.score and found.lower else 0.0
    transport_gap = min(max(min(cost, upper) - gap, 0.0), width)
    baselines = baselines or distance.baselines()
    return Certificate(
        lower=float(lower),
        upper=upper,
        estimate=cost,
        **pair.facts(delta, crossed),
        sampling_error=width - transport_gap,
        transport_gap=transport_gap,
        diameter=diameter,
        baselines=baselines,
        witness=found.witness if found.lower else None,
        transport=method,
        shared_rows=pair.distinct.shared,
    )
