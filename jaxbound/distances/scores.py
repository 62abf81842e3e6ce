"""Precision, recall, density, coverage and KID, from one pass over the pairs of rows.

They are estimates, and carry no guarantee. A row's ball reaches to its k-th nearest neighbour on
its own side (Kynkäänniemi et al., 2019; Naeem et al., 2020).
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.distances.feature_scores import Moments, frechet_distance
from jaxbound.distances.kernel.tiles import RowGroups, tiles
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.execution import Execution

_POWERS = np.arange(1, 4)


@dataclasses.dataclass(frozen=True)
class ScoreValues:
    """Six estimates. Each is ``None`` where there are too few rows or it cannot be computed.

    Attributes:
        frechet: ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½), the square that FID reports. It is biased
            upward, the more so for fewer rows.
        kid: the unbiased squared MMD of (x·y/d + 1)³ over all pairs, which may be negative.
        precision: the share of the samples that lie in some data row's ball.
        recall: the share of the data that lie in some sample's ball.
        density: the mean number of data rows' balls that hold a sample, over k.
        coverage: the share of the data whose ball holds a sample.
    """

    frechet: float | None = None
    kid: float | None = None
    precision: float | None = None
    recall: float | None = None
    density: float | None = None
    coverage: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class _Cloud:
    """Some rows, and what is known of them alone. Lengths are in units of the pass."""

    values: chex.Array
    index: np.ndarray
    facts: np.ndarray  # for each row of ``values``: its squared length, and its ball's
    power_sums: np.ndarray  # of x·y over ordered pairs of distinct rows
    moments: Moments


class Scorer:
    """Scores samples against one set of flat rows, whose own pairs are visited once."""

    def __init__(self, data: chex.Array, k: int, execution: Execution) -> None:
        self.k, self._execution = k, execution
        self._unit = math.ldexp(1, math.frexp(float(abs(data[:1024]).max()))[1])
        order = np.random.default_rng(0).permutation(len(data))  # files come sorted
        halves = [np.sort(half) for half in np.array_split(order, 2) if len(half)]
        self._data, *self._halves = self._clouds(data, halves)

    def of(self, samples: chex.Array) -> ScoreValues:
        """Score the samples."""
        return self._between(self._data, self._clouds(samples, [np.arange(len(samples))])[0])

    @functools.cached_property
    def real(self) -> ScoreValues:
        """What one random half of the data scores against the other."""
        return self._between(*self._halves) if self._halves else ScoreValues()

    def _clouds(self, values: chex.Array, parts: Sequence[np.ndarray]) -> list[_Cloud]:
        """All the rows, and then each of the parts if there are two."""
        host, count = on_host(values), self.k + 1
        norms = (np.einsum("ij,ij->i", host, host, dtype=np.float64) / self._unit**2).astype(
            np.float32
        )
        part_of = np.zeros(len(values), int)
        part_of[parts[-1]] = len(parts) - 1
        # A row's nearest rows in each part, itself among them.
        nearest = np.full((len(parts), len(values), count), np.inf, np.float32)
        sums, reduce = np.zeros((len(parts), len(parts), 3)), _within(count)
        beside = norms[:, None], norms[:, None]
        passed = tiles(
            reduce,
            RowGroups(values, parts),
            None,
            self._unit,
            self._execution,
            "Neighbours",
            beside,
        )
        for left, right, (to_right, to_left, powers) in passed:
            for own, other, least in [(left, right, to_right), (right, left, to_left)]:
                known = nearest[part_of[other[0]]]
                known[own] = np.sort(np.hstack([known[own], least[: len(own)]]))[:, :count]
                sums[part_of[own[0]], part_of[other[0]]] += powers
                if left is right:
                    break
        moments, clouds = [Moments.of(host, part) for part in parts], []
        for number, part in enumerate(parts):
            sums[number, number] -= np.power.outer(norms[part], _POWERS, dtype=float).sum(axis=0)
            facts = np.stack([norms, nearest[number, :, -1]], axis=1)
            clouds.append(_Cloud(values, part, facts, sums[number, number], moments[number]))
        if len(parts) == 1:
            return clouds
        facts = np.stack([norms, np.sort(np.hstack([*nearest]))[:, self.k]], axis=1)
        everything = np.arange(len(values)), facts, sums.sum(axis=(0, 1))
        return [_Cloud(values, *everything, moments[0].joined(moments[1])), *clouds]

    def _between(self, x: _Cloud, y: _Cloud) -> ScoreValues:
        n, m = len(x.index), len(y.index)
        sides = RowGroups(x.values, [x.index]), RowGroups(y.values, [y.index])
        if min(n, m) < 2:
            return ScoreValues()
        balls, sums = np.zeros(len(y.values), int), np.zeros(3)
        covered, recalled = np.zeros((2, len(x.values)), bool)
        passed = tiles(_across, *sides, self._unit, self._execution, "Scores", (x.facts, y.facts))
        for left, right, (holding, holds_sample, in_ball, powers) in passed:
            balls[right] += holding[: len(right)]
            covered[left] |= holds_sample[: len(left)]
            recalled[left] |= in_ball[: len(left)]
            sums += powers
        means = x.power_sums / (n * (n - 1)) + y.power_sums / (m * (m - 1)) - 2 * sums / (n * m)
        with np.errstate(over="ignore", invalid="ignore"):
            scale = np.float64(self._unit) ** 2 / x.values.shape[1]
            kid = float(means @ ([3, 3, 1] * scale**_POWERS))  # (t + 1)³, whose constant cancels
        found = frechet_distance(x.moments, y.moments), kid if math.isfinite(kid) else None
        if min(n, m) <= self.k:
            return ScoreValues(*found)
        return ScoreValues(
            *found,
            precision=int(np.count_nonzero(balls)) / m,
            recall=int(recalled.sum()) / n,
            density=int(balls.sum()) / (self.k * m),
            coverage=int(covered.sum()) / n,
        )


@functools.cache
def _within(count: int) -> functools.partial:
    return functools.partial(_nearest, count)


def _nearest(
    count: int, squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> chex.ArrayTree:
    negated, count = jnp.where(real, -squared, -jnp.inf), min(count, len(squared))
    least = (-jax.lax.top_k(tile, count)[0] for tile in (negated, negated.T))
    return *least, _power_sums(squared, real, left, right)


def _across(
    squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> chex.ArrayTree:
    in_data_ball = real & (squared < left[:, 1][:, None])
    in_sample_ball = real & (squared < right[:, 1][None, :])
    counts = in_data_ball.sum(axis=0, dtype=jnp.int32)
    powers = _power_sums(squared, real, left, right)
    return counts, in_data_ball.any(axis=1), in_sample_ball.any(axis=1), powers


def _power_sums(
    squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> jax.Array:
    """The sums of x·y, its square and its cube."""
    products = jnp.where(real, (left[:, 0][:, None] + right[:, 0][None, :] - squared) / 2, 0)
    rows = [jnp.sum(products**power, axis=1) for power in (1, 2, 3)]
    return jnp.stack(rows).astype(jnp.float64).sum(axis=1)
