"""An image encoder's identity, read from its files, so that known images need no network."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from jaxbound.pretrained.feature_cache import FeatureCache
from jaxbound.pretrained.image_network import ImageNetwork
from jaxbound.pretrained.model_files import INDEXES, TRANSFORMERS_STEM, ModelFiles
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.devices import leave_room_for_torch
from jaxbound.runtime.torch_settings import TorchDevice

_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_LIBRARIES = ("transformers", "torchvision", "timm", "pillow")  # whose versions decide a vector
_LOADING = threading.Lock()


class CachedNetwork:
    """An encoder's files and its known vectors. The network is loaded when it is first needed.

    Attributes:
        digest: the SHA-256 of its weights' files, one after another.
        facts: its ``size`` and its ``preprocessing``, in words.
    """

    def __init__(
        self,
        name: str,
        revision: str | None,
        size: int | None,
        device: TorchDevice,
        cache: bool | PathLike,
    ) -> None:
        leave_room_for_torch(expected=True)  # a new image would import it, after JAX has started
        try:
            files = ModelFiles(name, revision, [*_CONFIGS, INDEXES], "features")
            weights = files.weights(files.folder, TRANSFORMERS_STEM, None)
        except ValueError as error:
            raise ValueError(f"cannot load the image encoder {name}: {error}") from None
        folder = files.folder.absolute()
        self.name, self.digest = name, _digest_of(weights.files)
        self._load = functools.partial(ImageNetwork, name, folder, weights.variant, size, device)
        self._network: ImageNetwork | None = None
        configs = _digest_of([folder / file for file in _CONFIGS if (folder / file).exists()])
        identity = self.digest, configs, size, str(device), [*map(_version, _LIBRARIES)]
        self.cache = FeatureCache(cache, hashlib.sha256(repr(identity).encode()).hexdigest()[:32])
        self.facts = self.cache.read_facts()
        if not self.facts:  # so whatever is wrong with a new encoder shows at once
            preprocessing, pooling = self.network.preprocessing, self.network.pooling
            self.facts = {
                "size": f" at {preprocessing.size} pixels" if size else "",
                "preprocessing": f"{preprocessing}, {pooling}",
            }
            self.cache.write_facts(self.facts)

    @property
    def network(self) -> ImageNetwork:
        """The loaded network."""
        with _LOADING:
            self._network = self._network or self._load()
            return self._network


def _digest_of(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _version(library: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None
