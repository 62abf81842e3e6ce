"""Sliced and per-column certificates, alone or beside a joint one."""

import dataclasses
from fractions import Fraction
from typing import Any

import chex
import jax
import numpy as np
from flax import struct

from jaxbound.certificates.claim import CertifiedEnds, conditions, family_notes, ordered
from jaxbound.data.rows import Columns
from jaxbound.distances.wasserstein import bound_deltas, column_bounds, sliced_bounds
from jaxbound.runtime import text
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget

COLUMNS_SHOWN = 10
Common = dict[str, Any]  # the fields that every certificate of the same rows shares


@struct.dataclass
class SlicedCertificate(CertifiedEnds):
    """An interval for the mean, over the drawn directions, of the distance along each.

    That mean is at most W1, so ``upper`` does not bound W1. The upper bound rests on Kantorovich
    duality and Bernstein's inequality, and the lower bound on McDiarmid's inequality.
    """

    num_directions: int = struct.field(pytree_node=False)

    def paragraph(self) -> str:
        """Return the result as text, without its small print."""
        ends = text.interval(self.lower, self.upper)
        lines = [
            f"{text.capital(self.quantity)} is in {ends} {conditions(self)}",
            f"  estimate {text.nearest(self.estimate)}, over {self.num_directions} random "
            "directions. The upper bound does not hold for W1.",
        ]
        return "\n".join([*lines, *family_notes(self)])

    def __repr__(self) -> str:
        return "\n".join([self.paragraph(), self.assumption, *self.notes()])


@struct.dataclass
class ColumnCertificates(CertifiedEnds):
    """An interval for the W1 between each column's two distributions; all hold at once.

    ``lower``, ``upper`` and ``estimate`` have the domain's shape. None bounds the joint W1 above.
    The proof is that of :class:`SlicedCertificate`, with a union bound over the columns.
    """

    columns: Columns = struct.field(pytree_node=False)

    def name(self, position: int) -> str:
        """Return a column's name or index, by its position in the flattened event."""
        if self.columns:
            return self.columns[position]
        return str([int(i) for i in np.unravel_index(position, np.shape(self.lower))])

    def worst(self, count: int = COLUMNS_SHOWN) -> list[tuple[str, float, float, float]]:
        """List the name, bounds and estimate of the columns with the highest lower bounds."""
        ends = [np.ravel(values) for values in (self.lower, self.upper, self.estimate)]
        order = np.lexsort((-ends[2], -ends[0]))[:count]
        return [
            (self.name(i), float(ends[0][i]), float(ends[1][i]), float(ends[2][i])) for i in order
        ]

    def paragraph(self) -> str:
        """Return the result as text, without its small print."""
        rows = [["column", "lower", "upper", "estimate"]]
        for name, lower, upper, estimate in self.worst():
            ends = [text.round_down(lower), text.round_up(upper), text.nearest(estimate)]
            rows.append([text.plain(name), *ends])
        count = np.size(self.lower)
        summary = f"{np.count_nonzero(self.lower):,} of {count:,} columns certainly differ"
        if count > COLUMNS_SHOWN:
            summary += f"; the {COLUMNS_SHOWN} with the highest lower bounds are shown"
        lines = [
            f"{text.capital(self.quantity)} (W1 in that column alone), all at once "
            f"{conditions(self)}",
            text.table(rows),
            f"{summary}. No upper bound here holds for the joint W1.",
        ]
        return "\n".join([*lines, *family_notes(self)])

    def __repr__(self) -> str:
        return "\n".join([self.paragraph(), self.assumption, *self.notes()])


def sliced_certificate(
    x: chex.Array, y: chex.Array, common: Common, count: int, key: Seed, checks: int
) -> SlicedCertificate:
    """Certify flat rows along ``count`` random directions, with a δ of its own."""
    (whole, budget), generator = _budgets(common, checks), host_generator(key, "directions")
    ends = sliced_bounds(np.asarray(x), np.asarray(y), common["domain"], count, generator, budget)
    lower, fields = _fields(ends.lower, ends.upper, common, whole, "the sliced distance")
    upper, estimate = float(ends.upper), float(ends.estimate)
    return SlicedCertificate(float(lower), upper, estimate, **fields, num_directions=count)


def column_certificates(
    x: chex.Array, y: chex.Array, common: Common, columns: Columns, checks: int
) -> ColumnCertificates:
    """Certify each column of flat rows, with a δ of their own."""
    whole, budget = _budgets(common, checks)
    domain = common["domain"]
    widths, deltas = 2 * np.ravel(domain.half_widths), bound_deltas(budget, domain.size)
    ends = column_bounds(np.asarray(x), np.asarray(y), widths, deltas)
    ends = jax.tree.map(lambda values: values.reshape(domain.shape), ends)
    lower, fields = _fields(ends.lower, ends.upper, common, whole, "each column's distance")
    return ColumnCertificates(lower, ends.upper, ends.estimate, **fields, columns=columns)


def _budgets(common: Common, checks: int) -> tuple[Budget, Budget]:
    """Return a δ of its own, and its part for one interim check, since any may be the last."""
    whole = Budget(common["delta"])
    return whole, whole.part("the last interim check", Fraction(1, checks)) if checks > 1 else whole


def _fields(
    lower: np.ndarray, upper: np.ndarray, common: Common, budget: Budget, measure: str
) -> tuple[np.ndarray, Common]:
    lower, crossed = ordered(lower, upper)
    subject = dataclasses.replace(common["subject"], measure=measure, joint=False)
    own = {"warnings": common["warnings"] + crossed, "shares": budget.shares, "subject": subject}
    return lower, common | own
