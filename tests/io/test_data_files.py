import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy
from PIL import Image

import jaxbound as jb
from jaxbound.runtime.atomic import atomic_path
from tests.models import uniform

ROWS = uniform(0, 6)
PIXELS = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_numpy_files():
    np.save("plain.npy", np.asfortranarray(ROWS).astype(">f8"))
    np.save("named.npy", np.rec.fromarrays(ROWS.T, names="a,b"))
    np.savez_compressed("one.npz", rows=ROWS)
    np.savez("two.npz", rows=ROWS, labels=np.arange(6))
    for name in ("plain.npy", "named.npy", "one.npz", "two.npz"):
        np.testing.assert_array_equal(jb.read_data(name, array="rows"), ROWS)
    assert jb.read_data("named.npy").columns == ("a", "b")
    with pytest.raises(ValueError, match="rows.*labels.*--array"):
        jb.read_data("two.npz")


def test_pickles_are_never_loaded(tmp_path):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", np.array([{}]))
    pd.DataFrame(ROWS).to_pickle("table.pkl")
    pd.DataFrame(ROWS).to_pickle("renamed.npy")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="pickled|data must be|not a NumPy array"):
            jb.read_data(path)


def test_a_header_that_promises_terabytes_is_refused_unread():
    with open("huge.npy", "wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
        )
    with pytest.raises(ValueError, match="header promises"):
        jb.read_data("huge.npy")


@pytest.mark.parametrize("kept", [0, 0.5, 0.97])
def test_truncated_files(tmp_path, kept):
    np.save("a.npy", ROWS)
    np.savez("a.npz", ROWS)
    pd.DataFrame(ROWS).to_parquet("a.parquet")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(ValueError, match="truncated"):
            jb.read_data(path)


def test_parquet_from_pandas():
    frame = pd.DataFrame(ROWS, columns=["a", "b"], index=[9, 4, 7, 1, 2, 3])
    frame.to_parquet("indexed.parquet")
    np.testing.assert_array_equal(jb.read_data("indexed.parquet"), ROWS)
    frame.assign(city="Oslo", gaps=[1, None] * 3).to_parquet("mixed.parquet")
    with pytest.raises(ValueError, match="'city'.*--columns"):
        jb.read_data("mixed.parquet")
    with pytest.raises(ValueError, match="3 of 6 rows are NaN"):
        jb.read_data("mixed.parquet", columns=["gaps"])
    np.testing.assert_array_equal(jb.read_data("mixed.parquet", columns=["B", "a"]), ROWS[:, ::-1])


def test_an_image_folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, pixels in zip(("a.png", "b.PNG", "sub/c.Bmp"), PIXELS, strict=True):
        Image.fromarray(pixels).save(name)
    for name in ("notes.txt", "._a.png"):
        (tmp_path / name).write_text("not an image")
    table = jb.read_data(tmp_path)
    np.testing.assert_array_equal(table.values, PIXELS)
    assert "skipped 2 files" in table.notes[0]
    Image.fromarray(PIXELS[0, :2]).save("d.png")
    with pytest.raises(ValueError, match=r"d.png has shape \(2, 5, 3\).*never resized"):
        jb.read_data(tmp_path)
    (tmp_path / "d.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(ValueError, match="d.png is not a readable image"):
        jb.read_data(tmp_path)


def test_a_palette_image_gives_its_colours(tmp_path):
    image = Image.fromarray(PIXELS[0]).quantize(256)
    image.save("a.png")
    np.testing.assert_array_equal(jb.read_data(tmp_path).values, PIXELS[:1])


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path("out.csv") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
