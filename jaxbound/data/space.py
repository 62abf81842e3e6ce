"""Where data and samples meet: one domain, one order of columns, and any clipping or scaling."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import numpy as np

from jaxbound.data.domain import Box, Domain, check_domain, compact
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.rows import AnyData, Columns, Table, as_table, name_key
from jaxbound.runtime import text
from jaxbound.runtime.checks import check_choice
from jaxbound.runtime.host import chunks

SCALES = ("std", "range", "none")
_OUTSIDE = (
    "check the units; or clip both sides to the domain with clip=True, which the result reports; "
    "or fix a wider domain without looking at these rows"
)
_MUTED_BELOW = 0.1  # of an equal share
_DECIDING_SHARE = 0.9
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 10_000, 128, 2**20


class Scales(NamedTuple):
    """What each column is divided by."""

    kind: str  # "std" or "range"
    values: np.ndarray
    origin: str

    @classmethod
    def of(cls, kind: str, spreads: np.ndarray, origin: str) -> "Scales":
        """Return the spreads as scales. A constant column keeps its units."""
        return cls(kind, np.where(spreads > 0, spreads, 1.0), origin)


def deviations(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation: exactly 0 for a constant one, whatever the rounding."""
    return rows.std(axis=0, dtype=np.float64) * (rows.max(axis=0) > rows.min(axis=0))


class Reference:
    """A domain and column scales taken from separate rows, such as the training rows.

    Pass it in place of a domain, usually with ``clip=True``. Distances are then measured after
    dividing each column by its scale. Rows that are being certified are refused as a reference.

    Args:
        rows: an array or a numeric frame.
        scale: ``"std"``, ``"range"``, or ``"none"`` to keep the data's units. A constant column
            has scale 1.

    Raises:
        ValueError: if the rows are not finite, or are all equal.

    >>> reference = Reference([[0, 10], [2, 30]])
    >>> reference.domain, reference.scales.tolist()
    (Box([0, 10], [2, 30], shape=(2,)), [1.0, 10.0])
    """

    def __init__(self, rows: AnyData, scale: str = "std") -> None:
        check_choice("scale", scale, SCALES)
        table = as_table("the reference", rows)
        self.columns, self.rows = table.columns, np.array(table, np.float64)
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        if np.all(low == high):
            raise ValueError("the reference's rows are all equal, so they give no bounds")
        self.domain = Box(low, high, shape=self.rows.shape[1:])
        self.scale = scale
        spreads = deviations(self.rows) if scale == "std" else high - low
        self.scaling = None if scale == "none" else Scales.of(scale, spreads, "the reference")
        self.scales = np.ones_like(low) if self.scaling is None else self.scaling.values


@dataclasses.dataclass(frozen=True)
class Diameter:
    """Stands for a domain, where rows are built so that no two are farther apart than this."""

    diameter: float


Extent = Domain | Diameter  # all that a distance may ask of either is its diameter


@dataclasses.dataclass(frozen=True)
class Treatment:
    """What was done to both sides on request. A result is about the treated distributions."""

    clipped_data: float | None = None  # the fraction of rows that moved, if clipping was asked for
    clipped_samples: float | None = None
    scaled_by: str | None = None
    scales: tuple[float, ...] | None = None
    scales_from: str | None = None
    bounds_from_rows: bool = False  # the bounds are then real values, which are never written out

    def notes(self, samples_too: bool = True) -> list[str]:
        """Say what was clipped or scaled."""
        done = {}
        if self.clipped_data is not None and self.clipped_samples is not None:
            also = f" and {text.percent(self.clipped_samples)} of the samples" * samples_too
            data = text.percent(self.clipped_data)
            done["clipped"] = f"{data} of the data's rows{also} were clipped"
        if self.scaled_by is not None:
            spread = "standard deviation" if self.scaled_by == "std" else "range"
            done["scaled"] = f"each column is divided by its {spread} in {self.scales_from}"
        sentence = f"This concerns the {', '.join(done)} distributions: {'; '.join(done.values())}."
        return [sentence] if done else []


class Space:
    """The set that both sides must lie in, and what is done to rows on their way into it."""

    def __init__(
        self,
        domain: Domain | Reference | Diameter | None,
        clip: bool,
        columns: Columns,
        scales: Scales | None = None,
    ) -> None:
        self.reference = domain if isinstance(domain, Reference) else None
        self.bounds_from_rows = self.reference is not None
        if isinstance(domain, Reference):
            if scales is not None:
                raise ValueError("a Reference brings its own scales; use Reference(rows, scale=)")
            columns, scales = domain.columns or columns, domain.scaling
            domain = domain.domain
        bounded = domain is not None and not isinstance(domain, Diameter)
        self.given = check_domain(domain) if bounded else None
        if clip and self.given is None:
            raise ValueError("clip needs a domain to clip to; give one, or leave clip out")
        self.columns, self.clip, self.scales = columns, clip, scales
        self.domain = domain
        if scales is not None and domain is not None:
            if not isinstance(domain, Box):
                raise ValueError(f"columns can be scaled only in a Box, and the domain is {domain}")
            if (shape := scales.values.shape) != domain.shape:
                raise ValueError(f"{scales.origin} have shape {shape}, unlike {domain}")
            self.domain = Box(domain.low / scales.values, domain.high / scales.values, shape)
        self.shape = None if self.given is None else self.given.shape
        self._data_reordered = False

    def admit_data(self, data: Table) -> Table:
        """Return the data in this space's shape and order. Without a domain, they set the shape."""
        if self.shape is None:
            self.shape = data.shape[1:]
        if self.columns and data.columns:
            self._data_reordered = [*map(name_key, data.columns)] != [*map(name_key, self.columns)]
        self._data = data
        data = data.arranged(self.columns).shaped(self.shape)
        if self.reference is not None:
            refuse_fitted_rows(self.reference.rows, data, "the reference")
        return data

    def admit_samples(self, samples: Table) -> Table:
        self.check_order(samples.name, samples.columns)
        samples = samples.matched(self._data).arranged(self.columns).shaped(self.shape or ())
        if self.reference is not None:
            # A model may have memorised some training rows, so only the whole reference is refused.
            refuse_fitted_rows(self.reference.rows, samples, "the reference", only_whole=True)
        return samples

    def check_order(self, name: str, columns: Columns) -> None:
        """Columns without names cannot be placed once two orders are in play."""
        if self._data_reordered and columns is None:
            raise ValueError(
                f"{name} has no column names, and the data's columns are in another order than "
                f"{list(self.columns or ())}; name its columns, or put the data in that order"
            )

    def place(self, table: Table) -> tuple[chex.Array, int]:
        """Return admitted rows flat, clipped and scaled as asked, and how many were clipped."""
        rows, clipped = table.values, 0
        if self.given is not None and self.clip:
            clipped = int(np.count_nonzero(~table.within(self.given)))
            rows = self.given.clip(np.asarray(rows)) if clipped else rows
        elif self.given is not None:
            table.inside(self.given, _OUTSIDE)
        return flat(self.scale(rows)), clipped

    def scale(self, rows: chex.Array) -> chex.Array:
        return rows if self.scales is None else np.asarray(rows) / self.scales.values

    def treatment(self, clipped_data: float, clipped_samples: float) -> Treatment:
        """Record what was done, given the fractions of rows that were clipped."""
        data, samples = (clipped_data, clipped_samples) if self.clip else (None, None)
        kind, values, origin = self.scales or (None, None, None)
        scales = None if values is None else tuple(np.ravel(compact(values)).tolist())
        return Treatment(data, samples, kind, scales, origin, self.bounds_from_rows)


def without_column(domain: Any, columns: Sequence[str], dropped: str) -> Any:
    """Take a column out of a domain that has a place for it."""
    columns = getattr(domain, "columns", None) or columns
    kept = [i for i, name in enumerate(columns) if name_key(name) != name_key(dropped)]
    if isinstance(domain, Reference) and domain.domain.shape == (len(columns),):
        return Reference(Table(domain.rows[:, kept], tuple(columns[i] for i in kept)), domain.scale)
    if isinstance(domain, Box) and domain.shape == (len(columns),):
        return Box(domain.low[kept], domain.high[kept])
    return domain


def flat(rows: chex.Array) -> chex.Array:
    """Give each row one axis."""
    return rows.reshape(len(rows), -1)


def refuse_fitted_rows(
    fitted: chex.Array, table: Table, origin: str, only_whole: bool = False
) -> None:
    """Refuse to certify rows that a bound, a scale or a bandwidth was taken from."""
    # In float32, so that a copy in another format still counts.
    with np.errstate(over="ignore"):
        overlap = distinct_rows(*(flat(r).astype(np.float32) for r in (fitted, table.values)))
    if overlap.same_rows if only_whole else overlap.x_holds_y:
        raise ValueError(
            f"{overlap.shared} of the {len(table)} rows of {table.name} are in {origin}, and "
            "bounds or scales taken from the rows being certified void the guarantee; use "
            "separate rows, such as the training rows"
        )


@dataclasses.dataclass(frozen=True)
class ColumnWeights:
    """Each column's fraction of the data's variance, and of the box's squared diameter.

    Attributes:
        small: the columns with under a tenth of an equal share of the variance.
        muted: likewise among the columns that vary, if that is a quarter of them or more.
        deciding: if any are muted, the fewest columns that hold 90% of the variance.
    """

    names: tuple[str, ...]
    of_spread: tuple[float, ...]
    of_diameter: tuple[float, ...] | None
    small: tuple[int, ...]
    muted: tuple[int, ...]
    deciding: tuple[int, ...]

    def caution(self) -> str:
        """Name the columns that decide a distance, and those that it barely sees."""
        deciding, muted = (
            text.listing([self.names[i] for i in own]) for own in (self.deciding, self.muted)
        )
        wholes = {"the data's variance": self.of_spread, "the squared diameter": self.of_diameter}
        held = " and ".join(
            f"{text.percent(np.take(fractions, self.deciding).sum())} of {whole}"
            for whole, fractions in wholes.items()
            if fractions
        )
        return text.plain(
            f"This result is decided by the values of {deciding}, with {held}; {muted} could be "
            'noise and it would barely move. Weigh the columns alike with scale="std", or use '
            "jaxbound report."
        )


def column_weights(rows: chex.Array, domain: object, columns: Columns) -> ColumnWeights:
    """Weigh the columns of flat rows. Large samples are thinned: rough figures will do."""
    used = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // rows.shape[1]))
    rows = rows[:: -(-len(rows) // used)]
    parts = (np.asarray(rows[:, part], np.float64) for part in chunks(rows.shape[1], len(rows)))
    spread = _fractions(np.concatenate([(part - part[0]).var(axis=0) for part in parts]))
    small, varying = np.flatnonzero(spread * len(spread) < _MUTED_BELOW), np.count_nonzero(spread)
    muted = np.flatnonzero((spread > 0) & (spread * varying < _MUTED_BELOW))
    order = np.argsort(-spread, kind="stable")
    deciding = order[: 1 + int(np.searchsorted(spread[order].cumsum(), _DECIDING_SHARE))]
    if len(muted) < max(varying / 4, 1):
        muted = deciding = order[:0]
    diameter = _fractions(np.ravel(domain.half_widths) ** 2) if isinstance(domain, Box) else None
    names = columns or tuple(f"column {position + 1}" for position in range(rows.shape[1]))
    arrays = spread, diameter, small, muted, deciding
    figures: list[Any] = [None if own is None else tuple(own.tolist()) for own in arrays]
    return ColumnWeights(names, *figures)


def _fractions(squares: np.ndarray) -> np.ndarray:
    return squares / (squares.sum() or 1.0)
