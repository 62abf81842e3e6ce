"""Sliced and per-column certificates, alone or beside a joint one."""

from fractions import Fraction
from typing import Any

import chex
import numpy as np

from jaxbound.assess.certify.marginal_results import ColumnCertificates, SlicedCertificate
from jaxbound.assess.certify.target import Target
from jaxbound.assess.result import ordered, shared_row_warnings
from jaxbound.assess.screening import refuse_tracing
from jaxbound.data.domain import Domain, check_domain
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.pairing import Space
from jaxbound.data.reference import Reference
from jaxbound.data.rows import as_table
from jaxbound.distances.projections import (
    check_directions,
    column_ends,
    sliced_ends,
)
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.tables.names import Columns

Facts = dict[str, Any]  # the fields that every certificate records


def certify_sliced(
    data: Any,
    samples: Any,
    domain: Domain | Reference,
    delta: float,
    *,
    num_directions: int = 128,
    key: Seed = None,
    clip: bool = False,
) -> SlicedCertificate:
    """With probability 1 − δ, an interval for ``mean_k W1(θ_k·x, θ_k·y)`` over random unit θ_k.

    The assumptions are those of :func:`certify_samples`. The lower end also bounds W1 from below;
    the upper end does not bound it.
    """
    x, y, facts, _ = _prepare(data, samples, domain, Budget(delta), clip)
    check_directions(num_directions, facts["domain"])
    return _sliced(x, y, facts, num_directions, key, looks=1)


def certify_columns(
    data: Any, samples: Any, domain: Domain | Reference, delta: float, *, clip: bool = False
) -> ColumnCertificates:
    """Intervals for the W1 of each column alone, which all hold together with probability 1 − δ.

    The assumptions are those of :func:`certify_samples`. The widths grow only like
    ``√(log D / n)``, so they stay informative in high dimension.

    >>> import jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 3))
    >>> result = certify_columns(x, y * [1, 0.5, 1], jb.Box(0, 1, shape=(3,)), 0.05)
    >>> (result.lower > 0).tolist()
    [False, True, False]
    """
    return _by_column(*_prepare(data, samples, domain, Budget(delta), clip), looks=1)


def marginals_of(target: Target, samples: chex.Array, facts: Facts, looks: int) -> Facts:
    """Those that the method asks for, on the rows of a joint certificate."""
    method, found = target.method, dict[str, Any]()
    if method.seen:  # their proofs need held-out rows
        return found
    if method.sliced is not None:
        found["sliced"] = _sliced(target.rows, samples, facts, method.sliced, target.key, looks)
    if method.per_column:
        columns = target.space.columns
        found["per_column"] = _by_column(target.rows, samples, facts, columns, looks)
    return found


def _prepare(
    data: Any, samples: Any, domain: Domain | Reference, budget: Budget, clip: bool
) -> tuple[chex.Array, chex.Array, Facts, Columns]:
    refuse_tracing()
    data, samples = as_table("data", data), as_table("samples", samples)
    bounds = domain if isinstance(domain, Reference) else check_domain(domain)
    space = Space(bounds, clip, data.columns or samples.columns)
    x, y = space.place(space.admit_data(data)), space.place(space.admit_samples(samples))
    facts = {
        "delta": budget.delta,
        "num_data": len(data),
        "num_samples": len(samples),
        "domain": space.domain,
        "treatment": space.treatment(x.clipped / len(data), y.clipped / len(samples)),
        "warnings": data.warnings
        + samples.warnings
        + shared_row_warnings(distinct_rows(x.rows, y.rows)),
    }
    return x.rows, y.rows, facts, space.columns


def _budgets(facts: Facts, looks: int) -> tuple[Budget, Budget]:
    """A δ of its own, and its part for one look: where the looks stop depends on these rows."""
    whole = Budget(facts["delta"])
    return whole, whole if looks == 1 else whole.part("the last look", Fraction(1, looks))


def _sliced(
    x: chex.Array, y: chex.Array, facts: Facts, count: int, key: Seed, looks: int
) -> SlicedCertificate:
    (whole, budget), generator = _budgets(facts, looks), host_generator(key, "directions")
    ends = sliced_ends(np.asarray(x), np.asarray(y), facts["domain"], count, generator, budget)
    lower, crossed = ordered(ends.lower, ends.upper)
    facts = facts | {"warnings": facts["warnings"] + crossed, "shares": whole.shares}
    upper, estimate = float(ends.upper), float(ends.estimate)
    return SlicedCertificate(float(lower), upper, estimate, **facts, num_directions=count)


def _by_column(
    x: chex.Array, y: chex.Array, facts: Facts, columns: Columns, looks: int
) -> ColumnCertificates:
    whole, budget = _budgets(facts, looks)
    ends = column_ends(np.asarray(x), np.asarray(y), facts["domain"], budget)
    lower, crossed = ordered(ends.lower, ends.upper)
    facts = facts | {"warnings": facts["warnings"] + crossed, "shares": whole.shares}
    return ColumnCertificates(lower, ends.upper, ends.estimate, **facts, columns=columns)
