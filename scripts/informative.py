"""Measure where the certificate is informative, by dimension and n, as a Markdown table."""

import argparse

import numpy as np

import jaxbound as jb
from jaxbound.cli.main import prepare_process
from jaxbound.runtime import text


def table_row(dimension: int, n: int, generator: np.random.Generator) -> list[str]:
    cube = jb.Box(-1, 1, shape=(dimension,))
    data, fresh = generator.uniform(-1, 1, (2, n, dimension))
    perfect = jb.certify_samples(data, fresh, cube, 0.05)
    halved = jb.certify_samples(data, fresh / 2, cube, 0.05)
    columns = jb.certify_columns(data, fresh, cube, 0.05)
    return [
        str(dimension),
        f"{n:,}",
        text.round_up(perfect.upper),
        f"{perfect.upper / perfect.baselines.best_constant:.0%}",
        text.interval(halved.lower, halved.upper),
        text.nearest(np.linalg.norm(data, axis=1).mean() / 2),
        text.round_up(columns.upper.max()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", type=int, nargs="+", default=[1, 2, 4, 8, 16, 64])
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000, 50_000])
    arguments, generator = parser.parse_args(), np.random.default_rng(0)
    print(
        "| D | n = m | Perfect: upper | Of a constant's score | Halved: interval | Halved: W1 "
        "| Perfect: worst column |\n" + "|---" * 7 + "|"
    )
    for dimension in arguments.dimensions:
        for n in arguments.sizes:
            print(f"| {' | '.join(table_row(dimension, n, generator))} |", flush=True)


if __name__ == "__main__":
    prepare_process()
    main()
