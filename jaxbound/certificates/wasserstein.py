"""The two-sided certificate on W1. docs/proofs.md has the proof."""

import functools

import chex
import numpy as np

from jaxbound.certificates.baselines import baselines_of
from jaxbound.certificates.distance import Baselines, Distance, Measurement
from jaxbound.certificates.lipschitz_witnesses import NUM_WITNESSES, best_witness
from jaxbound.data.domain import Domain
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import deviation, variances
from jaxbound.transport.solver import Solver, transport_cost

_ROUNDING = 1e-12  # of the diameter: without it, two equal point masses could differ by 1e-33


class Wasserstein(Distance):
    """W1 under the Euclidean distance: any transport plan from above, a witness from below."""

    title = "W1"
    basis = "Kantorovich duality, with Hoeffding's and Bernstein's inequalities"
    options = ("solver",)
    stays_informative = False

    def __init__(
        self,
        data: chex.Array,
        domain: Domain,
        key: Seed,
        execution: Execution,
        solver: Solver | None = None,
    ) -> None:
        super().__init__(data, domain, key, execution)
        self._x, self._diameter = np.ascontiguousarray(data, np.float64), domain.diameter
        self._solver = solver or Solver()

    @property
    def largest(self) -> float:
        return self._diameter

    def measure(
        self, samples: chex.Array, budget: Budget, earlier: Measurement | None = None
    ) -> Measurement:
        x, y, diameter = self._x, np.ascontiguousarray(samples, np.float64), self._diameter
        for_lower, for_upper = budget.split(["lower", "upper"])
        generator = host_generator(self.key, "transport axes")
        cost, method = transport_cost(
            x, y, diameter, generator, self._solver, progress=self.execution.progress
        )
        spreads = float(variances(x).sum()), float(variances(y).sum())
        upper = cost + deviation(len(x), len(y), diameter, *spreads, for_upper.spend())
        generator = host_generator(self.key, "witness split")
        name, score = best_witness(x, y, for_lower.spend(NUM_WITNESSES), generator)
        lower = 0.0 if score is None else max(0.0, score.lower - _ROUNDING * diameter)
        return Measurement(lower, min(diameter, upper), cost, spreads, name, score, method)

    def baselines(self) -> Baselines:
        return self._baselines

    @functools.cached_property
    def _baselines(self) -> Baselines:
        generator = host_generator(self.key, "halves")
        return baselines_of(
            self._x, self._diameter, generator, self._solver, self.execution.progress
        )

    def noise_floor(self, n: int, m: int) -> float:
        halves = self._baselines
        rate = 1 / max(2, self._x.shape[1])
        return (halves.real_vs_real or 0.0) * (halves.half_sizes[1] * (1 / n + 1 / m) / 2) ** rate
