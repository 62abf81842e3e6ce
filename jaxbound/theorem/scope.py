"""Which models and which rows the theorem covers."""

import chex
from numpy.typing import ArrayLike

from jaxbound.data.rows import rows_in_domain
from jaxbound.diffusion.model import Model, Params, as_model
from jaxbound.diffusion.training_record import refuse_training_data
from jaxbound.runtime.checks import is_tracer

_HELD_OUT = (
    "Theorem 3.1 holds for held-out rows only, so pass those, or use certify with seen=True, "
    "which allows training rows"
)


def covered_model(params: Params) -> Model:
    """The model, unless it is of a kind that the paper is not about."""
    model = as_model(params)
    if model.condition is not None:
        raise ValueError(
            "Theorem 3.1 and its parts are about one law, and a conditional model has a law for "
            "each condition; use certify(condition=), or fix one condition inside apply_fn and "
            "pass that condition's rows"
        )
    if model.encoding is not None:
        raise ValueError(
            "Theorem 3.1 and its parts measure distances between rows of numbers, and this model "
            "makes typed tables, whose encoded distances mean nothing in the data's units; use "
            "report"
        )
    return model


def held_out_rows(model: Model, data: ArrayLike) -> chex.Array:
    """The data as checked rows of the model's domain, unless they are its training data."""
    if is_tracer(data):
        return data
    rows = rows_in_domain("data", data, model.domain, model.columns)
    refuse_training_data(model, rows, _HELD_OUT)
    return rows
