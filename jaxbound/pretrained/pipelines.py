"""diffusers pipelines of one UNet, from a folder or from the Hugging Face Hub."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbound.data.conditions import as_condition
from jaxbound.data.domain import Box
from jaxbound.diffusion.diffusers_schedule import read_config, schedule_from_diffusers
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.schedule import Schedule
from jaxbound.pretrained.model_files import DIFFUSERS_STEM, ModelFiles
from jaxbound.pretrained.pipeline_files import load_network, pipeline_files
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_choice, optional_module

if TYPE_CHECKING:
    import torch

_DEFAULT_STEPS = {"DDPMPipeline": 1000, "DDIMPipeline": 50}  # what calling the pipeline uses
_USE_SAMPLES = "use pipeline_generator, whose function goes to certify_samples"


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
    revision: str | None = None,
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
        revision: a branch, tag or commit of a hub name.

    Returns:
        The model and the schedule, for :func:`sample`, :func:`certify` and :func:`theorem_3_1`.

    Raises:
        ValueError: if the files cannot be read, or hold a sampler that cannot be matched.
        ImportError: without the ``torch`` extra.
    """
    files = pipeline_files(source, revision)
    index = read_config(files.folder / "model_index.json")
    scheduler, default_steps = _scheduler_config(files, index, sampler)
    folder = files.component("unet")
    network = _network_config(folder, index)
    domain = _domain(network, pixel_range, channels_last)
    labels = network.get("num_class_embeds")
    if null_label is not None and labels is None:
        raise ValueError(f"null_label needs a class-conditional network, and {source} has none")
    condition = as_condition(labels, null_label)
    torch = optional_module("torch", "torch")  # before JAX's first array, to leave it GPU memory
    steps = default_steps if num_inference_steps is None else num_inference_steps
    schedule = schedule_from_diffusers(
        scheduler, steps, eta, use_clipped_model_output=use_clipped_model_output
    )
    variant = files.weights(folder, DIFFUSERS_STEM, variant).variant
    unet = load_network(optional_module("diffusers", "torch").UNet2DModel, folder, variant)
    unet.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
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


def is_plain_ddpm(source: PathLike, sampler: str | None = None) -> bool:
    """Tell from its configs whether :func:`load_pipeline` takes a pipeline, with this ``sampler``.

    Any other pipeline is for :func:`pipeline_generator`.
    """
    files = pipeline_files(source)
    index = read_config(files.folder / "model_index.json")
    try:
        scheduler, _ = _scheduler_config(files, index, sampler)
        _network_config(files.component("unet"), index)
    except ValueError:
        return False
    if str(scheduler.get("variance_type")).startswith("learned"):
        return False
    return str(scheduler.get("_class_name")).endswith(("DDPMScheduler", "DDIMScheduler"))


def _component_config(path: Path, entry: object) -> dict[str, Any]:
    """Read a component's config as diffusers takes it: its class is the one in model_index.json."""
    config = read_config(path)
    for name in config.pop("_use_default_values", None) or ():
        config.pop(name, None)
    if isinstance(entry, list) and len(entry) == 2:
        library, name = entry
        config["_class_name"] = name if library == "diffusers" else f"{library}.{name}"
    return config


def _scheduler_config(
    files: ModelFiles, index: dict[str, Any], sampler: str | None
) -> tuple[dict[str, Any], int | None]:
    """Return the scheduler that the pipeline runs, and its default number of steps."""
    kind = index.get("_class_name")
    if not isinstance(kind, str) or kind not in _DEFAULT_STEPS:
        raise ValueError(
            f"{files.source} is a {kind}, and only DDPMPipeline and DDIMPipeline can be matched; "
            f"{_USE_SAMPLES}"
        )
    path = files.component("scheduler") / "scheduler_config.json"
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


def _channels_last(unet: "torch.nn.Module") -> "torch.nn.Module":
    import torch

    class ChannelsLast(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.unet = unet

        def forward(self, x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
            return self.unet(x.permute(0, 3, 1, 2).contiguous(), *rest).sample.permute(0, 2, 3, 1)

    return ChannelsLast()
