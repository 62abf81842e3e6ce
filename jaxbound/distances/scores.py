"""Estimates in features: the Fréchet distance, KID, precision, recall, density and coverage.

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

from jaxbound.data.duplicates import first_equal_rows
from jaxbound.distances.tiles import Reduce, RowGroups, tiles
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.host import Output, chunks, serial_blas

Moments = tuple[np.ndarray, np.ndarray] | None  # the mean, and an A with AᵀA the covariance

_KID_SUBSET = 5000
_MAX_RANK = 4096  # of a covariance: its decomposition takes minutes beyond this
_POWERS = np.arange(1, 4)
_MOST_MINIMA, _LARGE_TILE = 8, 256  # beyond these, minima do not repay their compilation


@dataclasses.dataclass(frozen=True)
class FeatureScores:
    """Estimates without a guarantee. Each is ``None`` where it cannot be computed.

    Attributes:
        frechet: ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½), the square that FID reports (Heusel et al.,
            2017). It is biased upward, the more so for fewer rows.
        kid: the unbiased squared MMD of k = (x·y/d + 1)³ (Bińkowski et al., 2018), which may be
            negative. Above 5,000 rows a side it is the mean over disjoint subsets.
        frechet_name: ``"FID"`` only for Inception's features.
    """

    frechet: float | None
    kid: float | None
    frechet_name: str


@np.errstate(over="ignore", invalid="ignore")
def _moments(rows: np.ndarray, index: np.ndarray) -> Moments:
    """Measure the rows at these positions in float64, unless they are too few or too large."""
    count, width = len(index), rows.shape[1]
    if count < 2 or min(count, width) > _MAX_RANK:
        return None
    parts = [index[part] for part in chunks(count, width)]
    mean = np.sum([rows[part].sum(axis=0, dtype=np.float64) for part in parts], axis=0) / count
    centred = ((rows[part] - mean) / math.sqrt(count - 1) for part in parts)
    if count <= width:
        return mean, np.concatenate([*centred])
    covariance = sum((c.T @ c for c in centred), np.zeros((width, width)))
    if not np.isfinite(covariance).all():
        return None
    try:
        return mean, np.linalg.cholesky(covariance).T
    except np.linalg.LinAlgError:  # features that are constant, or that depend on others
        values, vectors = np.linalg.eigh(covariance)
        return mean, (vectors * np.sqrt(values.clip(0))).T


@np.errstate(over="ignore", invalid="ignore")
def _frechet(x: Moments, y: Moments) -> float | None:
    """Compute the squared Fréchet distance between two Gaussians of these moments."""
    if x is None or y is None:
        return None
    (x_mean, a), (y_mean, b) = x, y
    total = float(((x_mean - y_mean) ** 2).sum() + (a * a).sum() + (b * b).sum())
    if not math.isfinite(total):
        return None
    # The singular values of ABᵀ are the roots of the eigenvalues of Σ₁Σ₂, and are never complex.
    return max(0.0, total - 2 * float(np.linalg.svdvals(a @ b.T).sum()))


def feature_scores(x: chex.Array, y: chex.Array, inception: bool = False) -> FeatureScores:
    """Compute both scores of two sets of flat vectors, in float64 on the host."""
    name = "FID" if inception else "Fréchet distance"
    if min(len(x), len(y)) < 2:
        return FeatureScores(None, None, name)
    x, y = on_host(x), on_host(y)
    frechet = _frechet(*(_moments(rows, np.arange(len(rows))) for rows in (x, y)))
    return FeatureScores(frechet, _kid(x, y), name)


@np.errstate(over="ignore", invalid="ignore")
def _kid(x: np.ndarray, y: np.ndarray) -> float | None:
    count = min(-(-max(len(x), len(y)) // _KID_SUBSET), min(len(x), len(y)) // 2)
    generator = np.random.default_rng(0)  # shuffled, because files come sorted
    subsets = (np.array_split(generator.permutation(len(side)), count) for side in (x, y))
    scores = []
    for i, j in zip(*subsets, strict=True):
        a, b = x[i[:_KID_SUBSET]].astype(np.float64), y[j[:_KID_SUBSET]].astype(np.float64)
        scores.append(_mean_kernel(a, a) + _mean_kernel(b, b) - 2 * _mean_kernel(a, b))
    return float(np.mean(scores)) if np.isfinite(scores).all() else None


def _mean_kernel(a: np.ndarray, b: np.ndarray) -> float:
    """Average k − 1 over pairs of distinct rows. The 1 cancels in KID, and would cost digits."""
    total = 0.0
    for part in chunks(len(a), len(b)):
        t = a[part] @ b.T / a.shape[1]
        if a is b:
            np.fill_diagonal(t[:, part], 0)
        total += (t * (3 + t * (3 + t))).sum()
    return total / (len(a) * (len(b) - (a is b)))


@dataclasses.dataclass(frozen=True)
class ScoreValues:
    """Six estimates. Each is ``None`` where there are too few rows or it cannot be computed.

    Attributes:
        frechet, kid: as in :class:`FeatureScores`, but KID is always over all pairs.
        precision: the fraction of the samples that lie in some data row's ball.
        recall: the fraction of the data that lie in some sample's ball.
        density: the mean number of data rows' balls that hold a sample, over k.
        coverage: the fraction of the data whose ball holds a sample.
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
        real: what ``part`` random rows of the data score against the rest.
        tied: the fraction of the data whose balls are empty, for having k equal rows.
    """

    def __init__(self, data: chex.Array, k: int, execution: Execution, part: int) -> None:
        self.k, self._execution = k, execution
        self._unit = math.ldexp(1, math.frexp(float(abs(data[:1024]).max()))[1])
        order = np.random.default_rng(0).permutation(len(data))  # files come sorted
        parts = [np.sort(own) for own in np.split(order, [len(data) - part]) if len(own)]
        first, *others = self._clouds(data, parts)
        leaders = first_equal_rows(on_host(data), on_host(data[:1]))[:-1]
        equals = np.bincount(leaders)[leaders] - 1
        self._data, self.real, self.tied = first, ScoreValues(), float(np.mean(equals >= k))
        for second in others:
            nearest = np.minimum(first.nearest, second.nearest)  # each is infinite on the other
            # A part has fewer ties than the whole, and than the samples that it stands for.
            first.nearest[equals >= k] = second.nearest[equals * part >= k * len(first.index)] = 0
            self.real, across = self._between(first, second, nearest)
            sums, every = first.power_sums + second.power_sums + 2 * across, np.arange(len(data))
            moments = _moments(on_host(data), every)
            self._data = _Cloud(data, every, first.norms, nearest, sums, moments)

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
            with _meanwhile(_moments, host, part) as moments:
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
        with _meanwhile(_frechet, x.moments, y.moments) as frechet:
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


def _within(count: int, squared: jax.Array, real: jax.Array, *facts: jax.Array) -> chex.ArrayTree:
    return _nearest(count, squared, real), _power_sums(squared, real, *facts)


def _across(count: int, squared: jax.Array, real: jax.Array, *facts: jax.Array) -> chex.ArrayTree:
    in_data_ball = real & (squared < facts[0][:, 1][:, None])
    in_sample_ball = real & (squared < facts[1][:, 1][None, :])
    counts, powers = in_data_ball.sum(axis=0, dtype=jnp.int32), _power_sums(squared, real, *facts)
    least = _nearest(count, squared, real) if count else None
    return counts, in_data_ball.any(axis=1), in_sample_ball.any(axis=1), powers, least


def _nearest(count: int, squared: jax.Array, real: jax.Array) -> list[jax.Array]:
    """Return the least ``count`` entries of each row, and of each column."""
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
    no_ties = jnp.all(passed == jnp.isfinite(least).sum(axis=1, dtype=jnp.float32))
    return jax.lax.cond(no_ties, lambda: least, by_top_k)


def _power_sums(
    squared: jax.Array, real: jax.Array, left: jax.Array, right: jax.Array
) -> jax.Array:
    """Sum x·y, its square and its cube."""
    products = jnp.where(real, (left[:, 0][:, None] + right[:, 0][None, :] - squared) / 2, 0)
    rows = [jnp.sum(products**power, axis=1) for power in (1, 2, 3)]
    return jnp.stack(rows).astype(float).sum(axis=1)
