"""Conditions as coordinates beside the rows, so that a distance sees the joint law."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.conditions import labels_in
from jaxbound.data.domain import Domain
from jaxbound.data.rows import as_table
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.limits import check_size


def as_conditions(condition: ArrayLike, count: int) -> np.ndarray:
    """One condition for each of ``count`` rows, as an array that can be indexed."""
    values = np.asarray(
        real_array("condition", condition) if hasattr(condition, "detach") else condition
    )
    if values.shape[1:] == (1,):  # a table of one column
        values = values[:, 0]
    if values.shape[:1] != (count,):
        raise ValueError(
            f"condition has shape {values.shape}, but the data have {count:,} rows; give one "
            "condition for each row"
        )
    return values


def condition_points(values: np.ndarray, domain: Domain | None, diameter: float) -> np.ndarray:
    """Points at most ``diameter`` apart: vectors in their ``domain``, or else labels.

    Any two different labels are just that far apart, so the geometry depends on no data.
    """
    if domain is not None:
        vectors = np.asarray(as_table("condition", values).inside(domain), np.float64)
        return (vectors - domain.center).reshape(len(values), -1) * (diameter / domain.diameter)
    try:
        labels = labels_in(values)
        codes = labels.encode(values, len(values))
    except ValueError as error:
        raise ValueError(
            f"{error}; for vectors, give the Box or Ball that they lie in as condition_domain="
        ) from None
    check_size("the labels, with a column for each", (len(values), labels.num_codes))
    points = np.zeros((len(values), labels.num_codes), np.float32)
    points[np.arange(len(values)), codes] = diameter / math.sqrt(2)
    return points


def beside(rows: chex.Array, points: np.ndarray) -> chex.Array:
    """Flat rows, each followed by its condition's point."""
    dtype = np.result_type(rows.dtype, np.float32)
    if isinstance(rows, jax.Array) and dtype == np.float32:
        return jnp.concatenate([rows, points], axis=1, dtype=dtype)
    return np.concatenate([np.asarray(rows), points], axis=1, dtype=dtype)
