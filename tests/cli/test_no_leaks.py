"""Values that few real rows have are in no byte that train, sample and report write or print."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxbound.reports import rare_values

ROWS = 600


def planted(seed):
    """Return a table, and a marked value of each type that one to four of its rows have."""
    rng = np.random.default_rng(seed)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")
    table = pd.DataFrame(
        {
            "email": [f"u{code:x}@mail.org" for code in rng.integers(10**12, size=ROWS)],
            "job": rng.choice(["nurse", "cook", "clerk"], ROWS),
            "salary": rng.lognormal(10, 0.4, ROWS).round(2),
            "points": rng.integers(5000, size=ROWS),
            "day": day.strftime("%Y-%m-%d"),
            "at": (day + pd.to_timedelta(rng.integers(86_400, size=ROWS), "s")).astype(str),
            "wait": [f"00:{n // 60:02}:{n % 60:02}" for n in rng.integers(3600, size=ROWS)],
        }
    ).astype(str)
    digits = 10 * int(rng.integers(10**5, 10**6)) + 7
    marks = {
        "email": f"zq{digits}x@mail.org",
        "job": f"zqjob{digits:x}",
        "salary": f"{digits + 10**6}.37",
        "points": f"-{digits}",
        "day": f"19{digits % 40 + 30}-03-17",
        "at": f"2041-07-23 05:{digits % 50 + 10}:43",
        "wait": f"19:{digits % 50 + 10}:47",
    }
    for name, mark in marks.items():
        table.loc[rng.choice(ROWS, rng.integers(1, 5), replace=False), name] = mark
    return table, marks


def leaked(run, seed, samples):
    table, marks = planted(seed)
    table.to_csv("table.csv", index=False)
    here, parts = Path.cwd(), "--training-out training.csv --holdout-out held.csv --holdout 0.5"
    commands = [f"split table.csv {parts}"]
    if samples == "made.csv":
        commands = [
            f"train table.csv --out made.safetensors --train-steps 30 --timesteps 10 {parts}",
            "sample made.safetensors -n 400 --out made.csv",
        ]
    else:  # a generator that replays every real row's values, column by column
        rng = np.random.default_rng(seed)
        table.apply(lambda column: rng.permutation(column)).to_csv(samples, index=False)
    printed = [run(command) + run.notes for command in commands]
    inputs = f"{here}/held.csv {here}/{samples} --training {here}/training.csv"
    text = run(f"report {inputs} --by job --html made.html --json made.json --table made.tex")
    written = [path.read_bytes() for path in Path().glob("made.*")]
    assert not any(str(here).encode() in own for own in (text.encode(), *written))
    everything = b"".join([*written, *map(str.encode, [*printed, text, run.notes])])
    numbers = [(name, float(marks[name])) for name in ("salary", "points")]
    forms = [(name, mark.encode()) for name, mark in marks.items()]
    forms += [
        (name, kind(value).tobytes()) for name, value in numbers for kind in (np.float64, np.int64)
    ]
    return {name for name, form in forms if form in everything}


@pytest.mark.slow
def test_no_marked_value_is_written_or_printed(run):
    assert leaked(run, 1, "made.csv") == set()


def test_a_report_hides_marked_values_that_the_samples_have_too(run):
    assert leaked(run, 2, "shuffled.csv") == set()


@pytest.mark.slow
def test_without_the_redaction_they_are_found(run, monkeypatch):
    monkeypatch.setattr(rare_values.GuardedColumn, "hides", lambda self, value: False)
    assert len(leaked(run, 2, "shuffled.csv")) >= 5  # of the six that are no identifier


def test_a_replayed_value_is_withheld_until_show_rows_lifts_it_everywhere(run):
    table = planted(0)[0][["job", "salary"]]
    table[:300].to_csv("held.csv", index=False)
    table.loc[450:] = "zqjob", "91234.57"  # one training row, which the report is not given
    table[300:].to_csv("made.csv", index=False)
    for option in ("", "--show-rows"):
        text = run(f"report held.csv made.csv --html a.html --json a.json {option}")
        for shown in (text, Path("a.json").read_text("utf-8"), Path("a.html").read_text("utf-8")):
            assert ("zqjob" in shown) == bool(option)
            assert "91234.57" not in shown or option


def test_no_image_or_file_name_of_a_replaying_model_is_shown(run):
    pillow = pytest.importorskip("PIL.Image")
    images = np.random.default_rng(0).integers(256, size=(3, 30, 6, 6), dtype=np.uint8)
    images[2] = np.roll(images[1], 1, axis=2)
    images[2, :20] = images[1, :20]
    for folder, own in zip(("held", "trained", "made"), images, strict=True):
        Path(folder).mkdir()
        for number, image in enumerate(own):
            pillow.fromarray(image).save(f"{folder}/patient{number}.png")
    for options in ("", "--training trained"):
        shown = run(f"report {Path('held').resolve()} made {options} --html a.html --json a.json")
        shown += Path("a.json").read_text("utf-8") + Path("a.html").read_text("utf-8")
        assert "patient" not in shown and str(Path.cwd()) not in shown
        assert '<figure class="jb-images"' not in shown
    run("report held made --training trained --html a.html --show-rows")
    assert "patient" in Path("a.html").read_text("utf-8")
