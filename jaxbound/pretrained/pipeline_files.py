"""Finding a diffusers pipeline's files, and fetching from the hub only those that will be used."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxbound.diffusion.diffusers_schedule import read_config
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import optional_module

_STEM = "diffusion_pytorch_model"
_INDEXES = f"{_STEM}*safetensors*index*.json"
_CONFIGS = [
    "model_index.json",
    *(f"{folder}{name}" for folder in ("", "unet/") for name in ("config.json", _INDEXES)),
    *(f"{folder}scheduler_config.json" for folder in ("", "scheduler/")),
]
_WEIGHTS = re.compile(rf"{_STEM}(?:\.([\w-]+))?\.safetensors")
# diffusers has put the variant before "index" and after it.
_INDEX = re.compile(rf"{_STEM}\.safetensors(?:\.([\w-]+))?\.index(?:\.([\w-]+))?\.json")


def pipeline_folder(source: PathLike) -> Path:
    """The folder itself, or the hub's copy of a name, with at least its small config files."""
    return Path(source) if Path(source).is_dir() else _download(source, _CONFIGS)


def component_folder(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_dir() else folder  # early pipelines are flat


def ready_weights(source: PathLike, folder: Path, variant: str | None) -> str | None:
    """See that one set of the network's weights is present, as safetensors. Returns its variant.

    ``folder`` is :func:`pipeline_folder` of ``source``.
    """
    network, remote = component_folder(folder, "unet"), not Path(source).is_dir()
    prefix = "" if network == folder else "unet/"
    # diffusers opens whatever an index names, and unpickles it unless it ends in .safetensors.
    shards = {_variant_of(index.name): _shards(index) for index in network.glob(_INDEXES)}

    def fetch(variant: str | None) -> None:
        single = ".".join(filter(None, (_STEM, variant, "safetensors")))
        _download(source, [prefix + name for name in shards.get(variant, [single])])

    if remote:
        fetch(variant)
    if variant in (present := _variants(path.name for path in network.iterdir())):
        return variant
    if remote:
        present = _variants(name.removeprefix(prefix) for name in _listing(source))
    chosen = _only_variant(source, present, variant)
    if remote:
        fetch(chosen)
    return chosen


def _only_variant(source: PathLike, present: set[str | None], wanted: str | None) -> str | None:
    if not present:
        raise ValueError(
            f"{source} has no {_STEM}.safetensors for its network, and pickles are never loaded; "
            "load it with diffusers, and save it again with save_pretrained"
        )
    if wanted is None and len(present) == 1:
        return next(iter(present))
    names = ", ".join(sorted(repr(name) if name else "the default" for name in present))
    lacking = "default weights" if wanted is None else f"variant {wanted!r}"
    raise ValueError(f"{source} has no {lacking}, only {names}; choose with variant= (--variant)")


def _variant_of(name: str) -> str | None:
    """None for the default weights, and "" for a file that is neither weights nor their index."""
    match = _WEIGHTS.fullmatch(name) or _INDEX.fullmatch(name)
    return next(filter(None, match.groups()), None) if match else ""


def _variants(names: Iterable[str]) -> set[str | None]:
    unsharded = (name for name in names if not re.search(r"-\d{5}-of-\d{5}", name))
    return set(map(_variant_of, unsharded)) - {""}


def _shards(index: Path) -> list[str]:
    config = read_config(index)
    files = config.get("weight_map")
    if not (files and isinstance(files, dict) and isinstance(config.get("metadata"), dict)):
        raise ValueError(f"{index} is no index of shards: it needs a weight_map and metadata")
    for name in files.values():
        if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+\.safetensors", name)):
            raise ValueError(
                f"{index} names the shard {name!r}; shards must be .safetensors files beside "
                "their index, since pickles are never loaded"
            )
    return sorted(set(files.values()))


def _download(source: PathLike, patterns: list[str]) -> Path:
    hub = optional_module("huggingface_hub", "torch")
    try:
        return Path(hub.snapshot_download(str(source), allow_patterns=patterns))
    except Exception as error:  # the client's errors share no narrower base
        raise _unreachable(source, error) from None


def _listing(source: PathLike) -> list[str]:
    try:
        return optional_module("huggingface_hub", "torch").list_repo_files(str(source))
    except Exception as error:
        raise _unreachable(source, error) from None


def _unreachable(source: PathLike, error: Exception) -> ValueError:
    return ValueError(
        f"{source} is no folder here, and could not be fetched from the Hugging Face Hub: the "
        "name may be wrong, access may be refused, or the network may be down "
        f"({type(error).__name__})"
    )
