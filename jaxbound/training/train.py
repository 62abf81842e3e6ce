"""Train a denoiser with the simple objective of Ho et al. (2020)."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxbound.data.conditions import Labels
from jaxbound.data.domain import Domain
from jaxbound.data.rows import AnyData
from jaxbound.data.space import Reference
from jaxbound.diffusion.chain import check_fit
from jaxbound.diffusion.mlp import CONDITION_UNITS, MLP, MLPApply
from jaxbound.diffusion.model import FlaxModule, Model, as_network
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.schedule import Schedule, check_schedule
from jaxbound.diffusion.training_record import with_groups
from jaxbound.runtime.checks import MAX_DRAWS, check_count, check_size, real_number, refuse_unused
from jaxbound.runtime.devices import on_host
from jaxbound.runtime.files import PathLike
from jaxbound.runtime.progress import Progress, silent
from jaxbound.runtime.streams import Seed, host_generator, stream
from jaxbound.tables.groups import SUBFOLDERS, data_groups, visible_key
from jaxbound.training import PYTHON, TABLE, Defaults, examples, table_steps
from jaxbound.training.loop import Hooks, Snapshot, Trainer
from jaxbound.training.step import Recipe, State, check_room, example_inputs, init, variable_shapes

if TYPE_CHECKING:
    from jaxbound.tables.rules import RuleSpec

_MAX_SIGNAL_AT_T = 0.01
_PILOT = 1024, 16_384  # the fewest and the most samples
_CONDITION_DROPOUT = 0.1  # for the built-in MLP: another network may have no code for "no label"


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
    if condition is None:
        refuse_unused("condition=", condition_dropout=condition_dropout)
    if domain is not None:
        refuse_unused("a table and no domain", types=types, exclude=exclude or None)
        refuse_unused("a table and no domain", rules=rules, derive=None if derive else False)
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax optimiser, such as optax.adamw(1e-3), got {optimizer!r}"
        )
    given = num_steps, batch_size, learning_rate, hidden, depth, prediction, ema
    settings = _settings(TABLE if domain is None else PYTHON, given)
    check_schedule(schedule)
    rows, labels = data_groups(train_data, groups, "train_data")
    column = groups if isinstance(groups, str) and groups != SUBFOLDERS else None
    visible = visible_key(rows, types=types, exclude=exclude) if groups is None else None
    if visible is not None:
        labels = visible.labels("train_data", rows)
    members = None if labels is None else np.unique_inverse(labels).inverse_indices
    if domain is None:
        options = {"types": types, "groups": members, "derive": derive, "rules": rules}
        data = examples.table_examples(key, rows, column, exclude, **options)
        if hidden is None:  # a layer must carry every coordinate, with room to spare
            settings = settings._replace(hidden=min(max(TABLE.hidden, 4 * len(data.rows.T)), 1024))
        if num_steps is None:
            settings = settings._replace(num_steps=table_steps(len(rows)))
    else:
        data = examples.numeric_examples(rows, domain, members)
    if (column or visible) and labels is not None:  # bare labels may be numbered afresh elsewhere
        data.fields["training"] = with_groups(data.fields["training"], labels)
    denoiser = as_network(MLP(settings.hidden, settings.depth) if network is None else network)
    if condition_dropout is None:
        condition_dropout = _CONDITION_DROPOUT if isinstance(denoiser, MLPApply) else 0.0
    dropout = _fraction("condition_dropout", condition_dropout)
    if condition is not None:
        data = examples.with_condition(data, condition, dropout > 0, members)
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
    trainer = Trainer(recipe, _initial_state(key, recipe, model), data, settings.batch_size, key)
    for message in [*([visible.note] if visible else []), *data.notes, *_notes(schedule, labels)]:
        warnings.warn(message, TrainingNote, stacklevel=2)
    model = trainer.finish(model.replace(apply_fn=denoiser), hooks, progress or silent)
    if model.encoding is None:
        return model
    # About a tenth of the training's work; with a long schedule, more is worth its time.
    seen = trainer.step * settings.batch_size
    count = max(seen // (3 * schedule.num_steps), min(len(rows), seen // 100, 4096))
    return _calibrated(key, model, schedule, data, int(np.clip(count, *_PILOT)))


def _calibrated(
    key: Seed, model: Model, schedule: Schedule, data: examples.TrainingSet, count: int
) -> Model:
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


def _fraction(name: str, value: float) -> float:
    if not 0 <= (fraction := real_number(name, value)) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, got {value}")
    return fraction


def _settings(defaults: Defaults, given: Sequence[Any]) -> Defaults:
    """Check the options, which are in the order of the defaults, and fill in those left out."""
    pairs = zip(Defaults._fields, given, strict=False)
    chosen = defaults._replace(**{name: value for name, value in pairs if value is not None})
    if not 0 < (rate := real_number("learning_rate", chosen.learning_rate)) < np.inf:
        raise ValueError(f"learning_rate must be positive and finite, got {rate}")
    return chosen._replace(
        num_steps=check_count("num_steps", chosen.num_steps, MAX_DRAWS),
        batch_size=check_count("batch_size", chosen.batch_size, 2**20),
        learning_rate=rate,
        ema=_fraction("ema", chosen.ema),
    )


def _initial_state(key: Seed, recipe: Recipe, model: Model) -> State:
    inputs = example_inputs(model.domain.shape, model.condition)
    built_in = isinstance(recipe.network, MLPApply)
    if not built_in:
        variable_shapes(recipe.network, inputs)
    state = init(recipe, stream(key, "initial weights"), inputs)
    if not built_in and isinstance(model.condition, Labels):
        check_room(recipe.network, state.weights, model.domain.shape, model.condition)
    if built_in and (span := model.training.condition_range) is not None:
        units = {"shift": span.center, "scale": examples.positive_widths(span)}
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
