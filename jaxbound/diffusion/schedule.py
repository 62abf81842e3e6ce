"""Noise schedules. A schedule is the table of coefficients that drives the one backward chain."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from jaxbound.runtime.checks import (
    MAX_STEPS,
    check_choice,
    check_count,
    check_each,
    is_tracer,
    real_array,
)
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.stats.interval import root

Level = tuple[Any, Any]  # ᾱ and 1 − ᾱ, for each step

_SAME_ANGLE = 0.01  # about 2% in the betas, which leaves room for a finite difference


@dataclasses.dataclass(frozen=True)
class SamplerSettings:
    """What a schedule fixes besides its numbers."""

    kind: str = "ddpm"  # or "ddim"
    variance: str | None = "posterior"  # DDPM only
    eta: float | None = None  # DDIM only
    clip_range: float | None = None  # clips the predicted x₀
    threshold: tuple[float, float] | None = None  # its quantile and cap, in place of clipping
    use_clipped_model_output: bool = False
    prediction: str | None = None  # what an imported config says that the network predicts
    spacing: str | None = None

    @property
    def clips(self) -> bool:
        return self.clip_range is not None or self.threshold is not None


@struct.dataclass
class Schedule:
    """A noise schedule, as the table of coefficients that drives the backward chain.

    Make one with :func:`linear_schedule`, :func:`cosine_schedule`, :func:`schedule_from_betas` or
    :func:`schedule_from_diffusers`. Entry ``t − 1`` of each array belongs to step ``t``:

        x_{t−1} = x_weight·x_t + x0_weight·clip(x̂₀) + noise_weight·ε̂ + sigma·ε

    Here x̂₀ and ε̂ are the network's prediction, expressed as data and as noise.

    Attributes:
        timesteps: the index that the network receives.
        betas, alpha_bar: β_t and ᾱ_t of the forward process.
        one_minus_alpha_bar: stored, since the subtraction loses digits in float32.
        x_weight, x0_weight, noise_weight, sigmas: the coefficients above.
        settings: DDPM or DDIM, the variance and any clipping.
    """

    timesteps: jax.Array
    betas: jax.Array
    alpha_bar: jax.Array
    one_minus_alpha_bar: jax.Array
    x_weight: jax.Array
    x0_weight: jax.Array
    noise_weight: jax.Array
    sigmas: jax.Array
    settings: SamplerSettings = struct.field(pytree_node=False)

    @property
    def num_steps(self) -> int:
        return self.timesteps.shape[-1]

    def at(self, index: chex.Numeric) -> Schedule:
        """Return the entries at ``index``, counted from 0 and not checked."""
        return jax.tree.map(lambda column: jnp.asarray(column)[index], self)

    def scales(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return √ᾱ and √(1 − ᾱ) of one step, or of one a row, shaped to multiply the rows."""
        signal, spread = jnp.sqrt(self.alpha_bar), jnp.sqrt(self.one_minus_alpha_bar)
        return by_row(signal, rows), by_row(spread, rows)

    def noised(self, x_0: chex.Array, noise: jax.Array) -> jax.Array:
        """Return x_t, given x_0 and standard normal noise."""
        signal, spread = self.scales(noise)
        return signal * x_0 + spread * noise

    @property
    def posterior_variance(self) -> jax.Array:
        """β̃_t, the variance of ``q(x_{t−1} | x_t, x_0)``, for a whole DDPM schedule."""
        noise = self.one_minus_alpha_bar
        return self.betas * jnp.pad(noise[:-1], (1, 0)) / noise

    def describe(self) -> dict[str, Any]:
        """Return the sampler's settings, as results record them."""
        return {"num_steps": self.num_steps, **dataclasses.asdict(self.settings)}

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self.describe().items() if v not in (None, False))
        return f"Schedule({', '.join(shown)})"


@dataclasses.dataclass(frozen=True, repr=False)
class SignalCurve:
    """The angle arccos √ᾱ at each timestep that a network was trained on. Bytes can be hashed."""

    packed: bytes

    @property
    def points(self) -> np.ndarray:
        """The timesteps, above their angles."""
        return np.frombuffer(self.packed).reshape(2, -1)

    def check(self, schedule: Schedule) -> None:
        """Refuse other betas. Another choice of steps from the same betas passes."""
        (known, curve), (asked, angles) = self.points, angles_of(schedule)
        curve = np.r_[0, curve, np.pi / 2]
        # A timestep that training skipped lies between its neighbours.
        below, above = known.searchsorted(asked, "right"), known.searchsorted(asked) + 1
        nearest = angles.clip(curve[below], curve[above])
        worst = np.abs(angles - nearest).argmax()
        if abs(angles[worst] - nearest[worst]) > _SAME_ANGLE:
            now, then = np.cos([angles[worst], nearest[worst]]) ** 2
            raise ValueError(
                f"this model was trained under other betas: at timestep {asked[worst]:g}, "
                f"alpha_bar is {now:.4f}, and was {then:.4f} in training; pass the schedule of "
                "training, or fewer of its steps by schedule_from_diffusers with trained_betas, or "
                "if you mean to change it, model.replace(trained_with=None)"
            )


def angles_of(schedule: Schedule) -> np.ndarray:
    """Return the points of a schedule's :class:`SignalCurve`."""
    columns = schedule.timesteps, schedule.one_minus_alpha_bar, schedule.alpha_bar
    timesteps, noise, signal = (real_array("schedule", c).astype(np.float64) for c in columns)
    return np.stack([timesteps, np.arctan2(noise**0.5, signal**0.5)])


def by_row(coefficient: jax.Array, rows: chex.Array) -> jax.Array:
    """Shape a number, or one for each row, to multiply the rows."""
    return coefficient.reshape(coefficient.shape + (1,) * (rows.ndim - coefficient.ndim))


def tabulate(
    settings: SamplerSettings, timesteps: np.ndarray, betas: Any, start: Level, end: Level
) -> Schedule:
    """Return the sampler whose steps go from the levels ``start`` to the levels ``end``."""
    (signal, noise), (next_signal, next_noise) = start, end
    variance, zero = betas * next_noise / noise, 0 * noise
    if settings.kind == "ddpm":  # Ho et al. (2020). The step at index 0 adds no noise.
        variance = betas if settings.variance == "beta" else variance
        sigmas = root(variance * (timesteps > 0).astype(np.float32))
        x_weight = root(1 - betas) * next_noise / noise
        weights = x_weight, root(next_signal) * betas / noise, zero
    else:  # Song et al. (2021)
        sigmas = (settings.eta or 0.0) * variance**0.5
        direction = root(next_noise - sigmas**2)  # negative only by rounding, for eta ≤ 1
        weights = zero, next_signal**0.5, direction
        if settings.use_clipped_model_output:  # ε̂ is then derived from the clipped x̂₀
            x_weight = direction / noise**0.5
            weights = x_weight, next_signal**0.5 - x_weight * signal**0.5, zero
    leave_room_for_torch()  # a schedule is often a program's first JAX array
    columns = (column.astype(np.float32) for column in (betas, signal, noise, *weights, sigmas))
    with jax.ensure_compile_time_eval():
        arrays: list[Any] = [*map(jnp.asarray, (timesteps.astype(np.int32), *columns)), settings]
    return Schedule(*arrays)


def check_betas(name: str, betas: ArrayLike) -> np.ndarray:
    values = real_array(name, betas).astype(np.float64)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a 1-D array, got shape {values.shape}")
    check_count(f"the number of {name}", len(values), MAX_STEPS)
    check_each(name, values, (values > 0) & (values <= 1), "in (0, 1]")
    return values


def schedule_from_betas(betas: ArrayLike, variance: str = "posterior") -> Schedule:
    """Make the schedule with forward steps ``q(x_t | x_{t−1}) = N(√(1 − β_t)·x_{t−1}, β_t·I)``.

    Args:
        betas: β_1 to β_T. Unless they are traced, they are worked in float64.
        variance: ``"posterior"`` samples with σ_t² = β_t(1 − ᾱ_{t−1})/(1 − ᾱ_t), and ``"beta"``
            with σ_t² = β_t. The last step adds no noise either way.

    Returns:
        The schedule of a DDPM.

    Raises:
        ValueError: if the betas are not a 1-D array in (0, 1], or the variance is unknown.

    >>> schedule_from_betas([0.5, 0.5]).alpha_bar.tolist()
    [0.5, 0.25]
    """
    check_choice("variance", variance, ("posterior", "beta"))
    xp: ModuleType = jnp if is_tracer(betas) else np
    if xp is np:
        betas = check_betas("betas", betas)
    else:
        betas = jnp.asarray(betas)
        betas = jnp.where((betas > 0) & (betas <= 1), betas, jnp.nan)
    with np.errstate(divide="ignore"):  # β = 1 gives log ᾱ = −∞
        log_alpha_bar = xp.pad(xp.cumsum(xp.log1p(-betas)), (1, 0))
    signal, noise = xp.exp(log_alpha_bar), 0.0 - xp.expm1(log_alpha_bar)
    start, end = (signal[1:], noise[1:]), (signal[:-1], noise[:-1])
    return tabulate(SamplerSettings(variance=variance), np.arange(len(betas)), betas, start, end)


def linear_schedule(
    num_steps: int = 1000,
    beta_start: float = 1e-4,
    beta_end: float = 0.02,
    variance: str = "posterior",
) -> Schedule:
    """Make a schedule of evenly spaced betas, as in Ho et al. (2020).

    Args:
        num_steps: T. The betas are not rescaled with it.
        beta_start, beta_end: β_1 and β_T.
        variance: as for :func:`schedule_from_betas`.

    Returns:
        The schedule of a DDPM.

    Raises:
        ValueError: if a beta is outside (0, 1], or ``num_steps`` is not from 1 to 100,000.

    >>> f"{linear_schedule().alpha_bar[-1]:.4e}"
    '4.0358e-05'
    """
    check_count("num_steps", num_steps, MAX_STEPS)
    for name, beta in (("beta_start", beta_start), ("beta_end", beta_end)):
        if not is_tracer(beta) and not 0 < beta <= 1:
            raise ValueError(f"{name} must be in (0, 1], like all betas, got {beta}")
    xp: ModuleType = jnp if is_tracer((beta_start, beta_end)) else np
    return schedule_from_betas(xp.linspace(beta_start, beta_end, num_steps), variance)


def betas_of_curve(alpha_bar: np.ndarray) -> np.ndarray:
    """The betas between successive values of ᾱ, capped at 0.999 as Nichol and Dhariwal do."""
    return np.minimum(1 - alpha_bar[1:] / alpha_bar[:-1], 0.999)


def cosine_betas(num_steps: int) -> np.ndarray:
    time = np.arange(num_steps + 1) / num_steps
    return betas_of_curve(np.cos((time + 0.008) / 1.008 * np.pi / 2) ** 2)


def cosine_schedule(num_steps: int = 1000, variance: str = "posterior") -> Schedule:
    """Make the cosine schedule of Nichol and Dhariwal (2021), with offset 0.008.

    Args:
        num_steps: T.
        variance: as for :func:`schedule_from_betas`.

    Returns:
        The schedule of a DDPM.

    Raises:
        ValueError: if ``num_steps`` is not from 1 to 100,000, or the variance is unknown.
    """
    check_count("num_steps", num_steps, MAX_STEPS)
    return schedule_from_betas(cosine_betas(num_steps), variance)


def respaced(
    schedule: Schedule, steps: int | None, sampler: str | None, eta: float | None
) -> Schedule:
    """Return a DDPM or DDIM on evenly spaced steps of a schedule. ``None`` keeps a setting."""
    settings, total = schedule.settings, schedule.num_steps
    if sampler == "ddim" != settings.kind:
        settings = dataclasses.replace(settings, kind="ddim", variance=None, eta=0.0)
    if sampler == "ddpm" != settings.kind:
        settings = dataclasses.replace(settings, kind="ddpm", variance="posterior", eta=None)
    if settings.kind == "ddim" and eta is not None and 0 <= eta <= 1:
        settings = dataclasses.replace(settings, eta=eta)
    elif eta:
        raise ValueError(f"eta must be from 0 to 1, and needs sampler='ddim'; got {eta}")
    count = check_count("steps", total if steps is None else steps, total)
    if (count, settings) == (total, schedule.settings):
        return schedule
    kept = schedule.at(np.linspace(total - 1, 0, count).round().astype(np.int32)[::-1])
    signal, noise = np.array([kept.alpha_bar, kept.one_minus_alpha_bar], np.float64)
    end = np.r_[1, signal[:-1]], np.r_[0, noise[:-1]]
    betas = noise - signal * end[1] / end[0]
    settings = dataclasses.replace(settings, spacing="linspace")
    table = tabulate(settings, np.arange(count), betas, (signal, noise), end)
    return dataclasses.replace(table, timesteps=kept.timesteps)


def check_schedule(schedule: object) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise ValueError(
            f"schedule must be a Schedule, got {type(schedule).__name__}; make one with "
            "linear_schedule, schedule_from_betas or schedule_from_diffusers"
        )
    return schedule
