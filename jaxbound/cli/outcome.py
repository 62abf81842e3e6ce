"""What a command hands back: text for people, and a record that is enough to repeat the run."""

import argparse
import platform
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from jaxbound import __version__
from jaxbound.cli.sources import Source
from jaxbound.io.data_files import content_hash
from jaxbound.io.images import files_under
from jaxbound.views.records import jsonable

_PACKAGES = ("jax", "jaxlib", "flax", "numpy", "scipy", "POT")
EXIT_CODES = {None: 0, "pass": 0, "fail": 1, "undecided": 3}  # by the gate's decision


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
    packages = [
        *_PACKAGES,
        *(name for name in ("torch", "diffusers", "transformers") if name in sys.modules),
    ]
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
    """No output may replace an input or another output, or land in a folder that is read."""
    taken = [Path(re.sub(r"(?<=\.py):\w+$", "", name)).resolve() for name in inputs if name]
    for name in filter(None, outputs):
        target = Path(name).resolve()
        for path in taken:
            if target == path or (target.exists() and path.exists() and target.samefile(path)):
                raise ValueError(f"writing {name} would overwrite another file of this command")
            # A folder may link to files elsewhere.
            linked = (
                path.is_dir() and target.exists() and target in map(Path.resolve, files_under(path))
            )
            if linked or path in target.parents:
                raise ValueError(
                    f"writing {name} would overwrite or add to the files of {path}, which this "
                    "command reads; write outside that folder"
                )
        taken.append(target)
