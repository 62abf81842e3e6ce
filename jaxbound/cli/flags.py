"""Flags that several commands share. This imports nothing heavy, so that --help is instant."""

import argparse
import math
import re
from collections.abc import Callable

AddFlag = Callable[..., argparse.Action]

MODEL_HELP = (
    "a file from 'jaxbound train'; a diffusers folder or hub name; or FILE.py:NAME or "
    "MODULE:NAME, a function of (key, n) that returns n rows, or of nothing that returns "
    "(model, schedule)"
)
OUTPUTS = ("out", "training_out", "holdout_out", "html", "json", "table", "plot")
DATA_HELP = ".csv, .tsv, .parquet, .npy, .npz, or a folder of images"

# A keyword of the library is the flag of the same name, or else one of these.
_FLAGS_OF_KEYWORDS = {
    "by": ("by", "condition"),
    "domain": ("bounds", "bounds_from"),
    "key": ("seed",),
    "num_directions": ("directions",),
    "num_steps": ("train_steps", "timesteps", "strata"),
    "rules": ("rule",),
    "size": ("image_size",),
}
# An error about one argument starts with its name, as in "delta must lie between 0 and 1".
_KEYWORD = re.compile(r"^[a-z_]+(?= )|(?<![\w-])[a-z_]+(?==[^=]|=$)")
_POSITIONAL = ("command", "data", "model", "models")


def with_flags(message: str, arguments: argparse.Namespace) -> str:
    """Add the flag for each keyword that a message names. The message itself is not changed.

    >>> with_flags("pass clip=True", argparse.Namespace(clip=False))
    'pass clip=True\\nOn the command line, clip= is --clip.'
    """
    legend = []
    for keyword in dict.fromkeys(_KEYWORD.findall(message)):
        options = _FLAGS_OF_KEYWORDS.get(keyword, (keyword,))
        known = [flag(name) for name in options if name in arguments and name not in _POSITIONAL]
        if known:
            values = {"header": " yes or no", "groups": " (none for False)"}.get(keyword, "")
            legend.append(f"{keyword}= is {' or '.join(known)}{values}")
    return f"{message}\nOn the command line, {', '.join(legend)}." if legend else message


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def number(accepts: Callable[[float], bool], requirement: str) -> Callable[[str], float]:
    """Make the type of a flag whose number must meet a requirement."""

    def parse(value: str) -> float:
        try:
            parsed = float(value)
        except ValueError:
            parsed = math.nan
        if not accepts(parsed):
            raise argparse.ArgumentTypeError(f"must be {requirement}, got {value!r}")
        return parsed

    return parse


finite = number(math.isfinite, "a finite number")
positive = number(lambda v: 0 < v < math.inf, "a positive number")
limit = number(lambda v: 0 <= v < math.inf, "a number of at least 0")


def names(value: str) -> list[str]:
    return [name.strip() for name in value.split(",")]


def _integers(text: str) -> list[int]:
    if not all(item.isdecimal() for item in names(text)):
        raise argparse.ArgumentTypeError(f"must be whole numbers, such as 0,3,7, got {text!r}")
    return [int(item) for item in names(text)]


def _types(text: str) -> dict[str, str]:
    parts = [item.rpartition("=") for item in names(text)]
    if not all(name and kind for name, _, kind in parts):
        raise argparse.ArgumentTypeError(f"must be NAME=KIND,..., got {text!r}")
    return {name.strip(): kind.strip() for name, _, kind in parts}


def add_delta(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delta",
        type=number(lambda v: 0 < v < 1, "strictly between 0 and 1"),
        default=0.05,
        help="the chance that a guarantee fails (default: 0.05)",
    )


def add_data_and_generators(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {MODEL_HELP}")
    add_delta(parser)
    add = parser.add_argument_group("data that are not independent, held-out rows").add_argument
    add("--seen", action="store_true", help="the model may have been trained on DATA")
    _add_groups(add, "each group counts as one row")


def _add_groups(add: AddFlag, effect: str) -> None:
    where = "a column, a file of each row's label, 'subfolders' or 'none' (default: a visible key)"
    add("--groups", metavar="COLUMN|FILE", help=f"{where}; {effect}")


def add_drawing(parser: argparse.ArgumentParser) -> None:
    add = add_sampler(parser)
    add("-n", "--num-samples", type=int, metavar="N", help="default: as many as DATA has rows")
    add("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")


def add_encoder(add: AddFlag) -> None:
    add("--features", metavar="ENCODER", help="an image encoder: a hub name or a folder")
    add("--image-size", type=int, metavar="N", help="for --features (default: the encoder's own)")
    add("--revision", metavar="NAME", help="for --features: a branch, tag or commit on the hub")


def add_table(add: AddFlag) -> None:
    add("--table", metavar="FILE", help="write one row for each model: .csv, .md or .tex")


def add_bounds(parser: argparse.ArgumentParser) -> AddFlag:
    """Add the group, and return the function that adds a further flag to it."""
    group = parser.add_argument_group("the domain, fixed without looking at the held-out rows")
    either = group.add_mutually_exclusive_group().add_argument
    either("--bounds", metavar="LOW:HIGH", help="-1:1, or by column: lon=-180:180,lat=-90:90")
    either("--bounds-from", metavar="FILE", help="take them from other rows, such as training rows")
    return group.add_argument


def add_split(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("setting rows aside, at random").add_argument
    add(
        "--holdout",
        type=positive,
        metavar="N",
        help="a count or a fraction (default: 0.2)",
    )
    add("--holdout-out", required=required, metavar="FILE", help="where they go")
    add("--training-out", required=required, metavar="FILE", help="where the other rows go")
    _add_groups(add, "whole groups are set aside")


def add_types(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the columns of a typed table").add_argument
    add("--types", type=_types, metavar="NAME=KIND,...", help="such as zip=category,on=day-first")
    add("--exclude", type=names, metavar="A,B", help="columns to leave out")


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (each applies to those that need it)")
    add = group.add_argument
    add("--columns", type=names, metavar="A,B", help="the columns to use: names, or numbers from 1")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines above the table")
    add("--decimal", choices=[".", ","], metavar="MARK", help="',' if 7,399 means 7.399")
    add(
        "--thousands",
        choices=[",", ".", "none"],
        metavar="MARK",
        help="',' if 7,399 means 7399; '.' if 7.399 does; or 'none'",
    )
    add(
        "--missing",
        type=names,
        action="extend",
        metavar="A,B",
        help="further marks for a missing value, as in --missing=-999,unknown",
    )
    add("--array", metavar="NAME", help="which array of an .npz file")
    add("--sheet", metavar="NAME", help="which sheet of an .xlsx file")
    add_doubts(add)


def add_doubts(add: AddFlag) -> None:
    """Add the flags that settle a doubt, which are all that a file of labels takes."""
    add("--header", choices=["yes", "no"], help="whether a first line in doubt holds names")
    add("--allow-empty-rows", action="store_true", help="accept that empty rows are skipped")


def add_sampler(parser: argparse.ArgumentParser) -> AddFlag:
    """Add the group, and return the function that adds a further flag to it."""
    add = parser.add_argument_group("running a model").add_argument
    add("--precision", choices=["highest", "tf32", "bfloat16"], help="default: highest")
    add("--block-size", type=int, metavar="N", help="samples that a core or device draws at once")
    add("--guidance", type=finite, metavar="G", help="classifier-free guidance; 1 is none")
    add("--scheduler-config", metavar="FILE", help="sample with this diffusers scheduler")
    add("--steps", type=int, metavar="N", help="the number of sampling steps")
    add("--eta", type=float, help="DDIM's eta (default: 0)")
    add("--sampler", choices=["ddpm", "ddim"], help="in place of the model's own")
    add("--pixel-range", metavar="LOW:HIGH", help="black and white (default: 0:255, or the type's)")
    add("--channels-first", action="store_true", help="pipelines: rows are (channels, h, w)")
    add("--variant", metavar="NAME", help="pipelines: these weights, such as fp16")
    add("--null-label", type=int, metavar="N", help="pipelines: the class that means no label")
    add("--prompt", action="append", help="pipelines: if it is repeated, each sample draws one")
    add("--class-labels", type=_integers, metavar="A,B", help="pipelines: each sample draws one")
    return add


def refuse_flags(arguments: argparse.Namespace, needed: str, *options: str) -> None:
    """Refuse flags that reach no library call here, and so would change nothing."""
    for option in options:
        value = getattr(arguments, option, None)
        # --eta 0 is what a sampler without the flag does anyway.
        if value is not None and value is not False and (option, value) != ("eta", 0):
            raise ValueError(f"{flag(option)} applies only with {needed}")
