"""Certifying columns or random directions alone, with no joint distance."""

import chex

from jaxbound.assess.certify.looks import Looks
from jaxbound.assess.certify.marginals import (
    ColumnCertificates,
    Common,
    SlicedCertificate,
    column_certificates,
    sliced_certificate,
)
from jaxbound.assess.certify.method import Method
from jaxbound.assess.certify.target import Target
from jaxbound.assess.source import RowSource
from jaxbound.data.domain import Domain, check_domain
from jaxbound.data.reference import Reference
from jaxbound.data.rows import AnyData
from jaxbound.distances.projections import check_directions
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget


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

    The lower end also bounds W1 from below; the upper end does not bound it.

    Args:
        data, samples, domain, delta, clip: as in :func:`certify_samples`, for rows at hand.
        num_directions: how many directions to draw.
        key: draws the directions.

    Returns:
        A :class:`SlicedCertificate`.

    Raises:
        ValueError: for rows outside the domain or of another shape.
    """
    target, rows, common = _compared(data, samples, domain, delta, clip)
    check_directions(num_directions, common["domain"])
    return sliced_certificate(target.rows, rows, common, num_directions, key, looks=1)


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
    target, rows, common = _compared(data, samples, domain, delta, clip)
    return column_certificates(target.rows, rows, common, target.space.columns, looks=1)


def _compared(
    data: AnyData, samples: AnyData, domain: Domain | Reference, delta: float, clip: bool
) -> tuple[Target, chex.Array, Common]:
    budget, source = Budget(delta), RowSource("samples", samples)
    bounds = domain if isinstance(domain, Reference) else check_domain(domain)
    target = Target(data, bounds, Method(clip=clip), sources=[source])
    looks = Looks(target, source, budget)
    return target, looks.compared(), looks.common_fields()[0]
