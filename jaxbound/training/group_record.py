"""The groups that a model was trained on. Their other rows are no more held out than these."""

import dataclasses
import hashlib

import numpy as np

from jaxbound.diffusion.training_record import TrainingRecord

GROUP_HASH = np.dtype("<u8")  # with 32 bits, two large sets of labels would meet by chance


def with_groups(record: TrainingRecord, labels: np.ndarray) -> TrainingRecord:
    """Add a hash of each group's label to a record."""
    return dataclasses.replace(record, group_bytes=np.sort(_hashes(np.unique(labels))).tobytes())


def refuse_trained_groups(record: TrainingRecord | None, labels: np.ndarray | None) -> None:
    """Refuse rows of the groups that a model was trained on, if both sides name their groups."""
    if record is None or labels is None or not record.group_bytes:
        return
    distinct = np.unique(labels)
    both = distinct[np.isin(_hashes(distinct), np.frombuffer(record.group_bytes, GROUP_HASH))]
    if len(both):
        raise ValueError(
            f"this model was trained on {len(both):,} of the data's groups, such as "
            f"{str(both[0])!r}, so the data are not held out; split by group (jb.split_rows with "
            "groups=, jaxbound split --groups), or use seen=True"
        )


def _hashes(labels: np.ndarray) -> np.ndarray:
    """Saved models depend on their form."""
    texts = (label.encode(errors="replace") for label in labels.tolist())
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), GROUP_HASH)
