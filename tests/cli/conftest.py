import json
import shlex

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.cli.main import main
from tests.models import uniform

X, GOOD, BAD = uniform(10, 600), uniform(11, 500), uniform(12, 500) * [1, 0.05]
TINY = "--train-steps 3 --hidden 4 --depth 1 --batch-size 8 --timesteps 5 --schedule cosine"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model, schedule):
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
        if code == 2:
            assert not output.out
            return output.err
        return (
            json.loads(output.out, parse_constant=pytest.fail)
            if "--json" in command
            else output.out
        )

    return run
