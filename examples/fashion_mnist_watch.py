"""Watch a class-conditional model train, with intervals over its checkpoints that all hold at once.

The monitor certifies labels and images jointly, so a model that ignores its label stays far.
Fashion-MNIST is by Xiao, Rasul and Vollgraf, Zalando Research (MIT licence).
"""

import argparse
from pathlib import Path

from fashion_mnist_data import load
from fashion_network import PIXELS, SmallUNet, ddim_schedule
from progress_bars import progress_bars

import jaxbound as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, metavar="DIR", help="Fashion-MNIST's four .gz files")
parser.add_argument("--train-steps", type=int, default=1200, help="default: 1200")
parser.add_argument("--checks", type=int, default=6, help="default: 6")
parser.add_argument("-n", type=int, default=4000, help="held-out images (default: 4000)")
parser.add_argument("--plot", type=Path, default=Path("fashion-mnist-band.png"))
arguments = parser.parse_args()

images, labels = load("train", arguments.data)
training, held_out, training_labels, held_out_labels = jb.split_rows(
    images, arguments.n, condition=labels
)
watch = jb.Monitor(
    held_out, PIXELS, distance="energy", condition=held_out_labels, num_checks=arguments.checks
)
with progress_bars() as progress:
    jb.train(
        0,
        ddim_schedule(10),
        training,
        domain=PIXELS,
        condition=training_labels,
        network=SmallUNet(),
        prediction="v",
        num_steps=arguments.train_steps,
        batch_size=64,
        monitor=watch,
        patience=3,
        progress=progress,
    )
print(watch)
watch.plot(arguments.plot)
