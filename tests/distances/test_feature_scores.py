import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from jaxbound.distances import scores as module
from jaxbound.distances.scores import FeatureScores, feature_scores


def vectors(n, m, width):
    generator = np.random.default_rng(0)
    mixing = generator.normal(size=(width, width)) / width**0.5
    return generator.normal(size=(n, width)), 0.3 + generator.normal(size=(m, width)) @ mixing


@pytest.mark.slow
@pytest.mark.parametrize("width", [16, 100])  # the second has singular covariances
def test_torchmetrics_agrees_on_the_same_features(width):
    torch = pytest.importorskip("torch")
    fid, kid = (pytest.importorskip(f"torchmetrics.image.{name}") for name in ("fid", "kid"))
    same = torch.nn.Identity()
    same.num_features = width
    x, y = vectors(60, 60, width)
    peers = fid.FrechetInceptionDistance(same), kid.KernelInceptionDistance(same, 1, 60)
    for peer in peers:
        peer.update(torch.from_numpy(x), real=True)
        peer.update(torch.from_numpy(y), real=False)
    scores = feature_scores(x, y)
    assert scores.frechet == pytest.approx(float(peers[0].compute()), rel=1e-6)
    assert scores.kid == pytest.approx(float(peers[1].compute()[0]), rel=1e-9)


@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_the_definitions_at_unequal_sizes(place):
    x, y = (rows.astype(np.float32).astype(np.float64) for rows in vectors(70, 45, 8))
    first, second = np.cov(x.T), np.cov(y.T)
    frechet = np.sum((x.mean(0) - y.mean(0)) ** 2)
    frechet += np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    within = (((z @ z.T / 8 + 1) ** 3)[~np.eye(len(z), dtype=bool)].mean() for z in (x, y))
    kid = sum(within) - 2 * ((x @ y.T / 8 + 1) ** 3).mean()
    scores = feature_scores(place(x, np.float32), place(y, np.float32))
    assert (scores.frechet, scores.kid) == pytest.approx((frechet, kid), rel=1e-9)


def test_subsets_of_sorted_rows_estimate_the_same_kid(monkeypatch):
    x, y = (
        rows[np.argsort(sign * rows[:, 0])]
        for rows, sign in zip(vectors(900, 800, 4), (1, -1), strict=True)
    )
    whole = feature_scores(x, y).kid
    monkeypatch.setattr(module, "_KID_SUBSET", 300)
    assert feature_scores(x, y).kid == pytest.approx(whole, rel=0.1)


def test_names_and_what_cannot_be_computed():
    x, y = vectors(5, 5, 3)
    assert feature_scores(x, y, inception=True).frechet_name == "FID"
    nothing = FeatureScores(None, None, "Fréchet distance")
    assert feature_scores(x[:1], y) == feature_scores(1e200 * x, y) == nothing
