import numpy as np
import pytest

import jaxbound as jb
from tests.models import uniform

WIDE = jb.Box(-1, 1.2, shape=(1,))


def shifted(seed, n, m, limit):
    x, y = uniform(2 * seed, n, 1), uniform(2 * seed + 1, m, 1) + 0.2
    return jb.certify_samples(x, y, WIDE, 0.05, max_distance=limit)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "outcome"), [(0.26, "pass"), (0.12, "fail")])
def test_the_rows_forecast_is_within_a_factor_of_two(limit, outcome):
    results = [shifted(seed, 600, 600, limit) for seed in range(15)]
    forecasts = [result.forecast for result in results if result.decision == "undecided"]
    assert np.mean([forecast.expected == outcome for forecast in forecasts]) > 0.7
    rows = 600 + int(np.median([forecast.more_rows or 10**8 for forecast in forecasts]))
    for size, enough in ((rows // 2, False), (2 * rows, True)):
        decided = [shifted(seed, size, size, limit).decision == outcome for seed in range(20, 29)]
        assert (np.mean(decided) > 0.5) == enough


def test_it_tells_more_samples_from_more_rows():
    few_samples = shifted(0, 20_000, 100, 0.35)
    assert few_samples.decision == "undecided"
    assert (
        shifted(0, 20_000, 2 * (100 + few_samples.forecast.more_samples), 0.35).decision == "pass"
    )
    assert "more samples are needed to decide it" in str(few_samples)
    few_rows = shifted(0, 100, 20_000, 0.35)
    assert few_rows.forecast.more_samples is None
    assert "and as many samples, are needed to decide it" in str(few_rows)
    assert f"about {few_rows.forecast.more_rows:,} more held-out rows" in str(few_rows)
    assert few_rows.to_dict()["forecast"]["more_rows"] == few_rows.forecast.more_rows


@pytest.mark.slow
def test_an_open_order_has_a_forecast():
    def compared(n):
        return jb.compare(uniform(0, n, 1), [uniform(1, n, 1), uniform(2, n, 1) + 0.2], WIDE)

    forecast = compared(400).forecast(0, 1)
    assert forecast.expected == "closer"
    settled = compared(2 * (400 + forecast.more_rows))
    assert (settled.relation(0, 1), settled.forecast(0, 1)) == ("closer", None)
