"""The bandwidth of the Gaussian kernel: checked if it is given, and otherwise fitted."""

import math

import chex
import numpy as np
import scipy.spatial.distance

from jaxbound.distances.kernel.tiles import rows_at
from jaxbound.runtime.checks import real_number

_FITTING_ROWS = 512
_SMALLEST, _LARGEST = 1e-300, 1e300


def check_bandwidth(bandwidth: object) -> float:
    """Return a bandwidth as a float, or raise a ``ValueError`` if it is none."""
    value = real_number("bandwidth", bandwidth)
    if isinstance(bandwidth, bool) or not _SMALLEST <= value <= _LARGEST:
        raise ValueError(
            f"bandwidth must be positive and finite (from {_SMALLEST:g} to {_LARGEST:g}), got "
            f"{bandwidth}; leave it out to have one fitted"
        )
    return value


def bandwidth_rows(count: int) -> np.ndarray:
    """Pick the rows that a default bandwidth comes from: at random, because files come sorted."""
    return np.random.default_rng(0).choice(count, min(count, _FITTING_ROWS), replace=False)


def median_bandwidth(rows: chex.Array) -> float:
    """Return half the median of the positive distances among up to 512 of the rows."""
    few = rows_at(rows, bandwidth_rows(len(rows)))
    unit = math.ldexp(1, math.frexp(np.abs(few).max(initial=0))[1] - 1)  # or squares may overflow
    distances = scipy.spatial.distance.pdist(few / unit)
    if not np.any(distances > 0):
        raise ValueError(
            f"no bandwidth can be fitted on {len(few)} rows, as no two of them differ; give "
            "bandwidth= (--bandwidth on the command line), or separate training rows to fit it on"
        )
    return unit * float(np.median(distances[distances > 0])) / 2
