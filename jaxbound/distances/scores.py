"""Precision, recall, density, coverage and KID, from one pass over the pairs of rows.

They are estimates, and carry no guarantee. A row's ball reaches to its k-th nearest neighbour on
its own side (Kynkäänniemi et al., 2019; Naeem et al., 2020).
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.distances.feature_scores import Moments, frechet_distance
from jaxbound.distances.kernel.squares import Reduce
from jaxbound.distances.kernel.tiles import RowGroups, tiles
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.threads import Output
from jaxbound.transport.blas import serial_blas

_POWERS = np.arange(1, 4)
_MOST_MINIMA, _LARGE_TILE = 8, 256  # beyond these, minima do not repay their compilation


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
    norms: np.ndarray  # squared, for each row of ``values``
    nearest: np.ndarray  # likewise: its least k + 1 squared distances in the cloud, its own first
    power_sums: np.ndarray  # of x·y over ordered pairs of distinct rows
    moments: Moments

    @property
    def facts(self) -> np.ndarray:
        """Each row's squared length, and its ball's."""
        return np.stack([self.norms, self.nearest[:, -1]], axis=1)


class Scorer:
    """Scores samples against one set of flat rows, whose own pairs are visited once.

    Attributes:
        real: what one random half of the data scores against the other.
    """

    def __init__(self, data: chex.Array, k: int, execution: Execution) -> None:
        self.k, self._execution = k, execution
        self._unit = math.ldexp(1, math.frexp(float(abs(data[:1024]).max()))[1])
        order = np.random.default_rng(0).permutation(len(data))  # files come sorted
        halves = [np.sort(half) for half in np.array_split(order, 2) if len(half)]
        first, *others = self._clouds(data, halves)
        self._data, self.real = first, ScoreValues()
        for second in others:
            nearest = np.minimum(first.nearest, second.nearest)  # each is infinite on the other
            self.real, across = self._between(first, second, nearest)
            self._data = _Cloud(
                data,
                np.arange(len(data)),
                first.norms,
                nearest,
                first.power_sums + second.power_sums + 2 * across,
                first.moments.joined(second.moments),
            )

    def of(self, samples: chex.Array) -> ScoreValues:
        """Score the samples."""
        (cloud,) = self._clouds(samples, [np.arange(len(samples))])
        return self._between(self._data, cloud)[0]

    def _clouds(self, values: chex.Array, parts: Sequence[np.ndarray]) -> list[_Cloud]:
        host, clouds = on_host(values), []
        norms = np.einsum("ij,ij->i", host, host, dtype=np.float64) / self._unit**2
        norms = norms.astype(np.float32)
        for part in parts:
            nearest = np.full((len(values), self.k + 1), np.inf, np.float32)
            sums = -np.power.outer(norms[part], _POWERS, dtype=float).sum(axis=0)
            sides, beside = (RowGroups(values, [part]), None), (norms[:, None], norms[:, None])
            reduce = _with_count(_within, self.k + 1)
            passed = tiles(reduce, *sides, self._unit, self._execution, "Neighbours", beside)
            with _meanwhile(Moments.of, host, part) as moments:
                for left, right, (least, powers) in passed:
                    _keep_nearest(nearest, left, right, least)
                    sums += powers if left is right else 2 * powers
            clouds.append(_Cloud(values, part, norms, nearest, sums, moments.result()))
        return clouds

    def _between(
        self, x: _Cloud, y: _Cloud, nearest: np.ndarray | None = None
    ) -> tuple[ScoreValues, np.ndarray]:
        """Return the scores and the pairs' power sums. Two halves update ``nearest`` on the way."""
        n, m = len(x.index), len(y.index)
        sides = RowGroups(x.values, [x.index]), RowGroups(y.values, [y.index])
        balls, sums = np.zeros(len(y.values), int), np.zeros(3)
        covered, recalled = np.zeros((2, len(x.values)), bool)
        reduce = _with_count(_across, 0 if nearest is None else self.k + 1)
        passed = tiles(reduce, *sides, self._unit, self._execution, "Scores", (x.facts, y.facts))
        with _meanwhile(frechet_distance, x.moments, y.moments) as frechet:
            for left, right, (holding, holds_sample, in_ball, powers, least) in passed:
                balls[right] += holding[: len(right)]
                covered[left] |= holds_sample[: len(left)]
                recalled[left] |= in_ball[: len(left)]
                sums += powers
                if nearest is not None:
                    _keep_nearest(nearest, left, right, least)
        if min(n, m) < 2:
            return ScoreValues(), sums
        means = x.power_sums / (n * (n - 1)) + y.power_sums / (m * (m - 1)) - 2 * sums / (n * m)
        with np.errstate(over="ignore", invalid="ignore"):
            scale = np.float64(self._unit) ** 2 / x.values.shape[1]
            kid = float(means @ ([3, 3, 1] * scale**_POWERS))  # (t + 1)³, whose constant cancels
        found = frechet.result(), kid if math.isfinite(kid) else None
        if min(n, m) <= self.k:
            return ScoreValues(*found), sums
        values = ScoreValues(
            *found,
            precision=int(np.count_nonzero(balls)) / m,
            recall=int(recalled.sum()) / n,
            density=int(balls.sum()) / (self.k * m),
            coverage=int(covered.sum()) / n,
        )
        return values, sums


@contextlib.contextmanager
def _meanwhile(function: Callable[..., Output], *arguments: object) -> Iterator[Future[Output]]:
    """Do the host's linear algebra beside the tiles, on one thread: it gains little from more."""
    with serial_blas(), ThreadPoolExecutor(1) as pool:
        yield pool.submit(function, *arguments)


def _keep_nearest(
    nearest: np.ndarray, left: np.ndarray, right: np.ndarray, least: Sequence[np.ndarray]
) -> None:
    for own, new in zip([left] if left is right else [left, right], least, strict=False):
        nearest[own] = np.sort(np.hstack([nearest[own], new[: len(own)]]))[:, : nearest.shape[1]]


@functools.cache
def _with_count(reduce: Reduce, count: int) -> Reduce:
    return functools.partial(reduce, count)


def _within(
    count: int, squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> chex.ArrayTree:
    return _nearest(count, squared, real), _power_sums(squared, real, left, right)


def _across(
    count: int, squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> chex.ArrayTree:
    in_data_ball = real & (squared < left[:, 1][:, None])
    in_sample_ball = real & (squared < right[:, 1][None, :])
    counts = in_data_ball.sum(axis=0, dtype=jnp.int32)
    powers = _power_sums(squared, real, left, right)
    least = _nearest(count, squared, real) if count else None
    return counts, in_data_ball.any(axis=1), in_sample_ball.any(axis=1), powers, least


def _nearest(count: int, squared: jax.Array, real: jax.Array) -> list[jax.Array]:
    """The least ``count`` entries of each row, and of each column."""
    kept = jnp.where(real, squared, jnp.inf)
    return [_least(min(count, len(kept)), kept, axis) for axis in (1, 0)]


def _least(count: int, tile: jax.Array, axis: int) -> jax.Array:
    """Take one minimum after another, which is faster than ``top_k`` but passes over ties."""

    def by_top_k() -> jax.Array:
        return -jax.lax.top_k(-jnp.moveaxis(tile, axis, 1), count)[0]

    if count > _MOST_MINIMA or len(tile) < _LARGE_TILE:
        return by_top_k()
    minima = [tile.min(axis, keepdims=True)]
    for _ in range(count - 1):
        minima.append(jnp.where(tile > minima[-1], tile, jnp.inf).min(axis, keepdims=True))
    least = jnp.stack([minimum.ravel() for minimum in minima], axis=1)
    last = jnp.minimum(minima[-1], jnp.finfo(tile.dtype).max)
    passed = jnp.sum(tile <= last, axis, dtype=jnp.float32)
    return jax.lax.cond(jnp.all(passed == jnp.isfinite(least).sum(axis=1)), lambda: least, by_top_k)


def _power_sums(
    squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> jax.Array:
    """The sums of x·y, its square and its cube."""
    products = jnp.where(real, (left[:, 0][:, None] + right[:, 0][None, :] - squared) / 2, 0)
    rows = [jnp.sum(products**power, axis=1) for power in (1, 2, 3)]
    return jnp.stack(rows).astype(jnp.float64).sum(axis=1)
