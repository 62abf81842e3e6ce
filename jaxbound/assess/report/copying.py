"""A report's test for copying: the pool, the subsets of large inputs, and the matches."""

import numpy as np

from jaxbound.assess.report.inputs import Inputs, Subset
from jaxbound.assess.report.leaning import Copying, Pool, examine_copying
from jaxbound.assess.report.parts import CopyingResult, Match
from jaxbound.runtime.progress import Progress
from jaxbound.stats.budget import Budget

_MOST_MATCHES = 1000
# In units of max_rows. A large pool with fewer samples finds as many copies, among fewer others.
_POOLED, _PAIRS = 50, 10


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
