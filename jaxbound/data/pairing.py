"""Where data and samples meet: one domain, one order of columns and one treatment."""

import dataclasses
from typing import NamedTuple

import chex
import numpy as np

from jaxbound.data.domain import Box, Domain, check_domain, compact
from jaxbound.data.duplicates import distinct_rows
from jaxbound.data.reference import Reference, Scales
from jaxbound.data.rows import Table
from jaxbound.tables.names import Columns, name_key

_OUTSIDE = (
    "check the units; or clip both sides to the domain with --clip (clip=True), which the result "
    "reports; or fix a wider domain without looking at these rows"
)


@dataclasses.dataclass(frozen=True)
class Diameter:
    """Stands for a domain, where rows are built so that no two are farther apart than this."""

    diameter: float


Extent = Domain | Diameter  # all that a distance may ask of either is its diameter


@dataclasses.dataclass(frozen=True)
class Treatment:
    """What was done to both sides on request. A result is about the treated distributions."""

    clipped_data: float | None = None  # the share of rows that moved, if clipping was asked for
    clipped_samples: float | None = None
    scaled_by: str | None = None
    scales: tuple[float, ...] | None = None
    scales_from: str | None = None

    @property
    def adjectives(self) -> str:
        from jaxbound.views.notes import adjectives

        return adjectives(self)

    def notes(self) -> list[str]:
        from jaxbound.views.notes import treatment_notes

        return treatment_notes(self)


class Placed(NamedTuple):
    """Flat rows after any treatment, and how many of them were clipped."""

    rows: chex.Array
    clipped: int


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
        self.domain = domain if scales is None else _scaled(domain, scales)
        self.shape = None if self.given is None else self.given.shape
        self._data_reordered = False

    def admit_data(self, data: Table) -> Table:
        """The data in this space's shape and order. Without a domain, their shape is the shape."""
        if self.shape is None:
            self.shape = data.shape[1:]
        if self.columns and data.columns:
            self._data_reordered = [*map(name_key, data.columns)] != [*map(name_key, self.columns)]
        self._data = data
        data = self._fitted(data)
        if self.reference is not None:
            refuse_fitted_rows(self.reference.rows, data, "the reference")
        return data

    def _fitted(self, table: Table) -> Table:
        """Rows in this space's shape and order, and otherwise as they were given."""
        assert self.shape is not None
        return table.arranged(self.columns).shaped(self.shape)

    def admit_samples(self, samples: Table) -> Table:
        self.check_order(samples.name, samples.columns)
        samples = self._fitted(samples.matched(self._data))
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

    def place(self, table: Table) -> Placed:
        """Admitted rows, clipped and scaled where that was asked for."""
        rows, clipped = table.values, 0
        if self.given is not None and self.clip:
            clipped = int(np.count_nonzero(~table.within(self.given)))
            rows = self.given.clip(np.asarray(rows)) if clipped else rows
        elif self.given is not None:
            table.inside(self.given, _OUTSIDE)
        return Placed(flat(self.scale(rows)), clipped)

    def scale(self, rows: chex.Array) -> chex.Array:
        return rows if self.scales is None else np.asarray(rows) / self.scales.values

    def treatment(self, clipped_data: float, clipped_samples: float) -> Treatment:
        data, samples = (clipped_data, clipped_samples) if self.clip else (None, None)
        if self.scales is None:
            return Treatment(data, samples)
        values = tuple(np.ravel(compact(self.scales.values)).tolist())
        return Treatment(data, samples, self.scales.kind, values, self.scales.origin)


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


def _scaled(domain: Domain | Diameter | None, scales: Scales) -> Box | None:
    if domain is None:
        return None
    if not isinstance(domain, Box):
        raise ValueError(f"columns can be scaled only in a Box, and the domain is {domain}")
    if scales.values.shape != domain.shape:
        raise ValueError(f"{scales.origin} have shape {scales.values.shape}, unlike {domain}")
    return Box(domain.low / scales.values, domain.high / scales.values, domain.shape)
