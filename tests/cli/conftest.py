import json
import shlex

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.cli.main import main
from tests.models import uniform

X, GOOD, BAD = uniform(10, 600), uniform(11, 500), uniform(12, 500) * [1, 0.05]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model, schedule):
    """Runs a command among a few files. Gives its result, or its error if the code is to be 2."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    pd.DataFrame(X, columns=["lon", "lat"]).to_csv("data.csv", index=False)
    pd.DataFrame(BAD[:, ::-1], columns=["LAT ", "Lon"]).to_csv("bad.csv", index=False, sep=";")
    np.save("good.npy", GOOD)
    jb.save("model.safetensors", model, schedule)

    def run(command, code=0):
        try:
            found = main(shlex.split(command))
        except SystemExit as stop:
            found = stop.code
        output = capsys.readouterr()
        assert found == code, output.err
        assert "Traceback" not in output.err
        run.notes = output.err
        if code == 2:
            assert not output.out
            return output.err
        if output.out.startswith("{"):
            return json.loads(output.out, parse_constant=pytest.fail)
        return output.out

    return run
