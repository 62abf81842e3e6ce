"""Bounds on the largest gap between two laws over a family of events.

docs/proofs/report.md has the proofs.
"""

import math

from jaxbound.stats.deviation import deviation


def upper_end(estimate: float, n: int, m: int, delta: float) -> float:
    """Bound the largest gap from above, by Hoeffding's inequality for the event that attains it."""
    return min(1.0, estimate + math.sqrt(-math.log(delta) * (1 / n + 1 / m) / 2))


def lower_end(hits: tuple[int, int], sizes: tuple[int, int], sign: float, delta: float) -> float:
    """Bound the gap in the direction ``sign`` from below, for an event fixed without these rows."""
    (n, m), p, q = sizes, hits[0] / sizes[0], hits[1] / sizes[1]
    variances = p * (1 - p) * n / max(n - 1, 1), q * (1 - q) * m / max(m - 1, 1)
    return max(0.0, float(sign * (p - q) - deviation(n, m, 1.0, *variances, delta)))
