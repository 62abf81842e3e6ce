"""The two ways in which a column becomes coordinates of about unit size, and comes back."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jaxbound.tables.sensitive import FEWEST, decimal_places, is_rare, safe_values

LIMIT = 5.0  # no coordinate is larger
_MAX_KNOTS, _MAX_DISCRETE = 1000, 4096
_MAX_BITS, _SWEEPS = 4, 3
_SPREAD = 0.6  # the part of a tie's quantiles that its scores are spread over


def whole_numbers(values: Sequence[int]) -> np.ndarray:
    """Return int64 where even the differences fit it, and Python's own integers otherwise."""
    fits = max(map(abs, values), default=0) < 2**62
    return np.array(values, np.int64 if fits else object)


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """Numbers as normal scores, with a second coordinate of ±1 if some are missing.

    Knot j owns the quantiles from ``starts[j]`` to ``ends[j]``, so a value that repeats comes back
    exactly. Between two knots the map is linear, rounded as the column's own values are.
    """

    knots: tuple[float, ...]
    starts: tuple[float, ...]
    ends: tuple[float, ...]
    step: int | None  # whole numbers differ by its multiples
    decimals: int | None
    flagged: bool
    tick: int = 1  # other numbers differ by its multiples, in their last decimal place
    absent: float = 0.0  # the fraction of training rows that are missing
    threshold: float = 0.0  # above which the second coordinate means missing

    def __post_init__(self) -> None:
        edges = np.column_stack([self.starts, self.ends]).ravel()
        rising = all(low < high for low, high in itertools.pairwise(self.knots))
        shares = np.all(np.diff(edges, prepend=0, append=1) >= 0)
        if not (rising and shares and 0 < len(self.knots) == len(self.starts) and self.step != 0):
            raise ValueError("its knots and their quantiles must rise together")

    @classmethod
    def fit(
        cls, values: np.ndarray, absent: float, groups: np.ndarray | None, public: bool
    ) -> "Quantiles":
        """Fit the values that are present. Unless they are public, no rare one becomes a knot."""
        safe = values if public else safe_values(values, groups)
        distinct, index, counts = np.unique(safe, return_inverse=True, return_counts=True)
        rare = is_rare(values, groups)
        loose = counts == 1 if public else np.bincount(index, ~rare) == 0
        ends = np.cumsum(counts) / len(values)
        starts, kept = np.append(0.0, ends[:-1]), np.arange(len(distinct))
        # By Good and Turing, the fraction of seldom-seen values is the chance of a new one.
        continuous = len(distinct) > _MAX_DISCRETE or counts[loose].sum() > len(values) / 20
        if continuous:
            # Nothing is drawn from a gap of half the range, such as the one before 9999-12-31.
            void = np.diff(distinct) > distinct[-1] / 2 - distinct[0] / 2
            void &= len(distinct) > FEWEST
            before, after = np.append(void, False), np.append(False, void)
            kept = np.union1d(np.searchsorted(ends, _levels(len(values))), kept[before | after])
            middles = (starts + ends) / 2
            starts = np.where(loose & ~after, middles, starts)
            ends = np.where(loose & ~before, middles, ends)
        knots, lows, highs = (tuple(part[kept].tolist()) for part in (distinct, starts, ends))
        owners = rare.sum() if groups is None else len(np.unique(groups[rare]))
        if min(len(own := np.unique(values)), owners) < FEWEST:  # their grid could give them away
            own = distinct
        step = (math.gcd(*np.diff(own).tolist()) or 1) if own.dtype.kind != "f" else None
        # A computed column, such as price / 5, is on its grid but for the last bit.
        decimals = None if step else decimal_places(own, 2**-51 if continuous else 0)
        return cls(knots, lows, highs, step, decimals, absent > 0, _tick(own, decimals), absent)

    def calibrated(self, pilot: np.ndarray) -> "Quantiles":
        """Move the edges, so that these coordinates give the training rows' distribution."""
        threshold = float(np.quantile(pilot[:, -1], 1 - self.absent)) if self.flagged else 0.0
        moved = dataclasses.replace(self, threshold=threshold)
        scores = pilot[~moved._missing(pilot), 0]
        starts, ends = _edges(scores, np.column_stack([self.starts, self.ends])).T.tolist()
        return dataclasses.replace(moved, starts=tuple(starts), ends=tuple(ends))

    def _missing(self, coordinates: np.ndarray) -> np.ndarray:
        return (coordinates[:, -1] > self.threshold) & self.flagged

    @property
    def spacing(self) -> float:
        """The distance between neighbouring values, or 0 if they lie on no grid."""
        return self.step or (0 if self.decimals is None else self.tick / 10.0**self.decimals)

    @property
    def width(self) -> int:
        return 1 + self.flagged

    @property
    def grid(self) -> int:
        """A number that divides every value of a column of whole numbers."""
        return math.gcd(int(self.knots[0]), (self.step or 1) if len(self.knots) > 1 else 0)

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the knots, starts, ends, and the distance from each knot to the next."""
        exact: Any = self.knots
        knots = whole_numbers(exact) if self.step else np.array(exact, float)
        gaps = np.append(np.diff(knots), 0).astype(float)
        return knots, np.array(self.starts), np.array(self.ends), gaps

    def encode(
        self, values: np.ndarray, missing: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        knots, starts, ends, gaps = self._arrays()
        below = np.maximum(np.searchsorted(knots, values, side="right") - 1, 0)
        beyond = (values - knots[below]).astype(float)
        fraction = np.clip(beyond / np.where(gaps > 0, gaps, np.inf)[below], 0, 1)
        between = ends[below] + fraction * (np.append(starts[1:], 1) - ends)[below]
        within = _spread(starts[below], (ends - starts)[below], rng)
        scores = ndtri(np.where(beyond > 0, between, within))
        scores[missing] = rng.standard_normal(np.count_nonzero(missing))
        coordinates = [np.clip(scores, -LIMIT, LIMIT), np.where(missing, 1.0, -1.0)]
        return np.column_stack(coordinates[: self.width])

    def decode(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and which of them are missing."""
        knots, starts, ends, gaps = self._arrays()
        shares = ndtr(coordinates[:, 0])
        below = np.maximum(np.searchsorted(starts, shares, side="right") - 1, 0)
        room = np.append(starts[1:], 1) - ends
        fraction = np.maximum(shares - ends[below], 0) / np.where(room > 0, room, np.inf)[below]
        return self._on_grid(knots, below, fraction * gaps[below]), self._missing(coordinates)

    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        """Return the values that lie nearest to some floats, in the column's range and grid."""
        knots = self._arrays()[0]
        floats = knots.astype(float)
        inside = np.clip(numbers, floats[0], floats[-1])
        if not self.spacing:
            return inside
        below = np.searchsorted(floats, inside, side="right") - 1
        return self._on_grid(knots, below, inside - floats[below])

    def _on_grid(self, knots: np.ndarray, below: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        if self.step:
            steps = np.round(beyond / self.step)
            huge = knots.dtype == object
            whole = np.array(list(map(int, steps)), object) if huge else steps.astype(np.int64)
            return np.minimum(knots[below] + whole * self.step, knots[-1])
        if self.tick > 1:
            beyond = np.round(beyond / self.spacing) * self.spacing
        values = knots[below] + beyond
        return values if self.decimals is None else values.round(self.decimals)


def _edges(scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the normal quantile levels below which these fractions of the scores lie."""
    edges = np.interp(levels, np.linspace(0, 1, len(scores)), ndtr(np.sort(scores)))
    return np.maximum.accumulate(edges.ravel()).reshape(levels.shape)


def _levels(count: int) -> np.ndarray:
    """Return evenly spaced quantile levels, and more in the tails, where values lie far apart."""
    size = int(np.clip(count // 4, 2, _MAX_KNOTS))
    return np.append(np.linspace(0, 1, size), ndtr(np.linspace(-LIMIT, LIMIT, size // 5)))


def _tick(values: np.ndarray, decimals: int | None) -> int:
    if decimals is None or np.abs(values).max() >= 2**52 / 10**decimals:
        return 1
    return int(np.gcd.reduce(np.diff(np.round(values * 10**decimals).astype(np.int64)))) or 1


@dataclasses.dataclass(frozen=True)
class Categories:
    """A few categories as the bits of their position, each ±1; many as one normal score.

    One-hot vectors would swamp a small network, and many bits blur the small categories' fractions.
    The bits are those of Chen, Zhang and Hinton (2023), "Analog bits".
    """

    labels: tuple[str, ...]  # "" is the missing value
    cells: tuple[Any, ...]  # what each is written as
    counts: tuple[int, ...]
    # Set by calibration: each category's advantage among bits, or else where its scores end.
    biases: tuple[float, ...] | None = None
    ends: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not 0 < len(set(self.labels)) == len(self.cells) == len(self.counts):
            raise ValueError("it needs one value and one count for each of its categories")

    @property
    def fractions(self) -> np.ndarray:
        return np.array(self.counts) / sum(self.counts)

    @property
    def in_bits(self) -> bool:
        return 1 < len(self.labels) <= 2**_MAX_BITS

    @property
    def width(self) -> int:
        return (len(self.labels) - 1).bit_length() if self.in_bits else 1

    def _words(self) -> np.ndarray:
        """Return each category's bits. An unused pattern differs from a used one in one bit."""
        return (np.arange(len(self.labels)) << self.width) // len(self.labels)

    def _bits(self) -> np.ndarray:
        return 2 * (self._words()[:, None] >> np.arange(self.width) & 1) - 1

    def fits(self, coordinates: np.ndarray) -> np.ndarray:
        """Return how well each row's coordinates agree with each category's bits."""
        return coordinates @ self._bits().T

    def calibrated(self, pilot: np.ndarray) -> "Categories":
        """Move the borders, so that these coordinates give the training rows' fractions."""
        fractions = self.fractions
        if not self.in_bits:
            ends = _edges(pilot[:, 0], fractions.cumsum()[:-1])
            return dataclasses.replace(self, ends=tuple(ends.tolist()))
        fits, biases = self.fits(pilot).T, np.zeros((len(fractions), 1))
        for own in [*range(len(fractions))] * _SWEEPS:
            rival = np.delete(fits + biases, own, axis=0).max(axis=0)
            biases[own] = np.quantile(rival - fits[own], fractions[own])
        return dataclasses.replace(self, biases=tuple(biases.ravel().tolist()))

    def arranged(self, positions: np.ndarray, scores: np.ndarray) -> "Categories":
        """Put similar categories side by side, so that a near miss gives a similar category.

        Each coordinate divides a group along the score in which its categories' means differ most.
        """
        if not scores.size:
            return self
        counts, order = np.array(self.counts), np.arange(len(self.counts))
        means = np.column_stack([np.bincount(positions, score) / counts for score in scores.T])
        for left in range(self.width, 0, -1):
            groups = np.split(order, np.flatnonzero(np.diff(self._words() >> left)) + 1)
            order = np.concatenate([g[_widest_order(means[g], counts[g])] for g in groups])
        parts: list[tuple[Any, ...]] = [self.labels, self.cells, self.counts]
        return Categories(*(tuple(part[i] for i in order) for part in parts))

    def encode(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.in_bits:
            return self._bits()[positions]
        sizes = self.fractions
        shares = _spread((np.cumsum(sizes) - sizes)[positions], sizes[positions], rng)
        return np.clip(ndtri(shares), -LIMIT, LIMIT)[:, None]

    def decode(self, coordinates: np.ndarray) -> np.ndarray:
        """Return each row's position among the labels."""
        if not self.in_bits:
            ends = np.cumsum(self.counts) if self.ends is None else np.array([*self.ends, 1])
            return np.searchsorted(ends[:-1], ndtr(coordinates[:, 0]) * ends[-1], side="right")
        if self.biases is not None:
            return np.argmax(self.fits(coordinates) + self.biases, axis=1)
        owners = np.empty(2**self.width, np.intp)
        owners[self._words() ^ 1] = np.arange(len(self.labels))
        owners[self._words()] = np.arange(len(self.labels))
        return owners[(coordinates > 0) @ (1 << np.arange(self.width))]


def _spread(starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a point of each interval, clear of its ends so that small errors stay inside."""
    return starts + sizes * (0.5 + _SPREAD * (rng.random(len(starts)) - 0.5))


def _widest_order(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    spread = counts @ (means - np.average(means, axis=0, weights=counts)) ** 2
    return np.argsort(means[:, spread.argmax()], kind="stable")
