"""Data and samples as every certificate needs them: checked, matched, flat and in float64."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxbound.data.domain import Box, Domain, check_domain, compact
from jaxbound.data.duplicates import DistinctRows, distinct_rows
from jaxbound.data.names import Columns, column_names, name_key
from jaxbound.data.reference import Reference
from jaxbound.data.rows import as_rows, fit_shape, rows_in_domain
from jaxbound.runtime.checks import CertificateWarning
from jaxbound.runtime.tracing import under_trace
from jaxbound.views import text


@dataclasses.dataclass(frozen=True)
class Treatment:
    """What was done to both sides on request. A result is about the treated distributions."""

    clipped_data: float | None = None  # the share of rows that moved, if clipping was asked for
    clipped_samples: float | None = None
    scaled_by: str | None = None
    scales: tuple[float, ...] | None = None

    @property
    def adjectives(self) -> str:
        done = {"clipped": self.clipped_data, "scaled": self.scaled_by}
        return ", ".join(word for word, fact in done.items() if fact is not None)

    def notes(self) -> list[str]:
        details = []
        if self.clipped_data is not None and self.clipped_samples is not None:
            details.append(
                f"{text.nearest(100 * self.clipped_data)}% of the data's rows and "
                f"{text.nearest(100 * self.clipped_samples)}% of the samples were clipped"
            )
        if self.scaled_by is not None:
            details.append(f"each column is divided by its {self.scaled_by} in the reference")
        if not details:
            return []
        return [f"This concerns the {self.adjectives} distributions: {'; '.join(details)}."]


class Side(NamedTuple):
    rows: np.ndarray  # flat, float64, and after any treatment
    clipped: float | None


class Frame:
    """The domain, the columns and the treatment that the two sides share."""

    def __init__(self, domain: Any, clip: bool, columns: Columns) -> None:
        if under_trace():
            raise ValueError("certificates run on the host, not under jit, vmap or grad")
        self.reference = domain if isinstance(domain, Reference) else None
        self.given: Domain = self.reference.domain if self.reference else check_domain(domain)
        self.columns = (self.reference and self.reference.columns) or columns
        self.clip = clip
        self._data_reordered = False
        self.domain, self.scales = self.given, None
        if self.reference and self.reference.scale != "none":
            box, self.scales = self.reference.domain, self.reference.scales
            self.domain = Box(box.low / self.scales, box.high / self.scales, box.shape)

    def check_order(self, name: str, value: Any) -> None:
        """Columns without names cannot be placed once two orders are in play."""
        if self._data_reordered and column_names(value) is None:
            raise ValueError(
                f"{name} has no column names, and the data's columns are in another order than "
                f"{list(self.columns or ())}; name its columns, or put the data in that order"
            )

    def side(self, name: str, value: Any, is_data: bool) -> Side:
        if is_data and self.columns and (names := column_names(value)):
            self._data_reordered = [*map(name_key, names)] != [*map(name_key, self.columns)]
        self.check_order(name, value)
        if self.clip or self.reference:
            rows = fit_shape(name, as_rows(name, value, self.columns), self.given.shape)
            self._refuse_reference(name, rows, is_data)
            value = rows
        clipped = None
        if self.clip:
            clipped = float(1 - self.given.contains(rows).mean())
            rows = self.given.clip(rows)
        else:
            rows = rows_in_domain(name, value, self.given, self.columns)
        return Side(_flat(rows if self.scales is None else rows / self.scales), clipped)

    def _refuse_reference(self, name: str, rows: np.ndarray, is_data: bool) -> None:
        if self.reference is None:
            return
        # In float32, so that a copy in another format still counts. A model may have memorised
        # some of its training rows, so samples are refused only if they are the reference itself.
        overlap = distinct_rows(*(_flat(r.astype(np.float32)) for r in (self.reference.rows, rows)))
        if overlap.notably_shared if is_data else overlap.same_rows:
            raise ValueError(
                f"{overlap.shared} of the {len(rows)} rows of {name} are in the reference, and "
                "bounds taken from the rows being certified void the guarantee; use separate "
                "rows, such as the training rows"
            )

    def treatment(self, data: Side, samples: Side) -> Treatment:
        if self.reference is None or self.scales is None:
            return Treatment(data.clipped, samples.clipped)
        scales = tuple(np.ravel(compact(self.scales)).tolist())
        return Treatment(data.clipped, samples.clipped, self.reference.scale, scales)


class Pair(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    frame: Frame
    treatment: Treatment
    distinct: DistinctRows
    warnings: tuple[str, ...]

    def facts(self, delta: float, more_warnings: tuple[str, ...]) -> dict[str, Any]:
        """The fields that every certificate records."""
        return {
            "delta": delta,
            "num_data": len(self.x),
            "num_samples": len(self.y),
            "domain": self.frame.domain,
            "treatment": self.treatment,
            "warnings": self.warnings + more_warnings,
        }


def _flat(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows.reshape(len(rows), -1), np.float64)


def warn(message: str) -> str:
    warnings.warn(message, CertificateWarning, stacklevel=2)
    return message


def pair_of(frame: Frame, data: Side, samples: Any) -> Pair:
    other = frame.side("samples", samples, is_data=False)
    distinct, messages = distinct_rows(data.rows, other.rows), []
    if distinct.notably_shared:
        messages.append(
            f"{distinct.shared:,} of the {len(other.rows):,} samples are identical to rows of the "
            "data. That suggests memorisation or the same file twice, and the guarantee needs "
            "samples that are independent of the data."
        )
    treatment = frame.treatment(data, other)
    return Pair(data.rows, other.rows, frame, treatment, distinct, tuple(map(warn, messages)))


def prepare(data: Any, samples: Any, domain: Any, clip: bool) -> Pair:
    frame = Frame(domain, clip, column_names(data) or column_names(samples))
    return pair_of(frame, frame.side("data", data, is_data=True), samples)


def ordered(lower: Any, upper: Any) -> tuple[Any, tuple[str, ...]]:
    """The lower end, cut down to the upper one with a warning if they cross."""
    if np.all(lower <= upper):
        return lower, ()
    message = (
        "The lower end came out above the upper end and was lowered to it. With independent rows "
        "that has probability at most δ, so check how the samples were drawn."
    )
    return np.minimum(lower, upper), (warn(message),)
