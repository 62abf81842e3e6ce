import numpy as np
import pytest
from PIL import Image

from jaxbound.data.rows import Table
from jaxbound.images.pixels import check_same_scale

BYTES = np.random.default_rng(0).integers(0, 256, (100, 8, 8), np.uint8)
UNIT, FLAT = BYTES / 255, BYTES.reshape(100, 64)
NOISY = UNIT + np.random.default_rng(1).normal(0, 0.1, UNIT.shape)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (UNIT, BYTES),
        (Table(2 * UNIT - 1), Table(BYTES * 1.0)),
        (NOISY, [Image.fromarray(image) for image in BYTES]),
        (FLAT / 255, FLAT),
    ],
)
def test_two_scales_are_refused_either_way_round(small, large):
    for data, samples in ((small, large), (large, small)):
        with pytest.raises(ValueError, match=r"0\.\.1 .* 0\.\.255; put both on one scale"):
            check_same_scale(data, samples)


@pytest.mark.parametrize(
    ("data", "samples"),
    [
        (UNIT, NOISY),
        (BYTES, BYTES // 8),
        (BYTES, 0 * BYTES),
        (FLAT / 255, FLAT / 255 + 100),
        (FLAT[:, :3] / 255, FLAT[:, :3]),
        (["a text"], ["another"]),
    ],
)
def test_poor_samples_and_other_rows_pass(data, samples):
    assert check_same_scale(data, samples) is None
