import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb

DOMAINS = [
    jb.Box([0.1, -0.3], [0.7, 1e3]),
    jb.Box(9999.9, 10001.3, shape=(2, 3)),
    jb.Ball([0.1, 0.2, 0.3], 0.7),
    jb.Ball(100.1, 1.3, shape=(50,)),
]


def test_diameters_and_shapes():
    assert jb.Box([0, 0], [3, 4]).diameter == 5
    assert jb.Box(0, 255, shape=(3, 2, 2)).diameter == pytest.approx(255 * 12**0.5)
    assert jb.Box(np.uint8([200]), np.uint8([255])).center == 227.5
    assert jb.Ball(0, 2, shape=4).shape == (4,)
    assert jb.Box(-1, 1, shape=(2,)) == jb.Box([-1.0, -1.0], [1.0, 1.0]) != jb.Ball([0, 0], 1)


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
@pytest.mark.parametrize("spread", [1, 1e4, 1e30])
def test_projection_lands_inside_and_is_the_nearest_point(domain, spread):
    rows = domain.center + spread * np.random.default_rng(0).normal(size=(500, *domain.shape))
    projected = np.asarray(domain.project(jnp.asarray(rows, jnp.float32)), np.float64)
    assert domain.contains(projected).all()
    np.testing.assert_allclose(projected, domain.clip(rows), rtol=5e-6, atol=1e-6)


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_widths_and_norms_against_boundary_points(domain):
    directions = np.random.default_rng(0).normal(size=(20, domain.size))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    far = 1e12 * directions.reshape(-1, *domain.shape)
    high, low = (domain.clip(domain.center + sign * far).reshape(20, -1) for sign in (1, -1))
    np.testing.assert_allclose(domain.widths(directions), ((high - low) * directions).sum(1))
    nearest, farthest = domain.norm_range(np.zeros(domain.shape), np.ones(domain.shape))
    assert nearest == pytest.approx(np.linalg.norm(domain.clip(0 * far[:1])))
    assert farthest == pytest.approx(
        np.linalg.norm(domain.clip(domain.center + 1e12 * domain.center[None]))
    )


def test_membership_forgives_rounding_and_no_more():
    box = jb.Box(0, 0.1, shape=(1,))
    assert box.contains(np.float32([[0.1], [0.10001]])).tolist() == [True, False]
    narrow = jb.Box([0, 1.7e9 + 40], [1e6, 1.7e9 + 50])
    assert narrow.contains(np.float32([[0, 1.7e9 + 45]])).tolist() == [False]
    assert jb.Box([0, 0.1], [1, 0.1]).contains(np.float32([[0, 0.1]])).tolist() == [True]
    assert jb.Ball([0, 0], 1).contains(np.array([[1.001, 0]])).tolist() == [False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jb.Box(1, 0, shape=(2,)), "high must be at least low"),
        (lambda: jb.Box(0, 0, shape=(2,)), "high must exceed low"),
        (lambda: jb.Box(0, np.inf, shape=(2,)), "high must be finite"),
        (lambda: jb.Box(np.nan, 1, shape=(2,)), "low must be finite"),
        (lambda: jb.Box(0, 1), "shape is needed"),
        (lambda: jb.Box([0, 0, 0], 1, shape=(2,)), "does not fit"),
        (lambda: jb.Box(0, 1, shape=(2**20, 2**20)), "past the limit"),
        (lambda: jb.Ball([0], 1e-170), "radius must be positive"),
        (lambda: jb.Ball([0], 0), "radius must be positive"),
        (lambda: jb.Ball([0], np.nan), "radius must be positive"),
    ],
)
def test_bad_domains(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("size", [2.0, 1e200, 1.7e308])
def test_a_far_point_is_clipped_to_the_nearest_edge_of_a_ball(size):
    ball, rows = jb.Ball([0.0, 0.0], 1), np.array([[-size, size], [0.1, 1e-200]])
    assert ball.contains(rows).tolist() == [False, True]
    np.testing.assert_allclose(ball.clip(rows), [[-(0.5**0.5), 0.5**0.5], [0.1, 1e-200]])
