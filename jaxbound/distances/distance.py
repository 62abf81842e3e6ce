"""What every distance provides: two samples and a δ in, an interval out."""

import abc
import dataclasses
from typing import Any, ClassVar

import chex
import numpy as np

from jaxbound.data.pairing import Extent
from jaxbound.distances.witness import Score
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed
from jaxbound.stats.budget import Budget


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
        estimate: at least the distance between the two empirical laws.
        variances: of the data and of the samples, as they entered the upper end.
        witness, score: the best witness's name and its score, even if the lower end is 0;
            ``None`` if there were too few rows to fit one.
        method: how the estimate was found, in a few words.
        witness_values: the witness on every row of the data and of the samples, where it is known.
            It is high on data that the samples lack, and low on samples unlike the data.
        sums: whatever the distance can reuse when more samples arrive.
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


class Distance(abc.ABC):
    """A distance from one set of held-out rows. What depends on them alone is computed once.

    Rows are checked, flat, inside the domain, of any real type, and on the host or a device.
    """

    title: ClassVar[str]  # as in "<title> is at least 0.2"
    basis: ClassVar[str]  # the theorems and papers that the guarantee rests on
    options: ClassVar[tuple[str, ...]] = ()  # the keywords that the constructor takes
    needs_domain: ClassVar[bool] = True
    # Whether the upper end shrinks at one rate in any dimension.
    stays_informative: ClassVar[bool] = True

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
        """The options, completed from rows that are not certified."""
        return options

    @property
    @abc.abstractmethod
    def largest(self) -> float:
        """The most that the distance can be, which bounds the range of its witnesses."""

    @abc.abstractmethod
    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        """Both ends, which hold together within ``budget``.

        ``earlier`` is the measurement of some first rows of these same samples.
        """

    @abc.abstractmethod
    def baselines(self) -> Baselines:
        """The scores of real rows and of a constant."""

    @abc.abstractmethod
    def noise_floor(self, n: int, m: int) -> float:
        """About the estimate that a perfect model would get at these sizes, for forecasts."""
