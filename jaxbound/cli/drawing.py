"""All the samples of a function, as one table for `sample` to write."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbound.assess.function_calls import Generator
from jaxbound.assess.source import Drawing, FunctionSource
from jaxbound.cli.flags import refuse_flags
from jaxbound.data.rows import AnyData, Table, as_table
from jaxbound.diffusion.sampler import SamplerRecord
from jaxbound.io.data_files import check_destination
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.tables.raw_table import RawTable


def draw_rows(
    arguments: argparse.Namespace,
    function: Generator,
    condition: np.ndarray | None,
    resume: Path | None,
    progress: Progress | None,
) -> tuple[RawTable | Table, SamplerRecord | None]:
    """Return the rows, and the sampler's settings where they are known."""
    execution = Execution(arguments.block_size, None, progress)
    drawing = Drawing(
        arguments.seed, arguments.num_samples, execution=execution, resume=resume, purpose="sample"
    )
    source = FunctionSource(arguments.model, function, drawing)
    count = source.size(arguments.num_samples)
    batches: list[AnyData] = []
    for drawn in source.batches(0, count, _condition(arguments, source, condition, count)):
        batch = drawn if isinstance(drawn, RawTable) else as_table(source.name, drawn)
        if not batches:
            check_destination(arguments.out, batch.shape[1:])
        elif (batch.columns, batch.shape[1:]) != (batches[0].columns, batches[0].shape[1:]):
            raise ValueError(f"{source.name} must give the same shape and columns in every call")
        batches.append(batch)
    if isinstance(batches[0], RawTable):
        cells = pd.concat([batch.cells for batch in batches], ignore_index=True)
        return dataclasses.replace(batches[0], cells=cells), source.record
    return Table(np.concatenate(batches)), source.record


def discard_batches(folder: Path) -> None:
    """Remove what a run kept, and the folder if nothing else is in it."""
    for path in folder.glob("batch-*"):
        path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def _condition(
    arguments: argparse.Namespace, source: FunctionSource, given: np.ndarray | None, count: int
) -> np.ndarray | None:
    label = arguments.label
    if not source.calls.takes_condition:
        refuse_flags(arguments, "a function of (key, n, condition)", "label", "condition")
    if label is not None:
        return np.full(count, int(label) if label.removeprefix("-").isdecimal() else label)
    if given is None and source.calls.needs_condition:
        raise ValueError(f"{source.name} takes a condition; give --label or --condition")
    if given is not None and len(given) != count:
        raise ValueError(f"--condition has {len(given):,} rows for {count:,} samples")
    return given
