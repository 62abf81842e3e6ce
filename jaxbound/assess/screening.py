"""Quick refusals, made before any sampling or embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbound.assess.certify.method import Method
from jaxbound.assess.source import RowSource, Source, blaming
from jaxbound.data.features import feature_rows
from jaxbound.data.pixel_scale import check_same_scale
from jaxbound.data.rows import Table, as_table
from jaxbound.diffusion.model import Model
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.runtime.tracing import under_trace


def screen(data: Any, sources: Sequence[Source], method: Method) -> None:
    """``data`` is a table, or with features any sequence of rows."""
    for source in sources:
        with blaming(source):
            if isinstance(source, RowSource):
                _screen_rows(data, source, method)
            elif source.model is not None:
                _screen_model(data, source.model, method)
                source.size(len(data))


def refuse_tracing() -> None:
    if under_trace():
        raise ValueError(
            "certificates finish on the host, not under jit, vmap or grad; kernel_distance is an "
            "estimate that works there"
        )


def checked_rows(name: str, rows: Any, method: Method) -> Any:
    """A table; or, where features come first, the rows in any form that they can be taken from."""
    if method.features is None:
        return as_table(name, rows)
    return feature_rows(name, rows, method.features)


def _screen_rows(data: Any, source: RowSource, method: Method) -> None:
    samples = source.given = checked_rows(source.name, source.given, method)
    if method.condition is not None and len(samples) != len(data):
        raise ValueError(
            f"there are {len(samples):,} samples for {len(data):,} conditions; under a condition, "
            "sample i must have been drawn at the condition of data row i"
        )
    # In pixels, W1 answers for any two samples inside its domain.
    if method.features is not None or method.kind.stays_informative:
        check_same_scale(data, samples, source.name)


def _screen_model(data: Any, model: Model, method: Method) -> None:
    if model.encoding is not None:
        raise ValueError(
            "this model makes typed rows, which have no distance in their own units; use report "
            "(jaxbound report)"
        )
    if model.condition is not None:
        if method.condition is None:
            raise ValueError(
                "the model is conditional: pass each data row's condition as condition= "
                "(--condition FILE)"
            )
        model.condition.encode(method.condition, len(data))
    if method.features is not None:
        domain = model.domain
        extremes = np.stack(
            [domain.center - domain.half_widths, domain.center + domain.half_widths]
        )
        check_same_scale(data, extremes, "the model's domain")
    if model.training is not None or model.training_digests:
        rows = _rows_like(data, model, strictly=method.features is None)
        if rows is not None:
            refuse_training_data(model, rows)


def _rows_like(data: Any, model: Model, strictly: bool) -> np.ndarray | None:
    """The rows that the model could have been trained on. With features, sizes may differ."""
    shape = model.domain.shape
    if strictly or (isinstance(data, Table) and data.values.size == len(data) * model.domain.size):
        return np.asarray(data.arranged(model.columns).shaped(shape))
    pictures = (np.asarray(data[position]) for position in range(len(data)))
    alike = [
        p.reshape(shape) for p in pictures if p.squeeze().shape == np.empty(shape).squeeze().shape
    ]
    return np.stack(alike) if alike else None
