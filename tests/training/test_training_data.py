import types

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.training.data import table_examples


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


def test_typed_training_rows_are_recognised_in_another_format(tmp_path):
    training, fresh = table(0, 1000), table(1, 300)
    model = types.SimpleNamespace(**table_examples(0, training, None, ()).fields)
    refuse_training_data(model, fresh)  # though its rows without a weight all repeat
    pd.concat([fresh, training[:40]])[["weight", "size"]].to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="trained on"):
        refuse_training_data(model, jb.read_table(tmp_path / "a.csv"))
