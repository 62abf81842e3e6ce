"""The test for copying: do samples lie nearer to the training rows than to held-out rows?

If the samples say nothing about which pooled rows were trained on, Bernstein's inequality bounds
the weight that the training rows get. docs/proofs/report.md has the proof.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxbound.data.duplicates import first_equal_rows
from jaxbound.reports.inputs import Inputs
from jaxbound.reports.parts import Worded
from jaxbound.runtime.progress import Progress, silent
from jaxbound.stats.budget import Budget
from jaxbound.stats.shares import held_out_needed, weight_limit
from jaxbound.tables.mixed import NEAR_RATIO, TIE, Points, nearest_rows
from jaxbound.tables.typed import Subset

NO_PRIVACY = "No alarm is not a privacy guarantee"
_MOST_MATCHES, _MATCHES_SHOWN = 1000, 3
# In units of max_rows. A large pool with fewer samples finds as many copies, among fewer others.
_POOLED, _PAIRS = 50, 10


@dataclasses.dataclass(frozen=True)
class Match:
    """A sample and its nearest training row. Rows count from 0.

    ``ratio`` is their distance over the sample's distance to the next distinct row.
    """

    sample: int
    training_row: int
    distance: float
    ratio: float
    sample_name: str | None = None
    training_name: str | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class CopyingResult(Worded):
    """Whether samples lie nearer to training rows than chance allows, by Bernstein's inequality.

    The rows must have been split at random, one by one. No alarm is not a privacy guarantee.

    Attributes:
        share, limit: of the samples, the share whose nearest pooled row is a training row, and the
            most that chance explains.
        expected: the training rows' share of the pool.
        near_share, near_limit: the same for the ``num_near`` near copies alone, which are at most
            a third as far from one row as from any other. ``None`` if there are none.
        leaning, copied: the alarm on all samples, which overfitting raises too, and on near copies.
        matches: up to 1,000 samples behind an alarm or a proved repeat, the closest first.
        num_exact: the samples that equal a training row and no held-out row.
        rows_needed: if a test cannot tell, a forecast of the held-out rows with which it could.
        unit: what the rows are called: "rows" or "images".
        lacks_variety: the exact copies are no more than the samples' own values give by chance.
        applies: false if the training and held-out rows differ. There is then no alarm.
    """

    share: float
    limit: float
    expected: float
    near_share: float | None
    near_limit: float | None
    num_near: int
    leaning: bool
    copied: bool
    num_samples: int
    num_pooled: int
    matches: tuple[Match, ...]
    num_exact: int = 0
    rows_needed: int | None = None
    unit: str = "rows"
    lacks_variety: bool = False
    applies: bool = True

    @property
    def shows_copies(self) -> bool:
        """Whether the near copies behind an alarm are mostly exact. Rare categories alone can put
        a fresh sample near one row."""
        return self.copied and 2 * self.num_exact >= self.num_near and not self.lacks_variety

    @property
    def detected(self) -> bool:
        return self.leaning or self.copied

    @property
    def can_tell(self) -> bool:
        """False if no alarm was possible: on all the samples, or on suspect near copies."""
        return self.detected or (self.applies and self.limit < 1 and not self.near_unclear)

    @property
    def near_unclear(self) -> bool:
        """Many near copies, mostly of training rows, but of too few distinct ones to test."""
        if self.near_share is None or self.near_limit is None or self.near_limit < 1:
            return False
        many = self.num_near >= max(10, self.num_samples / 50)
        return many and self.near_share > (1 + self.expected) / 2

    @property
    def finding(self) -> str:
        unit = self.unit
        if not self.applies:
            return f"The test of nearest {unit} needs a random split; only repeats are tested."
        near = f"{self.num_near:,} of {self.num_samples:,} samples are near copies of a real one"
        if self.near_share is not None and self.near_limit is not None:
            near += f", and {self._lean(self.near_share, self.near_limit)}"
        nearest = f"of the samples' nearest real {unit}, {self._lean(self.share, self.limit)}"
        if self.shows_copies:
            words = f"Training {unit} are copied, {self.num_exact:,} times exactly: {near}."
        elif self.copied:
            words = f"Near copies are of training {unit} more often than chance allows: {near}."
            if self.lacks_variety:
                words += " Low variety explains it: with shuffled columns they repeat as many."
            elif unit == "rows":
                words += " Keeping rare categories can do that too."
        elif self.leaning:
            words = f"The samples lean toward the training {unit}: {nearest}."
            words += f" Overfitting does that too. {near}."
        elif self.can_tell:
            return f"The test of nearest {unit} raises no alarm: {nearest}. {near}. {NO_PRIVACY}."
        else:
            needed = self.rows_needed or 0
            more = ", given as many for training, and more samples"
            return (
                f"The test for copying cannot tell: {near if self.near_unclear else nearest}. "
                f"There are too few {unit} to tell; about {needed:,} held-out {unit} would do"
                f"{more if needed > self.expected * self.num_pooled else ''}. {NO_PRIVACY}."
            )
        closest = "; ".join(
            f"sample {match.sample_name or match.sample} and training {unit.removesuffix('s')} "
            f"{match.training_name or match.training_row}"
            for match in self.matches[:_MATCHES_SHOWN]
        )
        return f"{words} The closest (positions count from 0): {closest}." if closest else words

    def _lean(self, share: float, limit: float) -> str:
        digits = 1 if f"{share:.1%}" != f"{limit:.1%}" else 3
        explained = "all" if limit >= 1 else f"up to {limit:.{digits}%}"
        return f"{share:.{digits}%} are training {self.unit}, where chance explains {explained}"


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
        training = training.at_most(trained, generator)
        data = data.at_most(pooled - trained, generator)
    samples = samples.at_most(min(max_rows, max(1, _PAIRS * max_rows**2 // pooled)), generator)
    pool, points = inputs.pooled([training, data], samples)
    found = examine_copying(points, Pool(pool, np.arange(pooled) < len(training)), budget, progress)
    files, matches = [getattr(side.given, "row_names", None) for side in (samples, training)], []
    for match in found.matches:
        rows = int(samples.origin[match.sample]), int(training.origin[match.training_row])
        names = [None if own is None else str(own[i]) for own, i in zip(files, rows, strict=True)]
        matches.append(Match(*rows, match.distance, match.ratio, *names))
    result = dataclasses.replace(found, matches=tuple(matches), unit=data.unit)
    note = (
        f"The test for copying uses {len(samples):,} of the {count:,} samples and {pooled:,} of "
        f"the {real:,} real rows, drawn at random, and its limits count only those; max_rows= "
        "allows more."
    )
    return result, [note] if pooled < real or len(samples) < count else []
