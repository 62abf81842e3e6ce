"""Reports on tables, from the frames to the words."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbound as jb
from jaxbound.reports.rows import gaussian_copula, shuffled_columns
from tests.shops import COPIES, DATA, OTHER, TRAINING, orders, shuffled

SPOILED = orders(3, 900).dropna().assign(shop=lambda f: f.shop.replace("007", "east"))[:600]


@pytest.fixture(scope="module")
def real():
    return jb.report(DATA, OTHER, training=TRAINING)


@pytest.fixture(scope="module")
def several():
    samples = {"copier": COPIES, "apart": shuffled(OTHER), "spoiled": SPOILED, "good": OTHER}
    return jb.report(DATA, samples, training=TRAINING)


def test_real_rows_are_accused_of_nothing_and_told_what_is_right(real):
    assert real.findings == real.warnings == ()
    assert not real.copying.detected
    assert real.summary.startswith("Nothing is proved wrong")
    assert "Every column is within" in str(real)
    assert "not a privacy guarantee" in real.copying.finding
    assert "split at random" in str(real)
    assert "not new places or later months" in str(real)
    assert (real.num_data, real.num_samples, real.num_training) == (600, 600, 900)
    assert [*real.types.values()] == ["number", "integer", "category", "number", "date"]
    assert [*real.columns] == [*DATA]
    assert real.pairs["day", "shop"] is real.pairs["shop", "day"]
    assert len(real.pairs) == 10


def test_estimates_are_scipys_and_pandas(real):
    for name in ("weight", "price", "day"):
        expected = stats.ks_2samp(*(pd.to_numeric(frame[name]) for frame in (DATA, OTHER)))
        assert real.columns[name].estimate == pytest.approx(expected.statistic)
    gaps = DATA.shop.value_counts(normalize=True) - OTHER.shop.value_counts(normalize=True)
    assert real.columns["shop"].estimate == pytest.approx(gaps.abs().sum() / 2)
    for column in real.columns.values():
        bars = column.distribution
        assert (sum(bars.data), sum(bars.samples)) == pytest.approx((1, 1))
    bars = real.columns["delay"].distribution
    assert (bars.labels[-1], bars.data[-1]) == ("missing", DATA.delay.isna().mean())


def test_delta_is_divided_among_models_then_parts_then_members(real, several):
    spent, part = {share.claim: share for share in real.shares}, 0.05 / 6
    each = spent["pairs / upper / each"]
    assert (each.delta, each.count) == (pytest.approx(part / 4), 10)
    assert spent["detection"].delta == real.distance.delta == pytest.approx(part)
    for result in (real, several):
        assert sum(share.delta for share in result.shares) == pytest.approx(0.05)
    column = several["good"].columns["price"]
    assert column.upper == pytest.approx(column.estimate + np.sqrt(np.log(4 * 4 * 5 / part) / 600))
    worst = max(pair.estimate for pair in real.pairs.values()) + np.sqrt(np.log(4 / part) / 600)
    assert real.worst_share == (0, pytest.approx(worst))


def test_shuffled_columns_accuse_the_pair_and_no_column(several):
    found = several["apart"]
    assert (found.findings[0].part, found.findings[0].subject) == ("pair", ("price", "weight"))
    assert not any(column.lower for column in found.columns.values())
    assert found.detection.accuracy > 0.75
    table = found.cross_tables[0]
    assert table.names == ("price", "weight")
    assert np.trace(table.data) > 0.9 > 0.3 > np.trace(table.samples)
    assert (len(table.row_labels), len(table.column_labels)) == np.shape(table.data)
    sample = int(found.findings[0].examples[0].split()[1][:-1])
    assert f"price = {shuffled(OTHER).price[sample]}," in found.findings[0].examples[0]


def test_faults_are_worded_as_what_they_are_and_bury_no_pair(several):
    found = several["spoiled"]
    missing = f"{DATA.delay.isna().mean():.0%}"
    assert f"delay is missing: {missing} of the data, 0% of the samples" in str(found)
    assert any("delay is missing" in finding.lower() for finding in found.findings)
    assert [f.size for f in found.findings[:2]] == sorted(
        (f.size for f in found.findings[:2]), reverse=True
    )
    assert "shop is 007: " in found.columns["shop"].finding
    assert "007 or NA: 0% of the data, 20%" in found.columns["shop"].finding
    assert found.columns["shop"].finding.endswith("Only the samples have east.")
    assert found.columns["shop"].unseen == ("east",)
    assert any(pair.lower for pair in found.pairs.values())
    assert {f.part for f in found.findings} <= {"column", "check", "detection", "distance"}


def test_copies_are_named_and_ranked_last(several):
    copying = several["copier"].copying
    assert copying.copied
    assert several["copier"].findings[0].part == "copying"
    exact = {(m.sample, m.training_row) for m in copying.matches if m.distance == 0}
    assert exact == {(450 + i, 100 + i) for i in range(150)}
    assert [*several] == ["good", "spoiled", "apart", "copier"]
    assert several.relation("good", "apart") == "closer"
    assert several.relation("apart", "good") == "farther"
    assert several.relation("good", "spoiled") == "undecided"
    assert "closer than apart" in several.ranking


def test_the_gate(real, several):
    lower, upper = several["apart"].worst_share
    decisions = [
        several["apart"].gate(x, ignore_detection=True) for x in (lower - 0.01, lower, upper)
    ]
    assert decisions == ["fail", "undecided", "pass"]
    assert real.gate() == real.gate(max_distance=real.distance.upper) == "pass"
    assert (real.gate(strict=True), several["apart"].gate(strict=True)) == ("pass", "fail")
    assert real.gate(max_distance=0) == "undecided"
    assert several.gate(1) == several["copier"].gate(copying="near") == "fail"
    assert several.gate(1, copying="ignore") == "pass"
    assert several["copier"].gate(strict=True, copying="ignore") == "pass"
    for limits, message in (
        ({"max_share": 10}, "0.1 for 10%"),
        ({"copying": "ignore"}, "nothing to decide"),
        ({"min_utility": 0.9}, "target="),
        ({"ignore_detection": True}, "only with max_share"),
    ):
        with pytest.raises(ValueError, match=message):
            real.gate(**limits)


def test_the_gate_has_an_outcome_for_each_limit_and_model(real, several):
    assert [outcome.part for outcome in real.gate(0.5).outcomes] == ["share", "copying"]
    assert [outcome.model for outcome in several.gate().outcomes] == [*several]


def test_a_frame_has_one_row_a_model(real, several):
    frame = several.to_frame()
    assert frame.model.tolist() == [*several]
    assert [*zip(frame.lower, frame.upper, strict=True)] == [
        r.worst_share for r in several.values()
    ]
    assert frame.copying.tolist() == ["no alarm"] * 3 + ["copies"]
    assert real.to_frame().distance_upper.tolist() == [real.distance.upper]


def test_no_real_row_is_shown(several):
    """Weights have three decimals, so a copied row would give its own away."""
    copier, weights = several["copier"], {str(weight) for weight in TRAINING.weight[100:250]}
    shown = [example for finding in copier.findings for example in finding.examples]
    assert shown
    assert not any(weight in line for weight in weights for line in (*shown, *copier.findings))
    assert "revealed" not in json.dumps(copier.to_dict())


def test_results_are_strict_json(several):
    record = json.loads(json.dumps(several.to_dict(), allow_nan=False))
    assert record["ranking"] == [*several]
    apart = record["models"][2]
    assert apart["findings"][0]["text"] == several["apart"].findings[0]
    assert apart["columns"]["price"]["upper"] == several["apart"].columns["price"].upper
    assert apart["copying"]["detected"] is False


def numbers(report):
    parts = [*(report.columns[n] for n in DATA), *(report.pairs[p] for p in sorted(report.pairs))]
    ends = [(part.lower, part.upper, part.estimate) for part in (*parts, report.distance)]
    return ends, report.detection, report.copying


def test_order_labels_and_library_change_nothing(real):
    polars = pytest.importorskip("polars")
    labels = {"north": "z", "south": "y", "007": "b", "NA": "a"}
    data, samples, training = (f.assign(shop=f.shop.map(labels)) for f in (DATA, OTHER, TRAINING))
    samples = polars.DataFrame({name: samples[name].tolist() for name in sorted(samples)})
    found = jb.report(data.iloc[:, ::-1], samples, training=training.iloc[:, [2, 0, 4, 1, 3]])
    assert numbers(found) == numbers(real)


def test_the_held_out_rows_themselves_hold_the_gate():
    with pytest.warns(jb.CertificateWarning):
        found = jb.report(DATA, DATA.sample(frac=1, random_state=0), max_rows=300)
    identical, fitted = found.warnings
    assert "identical to rows of the data" in identical and "fitted before the split" in fitted
    assert found.summary.startswith("In doubt")
    assert found.gate(1) == "undecided"


def test_rows_that_fix_anything_are_not_certified_and_subsets_count_alone():
    found = jb.report(DATA.assign(id=range(600)), OTHER, max_rows=200)
    assert (found.num_data, found.copying) == (540, None)
    assert (found.distance.num_data, found.distance.num_samples) == (200, 200)
    assert "200 of the 540 rows and 200 of the 600 samples" in str(found)
    assert found.set_aside == {"id": "an identifier"}


def test_a_thinned_pool_still_names_the_right_rows():
    copies = TRAINING.sample(600, random_state=0)
    found = jb.report(orders(4, 12_000), copies, training=TRAINING, max_rows=200)
    assert (found.copying.num_samples, found.copying.num_pooled) == (40, 10_000)
    assert "10,000 of the 12,900 real rows" in str(found)
    exact = [match for match in found.copying.matches if match.distance == 0]
    assert len(exact) > 20
    assert all(copies.index[match.sample] == match.training_row for match in exact)


def test_copying_types_its_columns_without_the_split():
    """The codes look like identifiers in the training rows, and repeat in the pool."""
    codes = np.array([f"c{i}" for i in range(900)])
    training = TRAINING[["weight"]].assign(code=codes)
    data = DATA[["weight"]].assign(code=codes[:600])
    samples = OTHER[["weight"]].assign(code=codes[np.arange(600) % 300 + 600])
    found = jb.report(data, samples, training=training)
    assert [*found.columns] == ["weight"]
    assert found.copying.share == pytest.approx(1)


@pytest.mark.slow
def test_baselines_are_independent_and_stay_out_of_the_gate():
    found = jb.report(DATA, OTHER, training=TRAINING, baselines=True)
    assert {*found} == {"samples", "real rows", "shuffled columns", "Gaussian copula"}
    real = found["real rows"]
    assert (real.findings, real.num_samples, real.copying.num_pooled) == ((), 450, 450 + 600)
    assert found["samples"].copying.num_pooled == 900 + 600
    assert found.relation("samples", "shuffled columns") == "closer"
    assert found.gate(0.4) == "pass"


def test_baselines_keep_the_columns_and_the_copula_their_correlation():
    rng = np.random.default_rng(0)
    x, y = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 4000).T
    table = [np.exp(x), y, rng.choice([-1, 3, 5], 4000, p=[0.1, 0.2, 0.7])]
    for generate, correlation in ((gaussian_copula, 0.8), (shuffled_columns, 0)):
        first, second, codes = generate(table, 8000, rng)
        assert np.corrcoef(np.log(first), second)[0, 1] == pytest.approx(correlation, abs=0.04)
        assert stats.ks_2samp(first, table[0]).statistic < 0.02
        assert (codes == -1).mean() == pytest.approx(0.1, abs=0.02)


def test_odd_tables_get_a_right_answer():
    odd = pd.DataFrame({"gone": np.nan, "same": 1.5, "far": [np.inf, -np.inf, 1e308, 0] * 30})
    found = jb.report(
        odd, odd[:1].assign(same=2.0), training=odd[:50].assign(same=np.arange(50) / 7)
    )
    assert [column.estimate for column in found.columns.values()] == [0, 1, 0.75]
    assert found.worst_share == (0, 1)
    assert not found.copying.can_tell
    assert found.gate() == "undecided"
    json.dumps(found.to_dict(), allow_nan=False)
    assert "more rows would say more" in str(found)


def test_users_text_cannot_steer_a_terminal():
    data = pd.DataFrame({"a\x1b[2J": ["x\ny", "z"] * 200})
    found = jb.report(data, {"m\x07": data.assign(**{"a\x1b[2J": "z"})})
    one = found["m\x07"]
    text = " ".join([str(found), found.summary, one.summary, *one.findings, *one.gate(0.1).reasons])
    assert "a\\x1b[2J is " in text
    assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": OTHER[:0]}, "empty"),
        ({"samples": {}}, "empty dict"),
        ({"samples": OTHER.drop(columns="day")}, "day"),
        ({"samples": OTHER.assign(more=1)}, "extra columns"),
        ({"samples": {1: OTHER, "1": OTHER}}, "would be called '1'"),
        ({"data": DATA[:1]}, "too few"),
        ({"training": pd.concat([TRAINING, DATA])}, "600 of the data's 600 rows are training rows"),
        ({"baselines": True}, "training rows"),
        ({"by": "colour"}, "colour"),
        ({"by": "shop", "exclude": ["shop"]}, "gives no classes"),
        ({"by": [0, 1]}, "2 labels for the 600 rows"),
        ({"num_samples": 5}, "only with a model"),
        ({"max_rows": 0}, "max_rows"),
        ({"delta": 1}, "delta"),
        ({"data": pd.DataFrame(np.ones((20, 501)))}, "limit of 500"),
        (
            {
                "data": DATA[["price", "weight"]],
                "training": TRAINING[["weight", "price"]],
                "samples": np.ones((9, 2)),
            },
            "two orders",
        ),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        jb.report(**{"data": DATA, "samples": OTHER} | changes)


def test_a_misspelt_keyword_is_an_error():
    with pytest.raises(TypeError, match="trainig"):
        jb.report(DATA, OTHER, trainig=None)


def test_many_copies_of_a_few_rows_never_pass_the_gate():
    training, data, fresh = np.split(np.random.default_rng(0).normal(size=(2750, 6)), [2000, 2500])
    found = jb.report(data, np.r_[training[np.arange(250) % 30], fresh], training=training)
    assert "pass" not in (found.gate(), found.gate(copying="near"))
    assert "250 of 500 samples are near copies" in found.copying.finding


def test_a_gap_is_claimed_only_for_the_event_that_was_certified():
    data, samples = np.random.default_rng(0).choice(["x", "y", "z"], (2, 600)).astype(object)
    samples[:200] = [f"new {index}" for index in range(200)]
    found = jb.report(pd.DataFrame({"c": data}), pd.DataFrame({"c": samples})).columns["c"]
    assert found.events[0].clauses[0].relation == "not among"
    assert sorted(found.events[0].clauses[0].values) == ["x", "y", "z"]
    assert "Only the samples have new" in found.finding


def test_samples_drawn_at_the_datas_counts_are_paired_and_halved():
    generator = np.random.default_rng(0)
    labels, (x, y) = generator.integers(3, size=200), generator.normal(size=(2, 200, 1))
    found = jb.report(x, y, by=(labels, np.sort(labels)), matched=True)
    assert (found.num_data, found.num_samples) == (90, 90)
    assert any("half of the rows" in note for note in found.notes)
