"""jaxbound report"""

import argparse
import json
from pathlib import Path
from typing import Any

from jaxbound.assess.gate import worst
from jaxbound.assess.report.gate import Limits
from jaxbound.assess.report.inputs import is_tabular
from jaxbound.assess.report.report import report
from jaxbound.cli.conditions import open_condition
from jaxbound.cli.outcome import EXIT_CODES, Outcome, outcome, refuse_overwriting
from jaxbound.cli.reading import check_reading, open_rows
from jaxbound.cli.sources import (
    ModelSource,
    Source,
    open_model,
    refuse_model_options,
    refuse_options,
    sampler_options,
)
from jaxbound.io.data_files import is_data
from jaxbound.pretrained.encoders import image_features
from jaxbound.runtime.atomic import atomic_path, check_writable
from jaxbound.runtime.progress import Progress
from jaxbound.views.report_records import gate_record
from jaxbound.views.report_text import gate_text


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    json_file = arguments.json if isinstance(arguments.json, str) else None
    _check_options(arguments, json_file)
    limits = Limits(arguments.max_share, arguments.max_distance, arguments.copying)
    gated = limits != Limits()
    data = open_rows(arguments.data, arguments)
    if gated:
        limits.refuse_unanswerable(
            is_tabular(data.table, arguments.features), bool(arguments.training)
        )
    sources: list[Source] = [
        (open_rows if is_data(name) else open_model)(name, arguments) for name in arguments.models
    ]
    training = arguments.training and open_rows(arguments.training, arguments)
    condition = arguments.condition and open_condition(arguments.condition)
    files = [data, *sources, *filter(None, (training, condition))]
    check_reading(arguments, files)

    entries = {
        s.name: (s.model, s.schedule) if isinstance(s, ModelSource) else s.table for s in sources
    }
    result = report(
        data.table,
        entries if len(entries) > 1 or arguments.baselines else entries[sources[0].name],
        arguments.delta,
        training=training and training.table,
        by=condition.table if condition else arguments.by,
        baselines=arguments.baselines,
        types=arguments.types,
        exclude=arguments.exclude or (),
        key=arguments.seed,
        progress=progress,
        **_other_options(arguments, sources),
    )
    text, record, decision = str(result), result.to_dict() if arguments.json else {}, None
    if gated:
        checks = result.checks(limits)
        text, record = f"{text}\n\n{gate_text(checks)}", record | gate_record(checks)
        decision = worst(check.decision for check in checks)
    found = outcome(arguments, files, text, record, EXIT_CODES[decision])
    if arguments.html:
        result.to_html(arguments.html)
    if json_file:
        with atomic_path(json_file) as temporary:
            temporary.write_text(json.dumps(found.record, allow_nan=False) + "\n")
        arguments.json = False  # so the text is printed
    return found


def _check_options(arguments: argparse.Namespace, json_file: str | None) -> None:
    if len(set(arguments.models)) < len(arguments.models):
        raise ValueError("a model is named twice; name each once")
    if not arguments.features:
        refuse_options(arguments, "--features", "image_size")
    scripts = [name.rpartition(":")[0] for name in arguments.models]  # of FILE.py:FUNCTION
    others = arguments.training, arguments.condition, arguments.scheduler_config
    inputs = [arguments.data, *arguments.models, *scripts, *others]
    refuse_overwriting([arguments.html, json_file], inputs)
    for name, endings in ((arguments.html, (".html", ".htm")), (json_file, (".json",))):
        if name is None:
            continue
        check_writable(name)
        # "--json b.csv" may have been meant as a flag and a second model.
        if Path(name).exists() and Path(name).suffix.lower() not in endings:
            raise ValueError(f"{name} exists and is no {endings[0]} file; write somewhere else")


def _other_options(arguments: argparse.Namespace, sources: list[Source]) -> dict[str, Any]:
    options = {} if arguments.max_rows is None else {"max_rows": arguments.max_rows}
    if any(isinstance(source, ModelSource) for source in sources):
        options |= sampler_options(arguments) | {"num_samples": arguments.num_samples}
    else:
        refuse_model_options(arguments)
    if arguments.features:
        options["features"] = image_features(arguments.features, arguments.image_size)
    return options
