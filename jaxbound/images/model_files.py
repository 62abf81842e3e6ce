"""A model's files, in a folder or on the Hugging Face Hub. Only those that are used are fetched.

The libraries are always given a local folder, so they never ask the hub to convert weights.
"""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbound.diffusion.diffusers_schedule import read_config
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike

DIFFUSERS_STEM, TRANSFORMERS_STEM = "diffusion_pytorch_model", "model"
INDEXES = "*model*safetensors*index*.json"


class Weights(NamedTuple):
    """One network's safetensors files, and their variant, such as ``"fp16"``."""

    variant: str | None
    files: list[Path]


class ModelFiles:
    """A folder, or the local copy of a hub repository. Offline, that is whatever was cached.

    Args:
        configs: patterns of the small files to fetch at once. The first names one that must exist.
        extra: jaxbound's extra that brings the hub's client.
    """

    def __init__(
        self, source: PathLike, revision: str | None, configs: Sequence[str], extra: str
    ) -> None:
        self.source, self._revision, self._extra = source, revision, extra
        self._remote, self._anchor = not Path(source).is_dir(), configs[0]
        self._error: Exception | None = None
        if revision is not None and not (self._remote and isinstance(revision, str)):
            raise ValueError(
                f"revision must be a branch, a tag or a commit of a hub name, got {revision!r} "
                f"for {source}"
            )
        self.folder = Path(source)
        self.fetch(configs)

    def fetch(self, patterns: Sequence[str], quietly: bool = True) -> None:
        """Download the files that match, if the hub can be reached."""
        if not self._remote:
            return
        hub = optional_module("huggingface_hub", self._extra)
        utils = optional_module("huggingface_hub.utils", self._extra)  # the package is lazy
        name, revision = str(self.source), self._revision
        try:
            with utils.disable_progress_bars() if quietly else contextlib.nullcontext():
                found = hub.snapshot_download(name, revision=revision, allow_patterns=[*patterns])
            self.folder = Path(found)
        except Exception as error:  # the client's errors share no narrower base
            self._error, cached = error, None
            with contextlib.suppress(ValueError):  # not a hub name at all
                cached = hub.try_to_load_from_cache(name, self._anchor, revision=revision)
            if not isinstance(cached, str):
                raise self._unreachable() from None
            self.folder = Path(cached).parent

    def component(self, name: str) -> Path:
        """Return the folder of one part of a pipeline. Early pipelines are flat."""
        return self.folder / name if (self.folder / name).is_dir() else self.folder

    def weights(self, folder: Path, stem: str, variant: str | None, exact: bool = True) -> Weights:
        """See that one set of a network's weights is present in ``folder``, as safetensors.

        Without ``variant`` that is the default set, or else the only one. So it is too if the
        variant is lacking and ``exact`` is false.
        """
        prefix = "" if folder == self.folder else f"{folder.name}/"
        sets = _weight_sets(folder, stem, [path.name for path in folder.iterdir()])
        if variant not in sets and (listed := self._listing(prefix)):
            sets = _weight_sets(folder, stem, listed)
        wanted = variant if exact or variant in sets else None
        if not sets and self._error:
            raise self._unreachable()
        chosen = wanted if wanted in sets else self._only_variant(prefix + stem, sets, wanted)
        files = [folder / name for name in sets[chosen]]
        if not all(file.exists() for file in files):
            self.fetch([prefix + file.name for file in files], quietly=False)
        if not all(file.exists() for file in files):
            raise self._unreachable()
        return Weights(chosen, files)

    def _listing(self, prefix: str) -> list[str]:
        if not self._remote:
            return []
        hub = optional_module("huggingface_hub", self._extra)
        try:
            names = hub.list_repo_files(str(self.source), revision=self._revision)
        except Exception as error:
            self._error = error
            return []
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def _only_variant(
        self, stem: str, present: Collection[str | None], wanted: str | None
    ) -> str | None:
        if not present:
            raise ValueError(
                f"{self.source} has no {stem}.safetensors, or lacks some of its shards, and "
                "pickles are never loaded; load it yourself if you trust it, and save it again "
                "with save_pretrained"
            )
        if wanted is None and len(present) == 1:
            return next(iter(present))
        names = ", ".join(sorted(repr(name) if name else "the default" for name in present))
        lacking = "default weights" if wanted is None else f"variant {wanted!r}"
        raise ValueError(f"{self.source} has no {lacking}, only {names}; choose with variant=")

    def _unreachable(self) -> ValueError:
        name = "name" if self._revision is None else f"name or the revision {self._revision!r}"
        return ValueError(
            f"{self.source} is no folder here, and could not be fetched from the Hugging Face Hub: "
            f"the {name} may be wrong, access may be refused, or the network may be down "
            f"({type(self._error).__name__})"
        )


def _weight_sets(folder: Path, stem: str, names: Collection[str]) -> dict[str | None, list[str]]:
    """Group the complete sets of weights among these files by their variant."""
    config = folder / "config.json"
    # transformers lets a config name its weights, and would unpickle some names.
    if config.exists() and (named := read_config(config).get("transformers_weights")):
        is_index = str(named).endswith(".safetensors.index.json")
        files = _shards(folder / named) if is_index else [_safetensors_name(config, named)]
        return {None: files} if {*files} <= {*names} else {}
    sets: dict[str | None, list[str]] = {}
    for name in sorted(names):
        whole = re.fullmatch(rf"{stem}(?:\.([\w-]+))?\.safetensors", name)
        # diffusers has put the variant before "index" and after it.
        index = re.fullmatch(
            rf"{stem}\.safetensors(?:\.([\w-]+))?\.index(?:\.([\w-]+))?\.json", name
        )
        if whole and not re.search(r"-\d{5}-of-\d{5}", name):
            sets.setdefault(whole[1], []).append(name)
        elif (
            index and (folder / name).exists() and {*(shards := _shards(folder / name))} <= {*names}
        ):
            sets.setdefault(index[1] or index[2], []).extend(shards)
    return sets


def _shards(index: Path) -> list[str]:
    config = read_config(index)
    files = config.get("weight_map")
    if not (files and isinstance(files, dict) and isinstance(config.get("metadata"), dict)):
        raise ValueError(f"{index} is no index of shards: it needs a weight_map and metadata")
    return sorted({_safetensors_name(index, name) for name in files.values()})


def _safetensors_name(named_in: Path, name: object) -> str:
    """The libraries open whatever is named, and unpickle it unless it ends in .safetensors."""
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+\.safetensors", name)):
        raise ValueError(
            f"{named_in} names the weights {name!r}; they must be .safetensors files beside it, "
            "since pickles are never loaded"
        )
    return name
