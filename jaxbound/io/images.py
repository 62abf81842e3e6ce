"""A folder of images as one array of shape (n, height, width, channels), never resized."""

import os
from pathlib import Path

import numpy as np

from jaxbound.data.rows import Table
from jaxbound.runtime.checks import optional_module
from jaxbound.runtime.limits import check_size

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SKIPPED_SHOWN = 5


def files_under(folder: Path) -> list[Path]:
    """Every file below a folder, in a fixed order. Linked folders count, each once."""
    files, seen = [], set()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders.sort()
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        files += [Path(parent, name) for name in names]
    return sorted(files)


def read_images(folder: Path) -> Table:
    paths, skipped = [], []
    for path in files_under(folder):
        name = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() in _SUFFIXES and not hidden:
            paths.append(path)
        else:
            skipped.append(str(name))
    if not paths:
        raise ValueError(f"the folder holds no images ({', '.join(sorted(_SUFFIXES))})")
    first = _pixels(paths[0], len(paths))
    values = np.empty((len(paths), *first.shape), first.dtype)
    for index, path in enumerate(paths):
        pixels = _pixels(path, len(paths))
        if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
            raise ValueError(
                f"{path} has shape {pixels.shape} ({pixels.dtype}), but {paths[0]} has "
                f"{first.shape} ({first.dtype}); images are never resized or converted, so give "
                "them one size and colour mode first"
            )
        values[index] = pixels
    shown = ", ".join(skipped[:_SKIPPED_SHOWN]) + (", ..." if skipped[_SKIPPED_SHOWN:] else "")
    note = f"skipped {len(skipped)} files that are hidden or not images: {shown}"
    return Table(values, None, (note,) if skipped else ())


def _pixels(path: Path, count: int) -> np.ndarray:
    pil, operations = (optional_module(name, "images") for name in ("PIL.Image", "PIL.ImageOps"))
    try:
        with pil.open(path, formats=_FORMATS) as image:
            check_size("the images", (count, image.height, image.width, len(image.getbands())))
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise ValueError(f"{path} has {image.n_frames} frames; save each as a file")
            upright = operations.exif_transpose(image)
            if upright.mode in ("P", "PA", "1"):  # stored values that are not intensities
                colours = "RGBA" if upright.has_transparency_data else "RGB"
                upright = upright.convert("L" if upright.mode == "1" else colours)
            return np.atleast_3d(np.asarray(upright))
    except (OSError, SyntaxError, pil.DecompressionBombError) as error:
        raise ValueError(f"{path} is not a readable image ({error})") from None
