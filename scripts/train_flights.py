"""Train on flights at the defaults, and report on the model beside the baselines."""

import argparse
import time

from flights import split

import jaxbound as jb
from jaxbound.training.defaults import TABLE
from jaxbound.views.progress import progress_display


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--train-steps", type=int, help=f"default: {TABLE.num_steps}")
    arguments = parser.parse_args()
    seed, schedule = arguments.seed, jb.cosine_schedule(TABLE.timesteps)
    training, data, _ = split(seed)
    with progress_display() as progress:
        started = time.process_time()
        model = jb.train(
            seed, schedule, training, num_steps=arguments.train_steps, progress=progress
        )
        print(f"Training took {time.process_time() - started:.0f} CPU seconds.\n")
        samples = {"jb.train": jb.sample(seed, model, schedule, len(data))}
        reports = jb.report(data, samples, training=training, baselines=True, key=seed)
    print("| samples | detection estimate | near copies | leans to the training rows |")
    print("|---|---|---|---|")
    for name, report in reports.items():
        copying = report.copying
        alarms = ("", "") if copying is None else (copying.copied, copying.leaning)
        print(f"| {name} | {report.detection.estimate:.3f} | {alarms[0]} | {alarms[1]} |")


if __name__ == "__main__":
    main()
