import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.certificates.plots import worst_pair
from tests.models import uniform


@pytest.mark.parametrize("count", [5, 60])
def test_shuffled_columns_show_in_the_pair_that_is_drawn(count):
    data, shuffled = uniform(0, 1000, count), uniform(1, 1000, count)
    data[:, 4] = data[:, 2]
    assert worst_pair(data, [shuffled]) == (2, 4)


@pytest.mark.slow
def test_models_are_drawn_under_their_own_names(tmp_path):
    data, samples = (pd.DataFrame(uniform(s, 200, 3), columns=["u", "v", "w"]) for s in (0, 1))
    data["w"] = data["u"]
    models = {"first $model": samples, "second": samples / 2}
    jb.compare(data, models, jb.Box(-1, 1, shape=(3,)), per_column=True).plot(tmp_path / "a.svg")
    drawn = (tmp_path / "a.svg").read_text()
    assert drawn.count("$model") == drawn.count("<!-- second -->") == 3
    assert "The pair of columns that seems to differ most" in drawn


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 3), (3, 6, 6)])
def test_images_get_grids_and_a_heat_map(tmp_path, shape):
    x, y = np.random.default_rng(0).integers(256, size=(2, 200, *shape), dtype=np.uint8)
    box = jb.Box(0, 255, shape=shape)
    result = jb.certify_samples(x, y // 2, box, 0.05, distance="energy", per_column=True)
    first = x[result.examples.lacking[0]]
    expected = np.moveaxis(first, 0, -1) if shape[0] == 3 else np.atleast_3d(first)
    np.testing.assert_array_equal(result.preview.images["lacking"][0], expected)
    result.plot(tmp_path / "a.svg")
    drawn = (tmp_path / "a.svg").read_text()
    assert all(words in drawn for words in ("data most lacking", "Each pixel's W1 is at least"))


def test_every_plot_draws_on_given_axes_and_returns_them(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    data, samples, box = uniform(0, 200), uniform(1, 200), jb.Box(-1, 1, shape=(2,))
    comparison, watch = jb.compare(data, [samples, samples / 2], box), jb.Monitor(data, box)
    watch.update(samples, 1)
    for result, ax in zip([comparison[0], comparison, watch], figure.subplots(3), strict=True):
        assert result.plot(ax=ax) is ax
        assert "with probability" in " ".join(ax.get_title().split())
    assert comparison.plot(tmp_path / "a.svg").get_xlabel() == "W1"
    assert f"{comparison.energy_difference(1, 0).value:.3g} ±" in (tmp_path / "a.svg").read_text()
