"""What a model remembers of its training rows, so that they cannot be used to certify it.

Held-out rows of discrete data can equal training rows too, so a match alone proves nothing. But if
the rows are new, every split of the two pooled sets is equally likely, whatever their distribution.
Rows are refused where their matches would be too unlikely under such a split.
"""

import dataclasses
import hashlib
import warnings

import numpy as np

from jaxbound.data.domain import Domain
from jaxbound.data.rows import AnyData, rows_digest
from jaxbound.diffusion.model import Model
from jaxbound.runtime.host import chunks

FALSE_ALARM = 1e-3  # the most that the two tests together refuse honest rows
HASH_TYPE = np.dtype("<u4")
GROUP_HASH = np.dtype("<u8")  # with 32 bits, two large sets of labels would meet by chance


@dataclasses.dataclass(frozen=True, repr=False)
class TrainingRecord:
    """Four bytes for each training row, and the rows' scales. Bytes keep it hashable."""

    hash_bytes: bytes
    scale_bytes: bytes | None
    shape: tuple[int, ...]
    bounds_from_rows: bool  # held-out rows may then fall outside the domain, and need clipping
    condition_range: Domain | None  # of the vectors that the model was trained at
    group_bytes: bytes = b""  # eight bytes for each group that was trained on

    @classmethod
    def of(
        cls,
        hashes: np.ndarray,
        scales: np.ndarray | None = None,
        bounds_from_rows: bool = False,
        condition_range: Domain | None = None,
    ) -> "TrainingRecord":
        return cls(
            np.sort(hashes.astype(HASH_TYPE)).tobytes(),
            None if scales is None else np.asarray(scales, np.float64).tobytes(),
            () if scales is None else np.shape(scales),
            bounds_from_rows,
            condition_range,
        )

    @property
    def hashes(self) -> np.ndarray:
        return np.frombuffer(self.hash_bytes, HASH_TYPE)

    @property
    def num_rows(self) -> int:
        return len(self.hashes)

    @property
    def scales(self) -> np.ndarray | None:
        """Each column's standard deviation, or 1 if it is constant. ``None`` for a typed table."""
        if self.scale_bytes is None:
            return None
        return np.frombuffer(self.scale_bytes).reshape(self.shape)

    def recognised(self, rows: np.ndarray) -> int:
        """Count the rows that are training rows, or return 0 if chance can explain the matches."""
        own, theirs = self.hashes, stored_hashes(rows)
        matches = int(np.isin(theirs, own).sum())
        if not matches:
            return 0
        if matches == len(theirs):
            no_repeats = bool(np.all(own[1:] != own[:-1]))
            if no_repeats or chance_of_no_new_row(own, theirs) <= FALSE_ALARM / 2:
                return matches
        return matches if chance_of_split_pairs(own, theirs) <= FALSE_ALARM / 2 else 0

    def __repr__(self) -> str:
        return f"TrainingRecord({self.num_rows:,} rows, bounds_from_rows={self.bounds_from_rows})"


def stored_hashes(rows: np.ndarray) -> np.ndarray:
    """Return a multilinear hash of each row in float32. Saved models depend on its form.

    A collision is one more value that repeats by nature, and the tests allow for those.
    """
    flat = rows.reshape(len(rows), -1)
    words = hashlib.shake_128(b"jaxbound training rows").digest(8 * flat.shape[1])
    weights, hashes = np.frombuffer(words, "<u8"), np.empty(len(flat), HASH_TYPE)
    for part in chunks(*flat.shape):
        with np.errstate(over="ignore"):
            values = flat[part].astype(np.float32) + np.float32(0)  # turns −0.0 into 0.0
        values[np.isnan(values)] = np.nan  # missing values, in one bit pattern
        hashes[part] = (values.view(np.uint32).astype(np.uint64) @ weights) >> np.uint64(32)
    return hashes


def column_scales(rows: np.ndarray) -> np.ndarray:
    """Return the standard deviations that ``Reference`` gives, with no float64 copy of the rows."""
    mean = rows.mean(axis=0, dtype=np.float64)
    parts = chunks(len(rows), mean.size)
    variance = sum(((rows[part] - mean) ** 2).sum(axis=0) for part in parts) / len(rows)
    return np.where(rows.max(axis=0) > rows.min(axis=0), np.sqrt(variance), 1.0)


def _pooled_counts(own: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count how often each distinct value occurs in the pool, and how often in ``theirs``."""
    _, index, counts = np.unique(np.append(theirs, own), return_inverse=True, return_counts=True)
    return counts, np.bincount(index[: len(theirs)], minlength=len(counts))


def chance_of_no_new_row(own: np.ndarray, theirs: np.ndarray) -> float:
    """Return the chance that a random split puts every unrepeated value on the training side."""
    if len(theirs) > len(own):  # a large resample repeats every row, and leaves none single
        theirs = np.random.default_rng(0).choice(theirs, len(own), replace=False)
    single = np.arange(np.sum(_pooled_counts(own, theirs)[0] == 1))
    return float(np.prod((len(own) - single) / (len(own) + len(theirs) - single)))


def chance_of_split_pairs(own: np.ndarray, theirs: np.ndarray) -> float:
    """Bound the chance that a random split parts so many of the values that occur twice.

    If r given pairs are all parted with probability q_r, then k or more of d pairs are with
    probability at most q_r·C(d, r)/C(k, r), by Markov's inequality, for every r ≤ k.
    """
    counts, in_theirs = _pooled_counts(own, theirs)
    pairs, parted = np.sum(counts == 2), np.sum((counts == 2) & (in_theirs == 1))
    before = np.arange(parted, dtype=np.float64)
    left, right = len(own) - before, len(theirs) - before
    next_is_parted = 2 * left * right / ((left + right) * (left + right - 1))
    logs = np.log(next_is_parted * (pairs - before) / (parted - before))
    return float(np.exp(np.cumsum(logs).min(initial=0.0)))


def identities(model: Model, rows: AnyData) -> np.ndarray:
    """Return the numbers by which the model recognises each row."""
    return np.asarray(rows) if model.encoding is None else model.encoding.identify(rows)


def refuse_training_data(model: Model, rows: AnyData, advice: str = "pass held-out rows") -> None:
    """Refuse rows that the model was trained on, alone or among others.

    ``rows`` are in the model's order of columns, and neither clipped nor scaled. For a model of
    a typed table they are the table itself.
    """
    if model.training is None and not model.training_digests:
        return
    if not (model.training_digests or model.training.num_rows):
        warnings.warn(
            "this checkpoint's private file of hashes is not here, so the data could not be "
            "checked against its training rows; make sure that they are held out",
            stacklevel=2,
        )
        return
    rows = identities(model, rows)
    if model.training is not None and (count := model.training.recognised(rows)):
        found = f"{count:,} of the data's {len(rows):,} rows equal rows"
    elif model.training_digests and rows_digest(rows) in model.training_digests:
        found = "data holds the rows"
    else:
        return
    raise ValueError(
        f"{found} that this model was trained on, and this guarantee needs rows that it never "
        f"saw; {advice}"
    )


def with_groups(record: TrainingRecord, labels: np.ndarray) -> TrainingRecord:
    """Add a hash of each group's label to a record."""
    return dataclasses.replace(record, group_bytes=np.sort(_hashes(np.unique(labels))).tobytes())


def refuse_trained_groups(record: TrainingRecord | None, labels: np.ndarray | None) -> None:
    """Refuse rows of the groups that a model was trained on, if both sides name their groups."""
    if record is None or labels is None or not record.group_bytes:
        return
    trained = np.frombuffer(record.group_bytes, GROUP_HASH)
    if count := np.isin(_hashes(np.unique(labels)), trained).sum():
        raise ValueError(
            f"this model was trained on {count:,} of the data's groups, so the data are not held "
            "out; split them with groups=, or use seen=True"
        )


def _hashes(labels: np.ndarray) -> np.ndarray:
    """Hash each label. Saved models depend on the form of this hash."""
    texts = (label.encode(errors="replace") for label in labels.tolist())
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), GROUP_HASH)
