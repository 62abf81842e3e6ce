"""Training rows at unit scale, with the arguments of ``Model`` that follow from them."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.conditions import Labels, Vectors, as_condition, labels_in
from jaxbound.data.domain import Box, Domain, check_domain
from jaxbound.data.rows import AnyData, excluded_names, name_key, rows_digest
from jaxbound.data.space import Reference
from jaxbound.diffusion.training_record import TrainingRecord, column_scales, stored_hashes
from jaxbound.runtime.checks import real_array
from jaxbound.runtime.host import chunks
from jaxbound.runtime.streams import Seed, host_generator
from jaxbound.tables.raw_table import is_frame, numeric_table
from jaxbound.tables.sensitive import FEWEST, holders, safe_range
from jaxbound.training.step import Batch

# A table's ties are spread at random, so each encoding of it is a fresh set of examples.
_ENCODINGS, _ENCODED_VALUES = 8, 2**24

Groups = np.ndarray | None  # the number of each row's group


class TrainingSet(NamedTuple):
    rows: np.ndarray  # float32; several encodings of a table follow each other
    codes: np.ndarray | None  # the condition of each row of one encoding
    fields: dict[str, Any]  # arguments of Model
    notes: tuple[str, ...] = ()

    def at(self, index: np.ndarray) -> Batch:
        codes = None if self.codes is None else self.codes[index % len(self.codes)]
        return Batch(self.rows[index], codes)


def numeric_examples(data: AnyData, domain: Domain | Reference, groups: Groups) -> TrainingSet:
    """Scale rows of numbers, so that the domain becomes [−1, 1] along each axis."""
    fitted, order = isinstance(domain, Reference), getattr(domain, "columns", None)
    domain = domain.domain if isinstance(domain, Reference) else check_domain(domain)
    table = numeric_table("train_data", data).arranged(order)
    rows = np.asarray(table.inside(domain))
    notes: tuple[str, ...] = ()
    if fitted and isinstance(domain, Box):
        domain, ends = _without_rare_ends(domain, rows, groups)
        if ends:
            notes = (f"{ends:,} ends of the range are rounded outward: {_few(groups)} have them",)
    scale, unit = positive_widths(domain), np.empty(rows.shape, np.float32)
    for part in chunks(len(rows), domain.size):
        unit[part] = (rows[part] - domain.center) / scale
    fields = {
        "domain": domain,
        "scale": scale,
        "shift": domain.center,
        "columns": (table.columns or order) if domain.shape else None,
        "training_digests": [rows_digest(rows)],
        "training": TrainingRecord.of(stored_hashes(rows), _safe_scales(rows), fitted),
    }
    return TrainingSet(unit, None, fields, notes)


def _without_rare_ends(box: Box, rows: np.ndarray, groups: Groups) -> tuple[Box, int]:
    """Round outward each end of a range that few of the rows share, and count those."""
    flat = rows.reshape(len(rows), -1)
    ends = np.array([np.broadcast_to(end, box.shape).ravel() for end in (box.low, box.high)], float)
    rounded = ends.copy()
    for side, column in np.ndindex(ends.shape):
        sharing = np.flatnonzero(flat[:, column] == (end := ends[side, column]))
        round_ = end == 0 or (not len(sharing) and end == float(f"{end:.2g}"))
        if not round_ and len(sharing if groups is None else np.unique(groups[sharing])) < FEWEST:
            rounded[side, column] = safe_range(ends[:, column])[side]
    low, high = rounded.reshape(2, *box.shape)
    return Box(low, high, box.shape), int(np.sum(rounded != ends))


def _few(groups: Groups) -> str:
    return f"fewer than {FEWEST} {'rows' if groups is None else 'groups'}"


def _safe_scales(rows: np.ndarray) -> np.ndarray:
    """Return standard deviations. One that would give an outlier away is rounded to one digit."""
    scales, mean = column_scales(rows), rows.mean(axis=0, dtype=np.float64)
    farthest = np.maximum(rows.max(axis=0) - mean, mean - rows.min(axis=0))
    unit = 10 ** np.floor(np.log10(scales))
    dominated = FEWEST * (farthest / scales) ** 2 > len(rows)
    return np.where(dominated, np.round(scales / unit) * unit, scales)


def positive_widths(domain: Domain) -> np.ndarray:
    """Return half-widths. A constant column takes the others' smallest, which leaves K_1 alone."""
    widths = domain.half_widths
    return np.where(widths > 0, widths, widths[widths > 0].min())


def table_examples(
    key: Seed, data: AnyData, column: str | None, exclude: Collection[str], **options: Any
) -> TrainingSet:
    """Encode a typed table, from which the ``column`` of groups was taken."""
    from jaxbound.tables.encoding import fit_encoding, opened  # it imports pandas

    if not is_frame(data):
        raise ValueError(
            "domain is needed for an array: pass a Box, a Ball, or Reference(train_data) for the "
            "range of the rows; only a data frame needs none"
        )
    if column is not None:
        exclude = [name for name in excluded_names(exclude) if name_key(name) != name_key(column)]
    encoding = fit_encoding(data, exclude=exclude, **options)
    passes = np.clip(_ENCODED_VALUES // (len(data) * encoding.domain.size), 1, _ENCODINGS)
    table, generator = opened(data), host_generator(key, "table encoding")
    rows = np.concatenate([encoding.encode(table, generator) for _ in range(passes)])
    encoding.broken(rows[:1])  # a rule that samples cannot be judged by fails now
    identities = encoding.identify(data)
    fields = {
        "domain": encoding.domain,
        "encoding": encoding,
        "training_digests": [rows_digest(identities)],
        "training": TrainingRecord.of(stored_hashes(identities)),
    }
    return TrainingSet(rows, None, fields, encoding.notes)


def with_condition(
    examples: TrainingSet, values: ArrayLike, needs_null: bool, groups: Groups
) -> TrainingSet:
    """Add a condition: labels for one column of integers, booleans or strings, or else vectors."""
    record, shape, notes = examples.fields["training"], np.shape(values), examples.notes
    if shape[:1] != (record.num_rows,):
        raise ValueError(
            f"condition has shape {shape}; pass one label or vector for each of the "
            f"{record.num_rows:,} rows of train_data"
        )
    if shape[1:] in ((), (1,)) and np.asarray(values).dtype.kind != "f":
        every = labels_in(values)
        codes = np.asarray(every.encode(values, record.num_rows))
        kept = holders(codes, groups) >= FEWEST
        if not kept.any():
            raise ValueError(f"condition cannot be kept: {_few(groups)} have each of its labels")
        if rare := np.count_nonzero(~kept[codes]):
            notes += (f"{rare:,} rows are trained without their label: {_few(groups)} have it",)
        labels = Labels(tuple(itertools.compress(every.values, kept)))
        condition = as_condition(labels, needs_null or bool(rare))
        codes = np.where(kept, np.cumsum(kept) - 1, kept.sum())[codes].astype(np.int32)
    else:
        table = numeric_table("condition", real_array("condition", values))
        vectors = np.asarray(table, np.float32)
        if np.all(vectors == vectors[0]):
            raise ValueError("condition is the same for every row, so there is nothing to learn")
        span = Box(vectors.min(axis=0), vectors.max(axis=0), shape[1:])
        span = _without_rare_ends(span, vectors, groups)[0]
        # Zeros may be a real condition, so the vector that stands for none lies outside them all.
        null = span.center - 2 * positive_widths(span) if needs_null else None
        condition = as_condition(Vectors(shape[1:]), null)
        record = dataclasses.replace(record, condition_range=span)
        codes = np.asarray(Vectors(shape[1:]).encode(values, record.num_rows))
    fields = examples.fields | {"condition": condition, "training": record}
    return TrainingSet(examples.rows, codes, fields, notes)
