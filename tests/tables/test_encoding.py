"""Typed rows become numbers at unit scale, and come back with their values and types."""

import datetime
import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxbound.tables.encoding import Encoding, fit_encoding
from jaxbound.tables.raw_table import RawTable

ROWS = 100


def repeating(values, dtype=None):
    picks = np.random.default_rng(len(values)).integers(len(values), size=ROWS)
    return pd.Series(values, dtype=dtype).iloc[picks].reset_index(drop=True)


def as_text(frame):
    cells = pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str, na_filter=False)
    return RawTable(cells, "file.csv", from_text=True)


def round_trip(encoding, table):
    return encoding.decode(encoding.encode(table, np.random.default_rng(0)))


def noise(encoding, rows=ROWS):
    return np.random.default_rng(1).normal(size=(rows, encoding.domain.size))


@pytest.fixture(scope="module")
def frame():
    times = pd.to_datetime(["2024-01-01 10:30", "2024-07-01 00:00", None])
    fine = pd.to_datetime([1, 2, 10**18])
    return pd.DataFrame(
        {
            "float": repeating([0.1, -2.5, np.nan]),
            "single": repeating([0.1, 7.25], "float32"),
            "whole floats": repeating([1.0, 4.0, np.nan]),
            "small": repeating([1, 2, 9], "int8"),
            "large": repeating([2**63 - 1, 2**63 - 2, -(2**63)]),
            "unsigned": repeating([2**64 - 1, 0], "uint64"),
            "nullable": repeating([2**60 + 1, None, 3], "Int64"),
            "flag": repeating([True, False]),
            "maybe": repeating([True, False, None], "boolean"),
            "objects": repeating([True, None], object),
            "code": repeating(["007", "NA", "7", None]),
            "many": [f"v{row % 20}" for row in range(ROWS)],
            "grade": repeating(["b", "a", None], pd.CategoricalDtype(["b", "a"], True)),
            "level": repeating([3, 1, None], pd.CategoricalDtype([1, 3])),
            "naive": repeating(times.as_unit("ms")),
            "zoned": repeating(times.tz_localize("Europe/Paris")),
            "offset": repeating(times.tz_localize("+05:30").as_unit("s")),
            "fine": repeating(fine),
            "day": repeating([datetime.date(1500, 1, 2), datetime.date(2024, 2, 29), None]),
            "written": repeating(["2024-01-01 10:30:00", "2024-07-01 11:00:00"]),
            "duration": repeating(pd.to_timedelta(["1h", "2D", None])),
            "constant": 5,
            "gone": np.nan,
        }
    )


@pytest.fixture(scope="module")
def encoding(frame):
    return fit_encoding(frame)


def test_repeated_values_and_all_types_come_back_exactly(frame, encoding):
    rows = encoding.encode(frame, np.random.default_rng(0))
    assert rows.dtype == np.float32 and encoding.domain.contains(rows).all()
    pd.testing.assert_frame_equal(encoding.decode(rows), frame, check_exact=True)
    assert encoding.decode(noise(encoding)).dtypes.equals(frame.dtypes)
    assert encoding.decode(noise(encoding, 1)).dtypes.equals(frame.dtypes)


def test_columns_stated_to_be_categories_come_back_too(frame):
    stated = fit_encoding(frame, types=dict.fromkeys(frame.columns, "category"))
    pd.testing.assert_frame_equal(round_trip(stated, frame), frame, check_exact=True)


def test_a_text_file_gives_typed_columns(frame):
    table = as_text(frame)
    encoding = fit_encoding(table)
    decoded = round_trip(encoding, table)
    kinds = [decoded[name].dtype.kind for name in ("float", "nullable", "flag", "maybe", "zoned")]
    assert kinds == list("fibbM")
    np.testing.assert_array_equal(encoding.identify(decoded), encoding.identify(table))


def test_scores_are_normal_and_normal_scores_give_each_columns_law():
    rng = np.random.default_rng(0)
    price = np.where(rng.random(5000) < 0.3, 0, rng.lognormal(5, 2, 5000).round(2))
    hours = pd.Timestamp("2024", tz="UTC") + pd.to_timedelta(rng.integers(10**5, size=5000), "h")
    fives = 10**18 + 5 * rng.integers(10**6, size=5000)
    frame = pd.DataFrame({"price": price, "free": rng.normal(size=5000), "at": hours, "n": fives})
    encoding = fit_encoding(
        frame, types={"price": "number", "free": "number", "at": "date", "n": "integer"}
    )
    rows = encoding.encode(frame, rng)
    assert stats.kstest(rows[:, 1:], "norm").statistic.max() < 0.02
    tied = stats.norm.cdf(rows[price == 0, 0]) / np.mean(price == 0)
    assert stats.kstest(tied, "uniform", (0.2, 0.6)).pvalue > 1e-3  # the middle of the tie's share
    back, fresh = encoding.decode(rows), encoding.decode(noise(encoding, 5000))
    np.testing.assert_allclose(back[["price", "free"]], frame[["price", "free"]], 1e-3, 1e-5)
    assert (back["at"] == frame["at"]).all() and (back.n == frame.n).all()
    assert all(stats.ks_2samp(fresh[name], frame[name]).pvalue > 1e-3 for name in ("price", "free"))
    assert abs((fresh.price == 0).mean() - (price == 0).mean()) < 0.025
    assert (fresh.price == fresh.price.round(2)).all() and (fresh.n % 5 == 0).all()
    assert (fresh["at"].dt.floor("h") == fresh["at"]).all()
    assert fresh.free.isin(frame.free).mean() < 0.002


@pytest.mark.parametrize(("towns", "width"), [(16, 4), (64, 1)])
def test_like_categories_lie_side_by_side(towns, width):
    rng = np.random.default_rng(0)
    town = rng.integers(towns, size=2000)
    frame = pd.DataFrame({"town": [f"t{i}" for i in town], "height": rng.permutation(towns)[town]})
    rows = fit_encoding(frame, derive=False).encode(frame, rng)
    assert rows.shape == (2000, width + 1)
    position = rows[:, :width] @ 2.0 ** np.arange(width)
    assert frame.height.iloc[np.argsort(position)].is_monotonic_increasing


def test_normal_scores_give_each_of_many_categories_its_share():
    frame = pd.DataFrame({"town": np.repeat([f"t{i}" for i in range(30)], np.arange(5, 35))})
    encoding = fit_encoding(frame)
    scores = stats.norm.ppf((np.arange(len(frame)) + 0.5) / len(frame))
    assert sorted(encoding.decode(scores[:, None]).town) == sorted(frame.town)


def test_it_survives_json_and_keeps_no_rows(frame, encoding):
    record = json.loads(json.dumps(encoding.to_dict(), allow_nan=False))
    assert record == encoding.to_dict()
    again = Encoding.from_dict(record)
    assert again == encoding and hash(again) == hash(encoding)
    pd.testing.assert_frame_equal(round_trip(again, frame), frame)
    numbers = frame[["float", "small", "zoned"]]
    unpaired = numbers.apply(lambda column: column.sort_values(ignore_index=True))
    assert fit_encoding(unpaired).columns == fit_encoding(numbers).columns
    assert fit_encoding(numbers) != fit_encoding(numbers[1:])


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record.pop("header"),
        lambda record: record["columns"].clear(),
        lambda record: record["columns"][0]["code"]["knots"].reverse(),
        lambda record: record["columns"][0]["code"]["ends"].pop(),
        lambda record: record["columns"][0]["dtype"].update(name="nonsense"),
        lambda record: record["columns"][7]["code"]["cells"].pop(),
    ],
)
def test_a_damaged_record_is_refused(encoding, damage):
    record = encoding.to_dict()
    damage(record)
    with pytest.raises(ValueError, match="damaged"):
        Encoding.from_dict(record)


def test_rows_are_identified_in_any_format(frame, encoding):
    marks = encoding.identify(frame)
    reordered = as_text(frame[frame.columns[::-1]].assign(extra=1))
    np.testing.assert_array_equal(encoding.identify(reordered), marks.astype(np.float32))
    assert len(np.unique(marks, axis=0)) == len(frame.drop_duplicates())
    for change in ({"many": "unseen"}, {"small": np.nan}, {"large": frame.large ^ 1}):
        assert (encoding.identify(frame.assign(**change)) != marks).any(axis=1).all()


def test_columns_set_aside_hold_nothing_of_the_training_rows():
    people = [f"secret{row}" for row in range(50)]
    notes = [f"a few words on {person}" for person in people]
    frame = pd.DataFrame(
        {"id": range(900, 950), "who": people, "x": 1.5, "note": notes, "y": "secret"}
    )
    encoding = fit_encoding(frame, exclude=["y"])
    decoded = encoding.decode(noise(encoding, 2), first=7)
    assert decoded.dtypes.equals(frame.dtypes.drop("y"))
    assert decoded.drop(columns="note").to_numpy().tolist() == [[7, "7", 1.5], [8, "8", 1.5]]
    assert decoded.note.isna().all() and "secret" not in json.dumps(encoding.to_dict())
    assert "serial numbers" in encoding.notes[-1]


def test_a_single_row_is_kept_only_if_it_is_public(frame):
    row = frame[["float", "code"]][:1].fillna({"float": 1.5, "code": "x"})
    with pytest.raises(ValueError, match="no value that 5 rows share.*types="):
        fit_encoding(row)
    public = fit_encoding(row, types={"float": "number", "code": "category"})
    pd.testing.assert_frame_equal(round_trip(public, row), row)


def test_what_cannot_be_encoded_is_refused(frame, encoding):
    rng = np.random.default_rng(0)
    for call, message in [
        (lambda: fit_encoding(pd.DataFrame({"a": [1, np.inf]})), "row 1.*infinite"),
        (lambda: fit_encoding(frame, types={"gone": "number"}), "'gone' has no value"),
        (lambda: fit_encoding(frame, exclude=["z"]), "no column 'z'"),
        (lambda: fit_encoding(frame[:0]), "empty"),
        (lambda: encoding.encode(frame.assign(small=np.nan), rng), "not in the training"),
        (lambda: encoding.decode(np.zeros((2, 3))), "of shape"),
        (lambda: encoding.decode(noise(encoding) * np.nan), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_computed_column_keeps_its_decimals_despite_its_last_bit():
    tax = np.random.default_rng(0).gamma(2, 500, 3000).round(2) / 5
    assert (tax != tax.round(3)).any()
    encoding = fit_encoding(as_text(pd.DataFrame({"tax": tax})))
    drawn = encoding.decode(noise(encoding))["tax"].astype(float)
    assert (drawn == drawn.round(3)).all()
    assert (drawn != drawn.round(2)).any()
