import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.io.writers import write_table
from tests.models import SQUARE, uniform

NAME = "=a_b|50% <i>"


@pytest.fixture(scope="module")
def comparison():
    models = {NAME: 0 * uniform(1, 300), "real": uniform(2, 300)}
    return jb.compare(uniform(0, 300), models, SQUARE, max_distance=0.45)


def test_a_row_a_model_by_estimate(comparison):
    frame = comparison.to_frame()
    assert frame[["model", "decision", "closer_than"]].to_numpy().tolist() == [
        ["real", "pass", NAME],
        [NAME, "fail", ""],
    ]
    assert frame["upper"].tolist() == [comparison[name].upper for name in comparison.ranking]


def test_csv_keeps_every_digit_and_runs_no_formula(comparison, tmp_path):
    write_table(comparison.to_frame(), tmp_path / "t.csv")
    read = pd.read_csv(tmp_path / "t.csv", converters={"lower": float})
    assert read["model"].tolist() == ["real", f"'{NAME}"]
    assert read["lower"].tolist() == comparison.to_frame()["lower"].tolist()


@pytest.mark.parametrize(
    ("ending", "escaped"),
    [("md", r"=a\_b\|50% \<i\>"), ("tex", r"=a\_b\textbar{}50\% \textless{}i\textgreater{}")],
)
def test_text_stays_text_and_ends_round_outward(ending, escaped, tmp_path):
    frame = pd.DataFrame({"model": [NAME], "lower": 0.12349, "share_upper": 0.56781, "kid": None})
    write_table(frame, tmp_path / f"t.{ending}")
    content = (tmp_path / f"t.{ending}").read_text()
    assert all(part in content for part in (escaped, "0.1234 ", "0.5679 "))
    assert "None" not in content


def test_another_ending_is_refused(comparison, tmp_path):
    with pytest.raises(ValueError, match="must end in .csv, .md, .tex"):
        write_table(comparison.to_frame(), tmp_path / "t.xlsx")
