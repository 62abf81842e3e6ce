"""jaxbound bound"""

import argparse

from jaxbound.cli.outcome import Outcome, outcome
from jaxbound.cli.sources import open_data, open_model
from jaxbound.runtime.progress import Progress
from jaxbound.theorem.evaluation import theorem_3_1

_SETTINGS = ("lipschitz", "expectations", "num_chains", "precision", "block_size")


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    source, data = open_model(arguments.model, arguments), open_data(arguments.data, arguments)
    lam = arguments.lam
    bound = theorem_3_1(
        source.model,
        source.schedule,
        data.table,
        lam[0] if lam and len(lam) == 1 else lam,
        arguments.delta,
        key=arguments.seed,
        progress=progress,
        **{name: getattr(arguments, name) for name in _SETTINGS},
    )
    record = bound.to_dict() | {"domain": source.model.domain}
    return outcome(arguments, [source, data], str(bound), record)
