"""Every command's arguments. This imports nothing heavy, so that --help is instant."""

import math
import re
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxbound import __version__

AddFlag = Callable[..., Action]  # adds a flag to one group of --help

_MODEL_HELP = (
    "a file from 'jaxbound train'; a diffusers folder or hub name; or FILE.py:NAME or "
    "MODULE:NAME, a function of (key, n) that returns n rows, or of nothing that returns "
    "(model, schedule)"
)
OUTPUTS = ("out", "training_out", "holdout_out", "html", "json", "table", "plot")
_DATA_HELP = ".csv, .tsv, .parquet, .npy, .npz, or a folder of images"
_EXIT_CODES = "exit codes: 0 done or passed, 1 failed the gate, 2 bad input, 3 undecided"

# A keyword of the library is the flag of the same name, or else one of these.
_FLAGS_OF_KEYWORDS = {
    "by": ("by", "condition"),
    "derive": ("no_derive",),
    "domain": ("bounds", "bounds_from"),
    "key": ("seed",),
    "num_directions": ("directions",),
    "num_steps": ("train_steps", "timesteps", "strata"),
    "rules": ("rule",),
    "size": ("image_size",),
}
# An error about one argument starts with its name, as in "delta must lie between 0 and 1".
_KEYWORD = re.compile(r"^[a-z_]+(?= )|(?<![\w-])[a-z_]+(?==[^=]|=$)")
CODE_NAME = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w+(?:\.\w+)*)):(?P<function>\w+)")
_POSITIONAL = ("command", "data", "model", "models")


def with_flags(message: str, arguments: Namespace) -> str:
    """Add the flag for each keyword that a message names. The message itself is not changed.

    >>> with_flags("pass clip=True", Namespace(clip=False))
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


def refuse_flags(arguments: Namespace, needed: str, *options: str) -> None:
    """Refuse flags that reach no library call here, and so would change nothing."""
    for option in options:
        value = getattr(arguments, option, None)
        # --eta 0 is what a sampler without the flag does anyway.
        if value is not None and value is not False and (option, value) != ("eta", 0):
            raise ValueError(f"{flag(option)} applies only with {needed}")


def given(arguments: Namespace, *options: str) -> list[str]:
    """List the names that were given to any of these options."""
    values = [vars(arguments).get(option) for option in options]
    names = (name for value in values for name in (value if isinstance(value, list) else [value]))
    return [name for name in names if isinstance(name, str)]


def keywords(arguments: Namespace, *options: str) -> dict[str, Any]:
    """Return the flags that were given and that the library takes under the same names."""
    return {name: value for name in options if (value := getattr(arguments, name)) is not None}


def names_code(name: str) -> bool:
    """Tell whether a name is FILE.py:NAME or MODULE:NAME."""
    return bool(CODE_NAME.fullmatch(name)) and not Path(name).exists()


def parse_arguments(argv: Sequence[str]) -> Namespace:
    about = "How far is a generative model from its data, and is it fit to use?"
    parser = ArgumentParser("jaxbound", description=about, epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"jaxbound {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for define in (_certify, _coupled, _report, _split, _train, _sample, _bound):
        texts: dict[str, Any] = dict.fromkeys(("help", "description"), define.__doc__)
        name = define.__name__.removeprefix("_")
        define(own := commands.add_parser(name, epilog=_EXIT_CODES, allow_abbrev=False, **texts))
        add = own.add_argument
        add("--overwrite", action="store_true", help="replace an output that holds something else")
        add("--seed", type=int, default=0, help="default: 0")
        if define is not _report:  # it has its own, which takes a file
            add("--json", action="store_true", help="print one JSON object")
        add("--quiet", action="store_true", help="show no progress")
    # argparse would take the "-1:1" of "--bounds -1:1" for a flag.
    words: list[str] = []
    for word in argv:
        if words and words[-1] in ("--bounds", "--pixel-range") and ":" in word:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words)


def number(accepts: Callable[[float], bool], requirement: str) -> Callable[[str], float]:
    """Make the type of a flag whose number must meet a requirement."""

    def parse(value: str) -> float:
        try:
            parsed = float(value)
        except ValueError:
            parsed = math.nan
        if not accepts(parsed):
            raise ArgumentTypeError(f"must be {requirement}, got {value!r}")
        return parsed

    return parse


finite = number(math.isfinite, "a finite number")
positive = number(lambda v: 0 < v < math.inf, "a positive number")
limit = number(lambda v: 0 <= v < math.inf, "a number of at least 0")

# The flags of `coupled` that may differ between its two samplers.
EACH_SIDE: dict[str, Callable[[str], Any]] = {"steps": int, "guidance": finite, "eta": float}
EACH_SIDE |= {"precision": str, "sampler": str, "variant": str}


def names(value: str) -> list[str]:
    return [name.strip() for name in value.split(",")]


def _integers(text: str) -> list[int]:
    if not all(item.isdecimal() for item in names(text)):
        raise ArgumentTypeError(f"must be whole numbers, such as 0,3,7, got {text!r}")
    return [int(item) for item in names(text)]


def _types(text: str) -> dict[str, str]:
    parts = [item.rpartition("=") for item in names(text)]
    if not all(name and kind for name, _, kind in parts):
        raise ArgumentTypeError(f"must be NAME=KIND,..., got {text!r}")
    return {name.strip(): kind.strip() for name, _, kind in parts}


def _add_delta(parser: ArgumentParser, default: float | None = 0.05) -> None:
    chance = number(lambda v: 0 < v < 1, "strictly between 0 and 1")
    about = "the chance that a guarantee fails (default: 0.05)"
    parser.add_argument("--delta", type=chance, default=default, help=about)


def _add_data_and_generators(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {_DATA_HELP}")
    add("models", metavar="SAMPLES_OR_MODEL", nargs="+", help=f"samples, or {_MODEL_HELP}")
    _add_delta(parser)
    add("--table", metavar="FILE", help="write one row for each model: .csv, .md or .tex")
    add = parser.add_argument_group("data that are not independent, held-out rows").add_argument
    add("--seen", action="store_true", help="the model may have been trained on DATA")
    _add_groups(add, "each group counts as one row")


def _add_groups(add: AddFlag, effect: str) -> None:
    where = "a column, a file of each row's label, 'subfolders' or 'none' (default: a visible key)"
    add("--groups", metavar="COLUMN|FILE", help=f"{where}; {effect}")


def _add_drawing(parser: ArgumentParser, default: str = "as many as DATA has rows") -> AddFlag:
    _add_reading(parser)
    add = _add_sampler(parser)
    add("-n", "--num-samples", type=int, metavar="N", help=f"default: {default}")
    add("--resume", metavar="DIR", help="keep samples there, to go on after an interruption")
    return add


def _add_encoder(add: AddFlag) -> None:
    add("--features", metavar="ENCODER", help="an image encoder: a hub name or a folder")
    add("--image-size", type=int, metavar="N", help="for --features (default: the encoder's own)")
    add("--revision", metavar="NAME", help="for --features: a branch, tag or commit on the hub")


def _add_bounds(parser: ArgumentParser) -> AddFlag:
    group = parser.add_argument_group("the domain, fixed without looking at the held-out rows")
    either = group.add_mutually_exclusive_group().add_argument
    either("--bounds", metavar="LOW:HIGH", help="-1:1, or by column: lon=-180:180,lat=-90:90")
    either("--bounds-from", metavar="FILE", help="take them from other rows, such as training rows")
    return group.add_argument


def _add_split(parser: ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("setting rows aside, at random").add_argument
    add("--holdout", type=positive, metavar="N", help="a count or a fraction (default: 0.2)")
    add("--holdout-out", required=required, metavar="FILE", help="where they go")
    add("--training-out", required=required, metavar="FILE", help="where the other rows go")
    _add_groups(add, "whole groups are set aside")


def _add_types(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the columns of a typed table").add_argument
    add("--types", type=_types, metavar="NAME=KIND,...", help="such as zip=category,on=day-first")
    add("--exclude", type=names, metavar="A,B", help="columns to leave out")


def _add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading files (each applies to those that need it)")
    add = group.add_argument
    add("--columns", type=names, metavar="A,B", help="the columns to use: names, or numbers from 1")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines above the table")
    add("--decimal", choices=[".", ","], metavar="MARK", help="',' if 7,399 means 7.399")
    add("--thousands", choices=[",", ".", "none"], metavar="MARK", help="',', '.' or 'none'")
    add("--missing", type=names, action="extend", metavar="A,B", help="as in --missing=-999,?")
    add("--array", metavar="NAME", help="which array of an .npz file")
    add("--sheet", metavar="NAME", help="which sheet of an .xlsx file")
    _add_doubts(add)


def _add_doubts(add: AddFlag) -> None:
    """Add the flags that settle a doubt, which are all that a file of labels takes."""
    add("--header", choices=["yes", "no"], help="whether a first line in doubt holds names")
    add("--allow-empty-rows", action="store_true", help="accept that empty rows are skipped")


def _add_sampler(parser: ArgumentParser) -> AddFlag:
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


def _certify(parser: ArgumentParser) -> None:
    """Give an interval for the distance to the data, and compare several models."""
    add = parser.add_argument
    _add_data_and_generators(parser)
    add("--per-column", action="store_true", help="also certify each column alone")
    add("--sliced", action="store_true", help="also certify the sliced distance")
    add("--directions", type=int, metavar="K", help="for --sliced (default: 128)")
    add("--scores", action="store_true", help="also Fréchet distance, KID, precision and recall")
    add("--paired", action="store_true", help="rank samples that share their noise, row by row")
    add("--plot", metavar="FILE", help="draw the result: .png, .pdf or .svg")
    add("--show-rows", action="store_true", help="name the real files that the samples most lack")

    add = parser.add_argument_group("what is measured").add_argument
    add("--distance", default="w1", metavar="NAME", help="w1 (default), energy or gaussian")
    _add_encoder(add)
    add("--bandwidth", type=positive, metavar="H", help="for gaussian (default: fitted)")
    add("--training", metavar="FILE", help="rows to fit the bandwidth or --scale std on")
    add("--condition", metavar="FILE", help="each DATA row's label: certify the joint distribution")

    group = parser.add_argument_group("a gate: exit with 0 only if the distance is at most X")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either("--max-distance", type=limit, metavar="X", help="stop drawing once that is certain")
    either("--max-w1", type=limit, metavar="X", help="the same for W1, drawing all samples")
    add("--stop-early", action="store_true", help="stop drawing from a model once it is ranked")

    add = _add_bounds(parser)
    about = "weigh the columns alike (default: std with --bounds-from, and otherwise none)"
    add("--scale", choices=["std", "range", "none"], help=about)
    add("--clip", action="store_true", help="clip both sides to the domain, and report it")
    _add_drawing(parser)


def _coupled(parser: ArgumentParser) -> None:
    """Bound how far a change moved a sampler, by running both versions on shared noise."""
    add, parser.conflict_handler = parser.add_argument, "resolve"
    add("models", metavar="SAMPLER", nargs=2, help=f"A and B: paired rows, or {_MODEL_HELP}")
    _add_delta(parser)
    add("--max-distance", type=limit, metavar="X", help="a gate on W1; stops once decided")
    add("--plot", metavar="FILE", help="draw the pairs that moved most: .png, .pdf or .svg")
    add("--bounds", metavar="LOW:HIGH", help="default: the models' own, or 0:255 for 8-bit images")
    add("--clip", action="store_true", help="clip both sides to the domain, and report it")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--label", help="one label for every pair")
    either("--condition", metavar="FILE", help="labels or vectors, of which each pair draws one")
    _add_encoder(add)
    add = _add_drawing(parser, "at most 1000 pairs")
    each = "as in 'sample': for both, or A's and B's"
    for name, kind in EACH_SIDE.items():
        add(f"--{name}", type=_two(kind), default=",", metavar="A[,B]", help=each)


def _two(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def one_or_two_values(text: str) -> list[Any]:  # argparse's message shows this name
        first, second = names(text if "," in text else f"{text},{text}")
        return [kind(value) if value else None for value in (first, second)]

    return one_or_two_values


def _report(parser: ArgumentParser) -> None:
    """Say what is wrong with the samples, in words and as a page. It needs no bounds."""
    add = parser.add_argument
    _add_data_and_generators(parser)
    add("--html", metavar="FILE", help="write one self-contained page")
    add("--show-rows", action="store_true", help="also show real rows, rare values, images, paths")
    about = "write one JSON object there; without FILE, print it"
    add("--json", nargs="?", const=True, default=False, metavar="FILE", help=about)

    group = parser.add_argument_group("what is compared")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--training", metavar="FILE", help="the training rows: adds the tests for copying")
    add("--training-groups", metavar="FILE", help="their labels, if --groups names a file")
    add("--rule", action="append", metavar="RULE", help="such as 'end >= start'; may be repeated")
    add("--target", metavar="COLUMN", help="estimate how well the samples teach a model this")
    add("--baselines", action="store_true", help="add real rows, shuffled columns and a copula")
    either("--by", metavar="COLUMN", help="also compare class by class")
    either("--condition", metavar="FILE", help="the same by each DATA row's label, as drawn at")
    add("--matched", action="store_true", help="for --by: a sample was drawn at each row's class")
    _add_encoder(add)
    about = "for the distance and copying (default: %(default)s)"
    add("--max-rows", type=int, default=20_000, metavar="N", help=about)

    add = parser.add_argument_group("a gate: exit with 0 only if").add_argument
    add("--strict", action="store_true", help="the samples may be sent: no finding, leak or gap")
    about = "no column or pair can be off by more (0.1 is 10%%)"
    add("--max-share", type=limit, metavar="X", help=about)
    add("--max-distance", type=limit, metavar="X", help="the distance is certainly at most X")
    about = "no such alarm on copying is raised (default: any, given --training and a limit)"
    add("--copying", choices=["any", "near", "ignore"], help=about)
    about = "on --target, samples gain at least X times what real rows gain over a constant"
    add("--min-utility", type=limit, metavar="X", help=about)
    about = "let --max-share pass though a larger fraction of whole rows is proved wrong"
    add("--ignore-detection", action="store_true", help=about)
    _add_types(parser)
    _add_drawing(parser)


def _split(parser: ArgumentParser) -> None:
    """Set rows aside at random, for certifying."""
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    _add_split(parser, required=True)
    _add_reading(parser)


def _train(parser: ArgumentParser) -> None:
    """Train the built-in diffusion model."""
    add = parser.add_argument
    add("data", metavar="DATA", help=f"{_DATA_HELP}; without bounds, columns of any type")
    add("--out", required=True, metavar="MODEL", help="the checkpoint to write")
    add("--condition", metavar="COLUMN|FILE", help="learn to draw at each row's label or vector")
    add("--rule", action="append", metavar="RULE", help="what samples keep, such as 'end >= start'")
    add("--no-derive", action="store_true", help="learn even the columns that follow from others")
    add("--train-steps", type=int, metavar="N", help="default: 24000; 3 a row for a typed table")
    add("--batch-size", type=int, metavar="N", help="default: 512; 256 for a typed table")
    add("--learning-rate", type=positive, metavar="X", help="default: 0.003; 0.006 for a table")
    add("--ema", type=float, metavar="DECAY", help="average the weights (default: 0.0)")
    add("--hidden", type=int, metavar="N", help="units (default: 128; more for a wide table)")
    add("--depth", type=int, metavar="N", help="hidden layers (default: 3)")
    add("--timesteps", type=int, metavar="T", help="default: 1000; 100 for a typed table")
    add("--schedule", choices=["linear", "cosine"], help="default: linear; cosine for a table")
    predictions = "epsilon", "sample", "v", "mean", "score"
    add("--prediction", choices=predictions, help="default: epsilon; v for a typed table")
    add("--resume", metavar="FILE", help="keep unfinished work here, and go on from it")
    _add_split(parser, required=False)
    _add_bounds(parser)
    _add_types(parser)
    _add_reading(parser)


def _sample(parser: ArgumentParser) -> None:
    """Draw from a model. After an interruption, run it again to go on."""
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL_HELP)
    add("-n", "--num-samples", type=int, required=True, metavar="N")
    add("--out", required=True, metavar="FILE", help=".csv, .tsv, .parquet, .xlsx, .npy or .npz")
    conditional = parser.add_argument_group("a conditional model")
    either = conditional.add_mutually_exclusive_group()
    either.add_argument("--label", help="one label for every sample")
    either.add_argument("--condition", metavar="FILE", help="a label or a vector for each sample")
    _add_doubts(conditional.add_argument)
    add = _add_sampler(parser)
    add("--resume", metavar="DIR", help="for unfinished work (default: FILE.parts)")


def _bound(parser: ArgumentParser) -> None:
    """Evaluate Theorem 3.1 of Mbacke and Rivasplata, or the variational bound."""
    add = parser.add_argument
    add("data", metavar="DATA", help=f"held-out rows: {_DATA_HELP}")
    add("model", metavar="MODEL", help=f"{_MODEL_HELP}; it may also come first")
    add("--plot", metavar="FILE", help="draw the terms: .png, .pdf or .svg")
    _add_delta(parser, default=None)
    about = "λ (default: chosen without the data)"
    add("--lam", type=lambda text: [*map(positive, names(text))], metavar="X[,X...]", help=about)
    add("--lipschitz", choices=["posterior", "sampled", "spectral"])
    add("--expectations", choices=["exact", "monte_carlo", "jensen"], help="default: exact")
    add("--num-chains", type=int, metavar="K", help="reconstructions of each row (default: 1)")
    add = parser.add_argument_group("the variational bound, in place of the theorem").add_argument
    add("--variational", action="store_true", help="estimate bits a dimension, step by step")
    add("--levels", type=int, metavar="N", help="for discrete data: 256 for 8-bit images")
    add("--strata", type=int, metavar="K", help="draw K steps for each row (default: all)")
    add("--condition", metavar="FILE", help="each row's condition, for a conditional model")
    _add_reading(parser)
    _add_sampler(parser)
