"""The test for copying: do samples lie nearer to the training rows than to held-out rows?"""

from typing import NamedTuple

import numpy as np

from jaxbound.data.rows import row_keys
from jaxbound.reports.inputs import Inputs
from jaxbound.reports.neighbours import NEAR_RATIO, TIE, nearest_rows
from jaxbound.reports.parts import CopyingResult, Match
from jaxbound.runtime.host import chunks
from jaxbound.runtime.progress import Progress, silent
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import held_out_needed, weight_limit
from jaxbound.tables.mixed import Points
from jaxbound.tables.typed import Subset

_MOST_MATCHES = 1000
# In units of max_rows. A large pool with fewer samples finds as many copies, among fewer others.
_POOLED, _PAIRS = 50, 10


# Whether samples lie nearer to the training rows than to held-out rows of the same table.
#
# If the samples say nothing about which pooled rows were trained on, each row's chance of being a
# training row is the same whatever weight it gets, and Bernstein's inequality bounds the training
# rows' total. docs/proofs/report.md has the proof.


class Lean(NamedTuple):
    """The training rows' share of the weight, and the most that chance explains."""

    share: float
    limit: float
    rows_needed: int | None = None  # held-out rows, if the limit is 1 or more

    @property
    def alarm(self) -> bool:
        return self.limit < 1 and self.share > self.limit


class Matches(NamedTuple):
    """Samples whose nearest rows are all training rows, the most like a copy first."""

    sample: np.ndarray
    row: np.ndarray
    distance: np.ndarray
    ratio: np.ndarray  # to the distance of the next distinct row
    is_near: np.ndarray


class Copying(NamedTuple):
    expected: float  # the training rows' share of the pool
    all_samples: Lean
    near_copies: Lean | None
    num_near: int
    matches: Matches


class Pool:
    """The training and held-out rows together, with identical rows merged.

    Nothing about ``points`` may depend on which rows were trained on.
    """

    def __init__(self, points: Points, is_training: np.ndarray) -> None:
        first, group = _distinct(points)
        self.points = points.take(first)
        self.counts = np.bincount(group)
        self.training_counts = np.bincount(group, is_training)
        self.expected = float(is_training.mean())
        self.first = first

    def lean(self, row: np.ndarray, weight: np.ndarray, delta: float) -> Lean:
        """``weight`` goes to each of the identical rows that ``row`` stands for."""
        totals = np.bincount(row, weight, len(self.counts))
        weights = totals / (totals @ self.counts)
        spread = float(weights**2 @ self.counts), float(weights.max())
        limit = weight_limit(self.expected, *spread, delta)
        trained = int(self.training_counts.sum())
        needed = None if limit < 1 else held_out_needed(trained, *spread, delta)
        return Lean(min(1.0, float(weights @ self.training_counts)), limit, needed)


def examine_copying(
    samples: Points, pool: Pool, budget: Budget, progress: Progress = silent
) -> Copying:
    """Each sample gives equal weight to its nearest pooled rows; then the near copies alone do."""
    all_delta, near_delta = (part.spend() for part in budget.split(["all samples", "near copies"]))
    sample, row, nearest, second = nearest_rows(samples, pool.points, progress)
    tied_rows = np.bincount(sample, pool.counts[row])
    weight = 1 / tied_rows[sample]
    ratio = np.divide(nearest, second, out=np.ones_like(second), where=second > 0)
    near = ratio <= NEAR_RATIO * (1 + TIE)
    of_near = near[sample]
    near_lean = pool.lean(row[of_near], weight[of_near], near_delta) if near.any() else None

    behind = np.flatnonzero(np.bincount(sample, pool.training_counts[row]) == tied_rows)
    behind = behind[np.lexsort((nearest[behind], ratio[behind]))]
    source = pool.first[row[np.searchsorted(sample, behind)]]
    matches = Matches(behind, source, nearest[behind], ratio[behind], near[behind])
    all_lean = pool.lean(row, weight, all_delta)
    return Copying(pool.expected, all_lean, near_lean, int(near.sum()), matches)


def _distinct(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first appears, and which of them each row is."""
    parts = [part for part in points if part.shape[1]]
    keys = row_keys(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))
    ranked, starts = np.argsort(keys, kind="stable"), np.ones(len(keys), bool)
    for part in chunks(len(keys) - 1, keys.itemsize):  # np.unique would copy the keys three times
        starts[1:][part] = keys[ranked[1:][part]] != keys[ranked[:-1][part]]
    first, group = ranked[starts], np.empty_like(ranked)
    group[ranked] = np.cumsum(starts) - 1
    # The search rules rows out soonest if neighbours are not stored together.
    order = np.random.default_rng(0).permutation(len(first))
    return first[order], np.argsort(order)[group]


def copying_of(
    inputs: Inputs,
    training: Subset,
    data: Subset,
    samples: Subset,
    max_rows: int,
    budget: Budget,
    generator: np.random.Generator,
    progress: Progress,
) -> tuple[CopyingResult, list[str]]:
    """The result, and a note if it is of random subsets."""
    real, count = len(training) + len(data), len(samples)
    pooled = min(real, _POOLED * max_rows)
    if pooled < real:  # a uniform subset of the pool is still split at random
        trained = int(generator.hypergeometric(len(training), len(data), pooled))
        training, data = (
            training.at_most(trained, generator),
            data.at_most(pooled - trained, generator),
        )
    samples = samples.at_most(min(max_rows, max(1, _PAIRS * max_rows**2 // pooled)), generator)
    pool, points = inputs.pooled([training, data], samples)
    found = examine_copying(points, Pool(pool, np.arange(pooled) < len(training)), budget, progress)
    near = found.near_copies
    result = CopyingResult(
        share=found.all_samples.share,
        limit=found.all_samples.limit,
        expected=found.expected,
        near_share=near and near.share,
        near_limit=near and near.limit,
        num_near=found.num_near,
        leaning=found.all_samples.alarm,
        copied=near is not None and near.alarm,
        num_samples=len(samples),
        num_pooled=pooled,
        matches=_matches(found, samples, training),
        num_exact=int(np.count_nonzero(found.matches.distance == 0)),
        rows_needed=(near and near.rows_needed) or found.all_samples.rows_needed,
    )
    note = (
        f"The test for copying uses {len(samples):,} of the {count:,} samples and {pooled:,} of "
        f"the {real:,} real rows, drawn at random, and its limits count only those; max_rows= "
        "(--max-rows) allows more."
    )
    return result, [note] if pooled < real or len(samples) < count else []


def _matches(found: Copying, samples: Subset, training: Subset) -> tuple[Match, ...]:
    copied = found.near_copies is not None and found.near_copies.alarm
    if not (copied or found.all_samples.alarm):
        return ()
    count = np.count_nonzero(found.matches.is_near) if copied else len(found.matches.ratio)
    matches = []
    for i in range(min(count, _MOST_MATCHES)):
        sample = int(samples.origin[found.matches.sample[i]])
        row = int(training.origin[found.matches.row[i]])
        sizes = float(found.matches.distance[i]), float(found.matches.ratio[i])
        matches.append(Match(sample, row, *sizes, _name(samples, sample), _name(training, row)))
    return tuple(matches)


def _name(side: Subset, position: int) -> str | None:
    names = getattr(side.given, "row_names", None)
    return None if names is None else str(names[position])
