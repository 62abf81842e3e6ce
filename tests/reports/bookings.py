"""A made-up table that keeps something of every kind that the checks look for."""

import numpy as np
import pandas as pd

STATES = {"Austin": "TX", "Dallas": "TX", "Reno": "NV", "Salem": "OR", "Tampa": "FL"}


def bookings(seed, count=600):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=count), "D")
    price, guests = rng.integers(20, 500, count), rng.integers(1, 6, count)
    tip, city = rng.gamma(2, 3, count).round(2), rng.choice([*STATES], count)
    return pd.DataFrame(
        {
            "email": [f"guest{number}@example.com" for number in rng.integers(1e9, size=count)],
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(1, 4, count), "D"),
            "city": city,
            "state": [STATES[name] for name in city],
            "price": price,
            "guests": guests,
            "tip": tip,
            "total": price + tip,
            "age": rng.normal(40, 9, count),
        }
    )


TRAINING, DATA, OTHER = bookings(0, 1000), bookings(1), bookings(2)


def changed(frame, rows, **columns):
    """The frame with these columns replaced in some rows."""
    chosen = frame.index.isin(rows)
    new = frame.assign(**columns)
    return frame.assign(**{name: new[name].where(chosen, frame[name]) for name in columns})


def check_of(report, kind, *columns, variant=None):
    """The one check of this kind whose columns begin with these."""
    (found,) = [
        check
        for check in report.checks
        if (check.kind, check.columns[: len(columns)]) == (kind, columns)
        and variant in (None, check.variant)
        and (kind in ("relation", "repeat") or len(check.columns) == len(columns))
    ]
    return found
