import re

import numpy as np
import pytest
import scipy.stats
from PIL import Image

from jaxbound.data.rows import Table
from jaxbound.images.pixels import check_same_scale, guess_range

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


def test_the_usual_ranges():
    rows = UNIT, NOISY, 2 * NOISY - 1, BYTES // 200, BYTES * 1.0, BYTES * np.int32(200)
    expected = [(0, 1), (0, 1), (-1, 1), (0, 255), (0, 255), (0, 65535)]
    assert [guess_range(pixels).pixel_range for pixels in rows] == expected
    assert not any(guess_range(pixels).warnings for pixels in rows)


@pytest.mark.parametrize("odd", [2 * UNIT - 1, 255 * UNIT])
def test_a_few_rows_cannot_change_the_range(odd):
    for position in (0, 37, 99):
        rows = UNIT.copy()
        rows[position] = odd[position]
        assert guess_range(rows).pixel_range == (0, 1)


@pytest.mark.parametrize("count", [4, 12, 40, 128])
def test_the_rows_choose_silently_with_no_more_chance_than_is_said(count):
    """Exactly, for laws that mix two ranges: the outcome depends only on how many rows of each."""
    unit, signed = np.array([[0.0, 1.0]]), np.array([[-1.0, 1.0]])
    guesses = [guess_range([signed] * k + [unit] * (count - k)) for k in range(count + 1)]
    silent = np.array([g.pixel_range == (-1, 1) and not g.warnings for g in guesses])
    said = re.search(r"adds up to (\S+) to δ", guesses[-1].notes[0])
    chance = scipy.stats.binom.pmf(np.arange(count + 1), count, 0.5) @ silent
    assert silent[-1] and chance <= float(said[1]) <= max(1e-6, 5 / 2**count)
