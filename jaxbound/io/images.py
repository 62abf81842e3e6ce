"""A folder or zip of images, read one at a time. No image is resized or changes its depth."""

import dataclasses
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbound.data.rows import Table
from jaxbound.runtime.checks import check_size, optional_module
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.text import listing

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_MAX_IMAGE_BYTES = 2**31


def files_under(folder: Path) -> list[str]:
    """List the files below a folder by their paths within it. Linked folders count, each once."""
    files, seen = [], set()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(folders) if new else []
        files += [Path(parent, name) for name in names if new]
    return [file.relative_to(folder).as_posix() for file in sorted(files)]


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in PurePosixPath(name).parts)


def is_image_name(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES and not is_hidden(name)


def skipped_note(skipped: Sequence[str], kind: str) -> tuple[str, ...]:
    note = f"skipped {len(skipped)} files that are hidden or not {kind}"
    return (f"{note}: {listing(skipped, 5)}",) if skipped else ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ImageFolder(Sequence["Image"]):
    """Upright PIL images, of any sizes and modes. Each is decoded when it is asked for."""

    name: str
    row_names: tuple[str, ...]  # paths within the folder
    notes: tuple[str, ...]
    _read: Callable[[str], bytes]

    def __len__(self) -> int:
        return len(self.row_names)

    def __repr__(self) -> str:
        return f"ImageFolder({self.name!r}, {len(self):,} images)"

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return dataclasses.replace(self, row_names=self.row_names[index])
        return self.decoded(index, self.content(index))

    def take(self, index: Iterable[int]) -> "ImageFolder":
        """Return the images at these positions, still unread."""
        return dataclasses.replace(self, row_names=tuple(self.row_names[i] for i in index))

    def path(self, index: int) -> str:
        """Return an image's path, for messages."""
        return os.path.join(self.name, self.row_names[index])

    def content(self, index: int) -> bytes:
        """Read an image's file without decoding it."""
        try:
            return self._read(self.row_names[index])
        except (OSError, *ZIP_ERRORS) as error:
            raise ValueError(f"{self.path(index)} is not a readable image ({error})") from None

    def decoded(self, index: int, content: bytes) -> "Image":
        """Decode what :meth:`content` has read."""
        name, pil = self.path(index), optional_module("PIL.Image", "images")
        try:
            image = pil.open(io.BytesIO(content), formats=_FORMATS)
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            cut = _loses_depth(image)
            image.load()
        except Exception as error:  # Pillow's decoders raise many kinds
            unknown = isinstance(error, pil.UnidentifiedImageError)
            cause = "truncated, or of another kind" if unknown else error
            raise ValueError(f"{name} is not a readable image ({cause})") from None
        if frames > 1:
            raise ValueError(f"{name} has {frames} frames; save each as a file")
        if cut:
            raise ValueError(
                f"{name} has more than 8 bits in each of several channels, and Pillow would cut "
                "them to 8; save the pixels as an .npy array of shape (n, height, width, channels)"
            )
        if image.format == "PPM" and image.mode == "I":  # 16 bits, which Pillow holds in 32
            return image.convert("I;16")
        image = _upright(name, image)
        if image.mode in ("P", "PA", "1"):  # stored values that are not intensities
            colours = "RGBA" if image.has_transparency_data else "RGB"
            return image.convert("L" if image.mode == "1" else colours)
        return image

    def table(self, name: str) -> Table:
        """Return all the pixels as (n, height, width, channels), if the images are of one kind."""
        first = self[0]
        pixels = np.atleast_3d(np.asarray(first))
        check_size("the images", (len(self), *pixels.shape))
        values = np.empty((len(self), *pixels.shape), pixels.dtype)
        for index in range(len(self)):
            own = np.atleast_3d(np.asarray(image := self[index]))
            if (image.size, _mode(image)) != (first.size, _mode(first)):
                raise ValueError(
                    f"{self.path(index)} has shape {own.shape} ({image.mode}), but "
                    f"{self.path(0)} has {pixels.shape} ({first.mode}); images are never resized "
                    "or converted, so give them one size and colour mode first, or use features="
                )
            values[index] = own
        return Table(values, None, self.notes, (), name, self.row_names, _mode(first))


def image_folder(path: PathLike) -> ImageFolder:
    """List the images below a folder, or in a zip file, without reading them.

    Args:
        path: the folder or zip file. Its images may differ in size and mode.

    Returns:
        A sequence of Pillow images in order of name, each decoded when it is asked for.
        ``row_names`` holds their paths, and ``notes`` the files that were passed over.

    Raises:
        ValueError: if the path is missing, is a damaged zip file, or holds no images.
    """
    if os.path.isdir(path):
        folder = Path(path).absolute()
        return _listed(str(path), files_under(folder), lambda name: (folder / name).read_bytes())
    if not os.path.exists(path):
        raise ValueError(f"{path}: no such file or folder")
    try:
        return zipped_images(str(path), zipfile.ZipFile(path))
    except ZIP_ERRORS as error:
        raise ValueError(f"{path}: it is truncated, or is not a zip of images ({error})") from None


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """List a zip's files, in the order that they would have in a folder."""
    names = [item.filename for item in archive.infolist() if not item.is_dir()]
    if len(set(names)) < len(names):
        raise zipfile.BadZipFile("two of its files have one name")
    return sorted(names, key=PurePosixPath)


def zipped_images(name: str, archive: zipfile.ZipFile) -> ImageFolder:
    def read(member: str) -> bytes:
        if archive.getinfo(member).file_size > _MAX_IMAGE_BYTES:
            raise OSError(f"it unpacks to more than the limit of {_MAX_IMAGE_BYTES:,} bytes")
        return archive.read(member)

    return _listed(name, zip_members(archive), read)


def _listed(name: str, files: Sequence[str], read: Callable[[str], bytes]) -> ImageFolder:
    images = tuple(filter(is_image_name, files))
    if not images:
        raise ValueError(f"{name}: it holds no images ({', '.join(IMAGE_SUFFIXES)})")
    skipped = [file for file in files if not is_image_name(file)]
    return ImageFolder(name, images, skipped_note(skipped, "images"), read)


def _mode(image: "Image") -> str:
    """Return an image's mode, whatever the order of a pixel's bytes."""
    return "I;16" if image.mode.startswith("I;16") else image.mode


def _loses_depth(image: "ImageFile") -> bool:
    if len(image.getbands()) == 1:
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(_BITS_PER_SAMPLE, 8)) > 8)
    layout = image.tile[0].args if image.tile else None
    if image.format == "PPM":  # the decoder is told the largest value, unless that is 255
        return isinstance(layout, tuple) and layout[-1] > 255
    return image.format == "PNG" and ";16" in str(layout)


def _upright(name: str, image: "Image") -> "Image":
    """Turn an image as its EXIF orientation says. Its other tags may be malformed."""
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, TypeError, OSError, struct.error) as error:
        raise ValueError(
            f"{name} has malformed EXIF data, so which way is up is unknown ({error}); remove them"
        ) from None
    if orientation not in range(2, 9):
        return image
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    bare.getexif()[_ORIENTATION] = orientation
    return optional_module("PIL.ImageOps", "images").exif_transpose(bare)
