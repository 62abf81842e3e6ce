"""Train a denoiser with the simple objective of Ho et al. (2020)."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxbound.data.conditions import Labels, Vectors, as_condition, labels_in
from jaxbound.data.domain import Box, Domain, check_domain
from jaxbound.data.rows import AnyData, excluded_names, name_key, rows_digest
from jaxbound.data.space import Reference
from jaxbound.diffusion import training_record
from jaxbound.diffusion.chain import check_fit
from jaxbound.diffusion.mlp import CONDITION_UNITS, MLP, MLPApply
from jaxbound.diffusion.model import FlaxModule, Model, as_network
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.diffusion.training_record import TrainingRecord, stored_hashes, with_groups
from jaxbound.runtime import checks
from jaxbound.runtime.checks import check_fraction, check_size, real_array, refuse_unused
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.host import chunks
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.streams import Seed, host_generator, stream
from jaxbound.tables.groups import SUBFOLDERS, data_groups, visible_key
from jaxbound.tables.raw_table import is_frame, numeric_table
from jaxbound.tables.sensitive import FEWEST, holders, safe_range
from jaxbound.training import loop
from jaxbound.training.loop import Batch, Hooks, Recipe, Snapshot, State, Trainer

if TYPE_CHECKING:
    from jaxbound.tables.rules import RuleSpec

_MAX_SIGNAL_AT_T = 0.01
_PILOT = 1024, 16_384  # the fewest and the most samples
_CONDITION_DROPOUT = 0.1  # for the built-in MLP: another network may have no code for "no label"
# A table's ties are spread at random, so each encoding of it is a fresh set of examples.
_ENCODINGS, _ENCODED_VALUES = 8, 2**24

Groups = np.ndarray | None  # the number of each row's group


class Settings(NamedTuple):
    num_steps: int
    batch_size: int
    learning_rate: float
    prediction: str
    hidden: int = 128
    depth: int = 3
    ema: float = 0.0  # keeps the last weights


NUMBERS = Settings(8_000, 512, 3e-3, "epsilon")
# Predicting ε fails on a typed table: the cosine schedule's first step multiplies its error, and
# the tails of every column suffer.
TABLE = Settings(12_000, 256, 6e-3, "v")


class _Examples(NamedTuple):
    rows: np.ndarray  # float32, at unit scale
    codes: np.ndarray | None  # the condition of each row of the data
    fields: dict[str, Any]  # arguments of Model
    notes: tuple[str, ...] = ()


class TrainingNote(UserWarning):
    """Something to know about a run that is starting. No guarantee is in doubt."""


def train(
    key: Seed,
    schedule: Schedule,
    train_data: AnyData,
    *,
    domain: Domain | Reference | None = None,
    types: Mapping[str, str] | None = None,
    exclude: Sequence[str] = (),
    derive: bool = True,
    rules: RuleSpec | None = None,
    groups: str | ArrayLike | None = None,
    condition: ArrayLike | None = None,
    condition_dropout: float | None = None,
    network: FlaxModule | None = None,
    hidden: int | None = None,
    depth: int | None = None,
    prediction: str | None = None,
    num_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    optimizer: optax.GradientTransformation | None = None,
    ema: float | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    monitor: Any = None,
    patience: int | None = None,
    check_every: int | None = None,
    resume: PathLike | None = None,
    progress: Progress | None = None,
) -> Model:
    """Fit a denoiser by the simple objective of Ho et al. (2020), and return its :class:`Model`.

    The data are in their own units; the model maps the domain to [−1, 1] along each axis. It
    keeps a table's column names, and a record of these rows so that they cannot certify it.
    docs/training.md has the defaults, which differ for typed tables.

    Args:
        key: a JAX key or an integer seed.
        schedule: the noise schedule, such as ``cosine_schedule(100)``.
        train_data: the rows, as an array, a data frame or what the readers return.
        domain: a ``Box``, a ``Ball``, or ``Reference(rows)`` for the range of some rows. Without
            one, ``train_data`` is a data frame of any types, and samples are such frames too.
        types, exclude: for such a frame, the kinds of some columns, and columns to leave out.
            No value that fewer than five rows have is kept, unless ``types`` names its column.
        derive: compute the columns that are exact functions of others, and do not learn them.
        rules: what every sample must keep, as for :func:`report`. One that does not is drawn again.
        groups: a column's name, each row's label, or ``"subfolders"``, for rows that come in
            groups. Such a column is not modelled, and the samples lack it. By default an
            identifier that repeats gives the groups, unless this is ``False``.
        condition: for each row, a label (an integer or a string) or a vector of floats.
        condition_dropout: the fraction of rows trained without their condition, which
            classifier-free guidance needs (Ho and Salimans, 2022). 0.1 for the built-in MLP, and
            0 for another network, which needs room for one more label.
        network: a Flax module, called as ``network(x, t)`` or ``network(x, t, c)``, in place of
            the :class:`MLP` of ``depth`` layers of ``hidden`` units.
        prediction: the network's target, as for :class:`Model`.
        num_steps, batch_size: how many gradient steps to take, and on how many rows each.
        optimizer: any optax optimiser, in place of Adam from ``learning_rate`` with cosine decay.
        ema: the decay of a moving average of the weights, such as 0.999. The model then has the
            averaged weights.
        callback: called at each check with a snapshot, which has ``step``, ``loss``, ``model``
            and ``certificate``. Returning ``True`` stops training.
        monitor: a :class:`Monitor`, updated at each check. The best checkpoint is returned.
        patience: stop after this many checks without a new best.
        check_every: the steps between checks.
        resume: a file that is written at each check. After an interruption, the same call goes
            on from there and returns the same weights.
        progress: called as ``progress(label, done, total)``.

    Returns:
        The trained :class:`Model`.

    Raises:
        ValueError: if a row lies outside the domain, a cell does not fit its column's type, an
            option would have no effect, or the weights become NaN or infinite.

    >>> import jaxbound as jb
    >>> rows, domain = [[10], [20], [30]], jb.Box(0, 40, shape=(1,))
    >>> model = train(0, jb.cosine_schedule(10), rows, domain=domain, num_steps=2, hidden=4)
    >>> model.shift.item(), model.scale.item()
    (20.0, 20.0)
    """
    hooks = Hooks(check_every, callback, monitor, patience, resume)
    if network is not None:
        refuse_unused("the built-in network", hidden=hidden, depth=depth)
    if optimizer is not None:
        refuse_unused("the default optimizer", learning_rate=learning_rate)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            wanted = "an optax optimiser, such as optax.adamw(1e-3)"
            raise ValueError(f"optimizer must be {wanted}, got {optimizer!r}")
    if condition is None:
        refuse_unused("condition=", condition_dropout=condition_dropout)
    if domain is not None:
        refuse_unused("a table and no domain", types=types, exclude=exclude or None)
        refuse_unused("a table and no domain", rules=rules, derive=None if derive else False)
    given = num_steps, batch_size, learning_rate, prediction, hidden, depth, ema
    settings = _settings(TABLE if domain is None else NUMBERS, given)
    check_schedule(schedule)
    rows, labels = data_groups(train_data, groups, "train_data")
    column = groups if isinstance(groups, str) and groups != SUBFOLDERS else None
    visible = visible_key(rows, types=types, exclude=exclude) if groups is None else None
    if visible is not None:
        labels = visible.labels("train_data", rows)
    members = None if labels is None else np.unique_inverse(labels).inverse_indices
    if domain is None:
        options = {"types": types, "groups": members, "derive": derive, "rules": rules}
        if column is not None:  # it has left the rows already
            exclude = [n for n in excluded_names(exclude) if name_key(n) != name_key(column)]
        data = _table_examples(key, rows, exclude=exclude, **options)
        if hidden is None:  # a layer must carry every coordinate, with room to spare
            settings = settings._replace(hidden=min(max(TABLE.hidden, 4 * len(data.rows.T)), 1024))
        if num_steps is None:  # with more, a small table would be memorised
            settings = settings._replace(num_steps=min(max(3 * len(rows), 1000), TABLE.num_steps))
    else:
        data = _numeric_examples(rows, domain, members)
    if (column or visible) and labels is not None:  # bare labels may be numbered afresh elsewhere
        data.fields["training"] = with_groups(data.fields["training"], labels)
    denoiser = as_network(MLP(settings.hidden, settings.depth) if network is None else network)
    if condition_dropout is None:
        condition_dropout = _CONDITION_DROPOUT if isinstance(denoiser, MLPApply) else 0.0
    dropout = check_fraction("condition_dropout", condition_dropout)
    if condition is not None:
        data = _with_condition(data, condition, dropout > 0, members)
    model = Model(
        denoiser, None, prediction=settings.prediction, trained_with=schedule, **data.fields
    )
    check_fit(model, schedule)
    check_size("a batch", (settings.batch_size, *model.domain.shape))
    if isinstance(denoiser, MLPApply):
        codes = model.condition.num_codes if isinstance(model.condition, Labels) else 0
        inputs = 2 * model.domain.size + denoiser.depth * (denoiser.hidden + codes)
        check_size("the MLP's weights", (denoiser.hidden, inputs))
        denoiser = dataclasses.replace(denoiser, num_labels=codes)
    recipe = Recipe(
        network=denoiser,
        prediction=model.prediction,
        own_optimizer=optimizer,
        schedule=schedule,
        num_steps=settings.num_steps,
        learning_rate=settings.learning_rate,
        averaging_rate=1 - settings.ema if settings.ema else None,
        condition_dropout=dropout,
        null_code=None if model.condition is None else model.condition.null_code,
        noise=stream(key, "training noise"),
        dropout=stream(key, "training dropout"),
    )
    state = _initial_state(key, recipe, model)
    trainer = Trainer(recipe, state, Batch(data.rows, data.codes), settings.batch_size, key)
    for message in [*([visible.note] if visible else []), *data.notes, *_notes(schedule, labels)]:
        warnings.warn(message, TrainingNote, stacklevel=2)
    model = trainer.finish(model.replace(apply_fn=denoiser), hooks, progress or silent)
    if model.encoding is None:
        return model
    # About a tenth of the training's work; with a long schedule, more is worth its time.
    seen = trainer.step * settings.batch_size
    count = max(seen // (3 * schedule.num_steps), min(len(rows), seen // 100, 4096))
    return _calibrated(key, model, schedule, data, int(np.clip(count, *_PILOT)))


def _calibrated(key: Seed, model: Model, schedule: Schedule, data: _Examples, count: int) -> Model:
    """Correct each column's distribution from a pilot draw of ``count`` samples."""
    condition: Any = data.codes
    if isinstance(model.condition, Labels):
        labels = np.array(model.condition.values)
        condition = labels[condition[condition < len(labels)]]
    if condition is not None:
        condition = host_generator(key, "pilot conditions").choice(condition, count)
    sampler = Sampler(model.replace(encoding=None), schedule)
    try:
        pilot = on_host(sampler.draw(stream(key, "pilot"), count, condition=condition))
    except ValueError:  # its chain diverges: sampling will say so, and the weights are not lost
        return model
    some = data.rows[:: 1 + len(data.rows) // count]
    return model.replace(encoding=model.encoding.calibrated(pilot, some))


def _settings(defaults: Settings, given: Sequence[Any]) -> Settings:
    """Check the options, which are in the order of the defaults, and fill in those left out."""
    pairs = zip(Settings._fields, given, strict=False)
    chosen = defaults._replace(**{name: value for name, value in pairs if value is not None})
    if not 0 < (rate := checks.real_number("learning_rate", chosen.learning_rate)) < np.inf:
        raise ValueError(f"learning_rate must be positive and finite, got {rate}")
    return chosen._replace(
        num_steps=checks.check_count("num_steps", chosen.num_steps, checks.MAX_DRAWS),
        batch_size=checks.check_count("batch_size", chosen.batch_size, 2**20),
        learning_rate=rate,
        ema=check_fraction("ema", chosen.ema),
    )


def _initial_state(key: Seed, recipe: Recipe, model: Model) -> State:
    inputs = loop.example_inputs(model.domain.shape, model.condition)
    built_in = isinstance(recipe.network, MLPApply)
    if not built_in:
        loop.variable_shapes(recipe.network, inputs)
    state = loop.init(recipe, stream(key, "initial weights"), inputs)
    if not built_in and isinstance(model.condition, Labels):
        loop.check_room(recipe.network, state.weights, model.domain.shape, model.condition)
    if built_in and (span := model.training.condition_range) is not None:
        units = {"shift": span.center, "scale": _positive_widths(span)}
        units = {name: np.ravel(values).astype(np.float32) for name, values in units.items()}
        state = dataclasses.replace(state, fixed={CONDITION_UNITS: units})
    return state


def _notes(schedule: Schedule, groups: np.ndarray | None) -> list[str]:
    notes = []
    if groups is not None and np.ptp(sizes := np.unique_counts(groups).counts):
        notes.append(
            f"The groups have {sizes.min():,} to {sizes.max():,} rows. Training weighs each row "
            "equally, and a report or certificate with groups weighs each group equally."
        )
    if np.asarray(schedule.alpha_bar)[-1] > _MAX_SIGNAL_AT_T:
        notes.append(
            f"These {schedule.num_steps} diffusion steps do not end in pure noise, where sampling "
            "starts; more steps or the cosine schedule would."
        )
    return notes


def _numeric_examples(data: AnyData, domain: Domain | Reference, groups: Groups) -> _Examples:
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
    scale, unit = _positive_widths(domain), np.empty(rows.shape, np.float32)
    for part in chunks(len(rows), domain.size):
        unit[part] = (rows[part] - domain.center) / scale
    fields = {
        "domain": domain,
        "scale": scale,
        "shift": domain.center,
        "columns": (table.columns or order) if domain.shape else None,
        "training_digests": [rows_digest(rows)],
        "training": TrainingRecord.of(stored_hashes(rows), _safe_scales(rows, groups), fitted),
    }
    return _Examples(unit, None, fields, notes)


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


def _safe_scales(rows: np.ndarray, groups: Groups) -> np.ndarray:
    """Return standard deviations. One that would give an outlier away is rounded to one digit."""
    scales, mean = training_record.column_scales(rows), rows.mean(axis=0, dtype=np.float64)
    farthest = np.maximum(rows.max(axis=0) - mean, mean - rows.min(axis=0))
    unit = 10 ** np.floor(np.log10(scales))
    largest_group = 1 if groups is None else np.bincount(groups).max()
    dominated = FEWEST * largest_group * (farthest / scales) ** 2 > len(rows)
    return np.where(dominated, np.round(scales / unit) * unit, scales)


def _positive_widths(domain: Domain) -> np.ndarray:
    """Return half-widths. A constant column takes the others' smallest, which leaves K_1 alone."""
    widths = domain.half_widths
    return np.where(widths > 0, widths, widths[widths > 0].min())


def _table_examples(key: Seed, data: AnyData, **options: Any) -> _Examples:
    """Encode a typed table. ``options`` are those of ``fit_encoding``."""
    from jaxbound.tables.encoding import fit_encoding, opened  # it imports pandas

    if not is_frame(data):
        raise ValueError(
            "domain is needed for an array: pass a Box, a Ball, or Reference(train_data) for the "
            "range of the rows; only a data frame needs none"
        )
    encoding = fit_encoding(data, **options)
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
    return _Examples(rows, None, fields, encoding.notes)


def _with_condition(
    examples: _Examples, values: ArrayLike, needs_null: bool, groups: Groups
) -> _Examples:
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
        null = span.center - 2 * _positive_widths(span) if needs_null else None
        condition = as_condition(Vectors(shape[1:]), null)
        record = dataclasses.replace(record, condition_range=span)
        codes = np.asarray(Vectors(shape[1:]).encode(values, record.num_rows))
    fields = examples.fields | {"condition": condition, "training": record}
    return _Examples(examples.rows, codes, fields, notes)
