"""The command line's arguments. This imports nothing heavy, so that --help is instant."""

import argparse
import math
from collections.abc import Sequence
from typing import Any

from jaxbound import __version__

_MODEL_HELP = (
    "a file from 'jaxbound train', a diffusers folder or hub name, or FILE.py:FUNCTION, whose "
    "function returns (model, schedule)"
)
_DATA_HELP = ".csv, .tsv, .parquet, .npy, .npz, or a folder of images"
_EXIT_CODES = "exit codes: 0 done or passed, 1 certainly above --max-w1, 2 bad input, 3 undecided"
_RANGE_OPTIONS = ("--bounds", "--pixel-range")


def _number(accepts: Any, requirement: str) -> Any:
    def parse(value: str) -> float:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not accepts(number):
            raise argparse.ArgumentTypeError(f"must be {requirement}, got {value!r}")
        return number

    return parse


_positive = _number(lambda v: 0 < v < math.inf, "a positive number")


def _names(value: str) -> list[str]:
    return [name.strip() for name in value.split(",")]


def _add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def _add_delta(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delta",
        type=_number(lambda v: 0 < v < 1, "strictly between 0 and 1"),
        default=0.05,
        help="the chance that a guarantee fails (default: 0.05)",
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--columns", type=_names, metavar="A,B", help="the columns to use: names, or numbers from 1"
    )
    add("--skip-rows", type=int, default=0, metavar="N", help="lines of title, in files with one")
    add("--decimal", choices=[".", ","], default=".", metavar="MARK", help="',' for decimal commas")
    add("--header", choices=["yes", "no"], help="whether the first line holds names")
    add("--array", metavar="NAME", help="which array of an .npz file")


def _add_bounds(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("the domain, fixed without looking at the held-out rows")
    either = group.add_mutually_exclusive_group().add_argument
    either("--bounds", metavar="LOW:HIGH", help="-1:1, or by column: lon=-180:180,lat=-90:90")
    either("--bounds-from", metavar="FILE", help="take them from other rows, such as training rows")
    return group


def _add_sampler(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("running a model").add_argument
    add("--precision", choices=["highest", "tf32", "bfloat16"], default="highest")
    add("--block-size", type=int, metavar="N", help="chains that a core or device runs at once")
    add("--scheduler-config", metavar="FILE", help="sample with this diffusers scheduler")
    add("--steps", type=int, metavar="N", help="diffusers: the number of inference steps")
    add("--eta", type=float, default=0.0, help="diffusers: DDIM's eta (default: 0)")
    add("--sampler", choices=["ddpm", "ddim"], help="pipelines: in place of their own scheduler")
    add("--pixel-range", metavar="LOW:HIGH", help="pipelines: the data's units (default: 0:255)")
    add("--channels-first", action="store_true", help="pipelines: rows are (channels, h, w)")
    return add


def _certify(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {_DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {_MODEL_HELP}")
    _add_delta(parser)
    limit = _number(lambda v: 0 <= v < math.inf, "a number of at least 0")
    add("--max-w1", type=limit, metavar="X", help="exit with 0 only if W1 is certainly at most X")
    add("--per-column", action="store_true", help="also certify each column alone")
    add("--sliced", action="store_true", help="also certify the sliced distance")
    add("--directions", type=int, default=128, metavar="K", help="for --sliced (default: 128)")
    add("--plot", metavar="FILE", help="draw the result: .png, .pdf or .svg")
    bounds = _add_bounds(parser).add_argument
    bounds("--scale", choices=["std", "range", "none"], help="with --bounds-from (default: std)")
    bounds("--clip", action="store_true", help="clip both sides to the domain, and report it")
    _add_reading(parser)
    sampler = _add_sampler(parser)
    sampler("-n", "--num-samples", type=int, metavar="N", help="default: as many as DATA has rows")
    sampler("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=_DATA_HELP)
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
    add("--holdout", type=_positive, metavar="N", help="rows to set aside: a count or a share")
    add("--holdout-out", metavar="FILE", help="where they go (default share: 0.2)")
    add("--train-steps", type=int, default=24_000, metavar="N", help="default: 24000")
    add("--batch-size", type=int, default=512, metavar="N", help="default: 512")
    add("--learning-rate", type=_positive, default=3e-3, metavar="X", help="default: 0.003")
    add("--hidden", type=int, default=128, metavar="N", help="units a layer (default: 128)")
    add("--depth", type=int, default=3, metavar="N", help="hidden layers (default: 3)")
    add("--timesteps", type=int, default=1000, metavar="T", help="diffusion steps (default: 1000)")
    add("--schedule", choices=["linear", "cosine"], default="linear")
    add("--prediction", choices=["epsilon", "sample", "v"], default="epsilon")
    _add_bounds(parser)
    _add_reading(parser)


def _sample(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL_HELP)
    add("-n", "--num-samples", type=int, required=True, metavar="N")
    add("--out", required=True, metavar="FILE", help=".csv, .tsv, .parquet, .npy or .npz")
    _add_sampler(parser)(
        "--resume", metavar="DIR", help="for unfinished work (default: FILE.parts)"
    )


def _bound(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL_HELP)
    add("data", metavar="DATA", help=f"held-out rows: {_DATA_HELP}")
    _add_delta(parser)
    add(
        "--lam",
        type=lambda value: [_positive(item) for item in _names(value)],
        metavar="X[,X...]",
        help="λ (default: a good one, chosen without the data)",
    )
    add("--lipschitz", choices=["posterior", "sampled", "spectral"])
    add("--expectations", choices=["exact", "monte_carlo", "jensen"], default="exact")
    add("--num-chains", type=int, default=1, metavar="K", help="reconstructions of each row")
    _add_reading(parser)
    _add_sampler(parser)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jaxbound",
        description="How far, in Wasserstein-1 distance, is a diffusion model from its data?",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"jaxbound {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, define, summary in (
        ("certify", _certify, "an interval for W1; several models are compared"),
        ("train", _train, "train the built-in diffusion model"),
        ("sample", _sample, "draw from a model; run it again to resume after an interruption"),
        ("bound", _bound, "Theorem 3.1 of Mbacke and Rivasplata"),
    ):
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        define(command)
        _add_common(command)
    # argparse would take the "-1:1" of "--bounds -1:1" for an option.
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _RANGE_OPTIONS and ":" in word:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words)
