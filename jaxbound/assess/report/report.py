"""One report on what is wrong with some samples, under one δ and with no bounds."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from jaxbound.assess.report.classes import labelling_of
from jaxbound.assess.report.examiner import Examiner
from jaxbound.assess.report.inputs import ArrayInputs, Inputs, is_tabular
from jaxbound.assess.report.result import Report, Reports
from jaxbound.assess.report.rows import BASELINES, assign_rows
from jaxbound.assess.report.tables import TableInputs
from jaxbound.assess.source import Drawing, Source, as_source
from jaxbound.runtime.checks import check_count
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.limits import MAX_ROWS
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import Seed, as_key
from jaxbound.runtime.tracing import under_trace
from jaxbound.stats.budget import Budget


def report(
    data: Any,
    samples: Any,
    delta: float = 0.05,
    *,
    training: Any = None,
    features: Callable[..., Any] | None = None,
    by: Any = None,
    baselines: bool = False,
    types: Mapping[str, str] | None = None,
    exclude: Collection[str] = (),
    key: Seed = None,
    max_rows: int = 20_000,
    num_samples: int | None = None,
    guidance: float | None = None,
    precision: str | None = None,
    block_size: int | None = None,
    progress: Progress | None = None,
) -> Report | Reports:
    """Say what is wrong with the samples: in which columns and pairs, and whether they are copies.

    Every interval, finding and alarm holds at once with probability 1 − δ, by Hoeffding's and
    Bernstein's inequalities and the union bound; docs/proofs/report.md has the proofs. The data
    must be independent rows that the generator never saw, and the samples independent draws.

    Args:
        data: held-out rows: a pandas or polars frame, an array, or images. Columns match by name.
        samples: the same, or ``(model, schedule)``, or a dict of either by name.
        training: the generator's training rows, split from the data at random by row. They add
            the test for copying, and spare the held-out rows that would fix the types and cells.
        features: maps a batch of rows to vectors, which are compared in their place.
        by: also compare class by class. A column's name; or the data's labels, if sample i was
            drawn at row i's label or a model is to be; or ``(data's labels, samples' labels)``.
        baselines: add real rows, shuffled columns and a Gaussian copula, from the training rows.
        types, exclude: state a column's type, or leave columns out.
        max_rows: the parts whose time is quadratic take random subsets of this size, and say so.
        num_samples, guidance, precision, block_size: for models, as in :func:`certify`.

    Returns:
        A :class:`Report`; or, for a dict or with baselines, :class:`Reports`.

    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> data = pd.DataFrame({"cut": rng.choice(["fair", "good"], 400)})
    >>> report(data, pd.DataFrame({"cut": ["good"] * 400})).columns["cut"].lower > 0.25
    True
    """
    if under_trace():
        raise ValueError("a report runs on the host, not under jit, vmap or grad")
    budget, key = Budget(delta), as_key(key)
    check_count("max_rows", max_rows, MAX_ROWS)
    execution = Execution(block_size, None, progress)
    drawing = Drawing(key, num_samples, precision or "highest", guidance, execution)
    several = isinstance(samples, Mapping)
    entries = dict(samples) if several else {"samples" if baselines else None: samples}
    sources = _sources(entries, drawing, baselines)
    if not any(source.model for source in sources.values()):
        _refuse(
            "a model",
            num_samples=num_samples,
            guidance=guidance,
            precision=precision,
            block_size=block_size,
        )
    labelling = labelling_of(by, [*sources])
    inputs: Inputs
    if is_tabular(data, features):
        inputs = TableInputs(data, training, types, exclude, labelling.column)
    else:
        _refuse("a table, and no features", types=types, exclude=exclude or None)
        if labelling.column is not None:
            raise ValueError(
                "by names a column, and these rows have none; give labels (--condition)"
            )
        inputs = ArrayInputs(data, training, features, progress)

    rows = assign_rows(inputs, sources, labelling, baselines, drawing)
    examiner = Examiner(inputs, rows, budget.delta, max_rows, key, execution)
    if not (several or baselines):
        return examiner.examine(rows.entrants[0], budget)
    parts = budget.split(str(entrant.name) for entrant in rows.entrants)
    reports = tuple(map(examiner.examine, rows.entrants, parts))
    return Reports(reports, budget.delta, budget.shares)


def _sources(
    entries: Mapping[Hashable, Any], drawing: Drawing, baselines: bool
) -> dict[Hashable, Source]:
    if not entries:
        raise ValueError("samples is an empty dict; name at least one generator")
    names = [*map(str, entries), *(BASELINES if baselines else ())]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two generators would be called {twice[0]!r}; rename one")
    return {
        name: as_source("samples" if name is None else str(name), entry, drawing)
        for name, entry in entries.items()
    }


def _refuse(needed: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} applies only with {needed}")
