"""No identifier, rare value or hash of a row reaches a checkpoint, a sample or the terminal."""

import datetime
import decimal
import re
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import jaxbound as jb
from jaxbound.diffusion.training_record import refuse_trained_groups
from jaxbound.tables.encoding import fit_encoding
from tests.models import SQUARE, uniform

QUICK = {"num_steps": 3, "hidden": 4, "depth": 1, "batch_size": 8}
STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def marked(seed, count=300):
    """Return a table with marks in one to four cells of every type, and a pattern for them."""
    rng = np.random.default_rng(seed)
    pick, day = lambda *values: rng.choice(values, count), datetime.timedelta(days=1)
    days = [datetime.date(2020, 1, 1) + n * day for n in rng.integers(300, size=count).tolist()]
    columns = {
        "word": (pick("a", "b"), "Zebulon"),
        "many": (pick(*(f"town{n}" for n in range(20))), "Xanadu"),
        "level": (pick("low", "high"), "Quixote"),
        "salary": (rng.integers(20_000, 90_000, count), 7_654_321),
        "inside": (1000 * rng.integers(100, 900, count), 543_217),
        "gain": (np.zeros(count), 918_273.5),
        "debt": (rng.normal(size=count), -46_813.579),
        "cost": ([decimal.Decimal(n) / 100 for n in range(count)], decimal.Decimal("86420.97")),
        "fee": ([f"${n}.00" for n in rng.integers(999, size=count)], "$975310.00"),
        "day": (days, datetime.date(1931, 7, 19)),
        "spelled": ([f"{d:%d %b %Y}" for d in days], "1877-03-09"),
        "took": (pd.to_timedelta(rng.integers(99, size=count), "s"), pd.Timedelta(seconds=864_197)),
        "blob": ([(b"x", b"y")[n % 2] for n in range(count)], b"Yggdrasil"),
    }
    cells = {name: list(values) for name, (values, _) in columns.items()}
    for name, (_, mark) in columns.items():
        for row in rng.choice(count, rng.integers(1, 5), replace=False):
            cells[name][row] = mark
    frame = pd.DataFrame(cells).astype({"level": "category"})
    frame["level"] = frame["level"].cat.add_categories("Unused")
    frame["region"] = ("r" + frame["many"].str[-1]).replace("ru", "Valhalla")  # a look-up
    words = "Zebulon Xanadu Quixote Unused Valhalla Yggdrasil 1931-07 1877-03 Mar.1877"
    digits = "7654321 543217 918273 46813 86420 975310 864197 1213574400 2929046400"
    patterns = [*words.split(), b"Yggdrasil".hex(), *(rf"(?<![\d.]){n}" for n in digits.split())]
    return frame, re.compile("|".join(patterns))


@pytest.mark.parametrize("seed", range(3))
def test_no_rare_value_of_any_type_is_stored_replayed_or_said(seed):
    def written(**options):
        encoding = fit_encoding(frame, **options)
        extremes = 3 * np.random.default_rng(0).normal(size=(500, encoding.domain.size))
        samples = encoding.decode(extremes)
        return f"{encoding.to_dict()}{encoding.notes}{samples.to_csv()}{samples.level.dtype!r}"

    frame, marks = marked(seed)
    assert not marks.findall(written())
    public = written(types={"word": "category", "salary": "integer"})
    assert set(marks.findall(public)) == {"Zebulon", "7654321"}


def test_distinct_salaries_are_averaged_and_the_note_counts_them():
    salaries = np.random.default_rng(0).choice(10**6, 800, replace=False) + 20_000
    encoding = fit_encoding(pd.DataFrame({"pay": salaries, "job": ["a"] * 797 + ["b"] * 3}))
    assert not set(encoding.columns[0].code.knots) & set(salaries)
    assert re.search(r"averaged: 'pay' \(800 rows\).*'job' \(3 rows\)", " ".join(encoding.notes))


def test_visits_give_surrogates_and_their_patients_count_once(schedule, tmp_path):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "name": pd.Categorical([f"Given{n} Family{n}" for n in range(300)]),
            "email": [f"person{n}@example.org" for n in range(300)],
            "ssn": rng.integers(10**8, 10**9, 300),
            "age": rng.integers(20, 80, 300),
            "diagnosis": ["Kuru"] * 2 + [*rng.choice(["flu", "gout"], 298)],  # in eight rows
        }
    )
    visits = people.iloc[rng.permutation(1200) // 4].assign(bp=rng.integers(90, 160, 1200))
    with pytest.warns(UserWarning, match="fewer than 5 groups have.*'diagnosis' .8 rows"):
        model = jb.train(0, schedule, visits, **QUICK)
    jb.save(tmp_path / "model", model, schedule)
    samples = jb.sample(0, model, schedule, 500)
    assert list(samples) == list(visits) and samples.name.is_unique
    written = samples.to_csv() + (tmp_path / "model").read_bytes().decode("latin-1")
    assert not re.search(
        "|".join(["Family", "example.org", "Kuru", *people.ssn.astype(str)]), written
    )
    assert "Kuru" in fit_encoding(visits).columns[1].code.labels  # as with groups=False


def test_hashes_go_to_a_private_file_that_follows_the_checkpoint(
    model, schedule, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    jb.save(tmp_path / "model", model, schedule)
    content = (moved := (tmp_path / "model").rename(tmp_path / "moved")).read_bytes()
    assert [n for n in safetensors.numpy.load(content) if "training/" in n] == ["training/scales"]
    assert model.training_digests[0].encode() not in content
    (private,) = (tmp_path / "home").rglob("*.safetensors")
    assert [stat.S_IMODE(p.stat().st_mode) for p in (private, private.parent)] == [0o600, 0o700]
    with pytest.raises(ValueError, match="trained on"):
        jb.certify(*jb.load(moved), uniform(1, 4000)[:50], 0.05)
    private.unlink()  # as on another machine
    elsewhere, _ = jb.load(moved)
    assert elsewhere.training.num_rows == 0 and not elsewhere.training_digests
    np.testing.assert_array_equal(elsewhere.training.scales, model.training.scales)
    with pytest.warns(UserWarning, match="could not be checked against its training rows"):
        jb.certify(elsewhere, schedule, uniform(1, 4000)[:50], 0.05)


def test_an_older_checkpoint_is_saved_without_its_hashes(tmp_path):
    model, schedule = jb.load(STORED / "version_3.safetensors")
    jb.save(tmp_path / "model", model, schedule)
    assert not [n for n in safetensors.numpy.load_file(tmp_path / "model") if "training/" in n]
    again, _ = jb.load(tmp_path / "model")
    assert again.encoding == model.encoding and again.training == model.training
    with pytest.raises(ValueError, match="trained on 1 of the data's groups"):
        refuse_trained_groups(again.training, np.array(["d", "e"]))


def test_a_home_that_cannot_be_written_does_not_cost_the_model(
    model, schedule, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="will not recognise its training rows"):
        jb.save(tmp_path / "model", model, schedule)
    assert jb.load(tmp_path / "model")[0].domain == SQUARE


def test_save_replaces_only_checkpoints(model, schedule, tmp_path):
    (table := tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a checkpoint"):
        jb.save(table, model, schedule)
    assert table.read_text() == "a,b\n1,2\n"
    for _ in range(2):
        jb.save(tmp_path / "model", model, schedule)


@pytest.mark.slow
def test_rare_conditions_are_not_kept(schedule):
    options = QUICK | {"domain": SQUARE, "condition_dropout": 0}
    labels = ["a"] * 8 + ["Kuru"] * 4 + ["z"] * 8
    with pytest.warns(UserWarning, match="4 rows are trained without their label"):
        model = jb.train(0, schedule, uniform(0, 20), condition=labels, **options)
    assert (model.condition.values, model.condition.null) == (("a", "z"), 2)
    model = jb.train(0, schedule, uniform(0, 20), condition=[0.0] * 19 + [8765.0], **options)
    assert model.training.condition_range == jb.Box(0, 9000, ())
    with pytest.raises(ValueError, match="fewer than 5 rows have each of its labels"):
        jb.train(0, schedule, uniform(0, 20), condition=range(20), **options)


def test_a_column_with_too_few_values_to_average_is_left_empty():
    frame = pd.DataFrame({"stage": [*[1, 2, 3] * 4, *[None] * 8], "x": 1})
    encoding = fit_encoding(frame)
    assert "left empty: 'stage' (12 rows)" in encoding.notes[0]
    assert encoding.decode(np.zeros((3, encoding.domain.size))).stage.isna().all()


def test_one_groups_values_do_not_set_the_grid():
    paid = np.append(np.zeros(60, int), 35_017 * np.arange(1, 7))  # one customer's instalments
    groups = np.minimum(np.arange(66), 60)
    assert "35017" not in str(fit_encoding(pd.DataFrame({"paid": paid}), groups=groups).to_dict())


@pytest.mark.slow
def test_one_groups_values_do_not_set_the_scale(schedule):
    rows = np.append(np.zeros(180), np.full(20, 8765.0))[:, None]
    box, groups = jb.Box(0, 10_000, (1,)), np.arange(200) // 20
    assert jb.train(0, schedule, rows, domain=box, groups=groups, **QUICK).training.scales == 3000


def test_a_public_column_does_not_publish_the_rare_year_that_it_follows_from():
    days = pd.to_timedelta(np.random.default_rng(0).integers(2000, size=600), "D")
    born = pd.Series([pd.Timestamp("1931-07-19"), *(pd.Timestamp("1980") + days)])
    frame = pd.DataFrame({"born": born, "cohort": np.where(born.dt.year < 1983, "old", "young")})
    (formula,) = fit_encoding(frame, types={"cohort": "category"}).formulas
    assert sorted(year for year, _ in formula.table) == [*range(1980, 1986)]
