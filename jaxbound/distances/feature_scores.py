"""The Fréchet distance, and the KID of every certificate in features. Both are estimates."""

import dataclasses
import functools
import math

import chex
import numpy as np

from jaxbound.runtime.chunks import chunks
from jaxbound.runtime.devices import on_host

_KID_SUBSET = 5000
_MAX_RANK = 4096  # of a covariance: its decomposition takes minutes beyond this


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


@dataclasses.dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the scatter of some rows.

    Attributes:
        spread: the sum of the centred rows' outer products; or, where that is larger than they
            are, the centred rows; or ``None`` where both are too large to decompose.
    """

    count: int
    mean: np.ndarray
    spread: np.ndarray | None
    is_scatter: bool

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, rows: np.ndarray, index: np.ndarray) -> "Moments":
        """Measure the rows at these positions, in float64."""
        count, width = len(index), rows.shape[1]
        parts = [index[part] for part in chunks(count, width)]
        mean = np.sum([rows[part].sum(axis=0, dtype=np.float64) for part in parts], axis=0) / count
        centred = (rows[part] - mean for part in parts)
        if min(count, width) > _MAX_RANK:
            return cls(count, mean, None, False)
        if count <= width:
            return cls(count, mean, np.concatenate([*centred]), False)
        return cls(count, mean, sum((c.T @ c for c in centred), np.zeros((width, width))), True)

    @np.errstate(over="ignore", invalid="ignore")
    def joined(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together."""
        count, step = self.count + other.count, other.mean - self.mean
        mean = self.mean + step * (other.count / count)
        if self.spread is None or other.spread is None or min(count, len(mean)) > _MAX_RANK:
            return Moments(count, mean, None, False)
        between = step[None] * math.sqrt(self.count * other.count / count)
        if count <= len(mean):
            return Moments(count, mean, np.vstack([self.spread, other.spread, between]), False)
        scatter = between.T @ between
        for spread, is_scatter in (self.spread, self.is_scatter), (other.spread, other.is_scatter):
            scatter += spread if is_scatter else spread.T @ spread
        return Moments(count, mean, scatter, True)

    @functools.cached_property
    def factor(self) -> np.ndarray | None:
        """An A with AᵀA the unbiased covariance."""
        if self.spread is None or self.count < 2 or not np.isfinite(self.spread).all():
            return None
        if not self.is_scatter:
            return self.spread / math.sqrt(self.count - 1)
        try:
            return np.linalg.cholesky(self.spread / (self.count - 1)).T
        except np.linalg.LinAlgError:  # features that are constant, or that depend on others
            values, vectors = np.linalg.eigh(self.spread / (self.count - 1))
            return (vectors * np.sqrt(values.clip(0))).T


@np.errstate(over="ignore", invalid="ignore")
def frechet_distance(x: Moments, y: Moments) -> float | None:
    """Compute the squared Fréchet distance between two Gaussians of these moments."""
    a, b = x.factor, y.factor
    if a is None or b is None:
        return None
    total = float(((x.mean - y.mean) ** 2).sum() + (a * a).sum() + (b * b).sum())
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
    frechet = frechet_distance(*(Moments.of(rows, np.arange(len(rows))) for rows in (x, y)))
    with np.errstate(over="ignore", invalid="ignore"):
        kid = _kid(x, y)
    return FeatureScores(frechet, kid if math.isfinite(kid) else None, name)


def _kid(x: np.ndarray, y: np.ndarray) -> float:
    count = min(-(-max(len(x), len(y)) // _KID_SUBSET), min(len(x), len(y)) // 2)
    generator = np.random.default_rng(0)  # shuffled, because files come sorted
    subsets = (np.array_split(generator.permutation(len(side)), count) for side in (x, y))
    scores = []
    for i, j in zip(*subsets, strict=True):
        a, b = x[i[:_KID_SUBSET]].astype(np.float64), y[j[:_KID_SUBSET]].astype(np.float64)
        scores.append(_mean_within(a) + _mean_within(b) - 2 * _total(a, b) / (len(a) * len(b)))
    return float(np.mean(scores))


def _cubic(products: np.ndarray, width: int) -> np.ndarray:
    """k − 1. The constant cancels in the score, and would take its digits."""
    t = products / width
    return t * (3 + t * (3 + t))


def _total(a: np.ndarray, b: np.ndarray) -> float:
    return float(sum(_cubic(a[part] @ b.T, a.shape[1]).sum() for part in chunks(len(a), len(b))))


def _mean_within(a: np.ndarray) -> float:
    diagonal = float(_cubic((a * a).sum(axis=1), a.shape[1]).sum())
    return (_total(a, a) - diagonal) / (len(a) * (len(a) - 1))
