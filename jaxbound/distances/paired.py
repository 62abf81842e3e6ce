"""How much closer one of two paired samples is. docs/proofs/paired.md has the proof.

The witness g = ⟨û, φ⟩ follows the mean difference û of the pairs' features. Everything here is in
the units of the pass, where two features lie at most √2 apart.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.distances.distance import Estimate, fit_and_test, score
from jaxbound.distances.kernel_sums import ROUNDING, CrossSums, Gap, KernelSummation, SampleSums
from jaxbound.distances.tiles import Reduce, RowGroups, tiles
from jaxbound.runtime.devices import on_host
from jaxbound.stats.deviation import fan_deviation, variances

_FEWEST_SAMPLES = 4
_SPREAD = math.sqrt(2)
_PILOT_PAIRS = 512


def squared_difference(first: SampleSums, second: SampleSums, paired: bool) -> Estimate | None:
    """Estimate K_A² − K_B² without bias, in the units of the pass.

    The standard error is the jackknife's, which leaves each data row out of both distances at once.

    Args:
        first, second: the sums of A and of B, against the same data.
        paired: whether sample i of A may depend on sample i of B.

    Returns:
        The estimate, or ``None`` for one data row or fewer than four samples.
    """
    sizes = len(first.own), len(second.own)
    if len(first.cross.data) < 2 or min(sizes) < _FEWEST_SAMPLES:
        return None
    by_data = _data_terms(first) - _data_terms(second)
    a, b = (np.pad(_influences(s), (0, max(sizes) - len(s.own))) for s in (first, second))
    variance = float(variances(by_data)) / len(by_data)
    if paired:
        variance += (a - b) @ (a - b)
    else:
        # The jackknife counts this part twice, and it is all there is for two perfect models.
        twice = _second_order_variance(first) + _second_order_variance(second)
        variance = max(variance + a @ a + b @ b - twice, twice)
    return Estimate(_unbiased(first) - _unbiased(second), math.sqrt(variance))


def _unbiased(sums: SampleSums) -> float:
    """Estimate K² plus the data's own mean gap, which is the same for every model."""
    m = len(sums.own)
    return 2 * sums.cross.mean - sums.own.mean * m / (m - 1)


def _data_terms(sums: SampleSums) -> np.ndarray:
    return 2 * sums.cross.data.sum(axis=1) / len(sums.own)


def _influences(sums: SampleSums) -> np.ndarray:
    """Return one term for each sample, whose squares add up to the jackknife's variance."""
    n, m = len(sums.cross.data), len(sums.own)
    terms = 2 * (sums.cross.samples.sum(axis=1) / n - sums.own.rows.sum(axis=1) / (m - 2))
    return (terms - terms.mean()) / math.sqrt(m * (m - 1))


def _second_order_variance(sums: SampleSums) -> float:
    """Estimate the variance that pairs of rows add, from the centred kernel's mean squares."""
    n, m = len(sums.cross.data), len(sums.own)
    own, down, across = (
        s.sum(axis=1) for s in (sums.own.rows, sums.cross.data, sums.cross.samples)
    )
    within = sums.own.squares - 2 * own @ own / (m - 2) + own.sum() ** 2 / ((m - 1) * (m - 2))
    between = sums.cross.squares - down @ down / m - across @ across / n + down.sum() ** 2 / (n * m)
    within, between = within / (m * (m - 3)), between / ((n - 1) * (m - 1))
    return max(0.0, float(2 * within / (m * (m - 1)) + 4 * between / (n * m)))


class _Interleaved:
    """Two samples as the rows a₀, b₀, a₁, b₁, …, so that no tile splits a pair. It copies none."""

    def __init__(self, first: chex.Array, second: chex.Array) -> None:
        self._sides = on_host(first), on_host(second)
        self.shape = 2 * len(first), first.shape[1]
        self.dtype = np.result_type(*self._sides)

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        rows = np.empty((len(index), self.shape[1]), self.dtype)
        for parity, side in enumerate(self._sides):
            wanted = index % 2 == parity
            rows[wanted] = side[index[wanted] // 2]
        return rows

    def pairs(self, positions: np.ndarray) -> RowGroups:
        """Select both rows of these pairs."""
        return RowGroups(cast(np.ndarray, self), [(2 * positions[:, None] + (0, 1)).ravel()])


class _GramMeans(NamedTuple):
    """Of the Gram matrix of the differences φ(a_i) − φ(b_i)."""

    mean: float  # ‖û‖²
    root_mean_square: float  # at least the mean square of the differences along any direction


def paired_leads(
    summation: KernelSummation,
    data: chex.Array,
    samples: Sequence[chex.Array],
    cross: Sequence[CrossSums],
    upper_sum: float,
    radius: float | None,
    delta: float,
    generator: np.random.Generator,
) -> tuple[float, float]:
    """Bound K_B − K_A and K_A − K_B from below, with probability 1 − δ each.

    Args:
        summation: the kernel.
        data: flat rows.
        samples: the rows of A and of B, matched one by one.
        cross: the sums between the data and each of them.
        upper_sum: at least K_A + K_B.
        radius: if the models have seen the data, a bound on its distance from its own distribution.
        delta: the chance that one bound fails.
        generator: splits the pairs.

    Returns:
        The margin of A and that of B. One that is not proved is 0.
    """
    count, both = len(samples[0]), _Interleaved(*samples)
    fitting, testing = fit_and_test(count, 3 * count // 4, generator)
    if not len(fitting):
        return 0.0, 0.0
    fitted, tested = both.pairs(fitting), both.pairs(testing)
    # The data's sums over all pairs are known, and the tested pairs are the fewer to take away.
    on_data = cross[1].data.sum(axis=1) - cross[0].data.sum(axis=1)
    on_data -= _products(summation, RowGroups.whole(data), tested, "Data against pairs")
    on_pairs = _products(summation, tested, fitted, "Tested pairs").reshape(-1, 2).mean(axis=1)
    gram = _gram_means(summation, fitted, "Fitted pairs")
    pilot = _gram_means(summation, both.pairs(testing[:_PILOT_PAIRS]), "Pilot pairs")

    # For close pairs, each of these is a small difference of four gaps of about the usual size.
    rounding = 4 * ROUNDING * (cross[0].mean + cross[1].mean)
    norm = math.sqrt(max(0.0, gram.mean) + rounding)
    squares = ((means.root_mean_square + rounding) / _SPREAD**2 for means in (gram, pilot))
    error = _SPREAD * fan_deviation(len(fitting), next(squares), next(squares), delta / 2)
    found = score(
        on_data / len(fitting),
        on_pairs[testing] / len(fitting),
        _SPREAD * norm,
        delta / 2,
        radius=None if radius is None else norm * radius,
    )

    def margin(gap: float) -> float:
        return max(0.0, 2 * (found._replace(gap=gap).lower - rounding) / upper_sum - error)

    return margin(found.gap), margin(-found.gap)


def _products(
    summation: KernelSummation, rows: RowGroups, pairs: RowGroups, label: str
) -> np.ndarray:
    """Sum ⟨φ(z), φ(a_j) − φ(b_j)⟩ over the pairs, for each selected row z; 0 for the others."""
    reduce, sums = _pair_sums(summation.gap), np.zeros(rows.values.shape[0])
    for i, _, (by_row, _, _) in tiles(
        reduce, rows, pairs, summation.unit, summation.execution, label
    ):
        sums[i] += by_row[: len(i)]
    return sums


def _gram_means(summation: KernelSummation, pairs: RowGroups, label: str) -> _GramMeans:
    reduce, totals = _pair_sums(summation.gap), np.zeros(2)
    for i, j, (_, *sums) in tiles(reduce, pairs, None, summation.unit, summation.execution, label):
        totals += np.multiply(sums, 1 if i is j else 2)
    mean, mean_square = totals / (len(pairs.groups[0]) // 2) ** 2
    return _GramMeans(float(mean), math.sqrt(mean_square))


@functools.cache
def _pair_sums(gap: Gap) -> Reduce:
    """Reduce a tile whose columns are pairs: by row, and as a Gram matrix if its rows are too."""

    def reduce(squared: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        gaps = jnp.where(real, gap(squared), 0).astype(jnp.float64)
        products = gaps[:, 1::2] - gaps[:, ::2]
        gram = products[::2] - products[1::2]
        return products.sum(axis=1), gram.sum(), jnp.square(gram).sum()

    return reduce
