"""What a command hands back: text for people, and a record that is enough to repeat the run."""

import argparse
import platform
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from jaxbound import __version__
from jaxbound.cli.sources import Source
from jaxbound.io.data_files import content_hash
from jaxbound.views.records import jsonable

_PACKAGES = ("jax", "jaxlib", "flax", "numpy", "scipy", "POT")


class Outcome(NamedTuple):
    text: str
    record: dict[str, Any]
    exit_code: int


def outcome(
    arguments: argparse.Namespace,
    inputs: Sequence[Source],
    text: str,
    result: dict[str, Any],
    exit_code: int = 0,
) -> Outcome:
    if not arguments.json:
        return Outcome(text, {}, exit_code)
    packages = [*_PACKAGES, *(name for name in ("torch", "diffusers") if name in sys.modules)]
    versions = {"jaxbound": __version__, "python": platform.python_version()}
    record = result | {
        "seed": arguments.seed,
        "arguments": vars(arguments),
        "inputs": [
            {"name": source.name, "sha256": content_hash(source.path), "notes": source.notes}
            for source in inputs
        ],
        "versions": versions | {name: metadata.version(name) for name in packages},
    }
    return Outcome(text, jsonable(record), exit_code)


def refuse_overwriting(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    taken = [Path(name).resolve() for name in inputs if name]
    for name in filter(None, outputs):
        if Path(name).resolve() in taken:
            raise ValueError(f"writing {name} would overwrite another file of this command")
        taken.append(Path(name).resolve())
