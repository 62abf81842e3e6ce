"""Certificates for models: their samples are drawn here and handed to ``transport``."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxbound.assess.comparison import Comparison
from jaxbound.assess.samples import certify_pair
from jaxbound.certificates.result import Certificate
from jaxbound.data.names import column_names
from jaxbound.data.pairing import Frame, pair_of
from jaxbound.data.rows import Table, as_rows, fit_shape
from jaxbound.diffusion.chain import SamplerRecord, make_chain, record_of
from jaxbound.diffusion.model import Model, as_model, refuse_training_data
from jaxbound.diffusion.sampling import draw
from jaxbound.diffusion.schedule import Schedule
from jaxbound.runtime.atomic import PathLike
from jaxbound.runtime.checks import check_delta
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import stream
from jaxbound.transport.solver import Solver


def samples_to_certify(
    model: Model,
    schedule: Schedule,
    data: Any,
    *,
    key: Any,
    num_samples: int | None,
    precision: str,
    execution: Execution,
    resume: PathLike | None = None,
) -> tuple[Table, SamplerRecord]:
    """Fresh samples under the model's column names, unless the data are its training data."""
    chain = make_chain(model, schedule, precision)
    rows = fit_shape("data", as_rows("data", data, model.columns), model.domain.shape)
    refuse_training_data(model, rows)
    count = len(rows) if num_samples is None else num_samples
    # A stream of its own: data that were made by ``sample`` with this key stay independent.
    samples = draw(stream(key, "certificate samples"), chain, count, execution, resume)
    return Table(np.asarray(samples), model.columns), record_of(chain, execution)


def certify(
    params: Any,
    schedule: Schedule,
    data: Any,
    delta: float,
    *,
    key: Any = None,
    num_samples: int | None = None,
    clip: bool = False,
    solver: Solver | None = None,
    precision: str = "highest",
    block_size: int | None = None,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
    resume: PathLike | None = None,
) -> Certificate:
    """An interval that holds W1(data's law, model's law) with probability 1 − δ.

    It draws ``num_samples`` samples, as many as the data have rows by default, and certifies them
    on the model's domain. The data must be held out from training. The other options are those of
    :func:`certify_samples` and :func:`sample`.

    >>> import jaxbound as jb
    >>> collapsed = jb.Model(lambda w, x, t: 0 * x, None, jb.Box(-1, 1, shape=(1,)),
    ...                      prediction="sample")
    >>> certificate = certify(collapsed, jb.linear_schedule(10), [[-1], [1]] * 500, 0.05)
    >>> certificate.estimate, certificate.lower > 0.8
    (1.0, True)
    """
    model, delta = as_model(params), check_delta(delta)
    frame = Frame(model.domain, clip, model.columns or column_names(data))
    side = frame.side("data", data, is_data=True)
    samples, sampler = samples_to_certify(
        model,
        schedule,
        data,
        key=key,
        num_samples=num_samples,
        precision=precision,
        execution=Execution(block_size, mesh, progress),
        resume=resume,
    )
    certificate = certify_pair(pair_of(frame, side, samples), delta, key, solver, progress)
    return dataclasses.replace(certificate, sampler=sampler)


def _is_model(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], Schedule)


def compare(
    data: Any,
    models: Mapping[Any, Any] | Sequence[Any],
    domain: Any = None,
    delta: float = 0.05,
    *,
    key: Any = None,
    num_samples: int | None = None,
    clip: bool = False,
    solver: Solver | None = None,
    precision: str = "highest",
    progress: Progress | None = None,
) -> Comparison:
    """Certify k models at δ/k each, and say which are closer to the data than which.

    Args:
        models: a mapping from names, or a list. Each entry is an array of samples or a pair
            ``(params, schedule)``.
        domain: may be left out if there are models, and they share one.

    >>> import jaxbound as jb
    >>> x, y = np.random.default_rng(0).uniform(size=(2, 2000, 1))
    >>> result = compare(x, {"good": y, "narrow": y / 2}, jb.Box(0, 1, shape=(1,)), 0.05)
    >>> result.relation("good", "narrow")
    'closer'
    """
    delta = check_delta(delta)
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError("models must be a non-empty mapping or list of samples or of models")
    entries = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    networks = {name: as_model(entry[0]) for name, entry in entries.items() if _is_model(entry)}
    columns = column_names(data)
    if domain is None:
        domain, columns = shared_domain(list(networks.values()), columns)
    frame = Frame(
        domain, clip, columns or next(filter(None, map(column_names, entries.values())), None)
    )
    side, certificates = frame.side("data", data, is_data=True), list[Certificate]()
    for name, samples in entries.items():
        sampler, execution = None, Execution(progress=progress)
        try:
            if name in networks:
                options = {"key": key, "num_samples": num_samples, "precision": precision}
                samples, sampler = samples_to_certify(
                    networks[name], samples[1], data, execution=execution, **options
                )
            pair = pair_of(frame, side, samples)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        baselines = certificates[0].baselines if certificates else None
        certificate = certify_pair(pair, delta / len(entries), key, solver, progress, baselines)
        certificates.append(dataclasses.replace(certificate, sampler=sampler))
    return Comparison(tuple(certificates), tuple(entries), delta)


def shared_domain(models: Sequence[Model], columns: Any) -> tuple[Any, Any]:
    """The domain that all the models have, and the column order that it follows."""
    if len({model.domain for model in models}) != 1:
        raise ValueError("a domain is needed, unless there are models and they all share one")
    return models[0].domain, models[0].columns or columns
