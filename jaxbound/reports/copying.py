"""The test for copying: do samples lie nearer to the training rows than to held-out rows?

If the samples say nothing about which pooled rows were trained on, Bernstein's inequality bounds
the weight that the training rows get. docs/proofs/report.md has the proof.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxbound.data.duplicates import first_equal_rows
from jaxbound.reports.inputs import Inputs
from jaxbound.reports.parts import CopyingResult, Match
from jaxbound.runtime.progress import Progress, silent
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import held_out_needed, weight_limit
from jaxbound.tables.mixed import NEAR_RATIO, TIE, Points, nearest_rows
from jaxbound.tables.typed import Subset

_MOST_MATCHES = 1000
# In units of max_rows. A large pool with fewer samples finds as many copies, among fewer others.
_POOLED, _PAIRS = 50, 10


class Lean(NamedTuple):
    """The training rows' share of the weight, and the most that chance explains."""

    share: float
    limit: float
    rows_needed: int | None = None  # held-out rows, if the limit is 1 or more

    @property
    def alarm(self) -> bool:
        return self.limit < 1 and self.share > self.limit


class Pool:
    """The training and held-out rows together, with identical rows merged.

    Nothing about ``points`` may depend on which rows were trained on.
    """

    def __init__(self, points: Points, is_training: np.ndarray) -> None:
        parts = [part for part in points if part.shape[1]]
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        first, group = np.unique(first_equal_rows(flat, flat[:0]), return_inverse=True)
        # The search rules rows out soonest if neighbours are not stored together.
        order = np.random.default_rng(0).permutation(len(first))
        self.first, self.points = first[order], points.take(first[order])
        self.counts = np.bincount(group)[order]
        self.training_counts = np.bincount(group, is_training)[order]
        self.expected = float(is_training.mean())

    def lean(self, row: np.ndarray, weight: np.ndarray, delta: float) -> Lean:
        """Test the weights, each of which goes to all the identical rows of its ``row``."""
        totals = np.bincount(row, weight, len(self.counts))
        weights = totals / (totals @ self.counts)
        spread = float(weights**2 @ self.counts), float(weights.max())
        limit = weight_limit(self.expected, *spread, delta)
        trained = int(self.training_counts.sum())
        needed = None if limit < 1 else held_out_needed(trained, *spread, delta)
        return Lean(min(1.0, float(weights @ self.training_counts)), limit, needed)


def examine_copying(
    samples: Points, pool: Pool, budget: Budget, progress: Progress = silent
) -> CopyingResult:
    """Weigh the pooled rows by the samples that are nearest to them, and then by near copies."""
    all_delta, near_delta = (part.spend() for part in budget.split(["all samples", "near copies"]))
    sample, row, nearest, second = nearest_rows(samples, pool.points, progress)
    tied_rows = np.bincount(sample, pool.counts[row])
    weight = 1 / tied_rows[sample]
    ratio = np.divide(nearest, second, out=np.ones_like(second), where=second > 0)
    near = ratio <= NEAR_RATIO * (1 + TIE)
    of_near = near[sample]
    near_lean = pool.lean(row[of_near], weight[of_near], near_delta) if near.any() else None

    all_lean, copied = pool.lean(row, weight, all_delta), bool(near_lean and near_lean.alarm)

    behind = np.flatnonzero(np.bincount(sample, pool.training_counts[row]) == tied_rows)
    listed = behind if all_lean.alarm and not copied else behind[near[behind]]
    listed = listed[np.lexsort((nearest[listed], ratio[listed]))][:_MOST_MATCHES]
    facts = listed, pool.first[row[np.searchsorted(sample, listed)]], nearest[listed], ratio[listed]
    return CopyingResult(
        share=all_lean.share,
        limit=all_lean.limit,
        expected=pool.expected,
        near_share=near_lean and near_lean.share,
        near_limit=near_lean and near_lean.limit,
        num_near=int(near.sum()),
        leaning=all_lean.alarm,
        copied=copied,
        num_samples=len(nearest),
        num_pooled=int(pool.counts.sum()),
        matches=tuple(map(Match, *(values.tolist() for values in facts))),
        num_exact=int(np.count_nonzero(nearest[behind] == 0)),
        rows_needed=(near_lean and near_lean.rows_needed) or all_lean.rows_needed,
    )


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
    """Return the result, and a note if it is of random subsets."""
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
    matches = tuple(_as_given(match, samples, training) for match in found.matches)
    result = dataclasses.replace(found, matches=matches, unit=data.unit)
    note = (
        f"The test for copying uses {len(samples):,} of the {count:,} samples and {pooled:,} of "
        f"the {real:,} real rows, drawn at random, and its limits count only those; max_rows= "
        "allows more."
    )
    return result, [note] if pooled < real or len(samples) < count else []


def _as_given(match: Match, samples: Subset, training: Subset) -> Match:
    sample, row = int(samples.origin[match.sample]), int(training.origin[match.training_row])
    names = _name(samples, sample), _name(training, row)
    return Match(sample, row, match.distance, match.ratio, *names)


def _name(side: Subset, position: int) -> str | None:
    names = getattr(side.given, "row_names", None)
    return None if names is None else str(names[position])
