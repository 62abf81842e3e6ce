"""A folder of JPEG files through an image encoder, beside the bare network on ready tensors.

For another count or size: python -m benchmarks.encoders --count 200 --size 56
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import jaxbound as jb
from benchmarks.timing import Effort, Report, installed, race
from jaxbound.diffusion.torch_network import best_device, running

ENCODER, BATCH = "facebook/dinov2-small", 64
BARE, COLD, WARM = "the bare network", "jaxbound, cold cache", "jaxbound, warm cache"


def _write_photographs(folder: Path, count: int) -> None:
    """Smooth shapes under a fine grain, at the size and quality that are usual in ImageNet."""
    from PIL import Image

    generator = np.random.default_rng(0)
    grain = generator.integers(0, 32, (375, 500, 3), np.uint8)
    folder.mkdir()
    for index in range(count):
        coarse = Image.fromarray(generator.integers(0, 224, (12, 16, 3), np.uint8))
        pixels = np.asarray(coarse.resize((500, 375), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels).save(folder / f"{index:06}.jpg", quality=90)


def _bare_network(files: Path, size: int) -> Callable[[], np.ndarray]:
    import torch
    import transformers

    device, images = best_device(), jb.image_folder(files)
    model = transformers.AutoModel.from_pretrained(ENCODER).to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(
        ENCODER, size={"shortest_edge": round(size * 256 / 224)}, crop_size=size
    )
    batches = [
        processor([*images[start : start + BATCH]], return_tensors="pt").pixel_values.to(device)
        for start in range(0, len(images), BATCH)
    ]

    def run() -> np.ndarray:
        with running(model, device), torch.inference_mode():
            vectors = torch.cat([model(batch).pooler_output for batch in batches])
            return torch.nn.functional.normalize(vectors).cpu().numpy()

    return run


def encoders(effort: Effort, count: int = 2000, size: int = 224) -> Iterator[Report]:
    """Our times include finding and hashing the weights, and for a cold cache loading them."""
    if not (installed("torch") and installed("transformers") and installed("PIL")):
        return
    count = max(count // effort.shrink**2, 2) if effort.shrink > 1 else count
    with tempfile.TemporaryDirectory() as scratch:
        files, cache = Path(scratch, "files"), Path(scratch, "cache")
        try:
            jb.image_features(ENCODER, size, cache=False)
        except ValueError as error:
            print(f"  skipped: {error}", file=sys.stderr)
            return

        def warm() -> np.ndarray:
            encoder = jb.image_features(ENCODER, size, batch_size=BATCH, cache=cache)
            return encoder(jb.image_folder(files))

        def cold() -> np.ndarray:
            shutil.rmtree(cache, ignore_errors=True)
            return warm()

        _write_photographs(files, count)
        timings = race({BARE: _bare_network(files, size), COLD: cold, WARM: warm}, effort.repeats)
    rows = {
        name: {"median s": timing.seconds, "images a second": count / timing.seconds}
        for name, timing in timings.items()
    }
    ratios = {
        "cold, as a share of the bare network's rate": timings[BARE].seconds
        / timings[COLD].seconds,
        "warm against cold": timings[COLD].seconds / timings[WARM].seconds,
    }
    agree = all(np.allclose(t.answer, timings[BARE].answer, atol=1e-4) for t in timings.values())
    yield Report(f"{count:,} JPEG files through {ENCODER} at {size} pixels", rows, ratios, agree)


if __name__ == "__main__":
    from benchmarks.__main__ import markdown

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--size", type=int, default=224, help="a multiple of 14")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    for report in encoders(Effort(arguments.repeats, 1), arguments.count, arguments.size):
        print(markdown(report))
