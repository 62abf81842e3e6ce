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

    @classmethod
    def of(cls, schedule: Schedule) -> SignalCurve:
        return cls(_angles(schedule).tobytes())

    @property
    def points(self) -> np.ndarray:
        """The timesteps, above their angles."""
        return np.frombuffer(self.packed).reshape(2, -1)

    def check(self, schedule: Schedule) -> None:
        """Refuse other betas. Another choice of steps from the same betas passes."""
        (known, curve), (asked, angles) = self.points, _angles(schedule)
        curve = np.r_[0, curve, np.pi / 2]
        # A timestep that training skipped lies between its neighbours.
        least, most = (
            curve[known.searchsorted(asked, "right")],
            curve[known.searchsorted(asked) + 1],
        )
        nearest = angles.clip(least, most)
        worst = np.abs(angles - nearest).argmax()
        if abs(angles[worst] - nearest[worst]) > _SAME_ANGLE:
            now, then = np.cos([angles[worst], nearest[worst]]) ** 2
            raise ValueError(
                f"this model was trained under other betas: at timestep {asked[worst]:g}, "
                f"alpha_bar is {now:.4f}, and was {then:.4f} in training; pass the schedule that "
                "it was trained with, or if you mean to change it, model.replace(trained_with=None)"
            )


def _angles(schedule: Schedule) -> np.ndarray:
    columns = schedule.timesteps, schedule.one_minus_alpha_bar, schedule.alpha_bar
    timesteps, noise, signal = (real_array("schedule", c).astype(np.float64) for c in columns)
    return np.stack([timesteps, np.arctan2(noise**0.5, signal**0.5)])


@dataclasses.dataclass(frozen=True)
class NoiseLevels:
    """ᾱ and 1 − ᾱ where each step starts and where it lands, and the β between the two."""

    alpha_bar: chex.Array
    one_minus_alpha_bar: chex.Array
    next_alpha_bar: chex.Array
    next_one_minus_alpha_bar: chex.Array
    betas: chex.Array

    @property
    def posterior_variance(self) -> chex.Array:
        return self.betas * self.next_one_minus_alpha_bar / self.one_minus_alpha_bar


def safe_sqrt(x: chex.Array) -> Any:
    """Return √x, or 0 with a gradient of 0 where x is not positive. NaN stays NaN."""
    xp: ModuleType = jnp if isinstance(x, jax.Array) else np
    return xp.where(x <= 0, 0.0, xp.sqrt(xp.where(x <= 0, 1.0, x)))


def ddpm_table(levels: NoiseLevels, timesteps: np.ndarray, settings: SamplerSettings) -> Schedule:
    """Ancestral sampling (Ho et al., 2020). The step at index 0 adds no noise."""
    spread = levels.one_minus_alpha_bar
    variance = levels.betas if settings.variance == "beta" else levels.posterior_variance
    return _schedule(
        levels,
        timesteps,
        settings,
        x_weight=safe_sqrt(1 - levels.betas) * levels.next_one_minus_alpha_bar / spread,
        x0_weight=safe_sqrt(levels.next_alpha_bar) * levels.betas / spread,
        noise_weight=0 * spread,
        sigmas=safe_sqrt(variance * (timesteps > 0).astype(np.float32)),
    )


def ddim_table(levels: NoiseLevels, timesteps: np.ndarray, settings: SamplerSettings) -> Schedule:
    """DDIM (Song et al., 2021): ``eta`` scales the posterior's noise."""
    sigmas = (settings.eta or 0.0) * levels.posterior_variance**0.5
    # For eta ≤ 1 the difference is negative only by rounding.
    direction = np.maximum(levels.next_one_minus_alpha_bar - sigmas**2, 0) ** 0.5
    x_weight, x0_weight, noise_weight = 0 * direction, levels.next_alpha_bar**0.5, direction
    if settings.use_clipped_model_output:  # ε̂ is then derived from the clipped x̂₀
        x_weight, noise_weight = direction / levels.one_minus_alpha_bar**0.5, 0 * direction
        x0_weight = x0_weight - x_weight * levels.alpha_bar**0.5
    weights = {"x_weight": x_weight, "x0_weight": x0_weight, "noise_weight": noise_weight}
    return _schedule(levels, timesteps, settings, sigmas=sigmas, **weights)


def _schedule(
    levels: NoiseLevels, timesteps: np.ndarray, settings: SamplerSettings, **columns: chex.Array
) -> Schedule:
    columns |= {n: getattr(levels, n) for n in ("betas", "alpha_bar", "one_minus_alpha_bar")}
    leave_room_for_torch()  # a schedule is often a program's first JAX array
    with jax.ensure_compile_time_eval():
        arrays = {name: jnp.asarray(value.astype(np.float32)) for name, value in columns.items()}
        return Schedule(jnp.asarray(timesteps.astype(np.int32)), settings=settings, **arrays)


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
    levels = NoiseLevels(signal[1:], noise[1:], signal[:-1], noise[:-1], betas)
    return ddpm_table(levels, np.arange(len(betas)), SamplerSettings(variance=variance))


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
    after = np.r_[1, signal[:-1]], np.r_[0, noise[:-1]]
    levels = NoiseLevels(signal, noise, *after, noise - signal * after[1] / after[0])
    table = ddpm_table if settings.kind == "ddpm" else ddim_table
    settings = dataclasses.replace(settings, spacing="linspace")
    return table(levels, np.arange(count), settings).replace(timesteps=kept.timesteps)


def check_schedule(schedule: object) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise ValueError(
            f"schedule must be a Schedule, got {type(schedule).__name__}; make one with "
            "linear_schedule, schedule_from_betas or schedule_from_diffusers"
        )
    return schedule


def step_at(schedule: Schedule, t: ArrayLike) -> Schedule:
    """The entries of the paper's step ``t``, from 1 to T. A traced ``t`` outside gives NaN."""
    last = check_schedule(schedule).num_steps
    if not is_tracer(t):
        t = real_array("t", t)
        good = (t >= 1) & (t <= last) & (t == np.round(t))
        check_each("t", t, good, f"an integer from 1 to {last}, counted as in the paper")
    t = jnp.asarray(t)
    valid = (t >= 1) & (t <= last) & (t == jnp.round(t))
    step = schedule.at(t.astype(jnp.int32) - 1)
    poisoned = jax.tree.map(lambda a: jnp.where(valid, a.astype(jnp.float32), jnp.nan), step)
    return poisoned.replace(timesteps=step.timesteps)
