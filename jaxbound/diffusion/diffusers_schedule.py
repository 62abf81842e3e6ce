"""diffusers' DDPM and DDIM schedulers as coefficient tables. diffusers itself is not needed."""

from __future__ import annotations

import json
import math
import numbers
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound.diffusion.schedule import (
    SamplerSettings,
    Schedule,
    betas_of_curve,
    check_betas,
    cosine_betas,
    tabulate,
)
from jaxbound.runtime.checks import MAX_STEPS, check_choice, check_count, real_number
from jaxbound.runtime.files import PathLike

Config = PathLike | Mapping[str, Any] | Any  # or a diffusers object that has a config

_USE_SAMPLES = "pass pipeline_generator(pipeline), or its samples, to certify_samples"
_PREDICTIONS = {"epsilon": "epsilon", "sample": "sample", "v_prediction": "v"}
_VARIANCES = {"fixed_small": "posterior", "fixed_small_log": "posterior", "fixed_large": "beta"}
_SHARED_DEFAULTS: dict[str, Any] = {
    "num_train_timesteps": 1000,
    "beta_start": 1e-4,
    "beta_end": 0.02,
    "beta_schedule": "linear",
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
    "prediction_type": "epsilon",
    "clip_sample": True,
    "clip_sample_range": 1.0,
    "thresholding": False,
    "dynamic_thresholding_ratio": 0.995,
    "sample_max_value": 1.0,
    "timestep_spacing": "leading",
    "steps_offset": 0,
}
_DEFAULTS = {
    "ddpm": _SHARED_DEFAULTS | {"variance_type": "fixed_small"},
    "ddim": _SHARED_DEFAULTS | {"set_alpha_to_one": True},
}


def schedule_from_diffusers(
    config: Config,
    num_inference_steps: int | None = None,
    eta: float = 0.0,
    *,
    use_clipped_model_output: bool = False,
) -> Schedule:
    """Make the schedule of a diffusers ``DDPMScheduler`` or ``DDIMScheduler``.

    Args:
        config: the path of a ``scheduler_config.json``, its dict, or the scheduler itself. Prefer
            the scheduler to its ``.config``, which can keep the class name of the file it was
            converted from.
        num_inference_steps: every training step by default.
        eta, use_clipped_model_output: as in ``DDIMScheduler.step``.

    Returns:
        The schedule, whose steps are those of the scheduler's ``step``.

    Raises:
        ValueError: for a config that cannot be read, or a setting that cannot be matched, which
            is named and never replaced.

    >>> schedule_from_diffusers({"_class_name": "DDIMScheduler"}, 4).timesteps.tolist()
    [0, 250, 500, 750]
    """
    given = read_config(config)
    kind = _kind(given)
    if not given.get("predict_epsilon", True) and "prediction_type" not in given:
        warnings.warn(
            "the config says predict_epsilon=false, which diffusers ignores, so this sampler too "
            "takes the network to predict noise; if it predicts x₀, add prediction_type='sample'",
            stacklevel=2,
        )
    fields = {name: given.get(name, default) for name, default in _DEFAULTS[kind].items()}
    _check_types(fields, _DEFAULTS[kind])
    settings = _settings(kind, fields, real_number("eta", eta), bool(use_clipped_model_output))
    total = check_count("num_train_timesteps", fields["num_train_timesteps"], MAX_STEPS)
    count = total if num_inference_steps is None else num_inference_steps
    timesteps = _timesteps(fields, total, check_count("num_inference_steps", count, total))

    # float32, as in diffusers: its rounding of 1 − ᾱ moves the last steps by about 1e-4, and a
    # certificate is about the sampler that people really run.
    alpha_bar = _alpha_bar(_betas(kind, fields, total))
    landing = np.r_[-1, timesteps[:-1]] if kind == "ddpm" else timesteps - total // count
    final = np.float32(1) if fields.get("set_alpha_to_one", True) else alpha_bar[0]
    start, end = alpha_bar[timesteps], np.where(landing >= 0, alpha_bar[landing.clip(0)], final)
    if start.max() == 1 or end.min() == 0:
        raise ValueError("the config's betas make alpha_bar 0 or 1 in mid-chain, which gives NaN")
    if start.min() == 0 and settings.prediction == "epsilon":
        raise ValueError(
            "prediction_type='epsilon' is infinite at alpha_bar_T = 0, which the betas or "
            "rescale_betas_zero_snr give; such a schedule needs 'v_prediction' or 'sample'"
        )
    return tabulate(settings, timesteps, 1 - start / end, (start, 1 - start), (end, 1 - end))


def read_config(config: Config) -> dict[str, Any]:
    """A diffusers config as a dict, from a path, a mapping or a configured object."""
    if isinstance(config, str | os.PathLike):
        path = Path(config, "scheduler_config.json") if Path(config).is_dir() else Path(config)
        try:
            config = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(f"cannot read {path} as a JSON config: {error}") from None
    elif hasattr(config, "config"):
        config = {**config.config, "_class_name": type(config).__name__}
    if not isinstance(config, Mapping):
        raise ValueError(f"a config must be a JSON object or its path, got {type(config).__name__}")
    return dict(config)


def _kind(config: dict[str, Any]) -> str:
    name = config.get("_class_name")
    for kind, defaults in _DEFAULTS.items():
        if name is None and {key for key in config if not key.startswith("_")} == set(defaults):
            return kind  # a scheduler built in memory has every field, and no class name
        if str(name).removeprefix("Flax") == f"{kind.upper()}Scheduler":
            return kind
    raise ValueError(
        f"the config's _class_name is {name!r}, and only 'DDPMScheduler' and 'DDIMScheduler' can "
        f"be matched; for any other scheduler, {_USE_SAMPLES}"
    )


def _check_types(fields: dict[str, Any], defaults: dict[str, Any]) -> None:
    for name, default in defaults.items():
        value = fields[name]
        if isinstance(default, bool) and value not in (True, False, None):
            raise ValueError(f"{name} must be true or false, got {value!r}")
        if isinstance(default, float) and not (
            isinstance(value, numbers.Real) and 0 < float(value) < math.inf
        ):
            raise ValueError(f"{name} must be a positive number, got {value!r}")


def _settings(kind: str, fields: dict[str, Any], eta: float, reuse: bool) -> SamplerSettings:
    check_choice("prediction_type", fields["prediction_type"], _PREDICTIONS)
    if kind == "ddpm" and (eta != 0 or reuse):
        raise ValueError(
            f"eta={eta} and use_clipped_model_output={reuse} are DDIM's, but the config is a "
            "DDPMScheduler's; leave them out"
        )
    if not 0 <= eta <= 1:
        raise ValueError(f"eta must be from 0 to 1, got {eta}")
    variance = str(fields.get("variance_type"))
    if kind == "ddpm" and variance not in _VARIANCES:
        raise ValueError(
            f"variance_type={variance!r} cannot be matched: only {', '.join(_VARIANCES)} give a "
            f"fixed, finite σ_t; {_USE_SAMPLES}"
        )
    ratio, cap = float(fields["dynamic_thresholding_ratio"]), float(fields["sample_max_value"])
    if fields["thresholding"] and ratio > 1:
        raise ValueError(f"dynamic_thresholding_ratio must be at most 1, got {ratio}")
    clips = fields["clip_sample"] and not fields["thresholding"]
    return SamplerSettings(
        kind=kind,
        variance=_VARIANCES.get(variance),
        eta=eta if kind == "ddim" else None,
        clip_range=float(fields["clip_sample_range"]) if clips else None,
        threshold=(ratio, cap) if fields["thresholding"] else None,
        use_clipped_model_output=reuse,
        prediction=_PREDICTIONS[fields["prediction_type"]],
        spacing=fields["timestep_spacing"],
    )


def _timesteps(fields: dict[str, Any], total: int, count: int) -> np.ndarray:
    """The indices that the network receives, in ascending order."""
    spacing = fields["timestep_spacing"]
    check_choice("timestep_spacing", spacing, ("leading", "trailing", "linspace"))
    offset = check_count("steps_offset", fields["steps_offset"], MAX_STEPS, minimum=0)
    timesteps: np.ndarray
    if spacing == "leading":
        timesteps = np.arange(count) * (total // count) + offset
    elif spacing == "trailing":
        timesteps = np.arange(total, 0, -total / count).round()[::-1] - 1
    else:
        timesteps = np.linspace(0, total - 1, count).round()
    if timesteps[0] < 0 or timesteps[-1] >= total:
        raise ValueError(
            f"num_inference_steps={count} with timestep_spacing={spacing!r} and "
            f"steps_offset={offset} runs from timestep {timesteps[-1]:g} to {timesteps[0]:g}, off "
            f"the table of 0 to {total - 1}, in diffusers too; use another num_inference_steps"
        )
    return timesteps.astype(np.int64)


def _laplace_betas(total: int) -> np.ndarray:
    from_middle = 0.5 - np.arange(total + 1) / total
    snr = (1 - 2 * np.abs(from_middle) + 1e-6) ** np.copysign(0.5, -from_middle)
    return betas_of_curve(np.sqrt(snr / (1 + snr)))


def _betas(kind: str, fields: dict[str, Any], total: int) -> np.ndarray:
    start, end = fields["beta_start"], fields["beta_end"]
    curves = {
        "linear": lambda: np.linspace(start, end, total),
        "scaled_linear": lambda: np.linspace(start**0.5, end**0.5, total) ** 2,
        "squaredcos_cap_v2": lambda: cosine_betas(total),
    }
    if kind == "ddpm":
        curves["sigmoid"] = lambda: start + (end - start) / (1 + np.exp(np.linspace(6, -6, total)))
        curves["laplace"] = lambda: _laplace_betas(total)
    if fields["trained_betas"] is None:
        check_choice("beta_schedule", fields["beta_schedule"], curves)
        betas = check_betas("betas", curves[fields["beta_schedule"]]())
    else:
        betas = check_betas("trained_betas", fields["trained_betas"])
        if len(betas) != total:
            raise ValueError(
                f"trained_betas has {len(betas)} entries but num_train_timesteps is {total}; make "
                "them agree"
            )
    betas = betas.astype(np.float32)
    return _with_zero_terminal_snr(betas) if fields["rescale_betas_zero_snr"] else betas


def _alpha_bar(betas: np.ndarray) -> np.ndarray:
    return np.cumprod(1 - betas, dtype=np.float64).astype(np.float32)


def _with_zero_terminal_snr(betas: np.ndarray) -> np.ndarray:
    """Stretch √ᾱ so that it keeps its first value and ends at 0 (Lin et al., 2024)."""
    root = np.sqrt(_alpha_bar(betas))
    if not root[0] > root[-1] or not np.all(root[:-1] > root[-1]):
        raise ValueError("rescale_betas_zero_snr needs an alpha_bar that falls until the last step")
    alpha_bar = ((root - root[-1]) * (root[0] / (root[0] - root[-1]))) ** 2
    return 1 - alpha_bar / np.r_[np.float32(1), alpha_bar[:-1]]
