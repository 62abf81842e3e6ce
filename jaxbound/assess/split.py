"""Which rows fit and which are certified, decided once for a call and without looking at a row."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxbound.data.groups import one_row_a_group
from jaxbound.runtime.streams import Seed, host_generator

_NONE = np.zeros(0, int)


class Allowance(NamedTuple):
    """How much of the data is set aside for fitting where there are no training rows."""

    most: int = 256
    one_in: int = 10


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

    @property
    def unequal(self) -> bool:
        """Whether the groups differ in size, so that weighing them equally changes the law."""
        return self.labels is not None and bool(np.ptp(np.unique_counts(self.labels).counts))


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
