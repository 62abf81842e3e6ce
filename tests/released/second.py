"""A program written against the second release. ``second.json`` is its output at commit 67a649c."""

import dataclasses
import json
import os
import sys
import tempfile

import numpy as np
import pandas as pd

import jaxbound as jb
from tests.released.first import CHECKPOINT, command
from tests.released.first import surface as exported

COMMANDS = ("certify", "report", "split", "train", "sample", "bound")
X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 300, 2))
SQUARE, NARROW = jb.Box(-1, 1, shape=(2,)), Y * [1, 0.1]


def surface():
    return exported(COMMANDS)


def orders(seed):
    rng = np.random.default_rng(seed)
    weight = rng.gamma(2, size=300).round(3)
    price = np.round(100 * weight + rng.normal(0, 3, 300)).astype(int)
    return pd.DataFrame({"weight": weight, "price": price, "shop": rng.choice([*"abc"], 300)})


def halved(rows):
    return rows / 2


def monitors():
    """Fresh monitors, like those whose states are stored."""
    return {
        "plain": jb.Monitor(X, SQUARE, 0.05, num_checks=3),
        "features": jb.Monitor(X, SQUARE, 0.05, features=halved, key=2),
    }


def attributes(item):
    """Public names, with the fields that a class does not show."""
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
    return sorted(name for name in {*dir(item), *(f.name for f in fields)} if name[0] != "_")


def stored():
    watches = monitors()
    for watch in watches.values():
        watch.update(NARROW, 10)
        watch.update(Y, 20)
    return {name: watch.state_dict() for name, watch in watches.items()}


def results():
    """Run in an empty folder. Returns the results, and the attributes of their objects."""
    training, data, other = map(orders, range(3))
    bad = pd.concat([other.assign(price=other.price + 150)[:200], training[:100]])
    report = jb.report(data, bad, training=training, by="shop")
    reports = jb.report(data, {"other": other, "bad": bad})
    energy = jb.certify_samples(X, NARROW, SQUARE, 0.05, distance="energy", max_distance=0.01)
    options = {"distance": "gaussian", "bandwidth": 0.5, "per_column": True}
    ranking = jb.compare(X, {"a": Y, "b": 0 * Y}, SQUARE, **options)
    watch = monitors()["plain"]
    watch.update(NARROW, 10)
    typed, schedule = jb.load(CHECKPOINT.with_name("version_2.safetensors"))
    found = {
        "report": report.to_dict(),
        "gates": [report.gate(max_share=0.05), reports["other"].gate(max_share=0.9)],
        "reports": reports.to_dict(),
        "energy": energy.to_dict(),
        "ranking": ranking.to_dict(),
        "metrics": watch.metrics(),
        "kernel": {"estimate": float(jb.kernel_distance(X, NARROW))},
        "drawn": json.loads(
            jb.sample(0, typed, schedule, 4, condition="b").to_json(orient="values")
        ),
        "split": [part.tolist() for part in jb.split_rows(np.arange(10), 3, key=1)],
    }
    data.to_csv("data.csv", index=False)
    bad.to_csv("bad.csv", index=False)
    for line in (
        "report data.csv bad.csv --max-share 0.05",
        "split data.csv --training-out a.csv --holdout-out b.csv",
    ):
        code, output = command(f"{line} --json --quiet")
        record = json.loads(output) | {"exit code": code, "versions": {}}
        found[line] = {key: record[key] for key in record if key not in found["report"]}
    objects = {
        "report": report,
        "column": report.columns["price"],
        "event": report.columns["price"].events[0],
        "pair": report.pairs["weight", "price"],
        "detection": report.detection,
        "copying": report.copying,
        "match": report.copying.matches[0],
        "class": report.classes["a"],
        "reports": reports,
        "certificate": energy,
        "comparison": ranking,
        "monitor": watch,
        "check": watch.best,
        "model": typed,
        "cells": jb.read_table("data.csv"),
        "numbers": jb.read_data("data.csv", columns=["price"]),
    }
    names = {name: attributes(item) for name, item in objects.items()}
    return found, names | {"finding": sorted(vars(report.findings[0]))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        found, names = results()
        pinned = {"surface": surface(), "results": found, "attributes": names, "states": stored()}
        json.dump(pinned, sys.stdout, separators=(",", ":"))
