"""Which rows fit and which are certified, what is refused, and signs that a result would mislead.

docs/proofs/guards.md says why those signs cost no δ.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import numpy as np
from scipy.spatial.distance import cdist

from jaxbound.certificates.claim import OFFER_SEEN, warn
from jaxbound.certificates.source import FunctionSource, RowSource, Source, blaming
from jaxbound.data.duplicates import first_equal_rows
from jaxbound.data.rows import AnyData
from jaxbound.data.space import ColumnWeights
from jaxbound.diffusion.training_record import refuse_trained_groups, refuse_training_data
from jaxbound.runtime.devices import under_trace
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.stats.shares import ks_p_value, proved_gap
from jaxbound.tables.groups import one_row_a_group
from jaxbound.tables.mixed import Points, nearest_rows

_NONE = np.zeros(0, int)
# Samples' groups are unlike the data's if they are this much more uneven, or larger.
_MORE_UNEVEN, _TIMES_LARGER = 0.25, 4
_UNEQUAL_GROUPS = (
    "the distribution of a random row: the groups differ in size and count equally here, and a "
    "model of single rows weighs them by their size"
)
ROWS_EXAMINED, _COLUMN_ROWS = 1024, 2000  # a side
_LEVEL = 0.01
_FEWEST_COPIED = 20  # distinct rows; a model that collapsed on a few has memorised nothing
_MOST_VALUES, _MOST_ORIGINALS = 2**24, 2**17
_MOST_COLUMNS = 256  # wider rows are pixels or embeddings, which have one unit
_FAR_OFF, _VISIBLE = 0.5, 0.25  # of a column's own standard deviation, and of the whole row's
_NEIGHBOURING_PAIRS = 64


class Allowance(NamedTuple):
    """How much of the data is set aside for fitting where there are no training rows."""

    most: int = 256
    one_in: int = 10


class GroupDoubts(NamedTuple):
    """What a result must say about the groups of its samples."""

    warnings: tuple[str, ...]
    leaves_out: tuple[str, ...]
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Units:
    """The independent draws behind some rows: the rows themselves, or their groups.

    Attributes:
        rows: one row of each unit, drawn at random. Together they are an i.i.d. sample.
        labels: each row's group, or ``None`` if every row is a unit.
    """

    rows: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, count: int, labels: np.ndarray | None, key: Seed) -> "Units":
        if labels is None:
            return cls(np.arange(count))
        return cls(one_row_a_group(labels, host_generator(key, f"groups of the {name}")), labels)

    def whole(self, picked: np.ndarray) -> np.ndarray:
        """Return all the rows of the units that these rows stand for."""
        if self.labels is None:
            return picked
        return np.flatnonzero(np.isin(self.labels, self.labels[picked]))

    def against(self, name: str, labels: np.ndarray | None) -> GroupDoubts:
        """Set the groups of one generator's samples beside the data's."""
        ours, theirs = (
            np.ones(1) if own is None else np.unique_counts(own).counts
            for own in (self.labels, labels)
        )
        leaves_out = (_UNEQUAL_GROUPS,) if _unevenness(theirs) < _unevenness(ours) / 2 else ()
        if theirs.max() == 1:
            return GroupDoubts((), leaves_out, ())
        used = f"{len(theirs):,} of the {theirs.sum():,} rows of {name} are used, one of each group"
        uneven = _unevenness(theirs) > _unevenness(ours) + _MORE_UNEVEN
        if not (uneven or theirs.max() > _TIMES_LARGER * ours.max()):
            return GroupDoubts((), leaves_out, (f"{used}.",))
        message = (
            f"Only {used}, and those groups are unlike the data's: the largest has "
            f"{theirs.max():,} rows, against {ours.max():,.0f}. Most of its rows go unexamined; "
            "give each sample the label of its own group, or leave the samples' labels out."
        )
        return GroupDoubts((warn(message),), leaves_out, ())


def _unevenness(sizes: np.ndarray) -> float:
    """Return the total variation between weighing groups by their size and weighing them alike."""
    return float(np.abs(sizes / sizes.sum() - 1 / len(sizes)).sum() / 2)


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Positions of the rows that play each part. A group plays one part only.

    Attributes:
        certified: the data's rows that are compared with the samples, sorted.
        fitting: the rows that fix types, scales and events. They are training rows if
            ``from_training``, and otherwise rows of the data.
        fitting_units: one of those for each group, in random order.
        spare: training rows that fit nothing, and so can stand for real rows.
        replaced: after :meth:`halved`, the data's rows that give their conditions to the samples.
    """

    certified: np.ndarray
    fitting: np.ndarray
    fitting_units: np.ndarray
    from_training: bool
    spare: np.ndarray
    replaced: np.ndarray | None = None

    def halved(self, key: Seed) -> "Split":
        """Give half of the certified rows' conditions to the samples, and certify the others.

        A sample that is drawn at a row's condition depends on that row, so they cannot both count.
        """
        if len(self.certified) < 2:
            raise ValueError("a condition needs at least two held-out rows: one for each side")
        shuffled = host_generator(key, "joint halves").permutation(self.certified)
        replaced, kept = np.split(shuffled, [len(shuffled) // 2])
        return dataclasses.replace(self, certified=np.sort(kept), replaced=replaced)


def split_of(
    data: Units,
    training: Units | None,
    allowance: Allowance | None,
    generator: np.random.Generator,
    spare: int = 0,
) -> Split:
    """Set rows aside for fitting: the training rows, or else as much of the data as is allowed.

    ``allowance`` is ``None`` where nothing is fitted. Up to ``spare`` training rows, and at most
    half, are kept out of the fit.
    """
    if training is not None:
        order = training.rows[generator.permutation(len(training.rows))]
        unused, picked = np.split(order, [min(spare, len(order) // 2)])
        return Split(data.rows, np.sort(training.whole(picked)), picked, True, np.sort(unused))
    if allowance is None:
        return Split(data.rows, _NONE, _NONE, False, _NONE)
    count = min(allowance.most, len(data.rows) // allowance.one_in)
    if data.labels is not None:  # one group may hold enough rows
        count = max(count, 1)
    picked, rest = np.split(data.rows[generator.permutation(len(data.rows))], [count])
    return Split(np.sort(rest), np.sort(data.whole(picked)), picked, False, _NONE)


def refuse_tracing() -> None:
    """Refuse to run under a JAX transformation."""
    if under_trace():
        raise ValueError(
            "certificates and reports finish on the host, not under jit, vmap or grad; "
            "kernel_distance is an estimate that works there"
        )


def refuse_seen_with_training(seen: bool, training: AnyData) -> None:
    """Refuse two statements on the model's training rows that contradict each other."""
    if seen and training is not None:
        raise ValueError(
            "seen=True says that the data are the model's training rows, and training= "
            "says that those are other rows; give one of the two"
        )


def screen(
    reader: Any, source: Source, condition: np.ndarray | None, held_out: Units | None
) -> None:
    """Refuse whatever can be seen to be wrong with a source before it draws.

    ``reader`` is an :class:`Embedding`, or a report's typed table with the same checks.
    ``condition`` is each data row's, if the samples are drawn at those. ``held_out`` are the rows
    that no model may have seen, if any.
    """
    count = len(reader.data)
    with blaming(source.label):
        if isinstance(source, RowSource):
            source.given = reader.checked_samples(source.name, source.given)
            if condition is not None and len(source.given) != count:
                raise ValueError(
                    f"there are {len(source.given):,} samples for {count:,} conditions; under a "
                    "condition, sample i must have been drawn at the condition of data row i"
                )
        elif isinstance(source, FunctionSource):
            if source.needs_condition and condition is None:
                raise ValueError(
                    f"the generator {source.calls.title} takes a condition: pass each data row's "
                    "condition as condition=, or in a report as by="
                )
        elif (model := source.model) is not None:
            reader.check_model(model, condition)
            if held_out is not None:
                refuse_trained_groups(model.training, held_out.labels)
                # One row a group, since the test for chance matches needs independent rows.
                if (rows := reader.rows_like(model, held_out.rows)) is not None:
                    refuse_training_data(model, rows, f"pass held-out rows, or {OFFER_SEEN}")
        source.size(count)


class CopyGuard:
    """Tells whether samples nearly copy one half of the data more often than the other half do."""

    def __init__(self, rows: chex.Array, key: Seed) -> None:
        self._rows, self._key = rows, key
        shuffled = host_generator(key, "halves for near copies").permutation(len(rows))
        half, self._others = np.split(shuffled, [len(shuffled) // 2])
        affordable = min(_MOST_ORIGINALS, _MOST_VALUES // rows.shape[1])
        # Fewer originals are cheaper to search, but enough of the copies must still fall on them.
        self._half = half[: max(affordable, len(half) // 8)]

    def fires(self, samples: chex.Array) -> bool:
        """Say whether these flat samples look like memorised rows."""
        if len(self._half) < 2:
            return False
        picked = host_generator(self._key, "samples for near copies").permutation(len(samples))
        copied, count = self._copied(samples, picked)
        if len(np.unique(copied)) < min(_FEWEST_COPIED, len(self._half) / 4):
            return False
        by_chance, out_of = self._by_chance
        return proved_gap(len(copied), count, len(by_chance), out_of, _LEVEL) > 0

    @functools.cached_property
    def _by_chance(self) -> tuple[np.ndarray, int]:
        return self._copied(self._rows, self._others)

    @functools.cached_property
    def _originals(self) -> Points:
        half = self._folded(self._rows[self._half])
        return Points.of(half[np.unique(first_equal_rows(half, half[:1]))])

    def _copied(self, rows: chex.Array, positions: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the original of each near copy among some rows, and how many were examined."""
        some = self._folded(rows[positions[:ROWS_EXAMINED]])
        return nearest_rows(Points.of(some), self._originals).copies()[1], len(some)

    def _folded(self, rows: chex.Array) -> np.ndarray:
        """Add up wide rows' coordinates in bins, with random signs, which about keeps distances."""
        rows, width = np.asarray(rows), rows.shape[1]
        if width <= _MOST_COLUMNS:
            return rows
        signs = host_generator(self._key, "folding signs").choice(np.array([-1, 1], "f"), width)
        return np.add.reduceat(rows * signs, np.arange(_MOST_COLUMNS) * width // _MOST_COLUMNS, 1)


def far_columns(x: chex.Array, y: chex.Array, weights: ColumnWeights | None) -> tuple[str, ...]:
    """Name the columns that are far off on their own scale, by too little to move the distance."""
    if weights is None or x.shape[1] > _MOST_COLUMNS or not (small := [*weights.small]):
        return ()
    generator = np.random.default_rng(0)  # files come sorted
    x, y = (np.asarray(r[generator.permutation(len(r))[:_COLUMN_ROWS]], float) for r in (x, y))
    levels = (np.arange(_COLUMN_ROWS) + 0.5) / _COLUMN_ROWS
    ours, theirs = (np.quantile(r[:, small], levels, axis=0, method="inverted_cdf") for r in (x, y))
    moves, spreads = np.abs(ours - theirs).mean(axis=0), x.std(axis=0)
    # A constant column has no spread to go by, so its own size stands in.
    own = np.where(np.ptp(ours, axis=0) > 0, spreads[small], np.abs(ours[0]).clip(1))
    unseen = (moves > _FAR_OFF * own) & (moves < _VISIBLE * np.linalg.norm(spreads))
    suspects = np.array(small)[unseen]
    return tuple(
        weights.names[j] for j in suspects if ks_p_value(x[:, j], y[:, j]) <= _LEVEL / len(small)
    )


def share_noise(x: chex.Array, y: chex.Array) -> bool:
    """Say whether row i of one side is mostly nearer to row i of the other than to those around it.

    Sorted files are no nearer at i than just beside it, so they do not count.
    """
    if len(x) != len(y) or len(x) < _NEIGHBOURING_PAIRS:
        return False
    start = (len(x) - _NEIGHBOURING_PAIRS) // 2
    gaps = cdist(*(np.asarray(rows[start : start + _NEIGHBOURING_PAIRS]) for rows in (x, y)))
    return bool(np.mean(gaps.diagonal() < np.sort(gaps)[:, 1]) > 0.5)
