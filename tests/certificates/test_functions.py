"""A function (key, n) goes wherever samples go."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.certificates.source import as_source
from tests.certificates.known import host_noise, uniform_function
from tests.models import SQUARE, uniform
from tests.shops import DATA as ORDERS
from tests.shops import TRAINING, orders

DATA = uniform(0, 300)


def certified(samples, **options):
    return jb.certify_samples(DATA, samples, SQUARE, 0.05, **options)


def as_tensor(rows):
    return pytest.importorskip("torch").tensor(rows, requires_grad=True)


def as_polars(rows):
    return pytest.importorskip("polars").DataFrame(rows)


@pytest.mark.parametrize("form", [np.asarray, jax.device_put, pd.DataFrame, as_polars, as_tensor])
def test_a_function_gives_the_result_of_its_rows(form):
    calls = []
    generate = uniform_function(0.5, calls)
    result = certified(lambda key, n: form(generate(key, n)))
    rows = certified(np.concatenate(calls))
    assert result.num_samples == 300
    assert (result.lower, result.upper) == pytest.approx((rows.lower, rows.upper), rel=1e-5)


def test_a_clearly_bad_function_is_decided_from_few_samples():
    calls, steps = [], []
    result = certified(
        uniform_function(0.1, calls),
        num_samples=50_000,
        max_distance=0.2,
        progress=lambda *step: steps.append(step),
    )
    assert (result.decision, sum(map(len, calls))) == ("fail", 782)
    assert ("Sampling", 782, 782) in steps


def test_each_update_of_a_monitor_draws_anew_and_each_model_of_a_comparison_alike():
    calls = []
    watch = jb.Monitor(DATA, SQUARE)
    for step in range(2):
        watch.update(uniform_function(1, calls), step)
    assert len(np.unique(np.concatenate(calls), axis=0)) == 600
    wide, narrow = [], []
    jb.compare(DATA, [uniform_function(1, wide), uniform_function(0.5, narrow), DATA / 2], SQUARE)
    np.testing.assert_allclose(np.concatenate(wide) / 2, np.concatenate(narrow))


def test_a_function_is_drawn_at_the_conditions():
    labels = DATA[:, 0] > 0

    def follows(key, n, condition):
        rows = uniform_function(1)(key, n)
        rows[:, 0] = np.where(condition, 1, -1) * abs(rows[:, 0])
        return rows

    models = {"follows": follows, "opposes": lambda key, n, c: follows(key, n, ~c)}
    result = jb.compare(DATA, models, SQUARE, condition=labels)
    assert result["follows"].estimate < 0.5 < result["opposes"].estimate
    ignoring = certified(
        lambda key, n, width=0.0: uniform_function(width)(key, n), condition=labels
    )
    assert ignoring.estimate == certified(uniform_function(0), condition=labels).estimate
    with pytest.raises(ValueError, match="follows takes a condition"):
        certified(follows)


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (lambda key, n: uniform(0, n), "ignores its key"),
        (lambda key, n: pd.DataFrame(uniform(0, n)), "ignores its key"),
        (lambda key, n: uniform(0, n + 1), "asked for 32 rows and returned 33"),
        (lambda key, n: np.zeros((n, 3)), r"each row has shape \(3,\)"),
        (lambda key, n: None, "returned NoneType"),
        (lambda key, n: np.full((n, 2), np.nan), "NaN"),
        (lambda n: uniform(0, n), r"must take \(key, n\)"),
    ],
)
def test_a_faulty_function_is_named(generate, message):
    with pytest.raises(ValueError, match=message):
        certified(generate, num_samples=10**6)


def test_a_collapsed_or_nearly_constant_function_is_no_fault():
    assert certified(lambda key, n: np.zeros((n, 2))).lower > 0.5
    rare = certified(lambda key, n: host_noise(key).random((n, 2)) < 0.01, block_size=8)
    assert rare.lower > 0.5


def failing_after(count, generate):
    drawn = []

    def flaky(key, n):
        drawn.append(n)
        return generate(key, n if len(drawn) <= count else n - 1)

    return flaky, drawn


def test_nothing_drawn_is_lost(tmp_path):
    calls, options = [], {"block_size": 50, "resume": tmp_path}
    with pytest.raises(ValueError, match="returned 49") as caught:
        certified(failing_after(4, uniform_function(1, calls))[0], **options)
    np.testing.assert_array_equal(np.concatenate(caught.value.batches), np.concatenate(calls[:4]))
    mended, drawn = failing_after(99, uniform_function(1))
    whole = certified(uniform_function(1), block_size=50)
    assert certified(mended, **options).to_dict() == whole.to_dict()
    assert drawn == [32, 50, 50, 36]  # the first batch identifies the function
    with pytest.raises(ValueError, match="another function or key"):
        certified(uniform_function(0.5), **options)
    max(tmp_path.glob("part-*")).write_bytes(b"PK")
    with pytest.raises(ValueError, match="is damaged"):
        certified(mended, **options)


def test_a_function_need_not_repeat_its_last_bits(tmp_path):
    def scaled(factor):
        return lambda key, n: uniform_function(0.9)(key, n) * [1, factor]

    first = certified(scaled(1e-6), resume=tmp_path)
    assert certified(scaled(1.000001e-6), resume=tmp_path).to_dict() == first.to_dict()
    with pytest.raises(ValueError, match="another function or key"):
        certified(scaled(1.01e-6), resume=tmp_path)


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: pd.DataFrame(rows, copy=False),
        lambda rows: pa.table({"a": rows[:, 0]}).to_pandas(types_mapper=pd.ArrowDtype),
        lambda rows: pa.table({"a": rows[:, 0]}),
        list,
    ],
)
def test_a_function_may_reuse_one_buffer(view):
    buffer = np.empty((4096, 1))

    def generate(key, n):
        buffer[:n] = host_noise(key).random((n, 1))
        return view(buffer[:n])

    batches = [*as_source("samples", generate).batches(0, 300, None)]
    assert len({x for batch in batches for x in np.ravel(getattr(batch, "cells", batch))}) == 300


def test_a_report_keeps_no_batch_with_a_cell_of_the_wrong_type(tmp_path):
    def generate(key, n):
        prices = host_noise(key).random(n).astype(str)
        return pd.DataFrame({"price": prices if n <= 32 else ["oops", *prices[1:]]})

    with pytest.raises(ValueError, match="'oops' is not a number"):
        jb.report(pd.DataFrame({"price": np.linspace(0, 1, 200)}), generate, resume=tmp_path)
    assert len([*tmp_path.rglob("part-*")]) == 1  # the second batch of 32


@pytest.mark.slow
def test_a_report_draws_frames_and_resumes(tmp_path):
    calls = []

    def generate(key, n):
        calls.append(orders(host_noise(key).integers(2**31), n).assign(shop="north"))
        return calls[-1]

    result = jb.report(ORDERS, generate, training=TRAINING, resume=tmp_path)
    rows = jb.report(ORDERS, pd.concat(calls, ignore_index=True), training=TRAINING)
    again = jb.report(ORDERS, generate, training=TRAINING, resume=tmp_path)
    assert result.findings == rows.findings == again.findings
    assert result.columns["shop"].lower > 0.4
    assert [len(call) for call in calls] == [32, 32, 536, 32]


@pytest.mark.parametrize("form", [np.asarray, lambda rows: [*map(Image.fromarray, rows)]])
def test_images_are_embedded_as_they_come(form):
    side, count = 256, 300

    def images(key, n):
        shades = host_noise(key).integers(128, size=(n, 1, 1, 3), dtype=np.uint8)
        return form(np.broadcast_to(shades, (n, side, side, 3)))

    def colour(batch):
        return np.stack([np.asarray(image)[0, 0] for image in batch]) / 255

    data = np.random.default_rng(0).integers(256, size=(300, 8, 8, 3), dtype=np.uint8)
    options = {"features": colour, "num_samples": count, "block_size": 8}
    jb.certify_samples(data, data // 2, jb.Box(0, 1, shape=(3,)), 0.05, features=colour)  # imports
    tracemalloc.start()
    result = jb.certify_samples(data, images, jb.Box(0, 1, shape=(3,)), 0.05, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.lower > 0.1
    assert len(result.preview.images["samples"]) == 10
    assert peak < count * side * side * 3 / 2
