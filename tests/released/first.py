"""A program written against version 0.1.0. ``first.json`` is its output at commit 21f9f02."""

import contextlib
import inspect
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import jaxbound as jb
from jaxbound.cli.main import main

CHECKPOINT = Path(__file__).parent.parent / "pretrained" / "version_1.safetensors"


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
    return code, output.getvalue()


def surface(commands=("certify", "train", "sample", "bound")):
    """The exports with their parameters and attributes, and each command's flags."""
    found = {}
    for name in jb.__all__:
        item = getattr(jb, name)
        is_warning = inspect.isclass(item) and issubclass(item, Warning)
        parameters = [] if is_warning else inspect.signature(item).parameters.values()
        found[name] = {
            "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
            "keywords": [p.name for p in parameters if p.kind is not p.VAR_KEYWORD],
            "takes any keyword": any(p.kind is p.VAR_KEYWORD for p in parameters),
            "attributes": [a for a in dir(item) if a[0] != "_" and name != "MLP"],
        }
    for name in commands:
        flags = re.findall(r"--[a-z][\w-]*\w", command(f"{name} --help")[1].partition("\n\n")[0])
        found[f"jaxbound {name}"] = {"positional": [], "keywords": flags, "attributes": []}
    return found


def results():
    """Run in an empty folder."""
    x, y, z = np.random.default_rng(0).uniform(-1, 1, (3, 300, 2))
    square, narrow = jb.Box(-1, 1, shape=(2,)), y * [1, 0.1]
    model, schedule = jb.load(CHECKPOINT)
    inside = model.domain.center + model.domain.half_widths * x[:50, :1]
    trained = jb.train(0, schedule, z, domain=square, num_steps=20, batch_size=16, hidden=4)
    found = {
        "samples": jb.certify_samples(x, narrow, square, 0.05, key=3).to_dict(),
        "reference": jb.certify_samples(x, narrow, jb.Reference(z), 0.05, clip=True).to_dict(),
        "sliced": jb.certify_sliced(x, narrow, square, 0.05).to_dict(),
        "columns": jb.certify_columns(x, narrow, square, 0.05).to_dict(),
        "compare": jb.compare(x, {"a": y, "b": 0 * y}, square).to_dict(),
        "drawn": np.asarray(jb.sample(1, model, schedule, 3)).tolist(),
        "trained": np.asarray(jb.sample(1, trained, schedule, 3)).tolist(),
        "certify": jb.certify(model, schedule, inside, 0.05, num_samples=80).to_dict(),
        "bound": jb.theorem_3_1(model, schedule, inside, [5, 50], 0.05).to_dict(),
    }
    for name, rows in {"x": x, "y": y, "narrow": narrow}.items():
        np.save(name, rows)
    for options in (
        "narrow.npy --max-w1 0.1 --per-column",
        "y.npy narrow.npy --max-w1 0.5 --sliced",
    ):
        code, output = command(f"certify x.npy {options} --bounds=-1:1 --json --quiet")
        record = json.loads(output) | {"exit code": code}
        for optional in ("torch", "diffusers", "transformers"):  # listed only once imported
            record["versions"].pop(optional, None)
        found[options] = record | {
            key: dict.fromkeys(record[key]) for key in ("versions", "arguments")
        }
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        json.dump({"surface": surface(), "results": results()}, sys.stdout)
