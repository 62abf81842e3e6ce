"""Unconditional diffusers pipelines, from a folder or from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from jaxbound.data.domain import Box
from jaxbound.diffusion.diffusers_schedule import read_config, schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_choice, optional_module

_DEFAULT_STEPS = {"DDPMPipeline": 1000, "DDIMPipeline": 50}  # what calling the pipeline uses
_FILES = ["*.json", "*diffusion_pytorch_model.safetensors"]


def pipeline_folder(source: PathLike) -> Path:
    """The folder itself, or the hub's copy of a name, downloaded if need be."""
    if Path(source).is_dir():
        return Path(source)
    hub = optional_module("huggingface_hub", "torch")
    try:
        return Path(hub.snapshot_download(str(source), allow_patterns=_FILES))
    except Exception as error:  # the client's errors share no narrower base
        raise ValueError(
            f"{source} is no folder here, and could not be fetched from the Hugging Face Hub: the "
            "name may be wrong, access may be refused, or the network may be down "
            f"({type(error).__name__})"
        ) from None


def load_pipeline(
    source: PathLike,
    num_inference_steps: int | None = None,
    eta: float = 0.0,
    *,
    sampler: str | None = None,
    use_clipped_model_output: bool = False,
    pixel_range: tuple[float, float] = (0, 255),
    channels_last: bool = True,
    device: Any = None,
) -> tuple[Model, Schedule]:
    """A ``DDPMPipeline`` or ``DDIMPipeline`` as a model and its schedule.

    By default the model's samples are like a folder of images: (height, width, channels) from 0
    to 255, clamped as the pipeline clamps them and not rounded.

    Args:
        source: a folder or a hub name. Only safetensors weights are read.
        num_inference_steps: the pipeline's own default if left out: 1,000 for DDPM, 50 for DDIM.
        sampler: ``"ddpm"`` or ``"ddim"``, in place of the pipeline's scheduler.
        device: where PyTorch runs the network; a CUDA device if there is one.
    """
    folder = pipeline_folder(source)
    kind = read_config(folder / "model_index.json").get("_class_name")
    if not isinstance(kind, str) or kind not in _DEFAULT_STEPS:
        raise ValueError(
            f"{source} is a {kind}, and only DDPMPipeline and DDIMPipeline can be matched; draw "
            "its samples with diffusers and pass them to certify_samples"
        )
    config = read_config(_component(folder, "scheduler") / "scheduler_config.json")
    if sampler is None and kind == "DDIMPipeline":
        sampler = "ddim"  # that pipeline converts whichever scheduler it is given
    if sampler is not None:
        check_choice("sampler", sampler, ("ddpm", "ddim"))
        config["_class_name"], kind = f"{sampler.upper()}Scheduler", f"{sampler.upper()}Pipeline"
    total = config.get("num_train_timesteps", 1000)
    if num_inference_steps is None and isinstance(total, int):
        num_inference_steps = min(total, _DEFAULT_STEPS[kind])
    schedule = schedule_from_diffusers(
        config, num_inference_steps, eta, use_clipped_model_output=use_clipped_model_output
    )
    unet = _load_unet(_component(folder, "unet"), device)
    size, channels = unet.config.sample_size, unet.config.in_channels
    plane = (size, size) if isinstance(size, int) else tuple(size)
    domain = Box(*pixel_range, shape=(*plane, channels) if channels_last else (channels, *plane))
    model = Model(
        _channels_last(unet) if channels_last else unet,
        None,
        domain,
        prediction=str(schedule.settings.prediction),
        scale=domain.half_widths,
        shift=domain.center,
    )
    return model, schedule


def _component(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_dir() else folder  # early pipelines are flat


def _load_unet(folder: Path, device: Any) -> Any:
    config = read_config(folder / "config.json")
    conditional = config.get("num_class_embeds") or config.get("class_embed_type")
    if config.get("_class_name") != "UNet2DModel" or conditional or not config.get("sample_size"):
        raise ValueError(f"{folder} must hold an unconditional UNet2DModel with a sample_size")
    torch, diffusers = optional_module("torch", "torch"), optional_module("diffusers", "torch")
    try:
        unet, report = diffusers.UNet2DModel.from_pretrained(
            folder, use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
        )
    except (OSError, RuntimeError) as error:
        raise ValueError(
            f"cannot read the network in {folder}; it needs safetensors weights, since pickles "
            f"are never loaded ({error})"
        ) from None
    if report["missing_keys"]:  # diffusers would fill them at random
        raise ValueError(f"the weights in {folder} lack {sorted(report['missing_keys'])[:3]}")
    return unet.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def _channels_last(unet: Any) -> Any:
    import torch

    class ChannelsLast(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.unet = unet

        def forward(self, x: Any, t: Any) -> Any:
            return self.unet(x.permute(0, 3, 1, 2).contiguous(), t).sample.permute(0, 2, 3, 1)

    return ChannelsLast()
