"""Measure the error rates of looks and of the monitor, and how good the forecasts are."""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxbound as jb
from jaxbound.cli.main import prepare_process

DELTA, SHIFT = 0.05, 0.2


def shifted_model(shift: float, dimension: int) -> tuple[jb.Model, jb.Schedule]:
    """Uniform on [−1, 1]^D, moved along the first axis, so that W1 is just ``shift``."""
    move = shift * np.eye(1, dimension)[0]
    domain = jb.Box(-1, 1 + move)
    model = jb.Model(_uniform, jnp.asarray(move), domain, prediction="sample")
    return model, jb.schedule_from_betas([0.5])


def _uniform(move: jax.Array, x: jax.Array, t: jax.Array) -> jax.Array:
    return jax.scipy.special.erf(x / 2**0.5) + move


def at_the_threshold(runs: int, draw: Callable[..., np.ndarray]) -> None:
    options = {"max_distance": SHIFT, "num_samples": 8000}
    results = [
        jb.certify(*shifted_model(SHIFT, 1), draw(1000, 1), DELTA, key=run, **options)
        for run in range(runs)
    ]
    decided = sum(result.decision != "undecided" for result in results)
    missed = sum(not result.lower <= SHIFT <= result.upper for result in results)
    spent = max(sum(share.delta for share in result.shares) for result in results)
    print(f"At the threshold, {runs} runs: {decided} decided, {missed} missed; δ spent {spent:.6g}")


def perfect_checkpoints(runs: int, draw: Callable[..., np.ndarray]) -> None:
    missed = 0
    for run in range(runs):
        watch = jb.Monitor(draw(200, 1), jb.Box(-1, 1, shape=(1,)), DELTA, key=run)
        lowers = [watch.update(draw(200, 1), step).lower for step in range(50)]
        missed += max(lowers) > 0
    spent = sum(check.delta for check in watch.checks)
    print(f"50 perfect checkpoints, {runs} runs: {missed} missed; δ spent {spent:.6g}")


def forecasts(runs: int, draw: Callable[..., np.ndarray]) -> None:
    """Forecast from 1,000 rows a side; then grow the same samples until they decide."""
    box, move, sizes = jb.Box(-1, [1 + SHIFT, 1]), np.array([SHIFT, 0]), 1000 * 2 ** np.r_[:6:0.5]
    for limit in (0.1, 0.14, 0.26, 0.3):
        ratios = []
        for _ in range(runs):
            x, y = draw(int(sizes[-1]), 2), draw(int(sizes[-1]), 2) + move
            results = (
                jb.certify_samples(x[:n], y[:n], box, DELTA, max_distance=limit)
                for n in sizes.astype(int)
            )
            if (forecast := next(results).forecast) is not None:
                needed = next((r.num_data for r in results if r.decision != "undecided"), np.inf)
                ratios.append((1000 + (forecast.more_rows or np.inf)) / needed)
        median = np.nanmedian(ratios)
        print(f"Limit {limit}: forecast over needed rows, median of {len(ratios)}: {median:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="default: 200")
    runs, generator = parser.parse_args().runs, np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return generator.uniform(-1, 1, shape)

    at_the_threshold(runs, draw)
    perfect_checkpoints(runs, draw)
    forecasts(max(runs // 20, 1), draw)


if __name__ == "__main__":
    prepare_process()
    main()
