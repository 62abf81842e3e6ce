"""Rows in groups get a note, and shuffled rows get none."""

import numpy as np
import pytest

from jaxbound.tables.groups import dependence_note


def patients(rng, groups, size, width=3):
    """A third of each column's variance is the patient's own."""
    own = np.repeat(rng.normal(size=(groups, width)), size, axis=0)
    return own + np.sqrt(2) * rng.normal(size=own.shape)


@pytest.mark.parametrize(("groups", "size"), [(20, 100), (100, 20)])
@pytest.mark.parametrize("width", [3, 100])
def test_groups_are_noted_unless_they_are_shuffled(groups, size, width):
    rng = np.random.default_rng(0)
    runs = [patients(rng, groups, size, width) for _ in range(20)]
    assert sum("groups=" in "".join(dependence_note(rows)) for rows in runs) >= 19
    assert not any(dependence_note(rng.permutation(rows)) for rows in runs)


def test_long_runs_name_their_column():
    wards, noise = np.repeat(np.arange(100), 3), np.random.default_rng(0).normal(size=300)
    (note,) = dependence_note([noise, wards], ["noise", "ward"])
    assert "'ward' come in long runs" in note
    assert "groups=" in note


@pytest.mark.parametrize("count", [1, 2, 5, 40, 300, 20_000])
def test_counters_constants_and_rare_values_are_no_sign(count):
    rng = np.random.default_rng(count)
    rare_neighbours = np.zeros(count)
    rare_neighbours[:2] = 1
    columns = [np.arange(count), -np.arange(count), np.ones(count), np.full(count, np.nan)]
    columns += [rare_neighbours, *(rng.random(count) < share for share in (0.001, 0.02, 0.5))]
    columns += [rng.standard_cauchy(count), np.where(rng.random(count) < 0.9, np.nan, 1)]
    assert not dependence_note(np.stack(columns, axis=1))
