"""Every claim of a report against the truth, on small laws whose distances are known.

A claim is taken to cover all that it does not say it leaves out, as a reader would take it.
"""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.reports import claims
from jaxbound.runtime.text import percent_down, percent_up

pytestmark = pytest.mark.slow

ROWS, NAMES = 1500, ["a", "b", "c"]
VALUES = pd.DataFrame(itertools.product("xy", [1.0, 2.0, 3.0], "uv"), columns=NAMES)
POINTS = np.random.default_rng(0).normal(size=(12, 3))
POINTS /= np.linalg.norm(POINTS, axis=1, keepdims=True)
FAULTS = {
    "none": np.ones(12),
    "column": np.where(VALUES.a == "x", 1, 5),
    "pair": np.where((VALUES.a == "x") == (VALUES.c == "u"), 1, 4),
    "slight": 1 + 0.3 * VALUES.b.to_numpy(),
}
CASES = [
    ("training", "none"), ("training", "column"), ("plain", "pair"), ("zip", "none"),
    ("exclude", "slight"), ("by", "pair"), ("groups", "none"), ("groups", "column"),
    ("seen", "none"), ("seen", "column"), ("features", "none"), ("features", "column"),
]  # fmt: skip


def on_the_sphere(batch):
    return POINTS[np.asarray(batch)[:, 0].astype(int)]


on_the_sphere.unit_length = True


@dataclasses.dataclass
class Case:
    report: jb.Report
    laws: np.ndarray  # of the data and of the samples, over VALUES
    vectors: np.ndarray | None  # VALUES as the distance sees them, if that is known
    zip_is_off: bool


def drawn(option, fault, rng):
    law = rng.dirichlet(np.full(12, 30))
    model = law * FAULTS[fault] / (law @ FAULTS[fault])
    x, y, trained = (rng.choice(12, ROWS, p=p) for p in (law, model, law))
    options, vectors = {}, None
    if option == "seen":  # the model replays the data, with its fault
        model = np.bincount(x, minlength=12) * FAULTS[fault]
        model, options = model / model.sum(), {"seen": True}
        y = rng.choice(12, 10 * ROWS, p=model)
    if option == "groups":  # sizes depend on the value, so the law of a row is another one
        labels = np.repeat(np.arange(ROWS), 1 + 4 * (x < 6))
        x, options = x[labels], {"groups": labels}
    data, samples, training = (VALUES.iloc[rows].reset_index(drop=True) for rows in (x, y, trained))
    if option == "training":
        options, b = {"training": training}, training.b.to_numpy()
        ranks = [(np.mean(b < value) + np.mean(b <= value)) / 2 for value in VALUES.b]
        vectors = np.column_stack([VALUES.a == "x", ranks, VALUES.c == "u"])
    if option in ("zip", "exclude"):
        data["zip"], samples["zip"] = ([f"{c}{i:05}" for i in range(ROWS)] for c in "09")
        options = {"exclude": ["zip"]} if option == "exclude" else {}
    if option == "by":
        options = {"by": "a"}
    if option == "features":
        data, samples, vectors = x[:, None] * 1.0, y[:, None] * 1.0, POINTS
        options = {"features": on_the_sphere}
    report = jb.report(data, samples, 0.01, max_rows=400, **options)
    return Case(report, np.array([law, model]), vectors, option in ("zip", "exclude"))


@pytest.fixture(scope="module")
def cases():
    return [drawn(*case, np.random.default_rng(seed)) for seed, case in enumerate(CASES)]


def off_by(case, names, laws=None):
    if "zip" in names:
        return 1.0
    laws = case.laws if laws is None else laws
    gaps = pd.Series(laws[0] - laws[1]).groupby([VALUES[name] for name in names]).sum()
    return gaps.cumsum().abs().max() if names == ("b",) else gaps.abs().sum() / 2


def energy(case):
    gaps = case.laws[0] - case.laws[1]
    return np.sqrt(max(0, -gaps @ cdist(case.vectors, case.vectors) @ gaps))


def worst(case, sizes, claim):
    names = [*NAMES, "zip"] if case.zip_is_off else NAMES
    left_out = set(claim.leaves_out)
    covered = [
        own
        for size in sizes
        for own in itertools.combinations(names, size)
        if not left_out & {f"the pair ({', '.join(own)})", *(f"the column {n}" for n in own)}
    ]
    return max(off_by(case, own) for own in covered)


def truth(case, statement):
    """The least and the most that the claim's subject can be, for all that the test knows."""
    claim, whole = statement.claim, abs(case.laws[0] - case.laws[1]).sum() / 2
    measure = claim.subject.measure
    if measure.startswith("the worst"):
        sizes = [size for size, word in ((1, "column"), (2, "pair")) if word in measure]
        return (worst(case, sizes, claim),) * 2
    if statement.part in ("column", "pair"):
        return (off_by(case, statement.subject),) * 2
    if statement.part == "class" and measure.startswith("the column"):
        within = case.laws * (statement.subject[0] == VALUES.a).to_numpy()
        return (off_by(case, (measure.split()[2],), within / within.sum(1, keepdims=True)),) * 2
    if statement.part == "distance" and case.vectors is not None:
        return (energy(case),) * 2
    if statement.part in ("distance", "class"):
        return 0, np.inf if whole else 0
    return 0, 1 if "zip" in statement.subject else whole


def false_statements(cases):
    found = []
    for case in cases:
        report = dataclasses.replace(case.report)  # with no sentence cached
        for statement in (
            report.summary,
            *report.findings,
            *report.assurances,
            *report.inconclusive,
        ):
            if (claim := statement.claim) is None:
                found += [statement] if statement in report.findings else []
                continue
            least, most = truth(case, statement)
            wrong = claim.lower > most or claim.upper < least
            if wrong or (statement in report.findings and most == 0):
                found.append(statement)
    return found


def test_every_claim_is_true(cases):
    assert false_statements(cases) == []
    assert [bool(case.report.findings) for case in cases[:3]] == [0, 1, 1]
    assert {"column", "pair", "class", "detection", "distance"} <= {
        finding.part for case in cases for finding in case.report.findings
    }


def test_every_sentence_says_what_its_claim_does(cases):
    for (option, _), case in zip(CASES, cases, strict=True):
        report = case.report
        for statement in (report.summary, *report.assurances, *report.inconclusive):
            if (claim := statement.claim) is None:
                continue
            assert all(part in statement for part in claim.leaves_out[:3])
            subject = claim.subject
            assert (subject.seen, subject.grouped) == (option == "seen", option == "groups")
            if subject.measure.startswith("the worst"):
                assert percent_up(claim.upper) in statement
                assert not claim.lower or percent_down(claim.lower) in statement
            elif statement.part == "distance":
                assert ("features" if option == "features" else "rank-encoded") in statement
        assert ("replayed" in str(report)) == (option == "seen")
        assert ("random row of a random group" in str(report)) == (option == "groups")


def test_an_assurance_that_passes_over_faulty_pairs_fails_the_test(cases, monkeypatch):
    def silent(report, ceilings=claims.ceilings):
        for own in ceilings(report):
            kept = tuple(part for part in own.claim.leaves_out if "pair" not in part)
            yield own._replace(claim=dataclasses.replace(own.claim, leaves_out=kept))

    monkeypatch.setattr(claims, "ceilings", silent)
    assert {statement.part for statement in false_statements(cases)} == {"pair"}


def test_a_verdict_that_passes_over_a_column_fails_the_test(cases, monkeypatch):
    monkeypatch.setattr(claims, "columns_left_out", lambda report: [])
    assert any("no column or pair is off" in statement for statement in false_statements(cases))


def test_seen_rows_leave_out_and_name_what_needs_held_out_rows(cases):
    report = cases[CASES.index(("seen", "none"))].report
    assert report.detection is report.copying is report.distance.p_value is None
    assert report.columns["b"].p_value is None
    assert report.worst_share[1] == max(pair.upper for pair in report.pairs.values())
    assert "Left out: detection, the exact tests" in str(report)
    assert sum(share.delta for share in report.shares) == pytest.approx(0.01)


def test_groups_are_the_sample_size(cases):
    report = cases[CASES.index(("groups", "none"))].report
    assert (report.num_data, report.findings) == (ROWS - ROWS // 10, ())
    assert "1,350 groups of data" in str(report)
    assert any("the groups differ in size" in part for part in report.leaves_out)
