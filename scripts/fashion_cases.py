"""What the kernel certificates can tell apart on Fashion-MNIST, at 95% confidence.

python -m scripts.fashion_cases [--folder DIR] [--keys 5] [--encoder facebook/dinov2-small]
"""

import argparse

import numpy as np
import scipy.ndimage

import jaxbound as jb
from examples.fashion_mnist_data import CLASSES, load
from jaxbound.cli.main import prepare_process

PIXELS, ROWS, DELTA = jb.Box(0, 1, shape=(28, 28)), 5000, 0.05
DROPPED = ("trousers", "ankle boot")


def gaussian_fit(images: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draws from the Gaussian with the images' mean and covariance, clipped to 0..1."""
    rows = images.reshape(len(images), -1)
    draws = generator.multivariate_normal(rows.mean(axis=0), np.cov(rows.T), count, method="eigh")
    return draws.reshape(count, 28, 28).clip(0, 1).astype(np.float32)


def ranking(images: np.ndarray, distance: str) -> None:
    generator = np.random.default_rng(0)
    data, real, others, rest = np.split(generator.permutation(images), ROWS * np.arange(1, 4))
    models = {
        "real": real,
        "blurred": scipy.ndimage.gaussian_filter(others, (0, 1, 1)),
        "Gaussian fit": gaussian_fit(rest[:10_000], ROWS, generator),
        "transposed": others.transpose(0, 2, 1),
    }
    result = jb.compare(data, models, PIXELS, DELTA, distance=distance)
    print(result, end="\n\n")
    for name in list(models)[1:]:
        print(f"real against {name}: {result.relation('real', name)}")


def keys(images: np.ndarray, labels: np.ndarray, count: int) -> None:
    """Each key draws its own rows, and certifies real images with and without a class."""
    shares = []
    for key in range(count):
        order = np.random.default_rng(key).permutation(len(images))
        held_out, rest = order[:ROWS], order[ROWS:]
        for name in (None, *DROPPED):
            kept = rest if name is None else rest[labels[rest] != CLASSES.index(name)]
            found = jb.certify_samples(
                images[held_out], images[kept[:ROWS]], PIXELS, DELTA, distance="energy", key=key
            )
            line = f"key {key}, {name or 'nothing'} dropped: [{found.lower:.3f}, {found.upper:.3f}]"
            if name is None:
                shares.append(found.upper / found.baselines.best_constant)
                print(f"{line}; the mean image scores {found.baselines.best_constant:.3f}")
            else:
                lacking = labels[held_out][np.asarray(found.examples.lacking)]
                hits = np.count_nonzero(lacking == CLASSES.index(name))
                print(f"{line}; {hits} of the {len(lacking)} most lacking images are of that class")
    print(f"real images' upper end over the mean image's score, median: {np.median(shares):.1%}")


def noise_in_features(images: np.ndarray, encoder: str) -> None:
    generator = np.random.default_rng(0)
    data, real, others = np.split(generator.permutation(images)[:6000], 3)
    noisy = (others + generator.normal(0, 0.1, others.shape)).clip(0, 1)
    features = jb.image_features(encoder, size=56)
    models = {"real": real, "noise of 0.1": noisy}
    result = jb.compare(data, models, None, DELTA, distance="energy", features=features)
    print(result, f"real against noise: {result.relation(*models)}", sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="holds Fashion-MNIST's four files")
    parser.add_argument("--keys", type=int, default=5)
    parser.add_argument("--encoder", help="compare in this encoder's features, in place of pixels")
    arguments = parser.parse_args()
    try:
        pixels, labels = load("train", arguments.folder)
    except ValueError as error:
        parser.error(str(error))
    images = pixels.astype(np.float32) / 255
    if arguments.encoder:
        return noise_in_features(images, arguments.encoder)
    for distance in ("energy", "gaussian"):
        ranking(images, distance)
    keys(images, labels, arguments.keys)


if __name__ == "__main__":
    prepare_process()
    main()
