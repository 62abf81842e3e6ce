"""Draw the certificate beside Theorem 3.1 for four models, and the interval against n."""

import argparse
from pathlib import Path

import numpy as np
from paper_setting import DELTA, NUM_DATA, square, train_model, uniform_points

import jaxbound as jb
from jaxbound.cli.main import prepare_process
from jaxbound.runtime import text
from jaxbound.runtime.plots import (
    DATA_COLOUR,
    MODEL_COLOUR,
    check_plot,
    draw_intervals,
    figure_file,
)
from jaxbound.runtime.progress import progress_display


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("comparison.png"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train-steps", type=int, default=8000, help="default: 8000")
    parser.add_argument("-n", type=int, default=NUM_DATA, help="held-out points (default: 5000)")
    arguments = parser.parse_args()
    check_plot(arguments.out)
    seed, schedule = arguments.seed, jb.linear_schedule()
    generator = np.random.default_rng(seed)
    sizes = [size for size in (arguments.n * 2**power // 16 for power in range(8)) if size]
    with progress_display() as progress:
        trained = train_model(seed, generator, num_steps=arguments.train_steps, progress=progress)
        models = {
            "trained": trained,
            "undertrained": train_model(seed, generator, num_steps=40),
            "shifted by 0.2": trained.replace(shift=[0.2, 0.0]),
            "collapsed": jb.Model(lambda _, x, t: 0 * x, None, square(), prediction="sample"),
        }
        data, rows, guarantees = uniform_points(generator, arguments.n), [], []
        for name, model in models.items():
            result = jb.certify(model, schedule, data, DELTA, key=seed, progress=progress)
            rows.append((name, result.lower, result.upper, result.estimate))
            bound = jb.theorem_3_1(model, schedule, data, None, DELTA, key=seed, progress=progress)
            guarantees.append(float(bound.guarantee))
        samples = np.asarray(jb.sample(seed, trained, schedule, sizes[-1], progress=progress))

    lines = [["model", "certificate", "Theorem 3.1's guarantee"]]
    for (name, lower, upper, _), guarantee in zip(rows, guarantees, strict=True):
        lines.append([name, text.interval(lower, upper), text.round_up(guarantee)])
    print(text.table(lines))

    with figure_file(arguments.out, 12, 4.2) as figure:
        left, right = figure.subplots(1, 2)
        draw_intervals(left, rows)
        left.plot([], [], color=MODEL_COLOUR, linewidth=7, label="certificate")
        left.plot(guarantees, range(len(rows)), "<", color=DATA_COLOUR, label="Theorem 3.1")
        left.set(xlim=(0, 1.1 * max(guarantees)), xlabel="W1", title=f"n = {len(data):,}, 95% each")
        left.legend(loc="upper center")
        shifted = (samples + np.array([0.2, 0])).clip(-1, 1)
        for name, points, colour in (
            ("trained", samples, DATA_COLOUR),
            ("the same, shifted by 0.2", shifted, MODEL_COLOUR),
        ):
            results = [
                jb.certify_samples(uniform_points(generator, size), points[:size], square(), DELTA)
                for size in sizes
            ]
            ends = np.array([(result.lower, result.upper) for result in results])
            right.fill_between(sizes, *ends.T, color=colour, alpha=0.5, label=name)
        right.set(xscale="log", xlabel="n = m", ylabel="W1", title="The interval against n")
        right.set_ylim(bottom=0)
        right.legend()


if __name__ == "__main__":
    prepare_process()
    main()
