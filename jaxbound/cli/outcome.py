"""What a command hands back: text for people, and a record that is enough to repeat the run."""

import argparse
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxbound import __version__
from jaxbound.runtime.text import jsonable

INTERRUPTED = 130
INTERRUPTED_MESSAGE = "jaxbound: interrupted; no file was left half-written"
_PACKAGES = ("jax", "jaxlib", "flax", "numpy", "scipy", "POT")
_OPTIONAL_PACKAGES = ("torch", "diffusers", "transformers")
_EXIT_CODES = {None: 0, "pass": 0, "fail": 1, "undecided": 3}  # by the gate's decision


class NamedInput(NamedTuple):
    """A file or folder that a command read, under the name that it was given."""

    name: str
    path: Path
    notes: tuple[str, ...] = ()


class Outcome(NamedTuple):
    text: str
    record: dict[str, Any]  # empty without --json
    exit_code: int


def outcome(
    arguments: argparse.Namespace,
    inputs: Sequence[NamedInput],
    text: str,
    result: dict[str, Any],
    decision: str | None = None,
) -> Outcome:
    """Add the seed, the arguments, the inputs' hashes and the versions to a result."""
    if not arguments.json:
        return Outcome(text, {}, _EXIT_CODES[decision])
    from importlib import metadata

    from jaxbound.io.reading import content_hash

    packages = [*_PACKAGES, *(name for name in _OPTIONAL_PACKAGES if name in sys.modules)]
    versions = {"jaxbound": __version__, "python": platform.python_version()}
    record = result | {
        "seed": arguments.seed,
        "arguments": vars(arguments),
        "inputs": [
            {"name": name, "sha256": content_hash(path), "notes": notes}
            for name, path, notes in inputs
        ],
        "versions": versions | {name: metadata.version(name) for name in packages},
    }
    return Outcome(text, jsonable(record), _EXIT_CODES[decision])
