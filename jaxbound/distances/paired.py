"""How much closer one of two paired samples is. docs/proofs/paired.md has the proof.

The witness g = ⟨û, φ⟩ follows the mean difference û of the pairs' features. Everything here is in
the units of the pass, where two features lie at most √2 apart.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbound.distances.distance import fit_and_test, score
from jaxbound.distances.kernel_sums import ROUNDING, CrossSums, Gap, KernelSummation
from jaxbound.distances.tiles import Reduce, RowGroups, resident, tiles
from jaxbound.runtime.devices import on_host
from jaxbound.stats.deviation import fan_deviation

_ALL_PAIRS = 10  # models
_SPREAD = math.sqrt(2)
_PILOT_PAIRS = 512


def ranked_margins(
    estimates: Sequence[float], margins_of: Callable[[int, int], tuple[float, float]]
) -> dict[tuple[int, int], float]:
    """Return the positive margins of model a over model b, from a linear number of comparisons.

    In the order of the estimates, the ten best meet each other, and every other model meets the
    best and the one before it. All pairs have paid their δ, so the choice may depend on the rows.
    """
    order, count = np.argsort(estimates, kind="stable").tolist(), len(estimates)
    found = np.zeros((count, count))
    for far in range(1, count):
        for near in range(far) if far < _ALL_PAIRS else (0, far - 1):
            found[near, far], found[far, near] = margins_of(order[near], order[far])
    for middle in range(count):  # margins add up along a chain
        into, onward = found[:middle, middle, None], found[middle, middle + 1 :]
        across = found[:middle, middle + 1 :]
        np.maximum(across, (into + onward) * ((into > 0) & (onward > 0)), out=across)
    return {(order[a], order[b]): float(found[a, b]) for a, b in np.argwhere(found > 0)}


class _GramMeans(NamedTuple):
    """Of the Gram matrix of the differences φ(a_i) − φ(b_i)."""

    mean: float  # ‖û‖²
    root_mean_square: float  # at least the mean square of the differences along any direction


def paired_margins(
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
    # As the rows a₀, b₀, a₁, b₁, …, so that no tile splits a pair.
    count, both = len(samples[0]), np.stack([on_host(rows) for rows in samples], axis=1)
    rows = resident(both.reshape(2 * count, -1), summation.execution)
    fitting, testing = fit_and_test(count, 3 * count // 4, generator)
    if not len(fitting):
        return 0.0, 0.0
    fitted, tested, few = (
        RowGroups(rows, [(2 * pairs[:, None] + (0, 1)).ravel()])
        for pairs in (fitting, testing, testing[:_PILOT_PAIRS])
    )
    # The data's sums over all pairs are known, and the tested pairs are the fewer to take away.
    on_data = cross[1].data.sum(axis=1) - cross[0].data.sum(axis=1)
    on_data -= _products(summation, RowGroups.whole(data), tested, "Data against pairs")
    on_pairs = _products(summation, tested, fitted, "Tested pairs").reshape(-1, 2).mean(axis=1)
    gram = _gram_means(summation, fitted, "Fitted pairs")
    pilot = _gram_means(summation, few, "Pilot pairs")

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
        gaps = jnp.where(real, gap(squared), 0).astype(float)
        products = gaps[:, 1::2] - gaps[:, ::2]
        gram = products[::2] - products[1::2]
        return products.sum(axis=1), gram.sum(), jnp.square(gram).sum()

    return reduce
