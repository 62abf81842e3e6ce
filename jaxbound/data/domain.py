"""The bounded sets that data and samples live in. They are fixed before the data are seen."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.runtime.checks import (
    MAX_DIMENSION,
    check_count,
    check_each,
    check_size,
    real_array,
    real_number,
)

ArrayT = TypeVar("ArrayT", np.ndarray, jax.Array)
Shape = int | Iterable[int] | None

_EPS32 = float(np.finfo(np.float32).eps)
_SMALLEST, _LARGEST = 1e-18, 1e18  # their squares still fit in float32
_MAX_SLACK = 1e-4  # membership forgives float32 rounding up to this part of a column's width


def event_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A read-only float64 array with one finite number for each coordinate of an event."""
    array = real_array(name, value).astype(np.float64)
    check_each(name, array, np.abs(array) <= _LARGEST, f"finite and at most {_LARGEST:g} in size")
    try:
        return np.broadcast_to(array + 0.0, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, which does not fit {shape}") from None


def compact(array: np.ndarray) -> np.ndarray:
    """One number in place of an array that repeats it."""
    return np.asarray(array.flat[0]) if np.all(array == array.flat[0]) else array


def _event_shape(shape: Shape, *values: ArrayLike) -> tuple[int, ...]:
    if shape is None:
        shape = max((real_array("a bound", value).shape for value in values), key=len)
        if not shape:
            raise ValueError("shape is needed when only single numbers are given: shape=(2,)")
    sizes = tuple(shape) if isinstance(shape, Iterable) and np.iterable(shape) else (shape,)
    sizes = tuple(check_count("each size in shape", size, MAX_DIMENSION) for size in sizes)
    check_size("the domain", (1, *sizes))
    return sizes


class _Region:
    """What boxes and balls share. Their methods take rows of shape ``(n, *self.shape)``."""

    shape: tuple[int, ...]
    diameter: float
    center: np.ndarray
    half_widths: np.ndarray
    _identity: tuple[Any, ...]

    @property
    def size(self) -> int:
        """The dimension D: how many numbers one event holds."""
        return math.prod(self.shape)

    @property
    def float32_spacing(self) -> float:
        """The diagonal of the largest cell of float32's grid in the domain."""
        spacing = np.spacing((np.abs(self.center) + self.half_widths).astype(np.float32))
        return float(np.linalg.norm(np.ravel(spacing).astype(np.float64)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Region) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class Box(_Region):
    """All points with ``low <= x <= high``.

    Args:
        low, high: numbers, or arrays that broadcast to ``shape``.
        shape: of one row. By default that of the bounds.

    Raises:
        ValueError: for bounds that are not finite, or that leave no room.

    >>> round(Box(-1.0, 1.0, shape=(2,)).diameter, 4)
    2.8284
    >>> Box([-180, -90], [180, 90]).shape
    (2,)
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, shape: Shape = None) -> None:
        self.shape = _event_shape(shape, low, high)
        self.low = event_array("low", low, self.shape)
        self.high = event_array("high", high, self.shape)
        check_each("high", self.high, self.high >= self.low, "at least low")
        self.diameter = float(np.linalg.norm(np.ravel(self.high - self.low)))
        if self.diameter < _SMALLEST:
            raise ValueError(
                f"high must exceed low somewhere, by at least {_SMALLEST:g}, got "
                f"{_show(self.high)} and {_show(self.low)}"
            )
        self.center = (self.low + self.high) / 2
        self.half_widths = (self.high - self.low) / 2
        self._identity = ("box", self.shape, self.low.tobytes(), self.high.tobytes())

    def contains(self, rows: ArrayT) -> ArrayT:
        """Tell which rows (NumPy or JAX) lie inside, allowing for float32 rounding of the edge."""
        widths = self.high - self.low
        slack = _MAX_SLACK * np.where(widths > 0, widths, widths[widths > 0].min())
        low = np.clip(self.low.astype(np.float32), self.low - slack, self.low)
        high = np.clip(self.high.astype(np.float32), self.high, self.high + slack)
        values = rows.astype(float) if isinstance(rows, jax.Array) else rows
        inside: Any = (values >= low[None]) & (values <= high[None])
        return inside.reshape(len(rows), -1).all(axis=1)

    @cached_property
    def _float32_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        # Rounded inward, so that a projected sample is inside in float64 too.
        low, high = self.low.astype(np.float32), self.high.astype(np.float32)
        inner_low = np.where(low < self.low, np.nextafter(low, np.float32(np.inf)), low)
        inner_high = np.where(high > self.high, np.nextafter(high, np.float32(-np.inf)), high)
        fits = inner_low <= inner_high
        return np.where(fits, inner_low, low)[None], np.where(fits, inner_high, high)[None]

    def project(self, rows: jax.Array) -> jax.Array:
        """Return the nearest point inside to each finite row, in float32."""
        low, high = self._float32_bounds
        return jnp.clip(rows, compact(low), compact(high))

    def clip(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest point inside to each finite row, in float64 on the host."""
        return np.clip(rows, self.low, self.high)

    def widths(self, directions: np.ndarray) -> np.ndarray:
        """Return the extent along each unit row of ``directions``, of shape ``(K, size)``."""
        return np.abs(directions) @ np.ravel(self.high - self.low)

    def norm_range(self, shift: np.ndarray, scale: np.ndarray) -> tuple[float, float]:
        """Return the least and the most that ``‖(x − shift) / scale‖`` can be inside."""
        offset, reach = np.ravel(np.abs(self.center - shift)), np.ravel(self.half_widths)
        nearest, farthest = np.maximum(offset - reach, 0), offset + reach
        scale = np.ravel(scale)
        return float(np.linalg.norm(nearest / scale)), float(np.linalg.norm(farthest / scale))

    def to_dict(self) -> dict[str, Any]:
        """Return the domain in plain Python values."""
        low, high = compact(self.low).tolist(), compact(self.high).tolist()
        return {"kind": "box", "low": low, "high": high, "shape": list(self.shape)}

    def __repr__(self) -> str:
        return f"Box({_show(self.low)}, {_show(self.high)}, shape={self.shape})"


class Ball(_Region):
    """All points within Euclidean distance ``radius`` of ``center``.

    Args:
        center: a number, or an array that broadcasts to ``shape``.
        radius: a positive number.
        shape: of one row. By default that of the centre.

    Raises:
        ValueError: for a centre or a radius that is not finite.

    >>> Ball([0.0, 0.0, 0.0], 2.0).diameter
    4.0
    """

    def __init__(self, center: ArrayLike, radius: float, shape: Shape = None) -> None:
        self.shape = _event_shape(shape, center)
        self.center = event_array("center", center, self.shape)
        self.radius = real_number("radius", radius)
        if not _SMALLEST <= self.radius <= _LARGEST:
            raise ValueError(
                f"radius must be positive, from {_SMALLEST:g} to {_LARGEST:g}, got {radius}"
            )
        self.diameter = 2 * self.radius
        self.half_widths = np.full(self.shape, self.radius)
        self._identity = ("ball", self.shape, self.center.tobytes(), self.radius)
        self._center_rounding = _EPS32 * float(np.linalg.norm(np.ravel(self.center)))

    def contains(self, rows: ArrayT) -> ArrayT:
        slack = min(32 * _EPS32 * self.radius + self._center_rounding, _MAX_SLACK * self.radius)
        offsets: Any = (rows.astype(float) - self.center[None]).reshape(len(rows), -1)
        with np.errstate(over="ignore"):  # a distance too large to square is outside all the same
            return (offsets**2).sum(axis=1) ** 0.5 <= self.radius + slack

    def project(self, rows: jax.Array) -> jax.Array:
        radius = max(self.radius - self._center_rounding, 0.0)
        return self._nearest(jnp, rows, self.center.astype(np.float32), radius)

    def clip(self, rows: np.ndarray) -> np.ndarray:
        return self._nearest(np, rows, self.center, self.radius)

    def _nearest(self, xp: Any, rows: ArrayT, center: np.ndarray, radius: float) -> ArrayT:
        flat, center = rows.reshape(len(rows), -1), center.reshape(1, -1)
        # Dividing by the largest entry first keeps the norm of a far point from overflowing.
        largest = xp.maximum(xp.abs(flat - center).max(axis=1, keepdims=True), self.radius)
        offset = (flat - center) / largest
        squared = xp.sum(offset**2, axis=1, keepdims=True)
        outside = squared > (radius / largest) ** 2
        on_sphere = center + radius * offset / xp.sqrt(xp.where(outside, squared, 1.0))
        return xp.where(outside, on_sphere, flat).reshape(rows.shape)

    def widths(self, directions: np.ndarray) -> np.ndarray:
        return np.full(len(directions), self.diameter)

    def norm_range(self, shift: np.ndarray, scale: np.ndarray) -> tuple[float, float]:
        offset = float(np.linalg.norm(np.ravel((self.center - shift) / scale)))
        reach = self.radius / float(np.min(scale))  # too far, if the scales differ
        return max(offset - reach, 0.0), offset + reach

    def to_dict(self) -> dict[str, Any]:
        center = compact(self.center).tolist()
        return {"kind": "ball", "center": center, "radius": self.radius, "shape": list(self.shape)}

    def __repr__(self) -> str:
        return f"Ball({_show(self.center)}, {self.radius:g}, shape={self.shape})"


Domain = Box | Ball


def check_domain(domain: object) -> Domain:
    if not isinstance(domain, Domain):
        raise ValueError(
            f"domain must be a Box or a Ball, got {type(domain).__name__}; for example "
            "Box(-1.0, 1.0, shape=(2,))"
        )
    return domain


def domain_from_dict(record: dict[str, Any]) -> Domain:
    """Rebuild a domain from what its ``to_dict`` returned."""
    fields = dict(record)
    kind: Any = {"box": Box, "ball": Ball}[fields.pop("kind")]
    return kind(**fields)


def _show(array: np.ndarray) -> str:
    values = np.ravel(array) if compact(array).ndim else compact(array)
    digits: Any = {"float": "{:.10g}".format}
    return np.array2string(values, separator=", ", threshold=8, formatter=digits)
