import jax
import numpy as np
import pandas as pd
import pytest

import jaxbound as jb

QUICK = {"num_steps": 2, "hidden": 32, "depth": 2, "batch_size": 64}


def table(seed, count):
    generator = np.random.default_rng(seed)
    large = generator.random(count) < 0.3
    weight = np.where(large, 100, 1) + generator.random(count).round(6)
    return pd.DataFrame(
        {
            "size": pd.Categorical(np.where(large, "large", "small")),
            "weight": np.where(generator.random(count) < 0.2, np.nan, weight),
        }
    )


@pytest.mark.slow
def test_a_frame_with_no_domain_gives_frames_like_it(schedule, tmp_path):
    frame, options = table(0, 1000), {"hidden": 32, "depth": 2, "batch_size": 64}
    trained = jb.train(0, schedule, frame, num_steps=1500, learning_rate=1e-2, **options)
    jb.save(tmp_path / "model", trained, schedule)
    model, _ = jb.load(tmp_path / "model")
    assert (model.encoding, model.training) == (trained.encoding, trained.training)
    samples = jb.sample(0, model, schedule, 500)
    pd.testing.assert_series_equal(samples.dtypes, frame.dtypes)
    assert samples["weight"].isna().mean() == pytest.approx(0.2, abs=0.1)
    known = samples.dropna()
    # Independent columns would agree in 58% of rows.
    assert ((known["weight"] > 50) == (known["size"] == "large")).mean() > 0.85


def test_typed_training_rows_are_recognised_in_another_format(schedule, tmp_path):
    training, fresh = table(0, 1000), table(1, 300)
    model = jb.train(0, schedule, training, **QUICK)
    assert not model.training.recognised(model.encoding.identify(fresh))  # though gaps repeat
    pd.concat([fresh, training[:40]])[["weight", "size"]].to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="trained on"):
        jb.report(jb.read_table(tmp_path / "a.csv"), (model, schedule))


def test_a_column_of_groups_is_not_data(schedule, tmp_path):
    frame = table(0, 200)
    visits = frame.assign(Patient=np.arange(200) // 10)
    public = QUICK | {"types": {"weight": "number"}}
    model = jb.train(0, schedule, visits, groups="patient", exclude=["patient"], **public)
    plain = jb.train(0, schedule, frame, **public)
    assert model.encoding.names == ("size", "weight") and model.encoding.excluded == ()
    jax.tree.map(np.testing.assert_array_equal, model.weights, plain.weights)
    for rows in (frame, visits):
        assert model.training.recognised(model.encoding.identify(rows)) == 200
    jb.save(tmp_path / "model", model, schedule)
    others = table(1, 200).assign(patient=np.arange(19, 219))
    with pytest.raises(ValueError, match="trained on 1 of the data's groups, so"):
        jb.report(others, jb.load(tmp_path / "model"), groups="patient")
    report = jb.report(others[1:], (model, schedule), groups="patient")
    assert list(report.types) == ["size", "weight"]


def test_groups_in_a_table_of_numbers(schedule):
    frame = pd.DataFrame({"day": [*"aaab"], "x": [0.0, 0.5, 1, 0], "y": 0.25, "z": 0.5})
    with pytest.warns(UserWarning, match="groups have 1 to 3 rows"):
        model = jb.train(0, schedule, frame, groups="day", domain=jb.Box(0, 1, (3,)), **QUICK)
    assert model.columns == ("x", "y", "z")
    with pytest.raises(ValueError, match="trained on 2 of the data's groups"):
        jb.certify(model, schedule, frame.assign(y=0.75), 0.05, groups="day")
    for groups, message in [("week", "no column 'week'"), ([1] * 4, "two groups"), ([1], "shape")]:
        with pytest.raises(ValueError, match=message):
            jb.train(0, schedule, frame, groups=groups)


@pytest.mark.slow
def test_a_small_table_gets_fewer_steps(schedule):
    class Started(Exception):
        pass

    def progress(label, done, total):
        raise Started(total)

    for rows, steps in [(100, 1000), (1000, 3000), (5000, 12_000)]:
        with pytest.raises(Started, match=f"^{steps}$"):
            jb.train(0, schedule, table(0, rows), **QUICK | {"num_steps": None}, progress=progress)
