"""Draw Theorem 3.1, the certificate and the variational bound, against T and against training."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from paper_setting import DELTA, NUM_DATA, NUM_TRAIN, square, uniform_points

import jaxbound as jb
from jaxbound.cli.main import prepare_process
from jaxbound.runtime import text
from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, check_plot, figure_file
from jaxbound.runtime.progress import progress_display

COLUMNS = ["guarantee", "W1 from", "W1 to", "bits", "standard error"]
WATCHED_T, CHECKS = 100, 256
Results = dict[int, list[float]]  # those columns, by T or by training step


def measure(model: jb.Model, schedule: jb.Schedule, data: np.ndarray, seed: int) -> list[float]:
    theorem = jb.theorem_3_1(model, schedule, data, None, DELTA, key=seed)
    certificate = jb.certify(model, schedule, data, DELTA, key=seed)
    bound = jb.variational_bound(seed, model, schedule, data)
    figures = theorem.guarantee, certificate.lower, certificate.upper
    return list(map(float, (*figures, bound.bits_per_dim, bound.standard_error)))


def draw(upper: Any, lower: Any, name: str, results: Results) -> None:
    places, (guarantee, low, high, bits, error) = list(results), np.transpose([*results.values()])
    upper.plot(places, guarantee, "o-", color=DATA_COLOUR, label="Theorem 3.1's guarantee")
    upper.fill_between(places, low, high, color=MODEL_COLOUR, alpha=0.6, label="certificate")
    upper.set(xscale="log", ylim=(0, 1.5))
    lower.errorbar(places, bits, 2 * error, fmt="o-", color="black", label="variational bound")
    lower.axhline(1, color="grey", linestyle=":", label="the data's entropy")
    lower.set(xlabel=name)
    rows = [[str(place), *map(text.nearest, figures)] for place, figures in results.items()]
    print(text.table([[name, *COLUMNS], *rows]), end="\n\n")


def save_figure(path: Path, by_length: Results, by_step: Results) -> None:
    with figure_file(path, 10, 6) as figure:
        upper, lower = figure.subplots(2, 2, sharex="col", sharey="row")
        draw(upper[0], lower[0], "diffusion steps T", by_length)
        draw(upper[1], lower[1], f"training steps, at T = {WATCHED_T}", by_step)
        upper[0].set_ylabel(f"W1, at {text.confidence(DELTA)} each")
        lower[0].set_ylabel("bits a dimension (estimate)")
        upper[1].legend(loc="center right")
        lower[1].legend(loc="center right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("follow-up.png"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timesteps", type=int, nargs="+", default=[3, 10, 30, 300, 1000])
    parser.add_argument("--train-steps", type=int, default=4096, help="default: 4096")
    parser.add_argument("-n", type=int, default=NUM_DATA, help="held-out points (default: 5000)")
    arguments = parser.parse_args()
    check_plot(arguments.out)
    seed, generator = arguments.seed, np.random.default_rng(arguments.seed)
    training, data = uniform_points(generator, NUM_TRAIN), uniform_points(generator, arguments.n)
    every, by_length, by_step = -(-arguments.train_steps // CHECKS), {}, {}

    def watch(snapshot: Any) -> None:
        if snapshot.step // every in (1, 4, 16, 64):
            by_step[snapshot.step] = measure(snapshot.model, schedule, data, seed)

    with progress_display() as progress:
        for length in sorted({WATCHED_T, *arguments.timesteps}):
            schedule = jb.cosine_schedule(length)
            options = {"num_steps": arguments.train_steps, "prediction": "v", "progress": progress}
            if length == WATCHED_T:
                options |= {"callback": watch, "check_every": every}
            model = jb.train(seed, schedule, training, domain=square(), **options)
            by_length[length] = measure(model, schedule, data, seed)
    by_step[arguments.train_steps] = by_length[WATCHED_T]
    save_figure(arguments.out, by_length, by_step)


if __name__ == "__main__":
    prepare_process()
    main()
