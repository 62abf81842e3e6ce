"""Bits a dimension on Fashion-MNIST, and the noise levels at which a later checkpoint is better."""

import argparse
from pathlib import Path

from fashion_mnist_data import load
from fashion_network import PIXELS, SmallUNet, ddim_schedule, ddpm_schedule
from progress_bars import progress_bars

import jaxbound as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, metavar="DIR", help="Fashion-MNIST's four .gz files")
parser.add_argument("--train-steps", type=int, default=3000, help="default: 3000")
parser.add_argument("-n", type=int, default=200, help="held-out images (default: 200)")
parser.add_argument("--plot", type=Path, default=Path("fashion-mnist-bits.png"))
arguments = parser.parse_args()

checkpoints = []
with progress_bars() as progress:
    jb.train(
        0,
        ddim_schedule(),
        load("train", arguments.data)[0],
        domain=PIXELS,
        network=SmallUNet(),
        prediction="v",
        num_steps=arguments.train_steps,
        batch_size=64,
        callback=checkpoints.append,
        check_every=max(arguments.train_steps // 6, 1),
        progress=progress,
    )

held_out = load("test", arguments.data)[0][: arguments.n]
earlier, last = (
    jb.variational_bound(0, checkpoint.model, ddpm_schedule(), held_out, levels=256)
    for checkpoint in checkpoints[-2:]
)
print(last, earlier - last, sep="\n\n")
(earlier - last).plot(arguments.plot)
