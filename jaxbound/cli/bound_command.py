"""jaxbound bound"""

import argparse

from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.reading import check_reading, open_data
from jaxbound.cli.sources import open_model, sampler_options
from jaxbound.runtime.progress import Progress
from jaxbound.theorem.evaluation import theorem_3_1

_SETTINGS = ("lipschitz", "expectations", "num_chains")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    source, data = open_model(arguments.model, arguments), open_data(arguments.data, arguments)
    check_reading(arguments, [data])
    lam, options = arguments.lam, sampler_options(arguments)
    if options.pop("guidance") is not None:
        raise ValueError("--guidance needs a conditional model, which the theorem does not cover")
    bound = theorem_3_1(
        source.model,
        source.schedule,
        data.table,
        lam[0] if lam and len(lam) == 1 else lam,
        arguments.delta,
        key=arguments.seed,
        progress=progress,
        **options,
        **{name: getattr(arguments, name) for name in _SETTINGS},
    )
    record = bound.to_dict() | {"domain": source.model.domain}
    return outcome(arguments, [source, data], str(bound), record)
