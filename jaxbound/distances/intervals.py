"""The distances by name, and their intervals as pure functions for ``jit``, ``vmap`` and ``grad``.

An eager call runs the certificate's own pass, with float64 sums, and raises on bad values. Under a
transformation the same formulas run on the device in float32: the bounds are widened for rounding,
and a bad value gives NaN. docs/intervals.md is the guide.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.rows import AnyData, as_table
from jaxbound.data.space import Diameter
from jaxbound.distances.coupled import device_interval, host_interval
from jaxbound.distances.distance import Distance, sampling_error
from jaxbound.distances.kernel import Energy, Gaussian, kernel_bounds, shuffled
from jaxbound.distances.kernel_sums import (
    Gap,
    KernelSummation,
    check_length,
    extent,
    gaussian_gap,
    median_bandwidth,
    traced_bandwidth,
    traced_sums,
)
from jaxbound.distances.tiles import traced_tile_size
from jaxbound.distances.wasserstein import STREAMS, Wasserstein, column_bounds, measure_w1
from jaxbound.runtime.checks import check_choice, check_delta, check_each, is_tracer, real_array
from jaxbound.runtime.devices import leave_room_for_torch, on_host, replicated, under_trace
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import Seed, as_key, stream
from jaxbound.stats.budget import Budget
from jaxbound.stats.deviation import variances
from jaxbound.stats.interval import Interval, namespace, root
from jaxbound.transport.plan import Plan
from jaxbound.transport.solver import Solver

_GAPS = {"energy": root, "gaussian": gaussian_gap}
_OVERSHOOT = 1 + 1e-4  # of a diameter or a width, by rows that were rounded
# A new distance is a subclass of ``Distance``, and an entry here.
DISTANCES: dict[str, type[Distance]] = {"w1": Wasserstein, "energy": Energy, "gaussian": Gaussian}


def distance_named(name: str) -> type[Distance]:
    """Return the class of a distance, or raise a ``ValueError`` that lists the names."""
    check_choice("distance", name, DISTANCES)
    return DISTANCES[name]


def kernel_interval(
    key: Seed,
    x: ArrayLike,
    y: ArrayLike,
    delta: ArrayLike,
    *,
    diameter: ArrayLike | None = None,
    bandwidth: ArrayLike | None = None,
) -> Interval:
    """Bound the energy or the Gaussian kernel distance between two distributions.

    The bounds are those of :func:`certify_samples` for the same key. They hold with probability
    1 − δ if all rows are independent draws, and the other arguments are fixed without them.

    Args:
        key: splits the rows for the lower bound.
        x, y: held-out data and samples: rows of one shape, in any numbers.
        delta: the chance that a bound fails.
        diameter: for the energy distance, of a set that holds both distributions.
        bandwidth: for the Gaussian kernel, in place of ``diameter``.

    Returns:
        An :class:`Interval` of scalars.

    Raises:
        ValueError: for a bad option, or rows that are not finite or plainly exceed ``diameter``.
            Where such a value is traced, the interval is NaN.

    >>> x, y = jax.random.uniform(jax.random.key(0), (2, 2000, 4))
    >>> found = jax.jit(lambda y: kernel_interval(0, x, y, 0.05, diameter=2.0))(y / 2)
    >>> print(f"{found.lower:.2f} {found.estimate:.2f} {found.upper:.2f}")
    0.57 0.62 0.66
    """
    if (diameter is None) == (bandwidth is None):
        raise ValueError(
            "give either diameter= for the energy distance, or bandwidth= for the Gaussian kernel"
        )
    (x, y), delta, energy = _rows(x, y), _number("delta", delta), bandwidth is None
    unit = _number("diameter", diameter) if energy else _number("bandwidth", bandwidth)
    if under_trace():
        gap, key = root if energy else gaussian_gap, jax.lax.optimization_barrier(as_key(key))
        return _kernel_interval(gap, traced_tile_size(), key, x, y, unit, delta)
    if energy and not _within(x, y, unit):
        raise _too_far(unit)
    given = key, Execution()
    distance = Energy(x, Diameter(unit), *given) if energy else Gaussian(x, None, *given, unit)
    found = distance.measure(y, Budget(delta))
    return Interval(found.lower, found.estimate, found.upper).on_device()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _kernel_interval(
    gap: Gap, tile: int, key: jax.Array, x: jax.Array, y: jax.Array, unit: Any, delta: Any
) -> Interval:
    unit, delta = (jnp.asarray(value, _real_type(x, y)) for value in (unit, delta))
    valid = _valid(x, y, unit, delta) & (gap is not root or _within(x, y, unit))
    x, y = x[shuffled(key, "data", 0, len(x))], y[shuffled(key, "samples", 0, len(y))]
    sums, rounding = traced_sums(gap, x, y, unit, valid, tile)
    found, _, _ = kernel_bounds(sums, 1.0, [delta / 2] * 2, rounding=rounding)
    size = jnp.sqrt(unit) if gap is root else 1.0
    return jax.tree.map(lambda value: size * value, found).where(valid)


def column_intervals(x: ArrayLike, y: ArrayLike, widths: ArrayLike, delta: ArrayLike) -> Interval:
    """Bound the W1 between each column's two distributions, for all columns at once.

    The bounds are those of :func:`certify_columns`. They hold with probability 1 − δ if all rows
    are independent draws, and the widths are fixed without them. None bounds the joint W1 above.

    Args:
        x, y: held-out data and samples: rows of one shape, in any numbers.
        widths: of a range that holds each column: one number, or one for each column.
        delta: the chance that any bound fails.

    Returns:
        An :class:`Interval` of arrays, with an entry for each of the D values of a row.

    Raises:
        ValueError: for a bad option, or rows that are not finite or exceed ``widths``. Where such
            a value is traced, every interval is NaN.
    """
    (x, y), delta = _rows(x, y), _number("delta", delta)
    widths = jnp.asarray(widths) if is_tracer(widths) else real_array("widths", widths)
    if widths.size not in (1, x.shape[1]):
        raise ValueError(f"widths must hold 1 or {x.shape[1]} numbers, got shape {widths.shape}")
    widths = namespace(widths).broadcast_to(widths.ravel(), x.shape[1:])
    if under_trace():
        return _column_intervals(x, y, widths, delta)
    x, y, widths = on_host(x), on_host(y), widths.astype(np.float64)
    check_each("widths", widths, _fit(x, y, widths), "finite, and at least each column's range")
    return column_bounds(x, y, widths, [delta / 2 / len(widths)] * 2).on_device()


@jax.jit
def _column_intervals(x: jax.Array, y: jax.Array, widths: Any, delta: Any) -> Interval:
    x, y, widths, delta = (jnp.asarray(v, _real_type(x, y)) for v in (x, y, widths, delta))
    valid = _valid(x, y, 1.0, delta) & _fit(x, y, widths).all()
    return column_bounds(x, y, widths, [delta / 2 / len(widths)] * 2).where(valid)


def w1_interval(
    key: Seed, x: ArrayLike, y: ArrayLike, diameter: ArrayLike, delta: ArrayLike
) -> Interval:
    """Bound the Wasserstein distance W1 between two distributions.

    The bounds are those of :func:`certify_samples` for the same key. They hold with probability
    1 − δ if all rows are independent draws, and the other arguments are fixed without them. The
    transport plan and the lower bound, which comes from a plan's duals, are found on the host
    through a callback. Gradients hold both fixed, so ``lower`` has the gradient 0.

    Args:
        key: splits the rows for the lower bound, and guides the search for a plan.
        x, y: held-out data and samples: rows of one shape, in any numbers.
        diameter: of a set that holds both distributions.
        delta: the chance that a bound fails.

    Returns:
        An :class:`Interval` of scalars. Its estimate is the plan's cost, which is biased upward.

    Raises:
        ValueError: for a bad option, or rows that are not finite or plainly exceed ``diameter``.
            Where such a value is traced, the interval is NaN.
    """
    (x, y), diameter, delta = _rows(x, y), _number("diameter", diameter), _number("delta", delta)
    streams = [stream(key, purpose) for purpose in STREAMS]
    if under_trace():
        return _w1_interval(streams, x, y, diameter, delta)
    if not _within(x, y, diameter):
        raise _too_far(diameter)
    return _w1_on_host(streams, on_host(x), on_host(y), diameter, delta)[0].on_device()


def _w1_on_host(streams: Any, x: Any, y: Any, diameter: Any, delta: Any) -> tuple[Interval, Plan]:
    x, y = (np.ascontiguousarray(rows, np.float64) for rows in (x, y))
    budgets = Budget(float(delta)).split(["lower", "upper"])
    generators = [np.random.default_rng(np.asarray(words)) for words in streams]
    found = measure_w1(x, y, float(diameter), budgets, generators, Solver())
    return Interval(found.lower, found.estimate, found.upper), found.sums


@jax.jit
def _w1_interval(streams: Any, x: jax.Array, y: jax.Array, diameter: Any, delta: Any) -> Interval:
    x, y, diameter, delta = (jnp.asarray(v, _real_type(x, y)) for v in (x, y, diameter, delta))
    valid, dtype = _valid(x, y, diameter, delta) & _within(x, y, diameter), x.dtype
    fixed = jax.lax.stop_gradient((x, y, diameter, delta))
    # Values cross as bytes: the callback's thread may have x64 off, and would round them.
    sent = [jax.lax.bitcast_convert_type(value, jnp.uint8) for value in fixed]
    shapes = jax.eval_shape(lambda: (Interval(*[sent[3]] * 3), *sent[:2]))

    def solve(valid: bool, streams: Any, *sent: Any) -> Any:
        if not np.asarray(valid):
            return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.uint8), shapes)
        x, y, diameter, delta = (np.array(z).view(dtype)[..., 0].astype(float) for z in sent)
        found, plan = _w1_on_host(streams, x, y, diameter, delta)
        values = found.rounded(dtype), *plan.gradients(x, y)
        return jax.tree.map(lambda z: np.array(z, dtype)[..., None].view(np.uint8), values)

    answer = jax.pure_callback(solve, shapes, valid, streams, *sent, vmap_method="sequential")
    found, *slopes = jax.tree.map(lambda z: jax.lax.bitcast_convert_type(z, dtype), answer)
    # Each term below is 0, and has the gradient that the host's value lacks.
    moved = (slopes[0] * (x - fixed[0])).sum() + (slopes[1] * (y - fixed[1])).sum()
    spread_x, spread_y = (variances((rows - rows[:1]) / diameter).sum() for rows in (x, y))
    margin = diameter * sampling_error((len(x), len(y)), 1.0, (spread_x, spread_y), delta / 2)
    rise = jnp.where(found.upper < diameter, moved + margin, diameter)
    upper = found.upper + (rise - jax.lax.stop_gradient(rise))
    return Interval(found.lower, found.estimate + moved, upper).where(valid)


def kernel_distance(
    x: ArrayLike, y: ArrayLike, distance: str = "energy", bandwidth: ArrayLike | None = None
) -> jax.Array:
    """Compute the kernel distance between two empirical distributions. It has no guarantee.

    For ``"energy"``, K² = 2 E‖x − y‖ − E‖x − x′‖ − E‖y − y′‖ over all pairs of rows: K is scipy's
    ``energy_distance`` and the root of dcor's (Székely and Rizzo, 2013). For ``"gaussian"`` it is
    the maximum mean discrepancy of exp(−‖x − y‖² / 2h²) (Gretton et al., 2012). It is a
    certificate's ``estimate``, and works under ``jit``, ``vmap`` and ``grad``. Where a distance is
    0, its slope is taken as 0. Under a transformation, a bad value gives NaN in place of an error.

    Args:
        x, y: rows of one shape, in any numbers.
        distance: ``"energy"`` or ``"gaussian"``.
        bandwidth: h. By default half the median distance among up to 512 rows of ``x``, through
            which no gradient flows.

    Returns:
        K, as a scalar array.

    Raises:
        ValueError: if the rows are empty, not finite or of two shapes, or an option is wrong.

    >>> round(float(kernel_distance([0.0, 1.0], [0.0, 3.0])), 4)
    1.0
    >>> x = jnp.array([[0.0, 0.0], [1.0, 1.0]])
    >>> jax.grad(lambda y: kernel_distance(x, y))(x).tolist()
    [[0.0, 0.0], [0.0, 0.0]]
    """
    return jnp.asarray(root(_squared(x, y, distance, bandwidth, unbiased=False)))


def squared_kernel_distance(
    x: ArrayLike, y: ArrayLike, distance: str = "energy", bandwidth: ArrayLike | None = None
) -> jax.Array:
    """Estimate the squared kernel distance between two distributions without bias.

    It is the square of :func:`kernel_distance` with each row's pair with itself left out, so it may
    be negative. Its gradient is unbiased too, so it can serve as a loss on small batches.

    Args:
        x, y: at least two independent rows each, of one shape.
        distance: ``"energy"`` or ``"gaussian"``.
        bandwidth: h. The default comes from ``x`` and adds a slight bias, so fix one for a loss.

    Returns:
        The estimate of K², as a scalar array.

    Raises:
        ValueError: as :func:`kernel_distance` does, and for a single row.

    >>> round(float(squared_kernel_distance([0.0, 1.0], [4.0, 6.0])), 4)  # 2 · 4.5 − 1 − 2
    6.0
    """
    return jnp.asarray(_squared(x, y, distance, bandwidth, unbiased=True))


def _squared(x: AnyData, y: AnyData, distance: str, bandwidth: Any, unbiased: bool) -> Any:
    check_choice("distance", distance, _GAPS)
    if bandwidth is not None and distance != "gaussian":
        raise ValueError(f'bandwidth belongs to distance="gaussian", and not to {distance!r}')
    unit = None if bandwidth is None else _number("bandwidth", bandwidth)
    (x, y), gap = _rows(x, y), _GAPS[distance]
    if unbiased and min(len(x), len(y)) < 2:
        raise ValueError(f"x and y must hold at least two rows each, got {len(x)} and {len(y)}")
    if under_trace():
        return _traced_square(gap, traced_tile_size(), unbiased, x, y, unit)
    unit = unit or (max(float(extent(x, y)), 1e-300) if gap is root else median_bandwidth(x))
    square = KernelSummation(gap, unit, Execution()).all_pairs(x, y).squared_distance(unbiased)
    return square * (unit if gap is root else 1)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _traced_square(
    gap: Gap, tile: int, unbiased: bool, x: jax.Array, y: jax.Array, unit: Any
) -> jax.Array:
    dtype = _real_type(x, y)
    if unit is None:
        fixed = jax.lax.stop_gradient((x.astype(dtype), y.astype(dtype)))
        reach = extent(*fixed).astype(dtype)
        unit = reach if gap is root else traced_bandwidth(fixed[0], reach)
    unit = jnp.asarray(unit, dtype)
    valid = _valid(x, y, unit, 0.5)
    square = traced_sums(gap, x, y, unit, valid, tile)[0].squared_distance(unbiased)
    return jnp.where(valid, square * (unit if gap is root else 1), jnp.nan)


def coupled_interval(a: ArrayLike, b: ArrayLike, diameter: ArrayLike, delta: ArrayLike) -> Interval:
    """Bound W1 between two distributions from i.i.d. pairs, with probability 1 − δ.

    The upper bound is one on ``E‖a − b‖``, which is at least W1 however the pairs are coupled. It
    holds at every number of pairs at once. JAX arrays stay on their device, in float32 with its
    rounding allowed for, and work under ``jit``, ``vmap`` and ``grad``.

    Args:
        a, b: arrays of one shape. Row ``i`` of both comes from noise ``i`` alone, and the rows are
            in the order of drawing.
        diameter: the farthest that two rows can be apart, fixed without looking at them.
        delta: the chance that the interval misses W1.

    Returns:
        An :class:`Interval`, whose estimate is the mean of ``‖a − b‖``.

    Raises:
        ValueError: if the shapes differ, a value is not finite, or rows are farther apart than
            ``diameter``. Under a transformation, a bad value gives NaN.

    >>> a = np.random.default_rng(0).uniform(0, 0.9, (4000, 1))
    >>> found = coupled_interval(a, a + 0.1, 1.0, 0.05)
    >>> bool(0.09 < found.lower < 0.1 < found.upper < 0.11)
    True
    """
    diameter, delta = _number("diameter", diameter), _number("delta", delta)
    a, b = _rows(a, b, "ab")
    if len(a) != len(b):
        raise ValueError(f"a and b are paired row by row, but have {len(a):,} and {len(b):,} rows")
    if not under_trace() and namespace(a) is np:
        found = host_interval(a, b, diameter, delta)[0].on_device()
    else:
        a, b = jnp.asarray(a), jnp.asarray(b)
        a, b, size, chance = (jnp.asarray(v, _real_type(a, b)) for v in (a, b, diameter, delta))
        found = device_interval(a, b, size, chance)
        found = found.where(_valid(a, b, size, chance) & _within(a, b, size))
    if not under_trace() and (np.isnan(found.upper) or not _within(a, b, diameter)):
        raise _too_far(diameter)
    return found


def _rows(x: AnyData, y: AnyData, names: str = "xy") -> tuple[Any, Any]:
    """Return both sides as flat rows, checked as far as their values are known."""
    leave_room_for_torch()
    if under_trace():
        x, y = replicated((_traceable(names[0], x), _traceable(names[1], y)))
        # Without the barrier, XLA takes minutes to fold what follows from rows that are constants.
        x, y = jax.lax.optimization_barrier((x, y))
    else:
        first = as_table(names[0], x)
        x, y = first.values, as_table(names[1], y).matched(first).values
        if namespace(x) is not namespace(y):
            x, y = on_host(x), on_host(y)
    if [size for size in x.shape[1:] if size > 1] != [size for size in y.shape[1:] if size > 1]:
        both = " and ".join(names)
        raise ValueError(f"{both} must have rows of one shape, got {x.shape} and {y.shape}")
    return x.reshape(len(x), -1), y.reshape(len(y), -1)


def _traceable(name: str, rows: AnyData) -> Any:
    if not is_tracer(rows):
        with jax.ensure_compile_time_eval():
            values = as_table(name, rows).values
        return values.astype(float) if values.itemsize > 4 else values  # JAX would wrap an int64
    rows = jnp.asarray(rows)
    if rows.ndim == 0 or rows.size == 0 or jnp.iscomplexobj(rows):
        raise ValueError(f"{name} must hold at least one row of real numbers, got {rows.aval}")
    return rows


def _number(name: str, value: Any) -> Any:
    """Return δ or a length, checked if its value is known."""
    if not is_tracer(value):
        return check_delta(value) if name == "delta" else check_length(name, value)
    if shape := jnp.shape(value):
        raise ValueError(f"{name} must be one number, got an array of shape {shape}")
    return value


def _real_type(x: jax.Array, y: jax.Array) -> Any:
    return jnp.float64 if jnp.float64 in (x.dtype, y.dtype) else jnp.float32


def _valid(x: jax.Array, y: jax.Array, length: Any, delta: Any) -> jax.Array:
    """Return whether the traced values are in range."""
    finite = jnp.isfinite(x).all() & jnp.isfinite(y).all()
    limits = jnp.finfo(_real_type(x, y))
    least = float(limits.tiny / limits.eps)  # devices flush numbers below ``tiny`` to 0
    return finite & (length > least) & (length < 1 / least) & (delta > 0) & (delta < 1)


def _fit(x: Any, y: Any, widths: Any) -> Any:
    """Return whether each column's width is finite, and holds its values."""
    xp = namespace(x)
    ends = xp.stack([end(axis=0).astype(widths.dtype) for z in (x, y) for end in (z.min, z.max)])
    return xp.isfinite(widths) & (xp.ptp(ends, axis=0) <= _OVERSHOOT * widths)


@np.errstate(over="ignore")
def _within(x: Any, y: Any, diameter: Any) -> Any:
    """Return whether the row farthest from the first is within ``diameter`` of all the others."""
    xp = namespace(x)
    diameter, point = xp.asarray(diameter), x[0]
    parts = [x, y] if xp is jnp else [z[part] for z in (x, y) for part in chunks(*z.shape)]
    for _ in range(2):
        real = (part.astype(diameter.dtype) - point.astype(diameter.dtype)[None] for part in parts)
        squares = [xp.square(offsets / diameter).sum(axis=1) for offsets in real]
        ends = [
            part[own.argmax()].astype(diameter.dtype)
            for part, own in zip(parts, squares, strict=True)
        ]
        largest = xp.stack([own.max() for own in squares])
        point = xp.stack(ends)[largest.argmax()]
    return largest.max() <= _OVERSHOOT**2


def _too_far(diameter: float) -> ValueError:
    return ValueError(
        f"some rows are more than diameter={diameter:g} apart; give the diameter of a set that "
        "holds every possible row, such as Box(...).diameter"
    )
