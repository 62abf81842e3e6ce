"""How many more rows would decide an open question. A forecast is never a guarantee.

It keeps the observed variances, guesses the true distance by taking the noise floor out of the
estimate, and asks at what sizes the two bounds would then clear the limit.
"""

import dataclasses
import math
from collections.abc import Callable

from jaxbound.distances.distance import Distance, Measurement, Score
from jaxbound.runtime.checks import MAX_ROWS
from jaxbound.stats.deviation import deviation

_GROWTH = 2 ** (1 / 8)
_MOST_SAMPLES_A_ROW = 100  # beyond this the data's error is all that is left


@dataclasses.dataclass(frozen=True)
class Forecast:
    """About what would decide an undecided result. These are estimates, with no guarantee.

    Attributes:
        expected: what the decision is likely to be.
        more_samples: enough with the same held-out rows; ``None`` if no number of samples is.
        more_rows: held-out rows to add, with as many samples as rows. It is ``None`` if the
            distance is too near the limit for any size within reach.
    """

    expected: str
    more_samples: int | None
    more_rows: int | None


@dataclasses.dataclass(frozen=True)
class Trend:
    """How one interval is likely to move as the samples grow."""

    sizes: tuple[int, int]
    distance: float  # a guess at the truth
    bias: float  # estimate² = distance² + bias²
    rate: float  # the bias goes like (1/n + 1/m) to this power
    largest: float
    variances: tuple[float, float]
    delta: float  # of the upper bound
    score: Score | None
    halved: bool  # each sample uses up a held-out row, as under a condition

    def ends(self, n: int, m: int) -> tuple[float, float]:
        n_now, m_now = self.sizes
        shrink = ((1 / n + 1 / m) / (1 / n_now + 1 / m_now)) ** self.rate
        error = deviation(n, m, self.largest, *self.variances, self.delta)
        upper = math.hypot(self.distance, shrink * self.bias) + error
        score = self.score or Score(0.0, self.largest, (1, 1), self.variances, self.delta)
        # A witness that is fitted on more rows comes closer to the best one.
        gap = self.distance + shrink * (score.gap - self.distance)
        sizes = max(score.sizes[0] * n // n_now, 1), max(score.sizes[1] * m // m_now, 1)
        return score._replace(gap=gap, sizes=sizes).lower, upper

    def with_rows(self, n: int) -> tuple[float, float]:
        return self.ends(n, max(n, self.sizes[1]))


def trend_of(distance: Distance, found: Measurement, m: int, delta: float, halved: bool) -> Trend:
    n = len(distance.data)
    floor, later = distance.noise_floor(n, m), distance.noise_floor(4 * n, 4 * m)
    guess = math.sqrt(max(found.estimate**2 - floor**2, 0.0))
    guess = min(max(guess, found.lower), found.estimate)
    bias = math.sqrt(found.estimate**2 - guess**2)
    rate = math.log(floor / later, 4) if floor > later > 0 else 0.5
    facts = (distance.largest, found.variances, delta, found.score, halved)
    return Trend((n, m), guess, bias, rate, *facts)


def forecast_limit(trend: Trend, limit: float) -> Forecast:
    """What would put the whole interval on one side of ``limit``."""
    (n, m), passes = trend.sizes, trend.distance <= limit

    def clears(ends: tuple[float, float]) -> bool:
        return ends[1] <= limit if passes else ends[0] > limit

    most = 0 if trend.halved else min(_MOST_SAMPLES_A_ROW * n, MAX_ROWS)
    samples = _extra(m, most, lambda size: clears(trend.ends(n, size)))
    rows = _extra(n, MAX_ROWS, lambda size: clears(trend.with_rows(size)))
    return Forecast("pass" if passes else "fail", samples, rows and rows * (1 + trend.halved))


def forecast_order(first: Trend, second: Trend) -> Forecast:
    """What would separate two intervals on the same held-out rows."""
    near, far = sorted((first, second), key=lambda trend: trend.distance)
    n, m = first.sizes[0], min(first.sizes[1], second.sizes[1])

    def apart(n: int, m: int) -> bool:
        return near.ends(n, max(m, near.sizes[1]))[1] < far.ends(n, max(m, far.sizes[1]))[0]

    most = 0 if first.halved else min(_MOST_SAMPLES_A_ROW * n, MAX_ROWS)
    samples = _extra(m, most, lambda size: apart(n, size))
    rows = _extra(n, MAX_ROWS, lambda size: apart(size, size))
    expected = "closer" if near is first else "farther"
    return Forecast(expected, samples, rows and rows * (1 + first.halved))


def _extra(size: int, most: int, enough: Callable[[int], bool]) -> int | None:
    """What must be added to ``size``, to two digits, for it to be enough."""
    larger = size
    while (larger := math.ceil(larger * _GROWTH)) <= most:
        if enough(larger):
            return int(float(f"{larger - size:.2g}"))
    return None
