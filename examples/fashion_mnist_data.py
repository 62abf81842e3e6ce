"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from its four files on disk."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = (
    "T-shirt", "trousers", "pullover", "dress", "coat",
    "sandal", "shirt", "sneaker", "bag", "ankle boot",
)  # fmt: skip
_PARTS = {"train": ("train", 60_000), "test": ("t10k", 10_000)}


def load(
    part: str = "train", folder: str | os.PathLike[str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 images, of shape (n, 28, 28), and the labels of ``"train"`` or ``"test"``."""
    if part not in _PARTS:
        raise ValueError(f"part must be 'train' or 'test', got {part!r}")
    (prefix, count), folder = _PARTS[part], Path(folder or DEBIAN_FOLDER)
    images = _read(folder / f"{prefix}-images-idx3-ubyte.gz", (count, 28, 28))
    return images, _read(folder / f"{prefix}-labels-idx1-ubyte.gz", (count,))


def _read(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        # The header is one word for the type, and one for each size.
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise ValueError(
            f"cannot read Fashion-MNIST's {path} ({error}); run `apt install "
            "dataset-fashion-mnist`, or name a folder that holds the four .gz files from "
            "https://github.com/zalandoresearch/fashion-mnist"
        ) from None
