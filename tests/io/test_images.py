import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.data.rows import as_table
from jaxbound.io.data_files import is_images

PIXELS = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)
NAMES = ("a.png", "b.PNG", "sub/c.Bmp")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images/sub").mkdir(parents=True)
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        Image.fromarray(pixels).save(tmp_path / "images" / name)
    for name in ("notes.txt", "._a.png"):
        (tmp_path / "images" / name).write_text("not an image")
    return tmp_path / "images"


def test_a_folder_and_its_zip_give_the_same_rows(folder):
    for path in (folder, shutil.make_archive(folder, "zip", folder)):
        table = jb.read_data(path)
        np.testing.assert_array_equal(table.values, PIXELS)
        assert (table.row_names, table.mode) == (NAMES, "RGB")
        assert "skipped 2 files" in table.notes[0]
        assert jb.image_folder(path).content(2) == (folder / NAMES[2]).read_bytes()
        assert is_images(path)


def test_images_are_read_one_at_a_time_and_never_resized(folder):
    Image.fromarray(PIXELS[0, :2, :, 0]).save(folder / "d.png")
    with pytest.raises(ValueError, match=r"d.png has shape \(2, 5, 1\).*never resized"):
        jb.read_data(folder)
    images = jb.image_folder(folder)
    assert [(image.mode, image.size) for image in images[1:3]] == [("RGB", (5, 4)), ("L", (5, 2))]
    (folder / "d.png").write_bytes((folder / "a.png").read_bytes()[:60])
    np.testing.assert_array_equal(as_table("some", images.take(np.array([3, 0]))), PIXELS[[2, 0]])
    with pytest.raises(ValueError, match="d.png is not a readable image"):
        list(images)


def test_a_palette_image_gives_its_colours(tmp_path):
    Image.fromarray(PIXELS[0]).quantize(256).save(tmp_path / "a.png")
    np.testing.assert_array_equal(jb.read_data(tmp_path).values, PIXELS[:1])


def deep_png(colour_type, channels):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, colour_type, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(b"\0" + b"\xfa\x01" * channels))
    return b"\x89PNG\r\n\x1a\n" + header + pixel + chunk(b"IEND", b"")


def deep_tiff():
    tags = {256: 1, 257: 1, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: 1, 279: 6}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0\x0e\0\0\0" + b"\x01\xfa" * 3 + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rgb.png", deep_png(2, 3)),
        ("grey and alpha.png", deep_png(4, 2)),
        ("rgba.png", deep_png(6, 4)),
        ("rgb.ppm", b"P6 1 1 65535\n" + b"\xfa\x01" * 3),
        ("rgb.tif", deep_tiff()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_colour_is_never_cut_to_8_bits(tmp_path, name, content):
    (tmp_path / "0.png").write_bytes(deep_png(0, 1))
    assert jb.read_data(tmp_path).values.item() == 0xFA01
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} has more than 8 bits"):
        jb.image_folder(tmp_path)[1]


def test_a_deep_pgm_is_16_bit(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 65535\n\xfa\x01\x00\x07")
    expected = np.array([[[[0xFA01], [7]]]], np.uint16)
    np.testing.assert_array_equal(jb.read_data(tmp_path).values, expected, strict=True)


def test_colour_modes_are_not_mixed(tmp_path):
    for mode in ("CMYK", "RGBA"):
        (tmp_path / mode).mkdir()
        Image.new(mode, (2, 2)).save(tmp_path / mode / "a.tif")
    with pytest.raises(ValueError, match="CMYK images.*RGBA images"):
        jb.read_data(tmp_path / "RGBA").matched(jb.read_data(tmp_path / "CMYK"))
    with pytest.raises(ValueError, match=r"\(RGBA\).*\(CMYK\)"):
        jb.read_data(tmp_path)


def test_grey_images_match_an_array_without_channels(tmp_path):
    Image.fromarray(PIXELS[0, ..., 0]).save(tmp_path / "a.png")
    images, array = jb.read_data(tmp_path), as_table("array", PIXELS[:1, ..., 0])
    np.testing.assert_array_equal(images.matched(array), array, strict=True)
    np.testing.assert_array_equal(array.inside(jb.Box(0, 255, (4, 5, 1))), images, strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_a_malformed_exif_tag_does_not_keep_an_image_from_being_turned(tmp_path):
    # Orientation 6, and a resolution that is text where a fraction belongs.
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 4, b"bad\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(jb.read_data(tmp_path).values[0], np.rot90(PIXELS[0], -1))
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png", exif=b"Exif\0\0not a header")
    with pytest.raises(ValueError, match="a.png has malformed EXIF"):
        jb.read_data(tmp_path)
