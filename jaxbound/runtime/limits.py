"""The sizes past which jaxbound refuses at once, before it allocates anything."""

import math
from collections.abc import Sequence

MAX_ROWS = 10**8
MAX_DIMENSION = 2**22
MAX_VALUES = 2**31
MAX_STEPS = 10**5
MAX_DRAWS = 2 * 10**9  # chains and Monte Carlo samples are addressed by an int32


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuse an array of this shape, rows first, if it is past a limit."""
    rows, dimension = shape[0], math.prod(shape[1:])
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (dimension, MAX_DIMENSION, "values a row"),
        (rows * dimension, MAX_VALUES, "values in all"),
    ):
        if count > limit:
            raise ValueError(
                f"{name} of shape {tuple(shape)} has {count:,} {unit}, past the limit of "
                f"{limit:,}; use fewer"
            )
