import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from tests.cli.conftest import X


@pytest.mark.slow
def test_the_variational_bound_is_the_librarys(run, model, schedule):
    record = run(
        "bound data.csv model.safetensors --variational --levels 9 --strata 4 --seed 2 --json"
    )
    expected = jb.variational_bound(2, model, schedule, X, levels=9, num_steps=4)
    assert record["bits_per_dim"] == pytest.approx(float(expected.bits_per_dim), rel=1e-5)
    assert record["estimate"] and len(record["terms"]) == 6


@pytest.mark.slow
def test_conditions_plots_and_either_order(run, tmp_path):
    (tmp_path / "own.py").write_text(
        "import jaxbound as jb\n"
        "def made():\n"
        "    box = jb.Box(-1, 1, shape=(2,))\n"
        "    f = lambda w, x, t, c: 0 * x + c[:, None].astype(x.dtype)\n"
        "    model = jb.Model(f, None, box, prediction='sample', condition=['off', 'on'])\n"
        "    return model, jb.cosine_schedule(5)\n"
    )
    np.save("corners.npy", [[0, 0], [1, 1]])
    (tmp_path / "labels.csv").write_text("label\noff\non\n")
    options = "--variational --condition labels.csv --header yes --plot terms.png --json"
    assert run(f"bound own.py:made corners.npy {options}")["terms"][1]["bits_per_dim"] < 1e-9
    assert "Theorem 3.1" in run("bound data.csv model.safetensors --plot terms.png")
    assert Image.open("terms.png").format == "PNG"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--levels 256", "--levels applies only with --variational"),
        ("--variational --delta 0.05", "--delta applies only with Theorem 3.1"),
        ("--variational --strata 20", "num_steps= is --strata"),
    ],
)
def test_options_that_do_not_fit(run, options, message):
    assert message in run(f"bound data.csv model.safetensors {options}", 2)
