"""Two simple generators to set a model against. Each draws independent rows."""

import numpy as np
import scipy.special

from jaxbound.tables.mixed import Mixed, commonest, is_ordered, positions


def shuffled_columns(training: Mixed, count: int, generator: np.random.Generator) -> Mixed:
    """Each cell from a training row of its own. A permutation would make the rows dependent."""
    return [generator.choice(column, count) for column in training]


def gaussian_copula(training: Mixed, count: int, generator: np.random.Generator) -> Mixed:
    """The training rows' own columns, joined by the correlation of their normal scores.

    Ties are ranked at random, categories from the commonest down, and missing values last.
    """
    size = len(training[0])
    normal = scipy.special.ndtri((np.arange(size) + 0.5) / size)
    scores, in_order = np.empty((len(training), size)), []
    for row, column in zip(scores, training, strict=True):
        keys = column if is_ordered(column) else positions(column, commonest(column))
        order = np.lexsort((generator.random(size), keys))
        row[order] = normal
        in_order.append(column[order])
    correlation = scores @ scores.T / (normal @ normal or 1.0)
    drawn = generator.multivariate_normal(
        np.zeros(len(training)), correlation, count, method="eigh"
    )
    ranks = np.minimum((scipy.special.ndtr(drawn.T) * size).astype(int), size - 1)
    return [column[rank] for column, rank in zip(in_order, ranks, strict=True)]
