"""Rules mean what they mean in pandas, and bad ones are refused before a sample is drawn."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.tables import expressions
from jaxbound.tables.criteria import Fitting
from jaxbound.tables.expressions import Expression
from jaxbound.tables.raw_table import as_raw_table
from jaxbound.tables.rules import FrameReader, Rule, named_rules, read_rules, rule_criteria
from tests.reports.bookings import DATA, OTHER, TRAINING, changed, check_of
from tests.tables.made import raw, text, typed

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
        ("b.str.contains('2', na=False)", [False, False, False, True]),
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
        ("(guests & 4) == 0", "take comparisons"),
        ("~guests", "take comparisons"),
        ("city.isin('Reno')", r"takes a list, such as \['Reno'\]"),
        ("start in ['2024-01-01']", "no date or duration in a list"),
        ("(guests > 1) + (age > 30) == 2", "to count them"),
        ("city < 'M'", "by the alphabet"),
        ("city.between('A', 'M')", "by the alphabet"),
        ("city * 10**12 == 'a'", "only be added"),
        ("guests < 9007199254740993**9007199254740993", "overflow"),
        ("guests * 2**62 > 0", "overflow"),
        ("city.str.match('(a{9999}){9999}')", "too large"),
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
    with pytest.raises(ValueError, match="rules applies only with a table"):
        jb.report(np.zeros((30, 4, 4)), never_drawn, rules=["x > 0"])


@pytest.mark.slow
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
    assert "not proved" in found["priced"].finding


@pytest.mark.slow
def test_one_broken_row_fails_a_strict_gate_unless_a_real_row_breaks_the_rule_too():
    data, samples, training = (frame[["price", "age"]] for frame in (DATA, OTHER, TRAINING))
    samples = changed(samples, [7], price=0)
    for trained, decision in ((training, "fail"), (changed(training, [3], price=0), "pass")):
        report = jb.report(data, samples, training=trained, rules="price > 0")
        assert check_of(report, "rule", "price").rows.tolist() == [7]
        assert report.gate(strict=True) == decision


def broken(rule, *tables):
    """The rows of the last table that break a rule, under the first table's types."""
    sides = typed(*tables)
    (criterion,) = rule_criteria(
        read_rules(named_rules(rule), sides[0]), Fitting(sides[0], "", 0, 9)
    )
    return criterion.tally(sides[-1]).hits.tolist()


def test_drawn_rules_give_pandas_answer_from_every_source(tmp_path):
    rng, count, sizes = np.random.default_rng(0), 60, ["S", "M", "L", "XL"]

    def times(zone):
        hours = pd.to_timedelta(rng.integers(24 * 365, size=count), "h")
        return (pd.Timestamp("2023", tz="UTC") + hours).tz_convert(zone)

    frame = pd.DataFrame(
        {
            "opened": times("Europe/Oslo"),
            "closed": times("Asia/Kolkata"),
            "cut": pd.Categorical(rng.choice(sizes, count), sizes, ordered=True),
            "big": 2**60 + rng.integers(-9, 9, count),
            "n": rng.integers(-3, 9, count),
            "word": rng.choice(["web", "Shop 7", "été", "w", "a.b"], count),
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    sources = {"frame": as_raw_table("data", frame)}
    sources |= {kind: jb.read_table(tmp_path / f"t.{kind}") for kind in ("csv", "parquet")}
    rows = {kind: typed(table)[0] for kind, table in sources.items()}
    sides = {kind: FrameReader(own).frame(own, frame.columns) for kind, own in rows.items()}
    choices = {
        "op": ["<", "<=", ">", ">=", "==", "!="],
        "time": ["opened", "closed"],
        "part": ["hour", "day", "day_of_week", "month"],
        "k": range(1, 13),
        "size": sizes,
        "by": ["%", "//"],
        "search": ["match", "contains", "fullmatch", "startswith"],
        "pattern": [r"\\w+", "w", ".b", "[0-9]$"],
    }
    layouts = [
        "{time}.dt.{part} {op} {k}",
        "{time} {op} '2023-{k:02}-01 03:00+01:00'",
        "opened {op} closed",
        "cut {op} '{size}'",
        "cut.between('M', '{size}')",
        "cut in ['{size}', 'M']",
        "big % {k} {op} 1",
        "big + n {op} 1152921504606846976 + {k}",
        "(big - 2**60) {by} n {op} 1",
        "n & {k} {op} 1",
        "sqrt(n) / n {op} 0.5",
        "word.str.{search}('{pattern}')",
        "word.str.count('{pattern}') {op} 1",
        "word {op} 'w'",
    ]
    answered = dict.fromkeys(sides, 0)
    for layout in layouts * 4:
        parts = (
            each.format(**{name: rng.choice(among) for name, among in choices.items()})
            for each in (layout, rng.choice(layouts))
        )
        rule = f" {rng.choice(['and', 'or', '& ~'])} ".join(f"({part})" for part in parts)
        for kind, side in sides.items():
            try:
                found = Rule(rule, (), Expression(rule, frame.columns)).broken(side)
            except ValueError as error:
                assert re.search("by the alphabet|take comparisons", str(error)), (kind, rule)
                continue
            with np.errstate(all="ignore"):
                assert (found != frame.eval(rule, engine="python")).all(), (kind, rule)
            answered[kind] += 1
    # A CSV file keeps no order of categories.
    assert answered["frame"] == answered["parquet"] > answered["csv"] > len(layouts)


def test_the_hour_is_the_one_written_even_where_no_zone_has_all_the_offsets():
    hours = ["09:00+02:00", "17:00+09:00", "16:00-05:00", "07:00Z"]
    table = text(a=[*(f"2023-06-16T{hour}" for hour in hours), ""], b=["2023-06-16T07:30Z"] * 5)
    assert broken("8 <= a.dt.hour <= 16", table) == [1, 3]
    assert broken("a > b", table) == broken("(a - b).dt.total_seconds() > 0", table) == [0, 3]
    for rule in ("a == '2023-06-16T07:00Z'", "a.dt.normalize() == a"):
        with pytest.raises(ValueError, match="cannot be evaluated"):
            broken(rule, table)
    summer_time = text(a=["2023-06-16T08:00+02:00", "2023-01-16T07:00+01:00"])
    assert broken(lambda frame: frame.a.dt.hour >= 8, summer_time) == [1]


def test_samples_take_the_order_of_the_real_categories():
    data = raw(a=pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True))
    assert broken("a >= 'M'", data, text(a=["L", "S", "", "M"])) == [1]
    assert broken("a in ['S', 'L']", data, text(a=["L", "XL"])) == [1]
    with pytest.raises(ValueError, match="category that the real rows' order lacks"):
        broken("a >= 'M'", data, text(a=["L", "XL"]))


def test_a_word_among_categories_of_numbers_is_no_missing_value():
    data = raw(a=pd.Categorical([1, 2, 3]))
    assert broken("a in [1, 2, 3]", data, text(a=["1", "many", "", "NA", "7"])) == [1, 4]
    assert broken("a == True", raw(a=[True, False]), text(a=["true", "maybe", ""])) == [1]
    with pytest.raises(ValueError, match="cannot be evaluated"):
        broken("a < 3", data, text(a=["1", "many"]))
    late = text(a=["1", "2"] * 600 + ["4+"] * 100)
    assert broken("a != '4+'", late) == [*range(1200, 1300)]


def test_a_rule_does_not_guess_the_century():
    table = text(born=["25/12/55", "01/01/99"], seen=["25/12/23", "01/01/24"], n=["1", "2"])
    for rule in ("born <= seen", "born < '2000-01-01'", lambda frame: frame.born.dt.year < 2000):
        with pytest.raises(ValueError, match="line 2.*'25/12/55'.*either century.*four digits"):
            broken(rule, table)
    assert broken("seen >= '2024-01-01' and n > 0", table) == [0]


def test_true_is_a_word_among_words_and_no_text_among_booleans():
    assert broken("1 * a + b == 2", text(a=["True", "True"], b=["true", "false"])) == [1]
    assert broken("a in ['True', 'Maybe']", text(a=["True", "False", "Maybe"])) == [1]
    with pytest.raises(ValueError, match="none on numbers, True or False"):
        broken("a == 'True'", text(a=["True", "False"]))


def test_large_integers_and_nanoseconds_are_exact():
    odd, huge = str(2**60 + 1), str(2**64 - 1)
    assert broken("a % 2 == 0", text(a=[odd, "", str(2**60)])) == [0]
    assert broken(f"a < {huge}", text(a=[huge, "", str(2**64 - 2)])) == [0]
    assert broken("a.str.endswith('7')", text(a=[odd, "8"])) == [1]
    assert broken("a > '2024-01-01'", text(a=["2024-01-01 00:00:00.000000001", "2024-01-01"])) == [
        1
    ]
    with pytest.raises(ValueError, match="64 bits"):
        broken("a % 2 == 0", text(a=[huge]))


def test_a_regular_expression_ends(monkeypatch):
    table = text(a=["the quick brown fox jumps over the lazy dog again and again.", "a" * 60] * 2)
    assert broken(r"a.str.match('(\\w+\\s?)+$')", table) == [0, 2]
    monkeypatch.setattr(expressions, "_SECONDS", 0.05)
    with pytest.raises(ValueError, match="takes too long"):
        broken("a.str.match('(a|aa)+b?[.]')", text(a=["a" * 60 + "!."]))
