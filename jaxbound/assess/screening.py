"""Quick refusals, made before any sampling or embedding."""

from collections.abc import Sequence

import numpy as np

from jaxbound.assess.embedding import Embedding
from jaxbound.assess.result import OFFER_SEEN
from jaxbound.assess.source import FunctionSource, RowSource, Source, blaming
from jaxbound.assess.split import Units
from jaxbound.data.pixel_scale import check_same_scale
from jaxbound.data.rows import AnyData, Table
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.runtime.tracing import under_trace
from jaxbound.training.group_record import refuse_trained_groups

HELD_OUT_OR_SEEN = f"pass held-out rows, or {OFFER_SEEN}"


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
            "seen=True (--seen) says that the data are the model's training rows, and training= "
            "(--training) says that those are other rows; give one of the two"
        )


def screen(
    embedding: Embedding,
    sources: Sequence[Source],
    condition: np.ndarray | None,
    held_out: Units | None,
    same_scale: bool = True,
) -> None:
    """Refuse whatever can be seen to be wrong with the sources as they are.

    ``condition`` is each data row's, if the samples are drawn at those. ``held_out`` are the rows
    that no model may have seen, if any. ``same_scale`` asks that pixels be on the data's scale.
    """
    data = embedding.data
    for source in sources:
        with blaming(source.label):
            if isinstance(source, RowSource):
                source.given = embedding.checked(source.name, source.given)
                _screen_rows(data, source, condition, same_scale)
            elif isinstance(source, FunctionSource):
                refuse_missing_condition(source, condition)
            elif source.model is not None:
                _screen_model(embedding, source.model, condition, held_out)
            source.size(len(data))


def refuse_missing_condition(source: FunctionSource, condition: np.ndarray | None) -> None:
    """Refuse a function of ``(key, n, condition)`` where the rows have no conditions."""
    if source.calls.needs_condition and condition is None:
        raise ValueError(
            f"the generator {source.calls.title} takes a condition: pass each data row's condition "
            "as condition=, or in a report as by= (--condition FILE)"
        )


def _screen_rows(
    data: AnyData, source: RowSource, condition: np.ndarray | None, same_scale: bool
) -> None:
    if condition is not None and len(source.given) != len(data):
        raise ValueError(
            f"there are {len(source.given):,} samples for {len(data):,} conditions; under a "
            "condition, sample i must have been drawn at the condition of data row i"
        )
    if same_scale:
        check_same_scale(data, source.given, source.name)


def _screen_model(
    embedding: Embedding, model: Model, condition: np.ndarray | None, held_out: Units | None
) -> None:
    data = embedding.data
    if model.encoding is not None:
        raise ValueError(
            "this model makes typed rows, which have no distance in their own units; use report "
            "(jaxbound report)"
        )
    if model.condition is not None:
        if condition is None:
            raise ValueError(
                "the model is conditional: pass each data row's condition as condition= "
                "(--condition FILE)"
            )
        model.condition.encode(condition, len(data))
    if embedding.encoder is not None:
        centre, reach = model.domain.center, model.domain.half_widths
        check_same_scale(data, np.stack([centre - reach, centre + reach]), "the model's domain")
    if held_out is not None and (model.training is not None or model.training_digests):
        refuse_trained_groups(model.training, held_out.labels)
        rows = _rows_like(data, held_out.rows, model, strictly=embedding.encoder is None)
        if rows is not None:
            refuse_training_data(model, rows, HELD_OUT_OR_SEEN)


def _rows_like(
    data: AnyData, positions: np.ndarray, model: Model, strictly: bool
) -> np.ndarray | None:
    """The rows that the model could have been trained on. With features, sizes may differ."""
    shape = model.domain.shape
    if strictly or (isinstance(data, Table) and data.values.size == len(data) * model.domain.size):
        return np.asarray(data.arranged(model.columns).shaped(shape))[positions]
    pictures = (np.asarray(data[int(position)]) for position in positions)
    alike = [
        p.reshape(shape) for p in pictures if p.squeeze().shape == np.empty(shape).squeeze().shape
    ]
    return np.stack(alike) if alike else None
