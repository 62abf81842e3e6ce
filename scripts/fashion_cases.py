"""What the kernel certificates can tell apart on Fashion-MNIST, at 95% confidence.

python -m scripts.fashion_cases [--folder DIR] [--keys 5] [--encoder facebook/dinov2-small]
    [--only rankings dropped seen paired few]
"""

import argparse
import itertools

import numpy as np
import scipy.ndimage

import jaxbound as jb
from examples.fashion_mnist_data import CLASSES, load
from jaxbound.cli.main import prepare_process

PIXELS, ROWS, DELTA = jb.Box(0, 1, shape=(28, 28)), 5000, 0.05
DROPPED = ("trousers", "ankle boot")
FOOTWEAR = ("sandal", "sneaker", "ankle boot")
CASES = ("rankings", "dropped", "seen", "paired", "few")


def blurred(images: np.ndarray, width: float) -> np.ndarray:
    return scipy.ndimage.gaussian_filter(images, (0, width, width)).clip(0, 1)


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
        "blurred": blurred(others, 1),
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


def seen(images: np.ndarray) -> None:
    """Certify on 20,000 training images, as for a model that was trained on all of them."""
    data, real, others = np.split(np.random.default_rng(0).permutation(images), 3)
    for name, samples in {"other real images": real, "a blur of 1": blurred(others, 1)}.items():
        found = jb.certify_samples(data, samples, PIXELS, DELTA, distance="energy", seen=True)
        constant = found.baselines.best_constant
        print(
            f"seen, {name}: [{found.lower:.3f}, {found.upper:.3f}], "
            f"at most {found.upper / constant:.1%} of a constant's {constant:.3f}"
        )


def paired(images: np.ndarray) -> None:
    """Rank two blurs of the same images, whose intervals overlap."""
    data, others = np.split(np.random.default_rng(0).permutation(images)[: 2 * ROWS], 2)
    for width in (1.1, 1.2):
        models = {1.0: blurred(others, 1), width: blurred(others, width)}
        found = jb.compare(data, models, PIXELS, DELTA, distance="energy", paired=True)
        for name in models:
            one = found[name]
            print(f"blur {name}: {one.estimate:.3f} in [{one.lower:.3f}, {one.upper:.3f}]")
        print(f"blur 1.0 is closer than blur {width} by at least {found.lead(1.0, width):.4f}")


def few(images: np.ndarray, labels: np.ndarray, count: int) -> None:
    """Test 75 images of footwear, and 75 of all classes, against 75 others of all classes."""
    footwear = np.isin(labels, [CLASSES.index(name) for name in FOOTWEAR])
    for key, distance in itertools.product(range(count), ("w1", "energy")):
        data, rest = np.split(np.random.default_rng(key).permutation(len(images)), [75])
        for name, kept in {"footwear": rest[footwear[rest]], "all classes": rest}.items():
            rows = images[data], images[kept[:75]]
            found = jb.certify_samples(*rows, PIXELS, DELTA, distance=distance, key=key)
            print(f"key {key}, {distance}, {name}: lower {found.lower:.3f}, p {found.p_value}")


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
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    try:
        pixels, labels = load("train", arguments.folder)
    except ValueError as error:
        parser.error(str(error))
    images = pixels.astype(np.float32) / 255
    if arguments.encoder:
        return noise_in_features(images, arguments.encoder)
    cases = {
        "rankings": lambda: [ranking(images, distance) for distance in ("energy", "gaussian")],
        "dropped": lambda: keys(images, labels, arguments.keys),
        "seen": lambda: seen(images),
        "paired": lambda: paired(images),
        "few": lambda: few(images, labels, arguments.keys),
    }
    for name in arguments.only:
        cases[name]()


if __name__ == "__main__":
    prepare_process()
    main()
