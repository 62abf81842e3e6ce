"""What every distance provides: two samples and a δ in, an interval out.

Every lower bound has one proof. A *witness* is a function that is fitted on some rows and scored on
the rest. Once fitted it is fixed, so its two means obey the deviation bound. If it belongs to the
family that defines a distance, the gap between its true means is at most that distance.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import chex
import numpy as np

from jaxbound.data.space import Extent
from jaxbound.distances.exact_test import ExactTest, equality_test
from jaxbound.distances.kernel_sums import KernelSummation, OwnSums, Sums, extent
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, mean_deviation, variances
from jaxbound.stats.interval import Real, mean, root

_ENERGY_ROWS = 5000
_FEWEST_SAMPLES = 4


def sampling_error(
    sizes: tuple[int, int], spread: Real, variances: Real, delta: Real, radius: float | None = None
) -> Real:
    """Bound how far a fixed witness's gap between means is off on one side, with probability 1 − δ.

    With a ``radius``, the witness may depend on the data, whose mean is off by at most that.
    """
    if radius is None:
        return deviation(*sizes, spread, variances[0], variances[1], delta)
    return radius + mean_deviation(sizes[1], spread, variances[1], delta)


class Score(NamedTuple):
    """How well a witness tells the two sides apart, on rows that did not fit it."""

    gap: float  # its mean on the data, less its mean on the samples
    spread: float  # a bound on its range
    sizes: tuple[int, int]
    variances: tuple[float, ...]
    delta: float
    radius: float | None = None  # if it has seen the data: how far its mean there can be off

    @property
    def lower(self) -> float:
        """A lower bound on the true gap, with probability 1 − δ. It may be negative."""
        error = sampling_error(self.sizes, self.spread, self.variances, self.delta, self.radius)
        return self.gap - error


def score(
    on_data: Real, on_samples: Real, spread: Real, delta: Real, radius: float | None = None
) -> Score:
    """Score a witness by its values, which span at most ``spread``, on rows that did not fit it.

    With a ``radius``, it may have been fitted on the data, and ``on_data`` holds every row.
    """
    sizes, spreads = (len(on_data), len(on_samples)), (variances(on_data), variances(on_samples))
    return Score(mean(on_data) - mean(on_samples), spread, sizes, spreads, delta, radius)


def fit_and_test(
    count: int, fitting: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pick the rows that fit a witness and those that score it: at random, as files come sorted."""
    order = generator.permutation(count)
    return order[:fitting], order[fitting:]


class Estimate(NamedTuple):
    """A figure with its standard error. It carries no guarantee."""

    value: float
    standard_error: float


class SquaredEstimate(NamedTuple):
    """One model's unbiased K², and what the standard error of a difference needs.

    Attributes:
        value: the estimate, which may be negative. It is infinite if the distances overflowed.
        by_data, by_sample: a term for each row, whose squares add up to the jackknife's variance.
            Both are empty for one data row or fewer than four samples.
        by_pairs: the variance that pairs of rows add.
    """

    value: float
    by_data: np.ndarray
    by_sample: np.ndarray
    by_pairs: float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, sums: Sums, unit: float) -> "SquaredEstimate":
        """Estimate from the sums of a pass, whose gaps are in units of ``unit``."""
        x, y, cross = sums
        n, m, value = len(x), len(y), unit * float(sums.squared_distance(unbiased=True))
        if n < 2 or m < _FEWEST_SAMPLES or not math.isfinite(value):
            return cls(value if math.isfinite(value) else math.inf, np.zeros(0), np.zeros(0), 0.0)
        own, down, across = (rows.sum(axis=1) for rows in (y.rows, cross.data, cross.samples))
        within = y.squares - 2 * own @ own / (m - 2) + own.sum() ** 2 / ((m - 1) * (m - 2))
        between = cross.squares - down @ down / m - across @ across / n + down.sum() ** 2 / (n * m)
        within, between = within / (m * (m - 3)), between / ((n - 1) * (m - 1))
        by_pairs = max(0.0, float(2 * within / (m * (m - 1)) + 4 * between / (n * m)))
        by_data, by_sample = (
            2 * unit * (terms - terms.mean()) / math.sqrt(len(terms) * (len(terms) - 1))
            for terms in (down / m, across / n - own / (m - 2))
        )
        return cls(value, by_data, by_sample, unit * unit * by_pairs)

    def minus(self, other: "SquaredEstimate", paired: bool = False) -> Estimate | None:
        """Estimate K² less another model's against the same data, or ``None`` for too few rows.

        ``paired`` says that sample i of one model may depend on sample i of the other.
        """
        a, b = self.by_sample, other.by_sample
        if not (len(a) and len(b)):
            return None
        # Each data row is left out of both distances at once, so the noise that they share cancels.
        variance = np.square(self.by_data - other.by_data).sum() + a @ a + b @ b
        if paired:
            variance = max(variance - 2 * a[: len(b)] @ b[: len(a)], 0.0)
        else:
            # The jackknife counts this part twice, and it is all there is for two perfect models.
            twice = self.by_pairs + other.by_pairs
            variance = max(variance - twice, twice)
        return Estimate(self.value - other.value, math.sqrt(variance))


@dataclasses.dataclass(frozen=True)
class Baselines:
    """Two scores to set an estimate against. They are estimates from the data alone.

    Attributes:
        real_vs_real: the estimate between two random halves of the data, or ``None`` for one row.
            It is pessimistic: the halves are smaller than the samples that were compared.
        best_constant: the score of the best generator that always returns one point.
    """

    real_vs_real: float | None
    half_sizes: tuple[int, int]
    best_constant: float


@dataclasses.dataclass(frozen=True)
class Measurement:
    """An interval for one distance, and what went into it.

    Attributes:
        estimate: at least the distance between the two empirical distributions.
        variances: of the data and of the samples, as they entered the upper bound.
        witness, score: the best witness's name and its score, even if the lower bound is 0;
            ``None`` if there were too few rows to fit one.
        method: how the estimate was found, in a few words.
        witness_values: the witness on every row of the data and of the samples, where it is known.
            It is high on data that the samples lack, and low on samples unlike the data.
        sums: whatever the distance can use again, as when more samples arrive.
        radius: on rows that the model has seen, a bound on the distance between the data and their
            own distribution. Both bounds allow for it.
    """

    lower: float
    upper: float
    estimate: float
    variances: tuple[float, float]
    witness: str | None
    score: Score | None
    method: str
    witness_values: tuple[np.ndarray, np.ndarray] | None = None
    sums: Any = None
    radius: float | None = None


class Distance(abc.ABC):
    """A distance from one set of held-out rows. What depends on them alone is computed once.

    Rows are checked, flat, inside the domain, of any real type, and on the host or a device.
    """

    title: ClassVar[str]  # as in "<title> is at least 0.2"
    basis: ClassVar[str]  # the theorems and papers that the guarantee rests on
    options: ClassVar[tuple[str, ...]] = ()  # the keywords that the constructor takes
    needs_domain: ClassVar[bool] = True
    # Whether the upper bound shrinks at one rate in any dimension.
    stays_informative: ClassVar[bool] = True
    ranks_pairs: ClassVar[bool] = False  # whether it has :meth:`margins`

    def __init__(
        self, data: chex.Array, domain: Extent | None, key: Seed, execution: Execution
    ) -> None:
        self.data, self.domain, self.key, self.execution = data, domain, key, execution
        self._energy_of_data: OwnSums | None = None

    @classmethod
    def needs_fit(cls, **options: Any) -> bool:
        """Check the options, and say whether some must be fitted on rows that are not certified."""
        return False

    @classmethod
    def fit(cls, rows: chex.Array, **options: Any) -> dict[str, Any]:
        """Complete the options from rows that are not certified."""
        return options

    @property
    @abc.abstractmethod
    def largest(self) -> float:
        """The most that the distance can be, which bounds the range of its witnesses."""

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        """Bound the distance from both sides within ``budget``. The upper bound spends half of it.

        ``earlier`` is the measurement of some first rows of these same samples.
        """
        return self._measure(samples, budget.split(["lower", "upper"]), None, earlier)

    def measure_seen(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        """Do as :meth:`measure`, where the model may depend on the data in any way."""
        radius = self._radius(budget.part("data", Fraction(1, 2)).spend())
        budgets = [budget.part(bound, Fraction(1, 4)) for bound in ("lower", "upper")]
        return self._measure(samples, budgets, radius, earlier)

    def _measure(
        self, samples: chex.Array, budgets: list[Budget], radius: Real, earlier: Measurement | None
    ) -> Measurement:
        """Measure within the budgets of the lower and the upper bound. ``radius`` may be None."""
        raise NotImplementedError

    def _radius(self, delta: float) -> float:
        """Bound the distance between the data and their own distribution."""
        raise ValueError(f"{self.title} has no guarantee on rows that the model has seen")

    def exact_test(self, samples: chex.Array, delta: float) -> ExactTest | None:
        """Test at level ``delta`` whether the distributions are equal, unless that is too small."""
        kernel, generator = self._kernel, host_generator(self.key, "exact test")
        return equality_test(self.data, samples, kernel.gap, kernel.unit, delta, generator)

    def margins(
        self, samples: Sequence[chex.Array], measured: Sequence[Measurement], delta: float
    ) -> dict[tuple[int, int], float]:
        """Prove how much closer model a is than model b, by ``(a, b)``, from their paired samples.

        Each ordered pair spends ``delta``, and rests on the upper bounds in ``measured`` too.
        """
        return {}

    def squared_estimate(self, measured: Measurement) -> SquaredEstimate | None:
        """Estimate this distance's square without bias, if that can be done."""
        return None

    def energy_estimate(self, samples: chex.Array, measured: Measurement) -> SquaredEstimate:
        """Estimate the squared energy distance without bias, from up to 5,000 rows a side."""
        sides = self._subset(self.data, "data"), self._subset(samples, "samples")
        sums = self._energy.all_pairs(*sides, self._energy_of_data)
        self._energy_of_data = sums.x
        return SquaredEstimate.of(sums, self._energy.unit)

    @functools.cached_property
    def _kernel(self) -> KernelSummation:
        """The kernel of the exact test. A kernel distance sets its own."""
        return self._energy

    @functools.cached_property
    def _energy(self) -> KernelSummation:
        unit = self.domain.diameter if self.domain else extent(self._subset(self.data, "data"))
        return KernelSummation(root, float(unit), self.execution)

    def _subset(self, rows: chex.Array, side: str) -> chex.Array:
        """Pick rows at random. Sets of one size get the same positions, so pairs stay together."""
        if len(rows) <= _ENERGY_ROWS:
            return rows
        generator = host_generator(self.key, f"{side} of the energy estimate")
        return rows[generator.choice(len(rows), _ENERGY_ROWS, replace=False)]

    @abc.abstractmethod
    def baselines(self) -> Baselines:
        """Score real rows, and the best constant."""

    @abc.abstractmethod
    def noise_floor(self, n: int, m: int) -> float:
        """Predict the estimate of a perfect model at these sizes."""
