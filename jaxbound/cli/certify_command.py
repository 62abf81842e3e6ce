"""jaxbound certify"""

import argparse
import dataclasses
from typing import Any

from jaxbound.assess.certify.calls import compare
from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.certify.comparison import Comparison
from jaxbound.cli.bounds import natural_bounds, parse_bounds
from jaxbound.cli.conditions import open_condition
from jaxbound.cli.outcome import EXIT_CODES, Outcome, outcome, refuse_overwriting
from jaxbound.cli.reading import DataSource, check_reading, open_data, open_images
from jaxbound.cli.sources import (
    ModelSource,
    Source,
    open_model,
    refuse_model_options,
    refuse_options,
    sampler_options,
)
from jaxbound.data.reference import Reference
from jaxbound.distances.registry import distance_named
from jaxbound.io.data_files import is_data, is_images
from jaxbound.pretrained.encoders import image_features
from jaxbound.runtime.progress import Progress
from jaxbound.tables.names import Columns
from jaxbound.views.plots import check_plot

_DEFAULT_DIRECTIONS = 128


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    _check_options(arguments)
    data = _open_rows(arguments.data, arguments)
    sources: list[Source] = [
        (_open_rows if is_data(name) else open_model)(name, arguments) for name in arguments.models
    ]
    if not any(isinstance(source, ModelSource) for source in sources):
        refuse_model_options(arguments)
        refuse_options(arguments, "a model", "stop_early")
    reference = arguments.bounds_from and open_data(arguments.bounds_from, arguments)
    training = arguments.training and _open_rows(arguments.training, arguments)
    condition = arguments.condition and open_condition(arguments.condition)
    files = [data, *sources, *filter(None, (reference, training, condition))]
    check_reading(arguments, files)
    domain, columns = _domain(arguments, data, sources, reference)
    rows = data.table
    if columns and not rows.columns:  # named by --bounds, or by another file
        rows = rows.derived(columns=columns)

    # A plot shows the columns too, wherever they can be certified.
    bounded = domain is not None or any(isinstance(source, ModelSource) for source in sources)
    drawn_by_column = bool(arguments.plot) and bounded and not arguments.features
    comparison = compare(
        rows,
        {s.name: (s.model, s.schedule) if isinstance(s, ModelSource) else s.table for s in sources},
        domain,
        arguments.delta,
        distance=arguments.distance,
        bandwidth=arguments.bandwidth,
        features=arguments.features and image_features(arguments.features, arguments.image_size),
        training=training and training.table,
        condition=condition and condition.table,
        scale=None if reference else arguments.scale,
        clip=arguments.clip,
        per_column=arguments.per_column or drawn_by_column,
        sliced=arguments.directions if arguments.sliced else None,
        key=arguments.seed,
        num_samples=arguments.num_samples,
        resume=arguments.resume,
        progress=progress,
        **_gate_options(arguments),
        **sampler_options(arguments),
    )
    if arguments.plot:
        comparison.plot(arguments.plot)
    result = _as_asked(comparison, arguments.per_column)
    return outcome(arguments, files, str(result), result.to_dict(), EXIT_CODES[result.decision])


def _check_options(arguments: argparse.Namespace) -> None:
    if len(set(arguments.models)) < len(arguments.models):
        raise ValueError("a model is named twice; name each once")
    title = distance_named(arguments.distance).title
    if arguments.max_w1 is not None and arguments.distance != "w1":
        raise ValueError(f"--max-w1 is a limit on W1, and {title} is not W1; use --max-distance")
    if not arguments.sliced:
        refuse_options(arguments, "--sliced", "directions")
    arguments.directions = (
        _DEFAULT_DIRECTIONS if arguments.directions is None else arguments.directions
    )
    if arguments.features:
        needed = "pixels or columns; an encoder's features have unit length"
        refuse_options(arguments, needed, "bounds", "bounds_from", "scale", "clip")
    else:
        refuse_options(arguments, "--features", "image_size")
    if arguments.plot:
        others = (arguments.bounds_from, arguments.training, arguments.condition)
        refuse_overwriting([arguments.plot], [arguments.data, *arguments.models, *others])
        check_plot(arguments.plot)


def _open_rows(name: str, arguments: argparse.Namespace) -> DataSource:
    """An encoder takes images of any size, so a folder is streamed to it."""
    return (open_images if arguments.features and is_images(name) else open_data)(name, arguments)


def _domain(
    arguments: argparse.Namespace,
    data: DataSource,
    sources: list[Source],
    reference: DataSource | None,
) -> tuple[Any, Columns]:
    """The domain, unless the library is to find it, and the order of columns that it follows."""
    if reference:
        return Reference(reference.table, arguments.scale or "std"), None
    if arguments.bounds is not None:
        contents = (s.model if isinstance(s, ModelSource) else s.table for s in (data, *sources))
        columns = next((item.columns for item in contents if item.columns), None)
        return parse_bounds(arguments.bounds, data.table.shape[1:], columns)
    if arguments.features or any(isinstance(source, ModelSource) for source in sources):
        return None, None
    if is_images(data.name) or distance_named(arguments.distance).needs_domain:
        return natural_bounds(data.path, data.table), None
    return None, None


def _gate_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """--max-w1 judges all the samples at once, and --max-distance draws them in looks."""
    if arguments.max_w1 is not None:
        refuse_options(arguments, "--max-distance, or no limit", "stop_early")
        return {"max_distance": arguments.max_w1, "stop_early": False}
    by_rank = arguments.stop_early and (arguments.max_distance is None or arguments.models[1:])
    return {"max_distance": arguments.max_distance, "stop_early": True if by_rank else None}


def _as_asked(comparison: Comparison, per_column: bool) -> Certificate | Comparison:
    """Without what only the plot needed, and for one model its certificate alone."""
    kept = comparison.certificates
    if not per_column:
        kept = tuple(dataclasses.replace(result, per_column=None) for result in kept)
    return kept[0] if len(kept) == 1 else dataclasses.replace(comparison, certificates=kept)
