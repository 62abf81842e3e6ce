"""Rules mean what they mean in pandas, and bad ones are refused before a sample is drawn."""

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.tables.rules import Expression
from tests.reports.bookings import DATA, OTHER, TRAINING, changed, check_of

FRAME = DATA.head(60).rename(columns={"tip": "tip ($)"}).astype({"city": "string"})


@pytest.mark.parametrize(
    "text",
    [
        "price > 100 & guests < 3 | age > 50",
        "not (price > 100 and guests < 3) or ~(age < 30)",
        "100 < price <= 2 * total - 300",
        "abs(total - price - `tip ($)`) < 1e-9 and sqrt(price) > 12",
        "price % 7 + price // 100 - guests**2 / 3 >= -1",
        "city in ['Reno', 'a & `b`'] or guests not in (1, 2)",
        "city == ['Reno', 'Tampa']",
        "start >= '2024-07-01'",
        "start.dt.day_of_week < 5",
        "city.str.startswith('A') | city.str.len() == 4",
        "price.between(100, 200) or guests.isin([1, 5]) or age.isna()",
    ],
)
def test_an_expression_agrees_with_pandas(text):
    expected = FRAME.eval(text, engine="python").tolist()
    assert Expression(text, FRAME.columns)(FRAME).tolist() == expected
    assert len({*expected}) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <= b", [None, None, None, True]),
        ("a > 0 and b > 0", [False, None, None, True]),
        ("a > 0 or b > 0", [None, True, None, True]),
        ("0 <= a <= b", [False, None, None, True]),
        ("not a in [1]", [True, False, None, False]),
        ("b.notna()", [False, False, False, True]),
        ("a.isna() == b.isna()", [False, False, True, True]),
        ("b.fillna(0) >= a", [True, False, None, True]),
        ("a.str.len() == 1", [False, True, None, True]),
    ],
)
def test_a_missing_value_makes_a_comparison_unknown(text, expected):
    frame = pd.DataFrame({"a": [-1, 1, None, 1], "b": [None, None, None, 2]}, dtype=float)
    found = Expression(text, ["a", "b"])(frame)
    assert [None if pd.isna(answer) else answer for answer in found] == expected


def never_drawn(key, n):
    raise AssertionError("the rules were not read first")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("end >= ", "syntax error"),
        ("price = 3", "syntax error"),
        ("price < @limit", "syntax error"),
        ("prize > 0", "no column 'prize'"),
        ("1 < 2", "names no column"),
        ("price <= price.mean()", r"price.mean\(\) is not allowed.*aggregate"),
        ("price <= max(price)", "aggregate"),
        ("price.rank() > 3", "rank"),
        ("start >= start.shift(1)", "shift"),
        ("price >= price[0]", "not allowed"),
        ("price in total", "not allowed"),
        ("price.isin(total)", "not allowed"),
        ("price.fillna(0, limit=1) > 0", "not allowed"),
        ("price.__class__ == 1", "not allowed"),
        ("open('made', 'w') and price > 0", "runs no other code"),
        ("price.to_csv('made')", "runs no other code"),
        ("price + 1", "true or false"),
        ("start > 3", "cannot be evaluated"),
        ("price == '3'", "numbers with text"),
        (lambda f: f.price <= f.price.mean(), "changes its answers"),
        (lambda f: f.price.diff().notna(), "changes its answers"),
        (lambda f: ~f.email.duplicated(), "changes its answers"),
        (lambda f: f.price.min() > 0, "one answer for each row"),
        (lambda f: f["prize"] > 0, "KeyError: 'prize'"),
        (3, "an expression or a function"),
    ],
)
def test_a_bad_rule_is_refused_before_any_work(rule, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        jb.report(FRAME, never_drawn, rules=[rule])
    assert not [*tmp_path.iterdir()]


def test_rules_need_a_table():
    with pytest.raises(ValueError, match="rules applies only to a table"):
        jb.report(np.zeros((30, 4, 4)), never_drawn, rules=["x > 0"])


def test_rules_see_the_same_types_in_a_file_as_in_a_frame(tmp_path):
    samples = changed(OTHER, range(5, 65), end=OTHER.start - pd.Timedelta(days=40))
    samples = changed(changed(samples, [70], price=0), [80, 81], end=pd.NaT)
    tables = []
    for i, frame in enumerate((DATA, samples, TRAINING)):
        frame = frame.assign(paid=frame.guests > 1)
        frame.to_csv(tmp_path / f"{i}.csv", index=False, date_format="%d/%m/%Y")
        tables.append(jb.read_table(tmp_path / f"{i}.csv"))
    rules = {
        "in order": "END >= start",
        "short": lambda frame: (frame.end - frame.start).dt.days.fillna(1).between(1, 3),
        "priced": "price > 0",
        "cheap": "price < 400",
        "typed": "email.str.contains('@') and paid == (guests > 1)",
    }
    report = jb.report(*tables[:2], training=tables[2], rules=rules)
    found = {check.variant: check for check in report.checks if check.kind == "rule"}
    assert found["in order"].rows.tolist() == found["short"].rows.tolist() == [*range(5, 65)]
    assert found["in order"].proved
    assert {*found["short"].columns} == {"start", "end"}
    assert found["typed"].sample_count == found["typed"].data_count == 0
    assert (found["cheap"].data_count, found["cheap"].breaks_rule) == (
        sum(DATA.price >= 400),
        False,
    )
    assert (found["priced"].breaks_rule, found["priced"].lower) == (True, 0)
    assert "a count, not a proof" in found["priced"].finding


def test_one_broken_row_fails_a_strict_gate_unless_a_real_row_breaks_the_rule_too():
    data, samples, training = (frame[["price", "age"]] for frame in (DATA, OTHER, TRAINING))
    samples = changed(samples, [7], price=0)
    for trained, decision in ((training, "fail"), (changed(training, [3], price=0), "pass")):
        report = jb.report(data, samples, training=trained, rules="price > 0")
        assert check_of(report, "rule", "price").rows.tolist() == [7]
        assert report.gate(strict=True) == decision
