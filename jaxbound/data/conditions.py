"""What a conditional model is given: one of a fixed set of labels, or a vector."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbound.data.domain import Domain, domain_from_dict
from jaxbound.data.rows import as_table
from jaxbound.runtime.checks import check_count, check_size, is_tracer, real_array
from jaxbound.runtime.devices import replicated

MAX_LABELS = 10**6
UNKNOWN = -1  # the code of a traced label that the model lacks: its sample is NaN

Label = int | str


def one_a_row(
    option: str, given: ArrayLike, count: int | None, rows: str = "the data", vectors: bool = False
) -> np.ndarray:
    """Return a label, or with ``vectors`` any condition, for each of ``count`` rows.

    A table of one column counts as its values. A ``count`` of ``None`` takes any number.
    """
    values = np.asarray(real_array(option, given) if hasattr(given, "detach") else given)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if not (values.ndim == 1 or (vectors and values.ndim)) or count not in (None, len(values)):
        among = "" if count is None else f" for the {count:,} rows of {rows}"
        wanted = "one condition for each row" if vectors else "one label a row"
        raise ValueError(f"{option} has shape {values.shape}{among}; give {wanted}")
    return values


def as_labels(option: str, given: ArrayLike) -> np.ndarray:
    """Return one label for each row, as int64 or as strings.

    >>> as_labels("by", [[2.0], [7.0]]).tolist()
    [2, 7]
    """
    return one_a_row(option, _label_array(option, given), None)


def condition_points(values: np.ndarray, domain: Domain | None, diameter: float) -> np.ndarray:
    """Return points at most ``diameter`` apart: vectors in their ``domain``, or else labels.

    Any two different labels are just that far apart, so the geometry depends on no data.
    """
    if domain is not None:
        vectors = np.asarray(as_table("condition", values).inside(domain), np.float64)
        return (vectors - domain.center).reshape(len(values), -1) * (diameter / domain.diameter)
    try:
        labels = labels_in(values)
        codes = labels.encode(values, len(values))
    except ValueError as error:
        raise ValueError(
            f"{error}; for vectors, give the Box or Ball that they lie in as condition_domain="
        ) from None
    check_size("the labels, with a column for each", (len(values), labels.num_codes))
    points = np.zeros((len(values), labels.num_codes), np.float32)
    points[np.arange(len(values)), codes] = diameter / math.sqrt(2)
    return points


def beside(rows: chex.Array, points: np.ndarray) -> chex.Array:
    """Return flat rows, each followed by its condition's point."""
    dtype = np.result_type(rows.dtype, np.float32)
    if isinstance(rows, jax.Array) and dtype == np.float32:
        return jnp.concatenate([rows, points], axis=1, dtype=dtype)
    return np.concatenate([np.asarray(rows), points], axis=1, dtype=dtype)


@dataclasses.dataclass(frozen=True, repr=False)
class Labels:
    """The labels that a model knows. Its network receives a label's position among them.

    ``null`` is the code that stands for no label, which classifier-free guidance needs.

    >>> Labels(("cat", "dog")).encode(["dog", "cat", "dog"], 3).tolist()
    [1, 0, 1]
    """

    values: tuple[Label, ...]
    null: int | None = None
    shape: ClassVar[tuple[int, ...]] = ()
    dtype: ClassVar[type] = np.int32

    def __post_init__(self) -> None:
        values = _label_array("condition", self.values)
        if values.ndim != 1 or len(np.unique(values)) != len(values):
            raise ValueError(f"condition must list each label once, got {_few(values)}")
        check_count("the number of labels in condition", len(values), MAX_LABELS)
        if self.null is not None:
            check_count("the null label's code", self.null, len(values), minimum=0)
        object.__setattr__(self, "values", tuple(values.tolist()))

    @property
    def num_codes(self) -> int:
        """How many rows an embedding of the codes needs."""
        return len(self.values) + (self.null == len(self.values))

    @property
    def null_code(self) -> np.ndarray | None:
        return None if self.null is None else np.asarray(self.null, np.int32)

    def encode(self, value: Any, count: int, name: str = "condition") -> chex.Array:
        """Return ``count`` codes, from one label for all or one label each."""
        codes = self._traced_codes(name, value) if is_tracer(value) else self._codes(name, value)
        codes = codes[:, 0] if codes.shape[1:] == (1,) else codes  # a table of one column
        return _for_each(name, codes, count, (), "label")

    def _codes(self, name: str, value: Any) -> np.ndarray:
        given, known = _label_array(name, value), np.array(self.values)
        if given.size and given.dtype.kind != known.dtype.kind:
            kinds = {"i": "integers", "U": "strings"}
            raise ValueError(
                f"{name} holds {kinds[given.dtype.kind]}, such as {given.item(0)!r}, but the "
                f"model's labels are {kinds[known.dtype.kind]}: {_few(known)}"
            )
        order = np.argsort(known)
        codes = order[np.searchsorted(known, given, sorter=order).clip(max=len(known) - 1)]
        if (unseen := np.unique(given[known[codes] != given])).size:
            raise ValueError(
                f"{name} holds labels that the model never saw: {_few(unseen)}; its labels are "
                f"{_few(known)}"
            )
        return np.asarray(codes, np.int32)

    def _traced_codes(self, name: str, value: Any) -> jax.Array:
        given = jnp.asarray(replicated(value))
        if isinstance(self.values[0], str) or not jnp.issubdtype(given.dtype, jnp.integer):
            raise ValueError(
                f"{name} is traced as {given.dtype}, but the model's labels are "
                f"{_few(self.values)}; trace integer labels only, and close over any others"
            )
        known, order = jnp.array(self.values), jnp.array(np.argsort(self.values))
        codes = order[jnp.searchsorted(known[order], given).clip(max=len(known) - 1)]
        return jnp.where(known[codes] == given, codes, UNKNOWN).astype(jnp.int32)

    def examples(self, count: int) -> np.ndarray:
        """Return codes to try a network on."""
        return np.arange(count, dtype=np.int32) % len(self.values)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "labels", "values": list(self.values), "null": self.null}

    def __repr__(self) -> str:
        return f"Labels({_few(self.values)})"


@dataclasses.dataclass(frozen=True, repr=False)
class Vectors:
    """Real conditions of one shape, which the network receives in float32.

    A joint certificate needs their ``domain``. ``null`` holds the values of the vector that stands
    for no condition, which classifier-free guidance needs; it may lie outside the domain.

    >>> Vectors((2,)).encode([0.5, 1.0], 2).tolist()
    [[0.5, 1.0], [0.5, 1.0]]
    """

    shape: tuple[int, ...]
    domain: Domain | None = None
    null: tuple[float, ...] | None = None
    dtype: ClassVar[type] = np.float32

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if self.domain is not None and self.domain.shape != self.shape:
            raise ValueError(f"conditions of shape {self.shape} do not fit {self.domain}")
        if self.null is not None:
            null = real_array("null_condition", self.null).astype(np.float64)
            if null.size != math.prod(self.shape) or not np.isfinite(null).all():
                raise ValueError(
                    f"null_condition must be one finite vector of shape {self.shape}, got "
                    f"{_few(null)} of shape {null.shape}"
                )
            object.__setattr__(self, "null", tuple(null.ravel().tolist()))

    @property
    def null_code(self) -> np.ndarray | None:
        return None if self.null is None else np.array(self.null, np.float32).reshape(self.shape)

    def encode(self, value: Any, count: int, name: str = "condition") -> chex.Array:
        """Return ``count`` vectors, from one for all or one each."""
        traced = is_tracer(value)
        given = jnp.asarray(replicated(value)) if traced else real_array(name, value)
        if self.shape in ((), (1,)) and given.shape in ((), (1,), (count,), (count, 1)):
            given = given.reshape(self.shape if given.size == 1 else (count, *self.shape))
        each = _for_each(name, given, count, self.shape, f"vector of shape {self.shape}")
        if not traced:
            table = as_table(name, given.reshape(-1, *self.shape))
            if self.domain is not None:
                table.inside(self.domain, "the model takes conditions from that domain only")
            return np.broadcast_to(given.astype(np.float32), each.shape)
        if self.domain is not None:
            inside = self.domain.contains(each).reshape(count, *(1,) * len(self.shape))
            each = jnp.where(inside, each, jnp.nan)
        return each.astype(jnp.float32)

    def examples(self, count: int) -> np.ndarray:
        """Return vectors to try a network on."""
        values = np.random.default_rng(0).standard_normal((count, *self.shape))
        return (values if self.domain is None else self.domain.clip(values)).astype(np.float32)

    def to_dict(self) -> dict[str, Any]:
        domain = None if self.domain is None else self.domain.to_dict()
        null = None if self.null is None else list(self.null)
        return {"kind": "vectors", "shape": list(self.shape), "domain": domain, "null": null}

    def __repr__(self) -> str:
        return f"Vectors({self.domain or self.shape})"


Condition = Labels | Vectors
ConditionSpelling = Condition | Domain | jax.ShapeDtypeStruct | ArrayLike | None


def usable_codes(codes: chex.Array) -> jax.Array:
    """Mark the rows that came from a condition that the model takes."""
    if codes.dtype == np.int32:
        return jnp.not_equal(codes, UNKNOWN)
    return jnp.isfinite(codes).reshape(len(codes), -1).all(axis=1)


def as_condition(spelling: ConditionSpelling, null: ArrayLike | None = None) -> Condition | None:
    """Return a model's ``condition`` and ``null_condition`` arguments as one value."""
    if spelling is None or isinstance(spelling, Labels | Vectors):
        condition = spelling
    elif isinstance(spelling, Domain | jax.ShapeDtypeStruct):
        condition = Vectors(spelling.shape, spelling if isinstance(spelling, Domain) else None)
    elif isinstance(spelling, numbers.Integral):
        condition = Labels(tuple(range(check_count("condition", spelling, MAX_LABELS))))
    elif np.ndim(spelling) == 1:
        condition = Labels(cast(Any, spelling))
    else:
        raise ValueError(
            "condition must be a number of labels, a list of labels, or for vectors a Box, a Ball "
            f"or a jax.ShapeDtypeStruct, got {type(spelling).__name__}"
        )
    if null is None or null is False:
        return condition
    if condition is None:
        raise ValueError("null_condition applies only to a model with a condition")
    if isinstance(condition, Vectors):
        vector = np.zeros(condition.shape) if null is True else real_array("null_condition", null)
        return dataclasses.replace(condition, null=tuple(vector.ravel()))
    code = len(condition.values) if null is True else condition.encode(null, 1, "null_condition")[0]
    return dataclasses.replace(condition, null=int(code))


def labels_in(values: ArrayLike) -> Labels:
    """Return the distinct labels among ``values``, sorted."""
    return Labels(tuple(np.unique(_label_array("condition", values)).tolist()))


def condition_from_dict(record: Mapping[str, Any]) -> Condition:
    """Rebuild a condition from what its ``to_dict`` returned."""
    if record["kind"] == "labels":
        return Labels(record["values"], record["null"])
    domain = record["domain"] and domain_from_dict(record["domain"])
    return Vectors(record["shape"], domain, record["null"])


def _label_array(name: str, value: Any) -> np.ndarray:
    """Return labels as int64 or as strings. Whole floats, as files often hold, are integers."""
    if hasattr(value, "detach") or isinstance(value, jax.Array):
        value = real_array(name, value)
    # As objects, since NumPy would turn the list [1, "a"] into strings.
    array = np.asarray(value, object if isinstance(value, list | tuple) else None)
    stray = []
    if array.dtype.kind in "OT":
        others = [item for item in array.ravel().tolist() if not isinstance(item, str)]
        if 0 < len(others) < array.size:
            raise ValueError(
                f"{name} mixes strings with other values, such as {others[0]!r}; labels are all "
                "integers or all strings, and none may be missing"
            )
        stray = [o for o in others if not (isinstance(o, numbers.Real) or hasattr(o, "dtype"))]
        array = array if stray else np.array(array.tolist())
    whole = np.full(array.shape, array.dtype.kind in "biU")
    if array.dtype.kind in "uf":
        whole = (np.abs(array.astype(np.float64)) < 2.0**63) & (array == np.round(array))
    if not whole.all():
        item = stray[0] if stray else array.item(int(np.argmin(whole)))
        raise ValueError(f"{name} must hold labels, which are integers or strings, got {item!r}")
    return array if array.dtype.kind == "U" else array.astype(np.int64)


def _for_each(
    name: str, given: chex.Array, count: int, shape: tuple[int, ...], kind: str
) -> chex.Array:
    if given.shape not in (shape, (count, *shape)):
        raise ValueError(
            f"{name} has shape {given.shape}; pass one {kind} for all, or {count:,} of them, one "
            f"for each, as an array of shape {(count, *shape)}"
        )
    return (jnp if is_tracer(given) else np).broadcast_to(given, (count, *shape))


def _few(values: ArrayLike) -> str:
    items = np.ravel(values).tolist()
    shown = ", ".join(map(repr, items[:12]))
    return shown if len(items) <= 12 else f"{shown}, ... ({len(items):,} in all)"
