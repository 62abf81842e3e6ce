"""Train a small convolutional diffusion model; certify it beside a Gaussian fit and real images.

Fashion-MNIST is by Xiao, Rasul and Vollgraf, Zalando Research (MIT licence).
"""

import argparse
from pathlib import Path

import numpy as np
from fashion_mnist_data import load
from fashion_network import PIXELS, SmallUNet, ddim_schedule
from progress_bars import progress_bars

import jaxbound as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, metavar="DIR", help="Fashion-MNIST's four .gz files")
parser.add_argument("--train-steps", type=int, default=3000, help="default: 3000")
parser.add_argument("-n", type=int, default=5000, help="images a side (default: 5000)")
parser.add_argument("--plot", type=Path, default=Path("fashion-mnist.png"))
arguments = parser.parse_args()

training, unseen = load("train", arguments.data)[0], load("test", arguments.data)[0]
others, held_out = jb.split_rows(unseen, arguments.n)

flat = training.reshape(len(training), -1).astype(np.float32)
generator, covariance = np.random.default_rng(0), np.cov(flat.T, dtype=np.float32)
draws = generator.multivariate_normal(flat.mean(0), covariance, arguments.n, check_valid="ignore")

with progress_bars() as progress:
    schedule = ddim_schedule()
    model = jb.train(
        0,
        schedule,
        training,
        domain=PIXELS,
        network=SmallUNet(),
        prediction="v",
        num_steps=arguments.train_steps,
        batch_size=64,
        progress=progress,
    )
    models = {
        "real images": others[: arguments.n],
        "diffusion model": (model, schedule),
        "Gaussian fit": draws.clip(0, 255).reshape(-1, 28, 28),
    }
    result = jb.compare(held_out, models, distance="energy", progress=progress)
print(result)
result.plot(arguments.plot)
