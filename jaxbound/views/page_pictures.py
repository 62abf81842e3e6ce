"""Thumbnails and heat maps, as PNG files that sit inside the page."""

import base64
import importlib.util
import io
from collections.abc import Iterable

import numpy as np

from jaxbound.assess.report.result import Report

_WHITE, _HOTTEST = np.array([255, 255, 255]), np.array([122, 32, 0])


def can_draw() -> bool:
    return importlib.util.find_spec("PIL") is not None


def address(image: np.ndarray) -> str:
    """Make a data URL for 8-bit pixels of shape (height, width, 1 or 3)."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def hottest(reports: Iterable[Report]) -> float:
    """Find one scale for all the heat maps of a page."""
    return max(float(report.pixels.max()) for report in reports if report.pixels is not None)


def heat(values: np.ndarray, top: float) -> np.ndarray:
    """Shade from white at 0 to dark at ``top``, so that it reads in grey too."""
    shade = np.clip(values / (top or 1.0), 0, 1)[..., None]
    return np.rint(_WHITE + shade * (_HOTTEST - _WHITE)).astype(np.uint8)


def heat_key() -> np.ndarray:
    return heat(np.linspace(0, 1, 32)[None], 1.0)
