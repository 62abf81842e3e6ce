"""A small made-up table with every type of column, for the tests of reports."""

import numpy as np
import pandas as pd


def orders(seed, count=600):
    """The price follows the weight, and 15% of the delays are missing."""
    rng = np.random.default_rng(seed)
    weight = rng.gamma(2, size=count).round(3)
    return pd.DataFrame(
        {
            "weight": weight,
            "price": np.round(100 * weight + rng.normal(0, 3, count)).astype(int),
            "shop": rng.choice(["north", "south", "007", "NA"], count, p=[0.4, 0.3, 0.15, 0.15]),
            "delay": np.where(rng.random(count) < 0.15, np.nan, rng.normal(size=count).round(2)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=count), "D"),
        }
    )


def shuffled(frame, seed=0):
    rng = np.random.default_rng(seed)
    return frame.apply(lambda column: rng.permutation(column.to_numpy()))


TRAINING, DATA, OTHER = orders(0, 900), orders(1), orders(2)
COPIES = pd.concat([OTHER[:450], TRAINING[100:250]], ignore_index=True)
