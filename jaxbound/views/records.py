"""Results as strict JSON values."""

import dataclasses
import math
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


def fields_dict(result: Any) -> dict[str, Any]:
    return {f.name: jsonable(getattr(result, f.name)) for f in dataclasses.fields(result)}
