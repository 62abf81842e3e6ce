"""A user's PyTorch module as a feature map: what it is handed, and what is taken from it."""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbound.data.pixel_scale import UNIT, PixelRange, checked_range, range_text
from jaxbound.data.pixels import PixelReader, PixelStats
from jaxbound.data.rows import AnyData
from jaxbound.data.thumbnails import channels_last, holds_images, row_at, stored_pixels
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.torch_settings import exact_inference

if TYPE_CHECKING:
    import torch

AS_GIVEN = "rows are passed as given, with no preprocessing by jaxbound"


class InputFormat(NamedTuple):
    """What a module takes. Without ``channels``, that is the rows' own values and axes."""

    channels: int | None = None
    floats: bool = False
    pixel_range: PixelRange = UNIT

    def __str__(self) -> str:
        if self.channels is None:
            return "rows are passed as given, in floating point" if self.floats else AS_GIVEN
        values = f"floats on {range_text(self.pixel_range)}" if self.floats else "uint8 on 0..255"
        return f"images are passed at their own size, as (n, {self.channels}, H, W) {values}"


class ModuleCall:
    """Calls a module on batches of rows, in the first format that it accepts for the data."""

    def __init__(self, module: "torch.nn.Module", data: AnyData) -> None:
        import torch

        self._module, self.pixels = module, PixelReader(data, None)
        tensors = itertools.chain(module.parameters(), module.buffers())
        weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))
        self._device, self._dtype = weight.device, weight.dtype
        rows = [row_at(data, position) for position in range(min(2, len(data)))]
        self._channels_first = holds_images(data) and _has_channels_first(rows[0])
        self.format = self._accepted_format(rows)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 of the names, shapes and values in the module's ``state_dict``."""
        import torch

        digest = hashlib.sha256()
        for name, value in sorted(self._module.state_dict().items()):
            if torch.is_tensor(value):
                plain = value.dequantize() if value.is_quantized else value.to_dense()
                digest.update(f"{name} {tuple(plain.shape)}".encode())
                digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def __call__(self, rows: AnyData) -> tuple[np.ndarray, Sequence[PixelStats]]:
        """Return the rows' vectors, and what was seen of their pixels if those were converted."""
        return self._vectors(np.asarray(rows) if hasattr(rows, "shape") else rows, self.format)

    def _accepted_format(self, rows: Sequence[AnyData]) -> InputFormat:
        formats, errors = [*self._formats(rows)], []
        for candidate in formats:
            try:
                self._vectors(rows, candidate)
                return candidate
            except Exception as error:  # the user's own code, which may refuse in any way
                errors.append(error)
        tried = zip(formats, errors, strict=True)
        raise ValueError(
            f"{type(self._module).__name__} cannot embed the data:"
            + "".join(f"\n  where {form}: {type(e).__name__}: {e!s:.200}" for form, e in tried)
        ) from errors[0]

    def _formats(self, rows: Sequence[AnyData]) -> Iterator[InputFormat]:
        if not holds_images(rows):
            yield from (InputFormat(), InputFormat(floats=True))
            return
        pixels = stored_pixels(rows[0])
        channels = (3, 1) if pixels.shape[2] == 1 else (3,)
        if (declared := getattr(self._module, "pixel_range", None)) is not None:
            yield from (InputFormat(count, True, checked_range(declared)) for count in channels)
            return
        yield InputFormat()
        floats = pixels.dtype.kind == "f"
        yield from itertools.starmap(InputFormat, itertools.product(channels, (floats, not floats)))

    def _vectors(self, rows: AnyData, form: InputFormat) -> tuple[np.ndarray, list[PixelStats]]:
        stats = list[PixelStats]()
        if form.channels is not None:
            converted = [self._converted(row, form) for row in rows]
            arrays, stats = [array for array, _ in converted], [seen for _, seen in converted]
        else:
            arrays = [self._like_the_data(real_array("a module's rows", row)) for row in rows]
        runs = itertools.groupby(arrays, lambda array: array.shape)
        return np.concatenate([self._run(np.stack([*run]), form) for _, run in runs]), stats

    def _like_the_data(self, row: np.ndarray) -> np.ndarray:
        return np.moveaxis(channels_last(row), -1, 0) if self._channels_first else row

    def _converted(self, image: AnyData, form: InputFormat) -> tuple[np.ndarray, PixelStats]:
        pixels, stats = (self.pixels.shades if form.floats else self.pixels.rounded)(image)
        if form.floats:
            low, high = form.pixel_range
            pixels = (low + (high - low) * pixels).astype(np.float32)
        planes = np.moveaxis(pixels, -1, 0)
        return (planes if form.channels == 1 else planes.repeat(3 // len(planes), axis=0)), stats

    def _run(self, batch: np.ndarray, form: InputFormat) -> np.ndarray:
        import torch

        inputs = torch.from_numpy(np.ascontiguousarray(batch, batch.dtype.newbyteorder("=")))
        dtype = self._dtype if form.floats or inputs.is_floating_point() else inputs.dtype
        with exact_inference(self._module, self._device):
            output = self._module(inputs.to(self._device, dtype))
        vectors = real_array("what features returned", _main_output(output))
        if len(batch) == 1 and vectors.shape[:1] != (1,):  # the module squeezed its output
            return vectors[None]
        if vectors.shape[:1] != batch.shape[:1]:
            raise ValueError(
                f"features returned shape {vectors.shape} for a batch of {len(batch)} rows; it "
                "must return one vector a row"
            )
        return vectors


def _has_channels_first(row: AnyData) -> bool:
    shape = tuple(getattr(row, "shape", ()))
    return len(shape) == 3 and channels_last(np.empty(shape, bool)).shape != shape


def _main_output(output: AnyData) -> "torch.Tensor":
    """Of several outputs, take the pooled one or else the first, as one vector a row."""
    if isinstance(output, Mapping):
        return output.get("pooler_output", next(iter(output.values()))).flatten(1)
    return output[0].flatten(1) if isinstance(output, tuple | list) else output
