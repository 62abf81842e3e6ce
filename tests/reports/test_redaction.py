"""Nothing that few real rows have is in the text, the JSON or the page."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.reports.result import scrubbed


def visits(seed, patients=100):
    rng = np.random.default_rng(seed)
    who = np.repeat(rng.integers(10**8, 10**9, patients), 6)
    frame = pd.DataFrame({"name": [f"Pat {n:x}" for n in who], "ssn": who})
    return frame.assign(
        email=[f"p{n}@clinic.org" for n in who],
        salary=np.repeat(rng.lognormal(10.5, 0.5, patients).round(2), 6),
        ward=np.where(who == who[0], f"Annex {seed}", rng.choice(["north", "south"], len(who))),
        bp=rng.normal(120, 9, len(who)).round(),
    )


def outputs(result, tmp_path, **options):
    result.to_html(tmp_path / "page.html", strict=True, **options)
    page = (tmp_path / "page.html").read_text("utf-8")
    reasons = result.gate(strict=True).reasons
    return f"{result} {json.dumps(result.to_dict())} {page} {reasons} {result.to_frame().to_csv()}"


@pytest.mark.parametrize("trained", [pytest.param(True, marks=pytest.mark.slow), False])
def test_no_patient_is_shown(trained, tmp_path):
    data, training = visits(0), visits(1)
    samples = visits(2).assign(salary=lambda f: f.salary * 3) if trained else training
    report = jb.report(data, samples, training=training if trained else None, by="ward")
    shown, real = outputs(report, tmp_path), pd.concat([data, training])
    secrets = {
        *map(str, real.drop(columns=["bp", "ward"]).to_numpy().ravel()),
        "Annex 0",
        "Annex 1",
    }
    assert not [secret for secret in secrets if secret in shown and secret[-2:] != ".0"]
    assert "north" in shown and f"'salary' ({600 * (1 + trained):,} rows)" in shown
    assert "Annex 0" in report.classes  # Python objects still hold it
    assert "Annex 0" in outputs(report, tmp_path, show_rows=True)


def test_a_rounded_threshold_is_near_the_exact_one_and_types_make_a_column_public():
    data, samples = (visits(seed)[["salary"]][::6] for seed in (0, 1))
    report = jb.report(data, samples * 2)
    exact = report.columns["salary"].events[0].clauses[0].values[0]
    record = pickle.loads(pickle.dumps(report)).to_dict()
    (shown,) = record["columns"]["salary"]["events"][0]["clauses"][0]["values"]
    assert shown.startswith("~") and shown.endswith("000")
    assert float(shown[1:]) == pytest.approx(float(exact), abs=500)
    assert "~" not in str(jb.report(data, samples * 2, types={"salary": "number"}))


def test_full_paths_keep_only_what_tells_them_apart(tmp_path):
    paths = [str(tmp_path / name) for name in ("a b/s.csv", "c/s.csv", "held.csv")]
    lines = {path: [f"{path}: read"] for path in paths}
    assert [*scrubbed(lines, paths).values()] == [
        ["a b/s.csv: read"],
        ["c/s.csv: read"],
        ["held.csv: read"],
    ]
