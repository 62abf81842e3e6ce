"""Checks of arguments and sizes. Each error names the argument, its value and the fix."""

import importlib
import math
import numbers
import sys
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any

import numpy as np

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


class CertificateWarning(UserWarning):
    """Warns that a result was computed, but that an assumption behind it may fail.

    For example, the data and the samples share rows. The result keeps the warning's text, and a
    gate does not pass while it stands.
    """


def is_tracer(value: object) -> bool:
    """Whether the value is known only to a JAX transformation, and so cannot be checked."""
    jax = sys.modules.get("jax")
    return jax is not None and any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)
    )


def real_array(name: str, value: Any) -> np.ndarray:
    """Numbers from a list, or a NumPy, JAX, torch or pandas object, at their own precision."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16
    if not getattr(value, "is_fully_addressable", True):
        from jaxbound.runtime.devices import on_host  # this file must import without JAX

        value = on_host(value)
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; remove or fill them")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OV":  # mixed pandas columns, bfloat16
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}; convert it first")
    return array


def real_number(name: str, value: object) -> float:
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, got an array of shape {array.shape}")
    return float(array)


def check_delta(delta: object) -> float:
    value = real_number("delta", delta)
    if not 0 < value < 1:
        raise ValueError(
            f"delta must lie strictly between 0 and 1, got {delta}; use 0.05 for 95% confidence"
        )
    return value


def check_fraction(name: str, value: object) -> float:
    if not 0 <= (fraction := real_number(name, value)) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, got {value}")
    return fraction


def check_count(name: str, value: object, limit: int, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be an integer, got {value!r}")
    if not minimum <= int(value) <= limit:
        raise ValueError(f"{name} must be from {minimum} to the limit of {limit:,}, got {value}")
    return int(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_each(name: str, values: np.ndarray, good: np.ndarray, requirement: str) -> None:
    """Refuse ``values`` unless all are ``good``. NaN fails, since ``good`` states what holds."""
    if not np.all(good):
        first = int(np.argmin(good))
        place = f" at index {first}" if values.ndim else ""
        raise ValueError(f"{name} must be {requirement}, got {values.flat[first]}{place}")


def optional_module(module: str, extra: str) -> ModuleType:
    """Import a dependency that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module} ({error}); in jaxbound's checkout, run: pip install '.[{extra}]'"
        ) from None


def refuse_unused(needed: str, **options: object) -> None:
    """Refuse an option that was given, and that would change nothing without ``needed``."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} applies only with {needed}")
