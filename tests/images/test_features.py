import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.certificates.embedding import Embedding
from jaxbound.data.rows import Table
from jaxbound.images.features import embed, features_for

ROWS = np.arange(1200.0).reshape(600, 2)


def lengths(texts):
    assert type(texts) is list
    return [[len(text)] for text in texts]


def test_batches_come_in_order_with_progress_and_keep_what_the_reader_said():
    steps, names = [], [f"{i}.png" for i in range(600)]
    table = Table(ROWS, notes=("a note",), warnings=("a doubt",), row_names=names)
    found = embed("data", table, lambda batch: 2 * batch, lambda *step: steps.append(step))
    np.testing.assert_array_equal(found, 2 * ROWS)
    assert steps == [("Features of data", done, 600) for done in (0, 256, 512, 600)]
    assert (found.notes, found.warnings, found.row_names) == (("a note",), ("a doubt",), names)


@pytest.mark.parametrize("kind", [list, tuple, np.array, lambda t: pd.Series(t, index=[7, 3, 5])])
def test_texts(kind):
    assert embed("data", kind(["007", "", "1.5e3"]), lengths).values.tolist() == [[3], [0], [5]]


def test_ragged_rows_and_a_reused_buffer():
    buffer = np.zeros((256, 1))

    def reusing(batch):
        buffer[: len(batch)] = lengths(batch)
        return buffer[: len(batch)]

    rows = [[0] * size for size in range(300)]
    assert embed("data", rows, reusing).values[:, 0].tolist() == list(range(300))


def test_vectors_stay_on_their_device():
    assert isinstance(embed("samples", ROWS[:5], jnp.asarray).values, jax.Array)


def test_samples_reach_the_function_in_the_data_s_order_of_columns():
    data = pd.DataFrame(ROWS, columns=["a", "b"])
    features = features_for(lambda batch: batch[:, :1], data)
    np.testing.assert_array_equal(embed("samples", data[["b", "a"]], features), ROWS[:, :1])


def test_what_a_function_declares():
    def inception_like(batch):
        return batch

    table = Table(ROWS)
    assert features_for(inception_like, ROWS).name == "inception_like"
    assert Embedding(ROWS, inception_like, None).domain(table) is None
    inception_like.inception = inception_like.unit_length = True
    assert features_for(inception_like, ROWS).inception
    assert Embedding(ROWS, inception_like, None).domain(table) == jb.Ball([0, 0], 1)


@pytest.mark.parametrize(
    ("features", "message", "batches"),
    [
        (lambda b: np.where(b == 14, np.nan, b), "NaN .* for row 7 of data", 1),
        (lambda b: np.where(b == 600, np.inf, b), "NaN .* for row 300 of data", 2),
        (lambda b: b[1:], r"shape \(255, 2\) for a batch of 256 rows", 1),
        (lambda b: b.sum(), r"shape \(\) for a batch", 1),
        (lambda b: b[:, : 1 + (b[0, 0] > 510)], r"shape \(1,\) and then \(2,\)", 2),
        (lambda b: {"vectors": b}, "what features returned must be a regular array", 1),
    ],
)
def test_bad_vectors_stop_the_work_at_once(features, message, batches):
    calls = []
    with pytest.raises(ValueError, match=message):
        embed("data", ROWS, lambda batch: calls.append(len(batch)) or features(batch))
    assert calls.count(256) == batches


@pytest.mark.parametrize(
    ("rows", "features", "message"),
    [
        (ROWS, "facebook/dinov2-small", r"pass jb.image_features\(name\)"),
        ("a/folder", lengths, r"pass jb.image_folder\(path\)"),
        (iter("abc"), lengths, "must be a sequence of rows"),
        ([], lengths, "data is empty"),
        (ROWS * np.nan, lengths, "NaN"),
    ],
)
def test_bad_arguments(rows, features, message):
    with pytest.raises(ValueError, match=message):
        embed("data", rows, features)


def test_a_truncated_file_is_named_before_any_is_embedded(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 20), np.uint8)
    for name in "abc":
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "c.png").write_bytes((tmp_path / "c.png").read_bytes()[:200])

    def never(batch):
        pytest.fail("a batch was embedded")

    never.batch_size = 1
    with pytest.raises(ValueError, match="c.png is not a readable image"):
        embed("data", jb.image_folder(tmp_path), never)


@pytest.mark.parametrize(
    "features",
    [
        lambda batch: batch - batch.mean(axis=0),
        lambda batch: batch / batch.max(),
        lambda batch: np.sin(batch) / len(batch),
        lambda batch: (batch - batch.mean(axis=0)) / batch.std(axis=0),
        lambda batch, noise=np.random.default_rng(0): batch * noise.uniform(size=batch.shape),  # noqa: B008
    ],
)
def test_a_function_that_is_random_or_mixes_its_batch_is_refused(features):
    with pytest.raises(ValueError, match="random, or depend on the rest of its batch"):
        embed("data", ROWS + 100, features)
