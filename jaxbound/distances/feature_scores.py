"""The scores that papers report. They are estimates, and carry no guarantee."""

import dataclasses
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


def feature_scores(x: chex.Array, y: chex.Array, inception: bool = False) -> FeatureScores:
    """Both scores of two sets of flat vectors, in float64 on the host."""
    name = "FID" if inception else "Fréchet distance"
    if min(len(x), len(y)) < 2:
        return FeatureScores(None, None, name)
    x, y = on_host(x), on_host(y)
    with np.errstate(over="ignore", invalid="ignore"):
        frechet, kid = (v if math.isfinite(v) else None for v in (_frechet(x, y), _kid(x, y)))
    return FeatureScores(frechet, kid, name)


def _frechet(x: np.ndarray, y: np.ndarray) -> float:
    if min(max(len(x), len(y)), x.shape[1]) > _MAX_RANK:
        return math.nan
    (mean_x, a), (mean_y, b) = _mean_and_factor(x), _mean_and_factor(y)
    total = float(((mean_x - mean_y) ** 2).sum() + (a * a).sum() + (b * b).sum())
    if not math.isfinite(total):
        return math.nan
    # The singular values of ABᵀ are the roots of the eigenvalues of Σ₁Σ₂, and are never complex.
    return max(0.0, total - 2 * float(np.linalg.svdvals(a @ b.T).sum()))


def _mean_and_factor(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and an A with AᵀA the unbiased covariance and no more rows than it needs."""
    count, width = rows.shape
    mean = rows.mean(axis=0, dtype=np.float64)
    centred = ((rows[part] - mean) / math.sqrt(count - 1) for part in chunks(count, width))
    if count <= width:
        return mean, np.concatenate(list(centred))
    covariance = sum((part.T @ part for part in centred), np.zeros((width, width)))
    if not np.isfinite(covariance).all():
        return mean, covariance
    values, vectors = np.linalg.eigh(covariance)
    return mean, (vectors * np.sqrt(values.clip(0))).T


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
