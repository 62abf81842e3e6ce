"""One image gives one vector, however it is stored."""

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.images.features import embed, features_for
from tests.images.tiny_encoder import IMAGES, close, saved

torch = pytest.importorskip("torch")


@pytest.fixture
def folder(encoder_folder):
    return encoder_folder


def stored_forms(folder, grey):
    """One set of grey images in every pixel type and format, and the range that each needs."""
    deep, twelve = grey.astype(np.uint16) * 257, np.rint(grey / 255 * 4095).astype(np.uint16)
    unit, colour = (grey / 255).astype(np.float32), grey[..., None].repeat(3, axis=3)
    planes, floats = torch.tensor(colour).permute(0, 3, 1, 2) / 255, [*map(Image.fromarray, unit)]
    arrays = [unit, unit.astype(np.float16), deep, deep.astype(">u2"), colour, grey[..., None]]
    yield from ((array, None) for array in (*arrays, planes, floats))
    yield from [(grey / 127.5 - 1, (-1, 1)), (grey * 1.0, (0, 255)), (grey.astype(int), (0, 255))]
    files = [(grey, suffix, None) for suffix in ("png", "bmp", "tif", "pgm")]
    files += [(colour, "ppm", None), (deep, "png", None), (unit, "tif", None)]
    files += [(deep, "pgm", None), (2 * unit - 1, "tif", (-1, 1))]
    files += [(grey.astype(np.int32), "tif", (0, 255))]
    for index, (pixels, suffix, span) in enumerate(files):
        yield saved(folder / f"{index}", pixels, suffix), span
    for rows in (twelve, saved(folder / "12", twelve), saved(folder / "32", twelve * 1.0, "tif")):
        yield rows, (0, 4095)


@pytest.mark.parametrize(
    ("seed", "reports"), [(0, False), pytest.param(1, True, marks=pytest.mark.slow)]
)
def test_every_pixel_type_and_format_gives_the_same_answer(folder, tmp_path, seed, reports):
    generator = np.random.default_rng(seed)
    height, width = generator.integers(9, 20, 2)
    grey = generator.integers(0, 256, (2, 32, height, width), np.uint8)
    grey[0, 5] |= 192  # on −1..1 this image has no negative pixel
    grey[1] = grey[1] // 2 + 128  # nor has any sample
    spans = None, (-1, 1), (0, 255), (0, 4095)
    encoders = {span: jb.image_features(folder, pixel_range=span, cache=False) for span in spans}

    def outcome(data, samples, span):
        encoder = features_for(encoders[span], data)
        tables = [embed("rows", rows, encoder) for rows in (data, samples)]
        assert not any(table.warnings for table in tables)
        if not reports:
            return tables, None
        report = jb.report(data, samples, features=encoders[span])
        return tables, (report.summary, report.findings, report.distance.estimate, report.warnings)

    features, report = outcome(*grey, None)
    sides = (stored_forms(tmp_path / side, rows) for side, rows in zip("ab", grey, strict=True))
    for (data, span), (samples, _) in zip(*sides, strict=True):
        found = outcome(data, samples, span)
        np.testing.assert_array_equal(found[0], features)
        assert found[1] == report


def test_12_bit_files_against_an_array_of_the_same_law(folder, tmp_path):
    twelve = np.random.default_rng(0).integers(0, 4096, (2, 40, 8, 8), np.uint16)
    files, encoder = saved(tmp_path / "a", twelve[0]), jb.image_features(folder, cache=False)
    assert "nearly black" in embed("data", files, encoder).notes[0]
    encoder = jb.image_features(folder, pixel_range=(0, 4095), cache=False)
    found = jb.certify_samples(files, twelve[1], None, 0.05, distance="energy", features=encoder)
    assert found.lower == 0 and not found.differs
    close(encoder(saved(tmp_path / "bytes", IMAGES)), encoder(IMAGES / 255 * 4095))


def test_a_small_range_applies_to_8_bit_files_too(folder, encode, tmp_path):
    levels = IMAGES % 16
    encoder = jb.image_features(folder, pixel_range=(0, 15), cache=False)
    for rows in (levels, levels * 1.0, saved(tmp_path / "a", levels)):
        close(encoder(rows), encode(17 * levels))


def test_what_is_clipped_or_doubtful_is_said_on_every_run(folder, tmp_path):
    encoder = jb.image_features(folder, cache=tmp_path)
    bright = saved(tmp_path / "bright", np.full((2, 20, 24), 1.5, np.float32), "tif")
    binary = saved(tmp_path / "binary", IMAGES % 2)
    for _ in range(2):
        table = embed("samples", bright, encoder)
        close(table, encoder(np.full((2, 20, 24), 255, np.uint8)))
        assert "960 values, in 2 of the 2 images of samples, lie outside 0..1" in table.notes[-1]
        assert "nearly black" in embed("data", binary, encoder).warnings[0]
    with pytest.warns(UserWarning, match="nearly black.*pixel_range="):
        encoder(IMAGES % 2)


def test_floats_off_the_unit_range_and_signed_integers_are_refused(encode, tmp_path):
    one_signed = IMAGES / 255
    one_signed[3] = 2 * one_signed[3] - 1
    files = saved(tmp_path / "a", IMAGES[..., 0].astype(np.float32), "tif")
    for rows in (IMAGES / 127.5 - 1, IMAGES * 1.0, IMAGES / 16, one_signed, files):
        with pytest.raises(ValueError, match=r"floats are read on 0\.\.1.*pixel_range="):
            encode(rows)
    with pytest.raises(ValueError, match="int32 pixels, which have no usual range.*pixel_range="):
        encode(IMAGES.astype(np.int32))


def test_a_model_s_floats_are_in_the_units_of_8_bit_data(encode, tmp_path):
    for data in (IMAGES, saved(tmp_path / "a", IMAGES)):
        close(features_for(encode, data)(IMAGES * 1.0), encode(IMAGES))


def test_pixels_far_off_a_given_range_or_not_finite(folder, encode, tmp_path):
    with pytest.raises(ValueError, match="far outside -1..1"):
        jb.image_features(folder, pixel_range=(-1, 1), cache=False)(IMAGES * 1.0)
    unit = (IMAGES[0, ..., 0] / 255).astype(np.float32)
    with pytest.raises(ValueError, match="001.tif has NaN"):
        encode(saved(tmp_path / "b", [unit, np.nan * unit], "tif"))
