"""The two-sided certificate on W1 itself."""

from typing import Any

from jaxbound.batching import Progress
from jaxbound.checks import check_delta
from jaxbound.streams import host_generator
from jaxbound.transport.baselines import Baselines, baselines_of
from jaxbound.transport.certificate import Certificate
from jaxbound.transport.deviation import deviation, variances
from jaxbound.transport.inputs import Pair, ordered, prepare
from jaxbound.transport.solver import Solver, transport_cost
from jaxbound.transport.witnesses import lower_end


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
    x, y, diameter, solver = pair.x, pair.y, pair.frame.domain.diameter, solver or Solver()
    generator = host_generator(key, "transport axes")
    cost, method = transport_cost(
        x, y, diameter, generator, solver, distinct=pair.distinct, progress=progress
    )
    spreads = (diameter, float(variances(x).sum()), float(variances(y).sum()))
    upper = min(diameter, cost + deviation(len(x), len(y), *spreads, delta / 2))
    found = lower_end(x, y, diameter, delta / 2, host_generator(key, "witness split"))
    lower, crossed = ordered(found.value, upper)
    width = upper - float(lower)
    transport_gap = min(max(min(cost, upper) - found.gap, 0.0), width)
    if baselines is None:
        baselines = baselines_of(x, diameter, host_generator(key, "halves"), solver, progress)
    return Certificate(
        lower=float(lower),
        upper=upper,
        estimate=cost,
        **pair.facts(delta, crossed),
        sampling_error=width - transport_gap,
        transport_gap=transport_gap,
        diameter=diameter,
        baselines=baselines,
        witness=found.witness,
        transport=method,
        shared_rows=pair.distinct.shared,
    )
