"""The c-transform of a potential: ``z ↦ min_j (‖z − a_j‖ − v_j)``, which is 1-Lipschitz.

Its value always comes from float64 differences. Cheaper arithmetic only rules out anchors a_j that
provably cannot give the minimum.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from jaxbound.runtime.chunks import lengths
from jaxbound.transport.geometry import pair_distances, shrunk

COMPACT_UP_TO = 4  # dimensions in which a chunk of rows can be small in every direction
_ROUNDOFF = 2.0**-24  # of float32
_RUN = 1024  # columns in one product; short sums have a tighter bound on their rounding
_TOO_FAR = 1e30


class Envelope:
    """The lower envelope of the cones ``‖z − a_j‖ − v_j``."""

    def __init__(self, anchors: np.ndarray, potentials: np.ndarray) -> None:
        self._anchors, self._potentials = anchors, potentials
        self._center = anchors.mean(axis=0)
        reach = max(cdist(self._center[None], anchors).max(), np.abs(potentials).max())
        self._unit = float(reach) or 1.0
        self._runs = [slice(start, start + _RUN) for start in range(0, anchors.shape[1], _RUN)]
        self._narrow = list(self._narrowed(anchors))
        self._narrow_potentials = (potentials / self._unit).astype(np.float32)
        # A sum in which no term is rounded more than k times errs by ku/(1 − ku) at most: once in
        # the product, and once in the norms. The 16 covers the casts and the sums around them.
        growth = (min(anchors.shape[1], _RUN) + len(self._runs) + 16) * _ROUNDOFF
        self._trusted = np.float32(1 - 2 * growth / (1 - growth))
        self._norms = self._trusted * sum(np.vecdot(run, run) for run in self._narrow)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        if z.shape[1] <= COMPACT_UP_TO:
            return self._by_radius(z)
        floors, every = self._floors(z), np.arange(len(z))
        likeliest = floors.argmin(axis=1)
        values = self._terms(z, every, likeliest)
        floors[every, likeliest] = np.inf
        with np.errstate(over="ignore"):
            ceilings = (values / self._unit).astype(np.float32)
        ceilings += 16 * _ROUNDOFF * (1 + np.abs(ceilings))  # the rounding of roots and potentials
        rows, anchors = np.divmod(np.flatnonzero(floors <= ceilings[:, None]), floors.shape[1])
        np.minimum.at(values, rows, self._terms(z, rows, anchors))
        return values

    def _terms(self, z: np.ndarray, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        return pair_distances(z, rows, self._anchors, anchors) - self._potentials[anchors]

    def _by_radius(self, z: np.ndarray) -> np.ndarray:
        """Take the minimum of the few terms that come within these rows' diameter of the least."""
        center = z.mean(axis=0, keepdims=True)
        terms = cdist(center, self._anchors)[0] - self._potentials
        near = terms <= terms.min() + 2 * lengths(z - center).max()
        return (cdist(z, self._anchors[near]) - self._potentials[near]).min(axis=1)

    def _narrowed(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for run in self._runs:
            yield shrunk(rows[:, run], self._center[run], self._unit, np.float32)

    def _floors(self, z: np.ndarray) -> np.ndarray:
        """Bound every term from below, from float32 matrix products, in the anchors' unit."""
        norms = np.zeros(len(z), np.float32)
        floors = np.zeros((len(z), len(self._anchors)), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, anchors in zip(self._narrowed(z), self._narrow, strict=True):
                norms += np.vecdot(rows, rows)
                floors += rows @ anchors.T
            floors *= -2
            floors += self._norms
            floors += self._trusted * norms[:, None]
        floors[norms > _TOO_FAR] = 0  # too far for float32: nothing is ruled out
        np.sqrt(np.maximum(floors, 0, out=floors), out=floors)
        floors -= self._narrow_potentials
        return floors
