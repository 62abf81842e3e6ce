"""Kernel distances by their definitions, in float64, from differences and whole matrices."""

import numpy as np
from scipy.spatial.distance import cdist


def gram(a, b, bandwidth=None):
    """The energy kernel, or with a bandwidth the Gaussian one."""
    a, b = (np.asarray(rows, np.float64).reshape(len(rows), -1) for rows in (a, b))
    if bandwidth is None:
        return -cdist(a, b)
    return np.exp(-((cdist(a, b) / bandwidth) ** 2) / 2)


def exact_distance(x, y, bandwidth=None):
    xx, yy, xy = (gram(a, b, bandwidth).mean() for a, b in ((x, x), (y, y), (x, y)))
    return np.sqrt(max(0.0, xx + yy - 2 * xy))


def tight_clusters(seed, count, width, gap, dimension=24):
    """Three clusters of this width, about ``gap`` apart."""
    centres = gap * np.random.default_rng(0).uniform(-1, 1, (3, dimension))
    generator = np.random.default_rng(seed)
    return centres[np.arange(count) % 3] + width * generator.normal(size=(count, dimension))
