"""The papers' scores, beside prdc, torchmetrics and a float64 loop."""

import json

import numpy as np
import pytest
import scipy.linalg

import jaxbound as jb

NEIGHBOUR_SCORES = ("precision", "recall", "density", "coverage")


def clouds(n, m, width, offset=1.0):
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(n, width)), 1.1 * generator.normal(size=(m, width)) + 0.1
    return np.float32(x + offset), np.float32(y + offset)


def frechet_and_kid(x, y):
    x, y = np.float64(x), np.float64(y)
    a, b = np.atleast_2d(np.cov(x.T), np.cov(y.T))
    roots = np.sqrt(scipy.linalg.eigvals(a @ b).real.clip(0))
    frechet = ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b) - 2 * roots.sum()
    xx, yy, xy = ((p @ q.T / x.shape[1] + 1) ** 3 for p, q in ((x, x), (y, y), (x, y)))
    within = sum((k.sum() - np.trace(k)) / (len(k) * (len(k) - 1)) for k in (xx, yy))
    return frechet, within - 2 * xy.mean()


@pytest.mark.parametrize(
    ("n", "m", "width"), [(250, 150, 20), (14, 30, 20), (30, 14, 20), (600, 70, 1)]
)
def test_they_equal_prdc_and_the_formulas(n, m, width):
    prdc = pytest.importorskip("prdc")
    x, y = clouds(n, m, width)
    result = jb.scores(x, y)
    parts = np.split(np.random.default_rng(0).permutation(n), [round(n * n / (n + min(n, m)))])
    for found, sides in ((result, (x, y)), (result.real, [x[part] for part in parts])):
        expected = prdc.compute_prdc(*map(np.float64, sides), 5)
        assert {name: getattr(found, name) for name in NEIGHBOUR_SCORES} == pytest.approx(expected)
        assert (found.frechet, found.kid) == pytest.approx(frechet_and_kid(*sides), 1e-4, 1e-5)


def test_rows_that_tie_or_repeat_score_as_in_prdc():
    prdc = pytest.importorskip("prdc")
    x, y = (np.uint8(side.clip(0) * 2) for side in clouds(600, 300, 5))
    expected = prdc.compute_prdc(np.float64(x), np.float64(y), 5)
    assert {name: jb.scores(x, y).values[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_they_equal_torchmetrics_with_the_same_module():
    torch = pytest.importorskip("torch")
    fid, kid = (pytest.importorskip(f"torchmetrics.image.{name}") for name in ("fid", "kid"))

    class Network(torch.nn.Module):
        num_features = 20

        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(75, 20)

        def forward(self, images):
            unit = images if images.is_floating_point() else images / 255  # torchmetrics' bytes
            return self.layer(4 * unit.flatten(1)).relu()

    torch.manual_seed(0)
    network, x, y = Network().eval(), *torch.randint(256, (2, 150, 3, 5, 5), dtype=torch.uint8)
    y = y // 4 * 3
    metrics = fid.FrechetInceptionDistance(network), kid.KernelInceptionDistance(network, 1, 150)
    for metric in metrics:
        with torch.no_grad():
            metric.update(x, real=True)
            metric.update(y, real=False)
    result = jb.scores(x, y, features=network)
    assert result.frechet == pytest.approx(float(metrics[0].compute()), 1e-4)
    assert result.kid == pytest.approx(float(metrics[1].compute()[0]), 1e-4)
    assert f"weights {result.features.digest[:12]}" in str(result)
    report = jb.report(x, y, features=network)
    assert report.to_dict()["distance"]["encoder"]["digest"] == result.features.digest
    assert f"weights {result.features.digest[:12]}" in " ".join(report.to_dict()["assumptions"])


def test_few_rows_give_what_they_can():
    x, y = clouds(5, 30, 20)
    result = jb.scores(x, y)
    assert (result.precision, result.real.recall) == (None, None)
    assert result.frechet == pytest.approx(frechet_and_kid(x, y)[0], 1e-4)
    assert jb.scores(x[:1], y).values == dict.fromkeys(result.values)


def test_a_certificate_shows_them_as_estimates_beside_real_rows():
    x, y = clouds(250, 150, 20)
    result = jb.compare(x, {"a": y, "b": 2 * y}, distance="gaussian", features=np.tanh, scores=True)
    assert result["a"].scores == jb.scores(x, y, features=np.tanh)
    assert result.to_frame()["kid"].tolist() == [result[name].scores.kid for name in "ab"]
    for words in (
        "estimates, with no guarantee",
        "real rows",
        "can be negative",
        "Features: tanh (",
    ):
        assert words in str(result)
    record = json.loads(json.dumps(result["a"].to_dict(), allow_nan=False))
    assert record["scores"]["real"]["coverage"] == result["a"].scores.real.coverage


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.ones((9, 3)), {}, "give them one shape"),
        (np.ones((9, 20)), {"k": 0}, "k must be from 1"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(ValueError, match=message):
        jb.scores(clouds(30, 9, 20)[0], samples, **options)


def test_real_rows_are_scored_in_the_samples_proportion_and_with_the_same_ties():
    x = clouds(2200, 1, 4)[0]
    few = jb.scores(x[:2000], x[2000:])
    # A ball misses every sample if the k nearest pooled rows are all data.
    assert [few.coverage, few.real.coverage] == pytest.approx(
        [1 - (2000 / 2200) ** 5] * 2, abs=0.06
    )
    tied = jb.scores(np.arange(80) % 10, np.arange(80) % 10)
    assert {getattr(own, name) for own in (tied, tied.real) for name in NEIGHBOUR_SCORES} == {0}
    assert "100% of the data's rows have k or more equal rows" in str(tied)


@pytest.mark.parametrize(("ours", "theirs"), [(1e300, 1e300), (1, 1e300), (1e-300, 1e-300)])
def test_numbers_too_large_or_small_to_square_are_refused(ours, theirs):
    x, y = map(np.float64, clouds(30, 30, 2))
    with pytest.raises(ValueError, match="powers of such numbers overflow"):
        jb.scores(ours * x, theirs * y)
