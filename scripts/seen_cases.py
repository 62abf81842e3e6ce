"""How often a certificate with seen=True misses, on laws whose distance is known.

python -m scripts.seen_cases [--runs 40] [--unstated]
"""

import argparse
import itertools
from typing import Any

import numpy as np
import scipy.stats
from scipy.spatial.distance import cdist

import jaxbound as jb
from jaxbound.cli.main import prepare_process

DELTA, BANDWIDTH, LINE = 0.05, 0.3, jb.Box(0, 1, shape=(1,))
DISTANCES: dict[str, dict[str, Any]] = {
    "w1": {},
    "energy": {"distance": "energy"},
    "gaussian": {"distance": "gaussian", "bandwidth": BANDWIDTH},
}
# Each law is uniform on these points.
LAWS = {"coin": np.array([0.0, 1.0]), "uniform": np.linspace(0, 1, 200)}


def true_distance(distance: str, first: np.ndarray, second: np.ndarray) -> float:
    """Compute the distance between the uniform laws on two lists of numbers."""
    if distance == "w1":
        return scipy.stats.wasserstein_distance(first, second)
    if distance == "energy":
        return scipy.stats.energy_distance(first, second)

    def mean_kernel(a: np.ndarray, b: np.ndarray) -> float:
        return np.exp(-(((a[:, None] - b) / BANDWIDTH) ** 2) / 2).mean()

    within = mean_kernel(first, first) + mean_kernel(second, second)
    return max(0.0, within - 2 * mean_kernel(first, second)) ** 0.5


def misses(distance: str, law: str, generator: str, n: int, m: int, runs: int) -> int:
    """Count the intervals that miss, for a generator that "replays" its n rows or "is perfect"."""
    random, count = np.random.default_rng(0), 0
    for key in range(runs):
        data = np.sort(random.choice(LAWS[law], n))
        learnt = data if generator == "replays" else LAWS[law]
        rows = data[:, None], random.choice(learnt, (m, 1))
        found = jb.certify_samples(*rows, LINE, DELTA, seen=True, key=key, **DISTANCES[distance])
        count += not found.lower <= true_distance(distance, LAWS[law], learnt) <= found.upper
    return count


def unstated(dimension: int, runs: int, n: int = 300, m: int = 600) -> str:
    """Certify a memoriser and an honest model of a cube, with no seen=True."""
    cube, missed, widened = jb.Box(0, 1, shape=(dimension,)), 0, np.zeros(2, int)
    for key in range(runs):
        random = np.random.default_rng(key)
        data, honest, fresh = (random.uniform(size=(size, dimension)) for size in (n, m, 4000))
        copies = (random.choice(data, m) + random.uniform(-1e-3, 1e-3, honest.shape)).clip(0, 1)
        found = [jb.certify_samples(data, rows, cube, DELTA, key=key) for rows in (copies, honest)]
        widened += [result.memorised for result in found]
        # The distance to the nearest row bounds W1 from below. Fresh rows cost more than W1 on
        # average, so an interval that holds both figures holds the truth.
        least = cdist(fresh, data).min(axis=1).mean() - 1e-3 * dimension**0.5
        most = found[1].estimate + 1e-3 * dimension**0.5
        missed += found[0].upper < most or found[0].lower > least
    return f"{missed} of {runs} miss; widened: {widened[0]} memorisers, {widened[1]} honest models"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--unstated", action="store_true", help="memorisers, without seen=True")
    arguments = parser.parse_args()
    runs = arguments.runs
    if arguments.unstated:
        for dimension in (2, 8, 64):
            print(f"{dimension} dimensions: {unstated(dimension, runs)}", flush=True)
        return
    for distance, law, n in itertools.product(DISTANCES, LAWS, (20, 100, 1000)):
        missed = misses(distance, law, "replays", n, 2000, runs)
        print(f"{distance}, {law}, {n:,} rows replayed in 2,000 samples: {missed} of {runs} miss")


if __name__ == "__main__":
    prepare_process()
    main()
