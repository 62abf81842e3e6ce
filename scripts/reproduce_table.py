"""Train the paper's model from nothing, and print its table beside the published one."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from paper_setting import DELTA, NUM_DATA, PUBLISHED, train_model, uniform_points

import jaxbound as jb
from jaxbound.cli.main import prepare_process


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the figures there too")
    parser.add_argument("--figures", metavar="DIR", type=Path, help="draw four figures there")
    parser.add_argument("--train-steps", type=int, default=8000, help="default: 8000")
    parser.add_argument("-n", type=int, default=NUM_DATA, help="held-out points (default: 5000)")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    from jaxbound.runtime import text
    from jaxbound.runtime.checks import check_count
    from jaxbound.runtime.files import atomic_path, check_writable
    from jaxbound.runtime.plots import check_plot
    from jaxbound.runtime.progress import progress_display
    from jaxbound.runtime.text import jsonable

    seed = check_count("--seed", arguments.seed, 2**32 - 1, minimum=0)
    n = check_count("-n", arguments.n, 10**7)
    if arguments.figures:
        arguments.figures.mkdir(parents=True, exist_ok=True)
        check_plot(arguments.figures / "figure_2_data.png")
    if arguments.json:
        check_writable(arguments.json)
    generator, schedule = np.random.default_rng(seed), jb.linear_schedule()
    lams = n * np.array(list(PUBLISHED))
    with progress_display() as progress:
        model = train_model(seed, generator, num_steps=arguments.train_steps, progress=progress)
        data = uniform_points(generator, n)
        options = {"key": seed, "progress": progress}
        bound = jb.theorem_3_1(
            model, schedule, data, lams, DELTA, expectations="monte_carlo", **options
        )
        others = {
            source: jb.theorem_3_1(
                model, schedule, data, lams[0], DELTA, lipschitz=source, **options
            )
            for source in ("sampled", "spectral")
        }
        certificate = jb.certify(model, schedule, data, DELTA, **options)

    rows = [
        {"lam": float(lam), "paper": paper, "value": float(value)}
        for lam, paper, value in zip(lams, PUBLISHED.values(), bound.value, strict=True)
    ]
    lines = [["λ", "paper", "ours", "difference"]]
    for lam, paper, value in (row.values() for row in rows):
        lines.append([f"{lam:g}", f"{paper}", f"{value:.4f}", f"{value - paper:+.4f}"])
    print(f"\nThe table of Appendix B (seed {seed})\n{text.table(lines)}\n")
    print(f"The two-sided certificate for the same model and data\n{certificate}\n\n{bound}\n")

    exact, norms = others["sampled"], {}
    lines = [["", "Monte Carlo", "standard error", "exact"]]
    for field, name in (("initial_distance", "E‖x_T − y_T‖"), ("noise_distance", "E‖ε − ε′‖")):
        estimate, truth = getattr(bound, field), float(getattr(exact, field))
        error = float(estimate.standard_error)
        norms[field] = {"monte_carlo": float(estimate), "standard_error": error, "exact": truth}
        lines.append([name, *(f"{value:.5f}" for value in norms[field].values())])
    print(f"The expected norms, which K′_1 = 0 hides from the table\n{text.table(lines)}\n")

    lines = [["constants", "initial_gap", "step_noise", "value"]]
    for source, other in others.items():
        logs = (other.log_terms.initial_gap, other.log_terms.step_noise, other.log_value)
        lines.append([source, *(text.from_log(float(value)) for value in logs)])
    print(f"With the network's own constants, at λ = {lams[0]:g}\n{text.table(lines)}")
    print(f"W1 never exceeds the diameter, {bound.diameter:.3f}: a larger value says nothing.")

    if arguments.json:
        record = {"seed": seed, "rows": rows, "certificate": certificate, "expected_norms": norms}
        with atomic_path(arguments.json) as temporary:
            temporary.write_text(json.dumps(jsonable(record | others), indent=1))
    if arguments.figures:
        samples = np.asarray(jb.sample(seed, model, schedule, 2000))
        draw_figures(arguments.figures, data[:2000], samples, bound, {"posterior": bound} | others)


def draw_figures(
    folder: Path, data: np.ndarray, samples: np.ndarray, bound: jb.Bound, sources: dict[str, Any]
) -> None:
    from jaxbound.runtime.plots import DATA_COLOUR, MODEL_COLOUR, figure_file

    for name, points, colour, origin in (
        ("figure_2_data", data, DATA_COLOUR, "the data-generating distribution"),
        ("figure_3_model", samples, MODEL_COLOUR, "the model"),
    ):
        with figure_file(folder / f"{name}.png", 5, 5) as figure:
            axes = figure.subplots()
            axes.scatter(*points.T, s=5, color=colour, linewidths=0)
            axes.set(title=f"{len(points)} samples from {origin}", aspect="equal")
    with figure_file(folder / "bound_against_lambda.png", 6, 4) as figure:
        axes = figure.subplots()
        axes.loglog(bound.lam, bound.value, color=MODEL_COLOUR, label="equation 8, ours")
        axes.loglog(bound.lam, list(PUBLISHED.values()), "o", color="black", label="published")
        axes.axhline(bound.diameter, color="grey", linestyle="--", label="the diameter")
        axes.set(xlabel="λ", ylabel="bound on W1", title="Theorem 3.1 against λ")
        axes.legend()
    with figure_file(folder / "lipschitz_against_t.png", 10, 4) as figure:
        whole, near_one = figure.subplots(1, 2)
        for axes in (whole, near_one):
            for source, result in sources.items():
                axes.plot(np.arange(1, len(result.lipschitz) + 1), result.lipschitz, label=source)
            axes.axhline(1, color="grey", linestyle="--", linewidth=1)
            axes.set(xlabel="step t", ylabel="$K_t$")
        whole.set_title("Lipschitz constants")
        near_one.set(ylim=(0.95, 1.03), title="The same, near 1")
        whole.legend()


if __name__ == "__main__":
    prepare_process()
    try:
        run(parse_arguments())
    except (ValueError, OSError, ImportError) as error:
        raise SystemExit(f"error: {error}") from None
