"""Per-sample work, described apart from where it runs.

A *block function* is a module-level ``function(shared, index, rows)``. ``index`` holds the global
numbers of the samples in one block and ``rows`` their own inputs; every output has one entry a
sample.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import chex
import jax

# Each function has pytrees of its own for its inputs and outputs, which no static type covers.
Tree: TypeAlias = Any
BlockFunction = Callable[[Tree, jax.Array, Tree], Tree]


class ForeignDevice(NamedTuple):
    """Where another library runs the heavy part of a function, with its own threads."""

    platform: str
    free_bytes: int


@dataclasses.dataclass(frozen=True)
class Job:
    """``count`` samples of a block function, numbered from ``first``."""

    label: str
    function: BlockFunction
    shared: Tree
    count: int
    event_size: int
    rows: chex.ArrayTree | None = None  # arrays with one row for every ``repeats`` samples
    repeats: int = 1
    first: int = 0
    gradient_values: int = 0  # how many a gradient stores for each sample
    foreign: ForeignDevice | None = None  # set for a function that JAX cannot trace

    def costlier(self, factor: int) -> "Job":
        """The same job, sized for a function that holds ``factor`` events for each sample."""
        return dataclasses.replace(self, event_size=self.event_size * factor)

    def after(self, done: int) -> "Job":
        """What is left once ``done`` samples, each with its own row, are finished."""
        rows = jax.tree.map(lambda array: array[done:], self.rows)
        return dataclasses.replace(
            self, first=self.first + done, count=self.count - done, rows=rows
        )
