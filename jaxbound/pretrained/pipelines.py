"""diffusers pipelines of one UNet, from a folder or from the Hugging Face Hub."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbound.data.conditions import as_condition
from jaxbound.data.domain import Box
from jaxbound.diffusion.diffusers_schedule import read_config, schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.pretrained.pipeline_files import component_folder, pipeline_folder, ready_weights
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_choice, optional_module

if TYPE_CHECKING:
    import torch

_DEFAULT_STEPS = {"DDPMPipeline": 1000, "DDIMPipeline": 50}  # what calling the pipeline uses
_USE_SAMPLES = "draw its samples with diffusers and pass them to certify_samples"


def load_pipeline(
    source: PathLike,
    num_inference_steps: int | None = None,
    eta: float = 0.0,
    *,
    sampler: str | None = None,
    use_clipped_model_output: bool = False,
    pixel_range: tuple[float, float] = (0, 255),
    channels_last: bool = True,
    device: "str | torch.device | None" = None,
    variant: str | None = None,
    null_label: int | None = None,
) -> tuple[Model, Schedule]:
    """Load a ``DDPMPipeline`` or ``DDIMPipeline`` as a model and its schedule.

    By default the model's samples are like a folder of images: (height, width, channels) from 0
    to 255, clamped as the pipeline clamps them and not rounded. A network with ``num_class_embeds``
    gives a conditional model, whose labels are the network's ``class_labels``. The configs are
    checked before any weights are downloaded.

    Args:
        source: a folder or a hub name. Only safetensors weights are read.
        num_inference_steps: the pipeline's own default if left out: 1,000 for DDPM, 50 for DDIM.
        sampler: ``"ddpm"`` or ``"ddim"``, in place of the pipeline's scheduler.
        eta: DDIM's noise, from 0 for none to 1.
        use_clipped_model_output: as in diffusers' DDIM.
        pixel_range: the values of black and white in the samples.
        channels_last: ``False`` for samples of shape (channels, height, width).
        device: where PyTorch runs the network; a CUDA device if there is one.
        variant: such as ``"fp16"``. If left out, the default weights, or else the only variant.
            The network runs in float32 either way, as in diffusers.
        null_label: the class label that stood for "no label" in training, which guidance needs.

    Returns:
        The model and the schedule, for :func:`sample`, :func:`certify` and :func:`theorem_3_1`.

    Raises:
        ValueError: if the files cannot be read, or hold a sampler that cannot be matched.
        ImportError: without the ``torch`` extra.
    """
    folder = pipeline_folder(source)
    index = read_config(folder / "model_index.json")
    scheduler, default_steps = _scheduler_config(source, folder, index, sampler)
    network = _network_config(component_folder(folder, "unet"), index)
    domain = _domain(network, pixel_range, channels_last)
    labels = network.get("num_class_embeds")
    if null_label is not None and labels is None:
        raise ValueError(f"null_label needs a class-conditional network, and {source} has none")
    condition = as_condition(labels, null_label)
    optional_module("torch", "torch")  # before JAX's first array, so that it leaves room on the GPU
    steps = default_steps if num_inference_steps is None else num_inference_steps
    schedule = schedule_from_diffusers(
        scheduler, steps, eta, use_clipped_model_output=use_clipped_model_output
    )
    variant = ready_weights(source, folder, variant)
    unet = _load_unet(component_folder(folder, "unet"), variant, device)
    model = Model(
        _channels_last(unet) if channels_last else unet,
        None,
        domain,
        prediction=str(schedule.settings.prediction),
        scale=domain.half_widths,
        shift=domain.center,
        condition=condition,
    )
    return model, schedule


def _component_config(path: Path, entry: object) -> dict[str, Any]:
    """A component's config as diffusers takes it: its class is the one in model_index.json."""
    config = read_config(path)
    for name in config.pop("_use_default_values", None) or ():
        config.pop(name, None)
    if isinstance(entry, list) and len(entry) == 2:
        library, name = entry
        config["_class_name"] = name if library == "diffusers" else f"{library}.{name}"
    return config


def _scheduler_config(
    source: PathLike, folder: Path, index: dict[str, Any], sampler: str | None
) -> tuple[dict[str, Any], int | None]:
    """The scheduler that the pipeline runs, and its default number of steps."""
    kind = index.get("_class_name")
    if not isinstance(kind, str) or kind not in _DEFAULT_STEPS:
        raise ValueError(
            f"{source} is a {kind}, and only DDPMPipeline and DDIMPipeline can be matched; "
            f"{_USE_SAMPLES}"
        )
    path = component_folder(folder, "scheduler") / "scheduler_config.json"
    config = _component_config(path, index.get("scheduler"))
    if sampler is None and kind == "DDIMPipeline":
        sampler = "ddim"  # that pipeline converts whichever scheduler it is given
    if sampler is not None:
        check_choice("sampler", sampler, ("ddpm", "ddim"))
        config["_class_name"], kind = f"{sampler.upper()}Scheduler", f"{sampler.upper()}Pipeline"
    total = config.get("num_train_timesteps", 1000)
    return config, min(total, _DEFAULT_STEPS[kind]) if isinstance(total, int) else None


def _network_config(folder: Path, index: dict[str, Any]) -> dict[str, Any]:
    config = _component_config(folder / "config.json", index.get("unet"))
    if config.get("_class_name") != "UNet2DModel" or not config.get("sample_size"):
        raise ValueError(f"{folder} must hold a UNet2DModel with a sample_size; {_USE_SAMPLES}")
    if config.get("class_embed_type"):
        raise ValueError(
            f"the network in {folder} has class_embed_type={config['class_embed_type']!r}, and "
            "only labels by num_class_embeds are read; wrap it yourself with Model(condition=)"
        )
    if config.get("in_channels", 3) != config.get("out_channels", 3):
        raise ValueError(
            f"the network in {folder} has other out_channels than in_channels, as for a learned "
            f"variance, which cannot be matched; {_USE_SAMPLES}"
        )
    return config


def _domain(network: dict[str, Any], pixel_range: tuple[float, float], channels_last: bool) -> Box:
    size, channels = network["sample_size"], network.get("in_channels", 3)
    plane = size if isinstance(size, list) else (size, size)
    return Box(*pixel_range, shape=(*plane, channels) if channels_last else (channels, *plane))


def _load_unet(
    folder: Path, variant: str | None, device: "str | torch.device | None"
) -> "torch.nn.Module":
    torch, diffusers = optional_module("torch", "torch"), optional_module("diffusers", "torch")
    options = {"use_safetensors": True, "low_cpu_mem_usage": False, "output_loading_info": True}
    try:
        unet, report = diffusers.UNet2DModel.from_pretrained(folder, variant=variant, **options)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot read the network in {folder}: {error}") from None
    if report["missing_keys"]:  # diffusers would fill them at random
        raise ValueError(f"the weights in {folder} lack {sorted(report['missing_keys'])[:3]}")
    return unet.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def _channels_last(unet: "torch.nn.Module") -> "torch.nn.Module":
    import torch

    class ChannelsLast(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.unet = unet

        def forward(self, x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
            return self.unet(x.permute(0, 3, 1, 2).contiguous(), *rest).sample.permute(0, 2, 3, 1)

    return ChannelsLast()
