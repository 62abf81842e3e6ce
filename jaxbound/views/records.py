"""Results as strict JSON values."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np


def jsonable(value: Any) -> Any:
    """A result in the values that strict JSON has. NaN and the infinities become ``None``."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return fields_dict(value)
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fields_dict(result: Any, without: Collection[str] = ()) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(result) if field.name not in without)
    return {name: jsonable(getattr(result, name)) for name in names}
