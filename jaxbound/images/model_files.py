"""A model's files, in a folder or on the Hugging Face Hub. Only those that are used are fetched.

The libraries are always given a local folder, so they never ask the hub to convert weights.
"""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxbound.diffusion.diffusers_schedule import read_config
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.files import PathLike

DIFFUSERS_STEM, TRANSFORMERS_STEM = "diffusion_pytorch_model", "model"
INDEXES = "*model*safetensors*index*.json"
_NO_PICKLES = "they must be safetensors beside it, named as usual: pickles are never loaded"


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

    def weights(
        self, folder: Path, stem: str, variant: str | None, exact: bool = True
    ) -> tuple[str | None, list[Path]]:
        """Fetch one set of a network's safetensors into ``folder``. Return its variant and files.

        Without ``variant`` that is the default set, or else the only one. So it is too if the
        variant is lacking and ``exact`` is false.
        """
        prefix = "" if folder == self.folder else f"{folder.name}/"
        sets = _weight_sets(folder, stem, [path.name for path in folder.iterdir()])
        if variant not in sets and (listed := self._listing(prefix)):
            sets = _weight_sets(folder, stem, listed)
        if not sets and self._error:
            raise self._unreachable()
        if not sets:
            raise ValueError(
                f"{self.source} has no {prefix}{stem}.safetensors, or lacks some of its shards, "
                "and pickles are never loaded; load it yourself if you trust it, and save it again "
                "with save_pretrained"
            )
        variant = variant if exact or variant in sets else None
        if variant is None and len(sets) == 1:
            (variant,) = sets
        if variant not in sets:
            names = ", ".join(sorted(repr(name) if name else "the default" for name in sets))
            lacking = "default weights" if variant is None else f"variant {variant!r}"
            raise ValueError(f"{self.source} has no {lacking}, only {names}; choose with variant=")
        files = [folder / name for name in sets[variant]]
        if not all(file.exists() for file in files):
            self.fetch([prefix + file.name for file in files], quietly=False)
        if not all(file.exists() for file in files):
            raise self._unreachable()
        return variant, files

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
        raise ValueError(f"{config} names the weights {named!r}; {_NO_PICKLES}")
    sets: dict[str | None, list[str]] = {}
    for name in sorted(names):
        whole = re.fullmatch(rf"{stem}(?:\.([\w-]+))?\.safetensors", name)
        # diffusers has put the variant before "index" and after it.
        index = re.fullmatch(rf"{stem}\.safetensors\.(?:(.+)\.)?index(?:\.(.+))?\.json", name)
        shards = _shards(folder / name) if index and (folder / name).exists() else []
        if whole and not re.search(r"-\d{5}-of-\d{5}", name):
            sets.setdefault(whole[1], []).append(name)
        elif index and shards and {*shards} <= {*names}:
            sets.setdefault(index[1] or index[2], []).extend(shards)
    return sets


def _shards(index: Path) -> list[str]:
    config = read_config(index)
    files = config.get("weight_map")
    if not (files and isinstance(files, dict) and isinstance(config.get("metadata"), dict)):
        raise ValueError(f"{index} is no index of shards: it needs a weight_map and metadata")
    for name in files.values():  # the libraries open whatever is named, and may unpickle it
        if not re.fullmatch(r"[\w.-]+\.safetensors", str(name)):
            raise ValueError(f"{index} names the weights {name!r}; {_NO_PICKLES}")
    return sorted({*files.values()})
