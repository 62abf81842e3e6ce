"""Identifiers are known though they repeat, and they show the rows' groups."""

import uuid

import numpy as np
import pandas as pd
import pytest

import jaxbound as jb
from jaxbound.tables.groups import Key, visible_key
from jaxbound.tables.raw_table import as_raw_table, numeric_table
from jaxbound.tables.schema import infer_schema
from tests.tables.made import raw, text, typed

RNG = np.random.default_rng(0)
WHO = RNG.permutation(np.repeat(np.arange(100), 8))
DIGITS = RNG.integers(10**8, 10**9, 100)[WHO]
WORDS = np.array(["".join(RNG.choice(list("klmnop"), 9)) for _ in range(100)])[WHO]


def spelled(layout):
    return [layout.format(who) for who in WHO]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", WHO),
        ("CustomerNo", WHO % 7),
        ("visitID", WHO),
        ("patient_nbr", WHO),
        ("USUBJID", WHO),
        ("user_id_hash", WORDS),
        ("Address Line 1", WORDS),
        ("owner_name", WORDS),
        ("Name", WORDS),
        ("last name", WORDS),
        ("ssn", np.where(WHO == 3, np.nan, DIGITS)),
        ("a", DIGITS),
        ("a", spelled("u{}@example.org")),
        ("a", pd.Categorical(spelled("u{}@example.org"))),
        ("a", spelled("900-00-{:04}")),
        ("a", spelled("(555) 010-{:04}")),
        ("a", spelled("+1555010{:04}")),
        ("a", spelled("CUST-{}")),
        ("a", [uuid.UUID(int=int(who)) for who in WHO]),
    ],
)
def test_an_identifier_is_known_by_its_name_or_pattern(name, cells):
    frame = pd.DataFrame({name: cells, "x": RNG.random(800)})
    for table in (as_raw_table("data", frame), text(**frame.astype(str))):
        schema = infer_schema(table)
        assert (tuple(schema.set_aside), schema.possible_quantities) == ((name,), ())
        assert not infer_schema(table, types={name: "category"}).set_aside
    assert visible_key(frame) == (None if name == "last name" else Key(name, False))
    assert not visible_key(frame, types={name: "category"})


def test_other_columns_with_many_values_stay():
    table = raw(
        zip=spelled("{:05}"),
        tailnum=spelled("N14{:03}"),
        region_name=WORDS,
        product_id=WHO,
        subject=WORDS,
        batch_id=WHO % 12,
        phone=np.where(WHO % 2, "yes", "no"),
        revenue=DIGITS,
        sent=1_700_000_000 + DIGITS // 100,
        born=spelled("19{:02}-01-31"),
        spend_per_customer=WHO,
    )
    assert not infer_schema(table).set_aside and not visible_key(table)


def test_what_goes_one_to_one_with_an_identifier_is_one():
    table = raw(
        email=spelled("u{}@example.org"),
        who=np.where(WHO == 0, WORDS[WHO == 1][0], WORDS),  # two namesakes
        badge=DIGITS // 1000,
        ward=[f"w{who % 30}" for who in WHO],
        salary=DIGITS // 1000,
        zip=spelled("{:05}"),
        height=DIGITS / 7,
        other=RNG.permutation(WORDS),
    )
    for rows in (table, table.take(slice(80))):
        schema = infer_schema(rows)
        assert tuple(schema.set_aside) == ("email", "who", "badge")
        assert schema.possible_quantities == ("badge",)


def test_a_long_table_shows_its_identifiers_though_a_few_rows_hardly_repeat():
    rng = np.random.default_rng(1)
    who = rng.permutation(np.repeat(np.arange(20_000), 3))
    numbers = rng.choice(9 * 10**8, 20_000, replace=False)[who] + 10**8
    table = text(a=numbers.astype(str), b=(7 * who + 10**5).astype(str), x=(who % 9).astype(str))
    assert tuple(infer_schema(table).set_aside) == ("a", "b")
    assert visible_key(table) == Key("a", False)


def test_twenty_regions_are_categories_in_any_few_rows():
    regions = [f"Region {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
    for count in (5, 6, 12, 19):
        assert not infer_schema(raw(region_name=regions[:count])).set_aside
    assert not infer_schema(raw(team_name=regions[:6])).set_aside


def test_the_key_is_a_persons_own_identifier():
    frame = pd.DataFrame({"doctor_id": RNG.integers(25, size=800), "name": WORDS, "patient": WHO})
    assert visible_key(frame).column == visible_key(numeric_table("t", frame[["patient"]])).column
    assert visible_key(frame.drop(columns="patient")).column == "name"
    assert not visible_key(frame.assign(patient=np.arange(800))[["patient"]])
    assert not visible_key(frame.to_numpy())


def test_a_column_with_values_of_its_own_is_a_key():
    days = pd.Timestamp("2024") + pd.to_timedelta(2 * WHO, "D")
    data = pd.DataFrame({"on": days, "age": WHO, "heat": RNG.random(800)})
    others = data.assign(on=days + pd.Timedelta(days=1), age=WHO + RNG.random(800))
    assert visible_key(data, [None, others]) == Key("on", True)
    assert not visible_key(data, [others], exclude=["on"])
    assert not visible_key(data, [others, data.assign(on=days.strftime("%d %b %Y"))])
    assert not visible_key(data[WHO < 19], [others])


def test_a_split_keeps_a_visible_keys_groups_whole():
    frame = pd.DataFrame({"patient_id": WHO, "x": np.arange(800)})
    with pytest.warns(UserWarning, match="grouped by 'patient_id'.*groups=False"):
        training, held_out = jb.split_rows(frame, 200, key=1)
    assert len(held_out) == 200 and not {*training.patient_id} & {*held_out.patient_id}
    assert held_out.equals(jb.split_rows(frame, 0.25, key=1, groups="patient_id")[1])
    by_row = jb.split_rows(frame, 200, key=1, groups=False)[1]
    assert by_row.x.tolist() == jb.split_rows(np.arange(800), 200, key=1)[1].tolist()


def test_a_row_without_a_key_is_a_group_of_its_own():
    labels = Key("id", False).labels("data", text(id=["7", "", "NA", "7", ""]))
    assert np.unique_counts(labels).counts.tolist() == [2, 1, 1, 1]
    assert Key("id", False).labels("samples", raw(x=[1])) is None


def test_no_note_quotes_a_cell():
    table = text(
        a=["Marked", "marked"] * 2, b=["25/12/55"] * 4, c=["48.21865,2.27009", "1.5,2.25"] * 2
    )
    notes = " ".join(infer_schema(table).notes + typed(table)[0].notes)
    assert "looks like another" in notes and "1969 to 2068" in notes and "split it" in notes
    assert not any(part in notes for part in ("arked", "55", "48.2"))
