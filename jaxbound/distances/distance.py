"""What every distance provides: two samples and a δ in, an interval out.

Every lower bound has one proof. A *witness* is a function that is fitted on some rows and scored on
the rest. Once fitted it is fixed, so its two means obey the deviation bound. If it belongs to the
family that defines a distance, the gap between its true means is at most that distance.
"""

import abc
import dataclasses
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import chex
import numpy as np

from jaxbound.data.space import Extent
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, mean_deviation, variances


def sampling_error(
    sizes: tuple[int, int],
    spread: float,
    variances: tuple[float, float],
    delta: float,
    radius: float | None = None,
) -> float:
    """Bound how far a fixed witness's gap between means is off on one side, with probability 1 − δ.

    With a ``radius``, the witness may depend on the data, whose mean is off by at most that.
    """
    if radius is None:
        return deviation(*sizes, spread, *variances, delta)
    return radius + mean_deviation(sizes[1], spread, variances[1], delta)


class Score(NamedTuple):
    """How well a witness tells the two sides apart, on rows that did not fit it."""

    gap: float  # its mean on the data, less its mean on the samples
    spread: float  # a bound on its range
    sizes: tuple[int, int]
    variances: tuple[float, float]
    delta: float
    radius: float | None = None  # if it has seen the data: how far its mean there can be off

    @property
    def lower(self) -> float:
        """A lower bound on the true gap, with probability 1 − δ. It may be negative."""
        error = sampling_error(self.sizes, self.spread, self.variances, self.delta, self.radius)
        return self.gap - error


def score(
    on_data: np.ndarray,
    on_samples: np.ndarray,
    spread: float,
    delta: float,
    radius: float | None = None,
) -> Score:
    """Score a witness by its values, which span at most ``spread``, on rows that did not fit it.

    With a ``radius``, it may have been fitted on the data, and ``on_data`` holds every row.
    """
    x, y = np.asarray(on_data, np.float64), np.asarray(on_samples, np.float64)
    spreads = float(variances(x)), float(variances(y))
    return Score(float(x.mean() - y.mean()), spread, (len(x), len(y)), spreads, delta, radius)


def fit_and_test(
    count: int, fitting: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pick the rows that fit a witness and those that score it: at random, as files come sorted."""
    order = generator.permutation(count)
    return order[:fitting], order[fitting:]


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
        sums: whatever the distance can reuse when more samples arrive.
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
    sums: object = None
    radius: float | None = None


class ExactTest(NamedTuple):
    """A permutation test of equal distributions. ``rejects`` proves a difference, of any size."""

    p_value: float
    rejects: bool


class Estimate(NamedTuple):
    """A figure with its standard error. It carries no guarantee."""

    value: float
    standard_error: float


def seen_budgets(budget: Budget) -> tuple[Budget, Budget, Budget]:
    """Divide δ on rows that the model saw: half for the radius, a quarter for each bound."""
    return (
        budget.part("data", Fraction(1, 2)),
        budget.part("lower", Fraction(1, 4)),
        budget.part("upper", Fraction(1, 4)),
    )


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
    ranks_pairs: ClassVar[bool] = False  # whether it has :meth:`leads`

    def __init__(
        self, data: chex.Array, domain: Extent | None, key: Seed, execution: Execution
    ) -> None:
        self.data, self.domain, self.key, self.execution = data, domain, key, execution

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

    @abc.abstractmethod
    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        """Bound the distance from both sides within ``budget``. The upper bound spends half of it.

        ``earlier`` is the measurement of some first rows of these same samples.
        """

    def measure_seen(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        """Do as :meth:`measure`, where the model may depend on the data in any way."""
        raise ValueError(f"{self.title} has no guarantee on rows that the model has seen")

    def exact_test(self, samples: chex.Array, delta: float) -> ExactTest | None:
        """Test at level ``delta`` whether the distributions are equal, if this distance can."""
        return None

    def leads(
        self, samples: Sequence[chex.Array], measured: Sequence[Measurement], delta: float
    ) -> tuple[float, float]:
        """Bound how much closer each of two paired samples is than the other, at ``delta`` each.

        The bounds also rest on the upper bounds in ``measured``. One that is not proved is 0.
        """
        return 0.0, 0.0

    def squared_difference(
        self, first: Measurement, second: Measurement, paired: bool = False
    ) -> Estimate | None:
        """Estimate the first model's squared distance less the second's, if this distance can.

        The data must be held out. ``paired`` says that the samples are matched one by one.
        """
        return None

    @abc.abstractmethod
    def baselines(self) -> Baselines:
        """Score real rows, and the best constant."""

    @abc.abstractmethod
    def noise_floor(self, n: int, m: int) -> float:
        """Predict the estimate of a perfect model at these sizes."""
