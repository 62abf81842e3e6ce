"""jaxbound sample"""

import argparse

from jaxbound.cli.outcome import Outcome, outcome, refuse_overwriting
from jaxbound.cli.sources import open_model
from jaxbound.data.rows import Table
from jaxbound.diffusion.resume import discard_parts, has_parts
from jaxbound.diffusion.sampler import Sampler
from jaxbound.io.data_files import check_destination, write_data
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.progress import Progress
from jaxbound.runtime.streams import stream
from jaxbound.views.progress import note
from jaxbound.views.text import plain


def run(arguments: argparse.Namespace, progress: Progress | None) -> Outcome:
    refuse_overwriting([arguments.out], [arguments.model])
    source = open_model(arguments.model, arguments)
    check_destination(arguments.out, source.model.domain.shape)
    execution = Execution(arguments.block_size, None, progress)
    sampler = Sampler(source.model, source.schedule, arguments.precision or "highest", execution)
    parts, count = arguments.resume or f"{arguments.out}.parts", arguments.num_samples
    try:
        samples = sampler.draw(stream(arguments.seed, "sample"), count, resume=parts)
        write_data(arguments.out, Table(samples, source.model.columns))
    except KeyboardInterrupt:
        if has_parts(parts):
            note(f"Finished samples are kept in {parts}; run the same command to go on.")
        raise
    discard_parts(parts)
    record = {"num_samples": count, "sampler": sampler.record}
    text = plain(f"Wrote {count:,} samples to {arguments.out}")
    return outcome(arguments, [source], text, record | {"domain": source.model.domain})
