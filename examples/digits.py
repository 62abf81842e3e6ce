"""64 dimensions: scikit-learn's handwritten digits against a Gaussian fit.

With 898 images the upper bound is mostly the bias of transport in high dimension. The lower bound
and the per-pixel certificate still show that a Gaussian is not the data.

The digits are by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository (CC BY 4.0).
"""

import numpy as np
from sklearn.datasets import load_digits

import jaxbound as jb

generator = np.random.default_rng(0)
images = generator.permutation(load_digits().images)
training, held_out = images[:899], images[899:]
pixels = jb.Box(0, 16, shape=(8, 8))

flat = training.reshape(len(training), -1)
gaussian = generator.multivariate_normal(flat.mean(axis=0), np.cov(flat.T), len(held_out))
gaussian = gaussian.clip(0, 16).reshape(-1, 8, 8)

models = {
    "other real digits": training,
    "Gaussian fit": gaussian,
    "the mean image": np.broadcast_to(training.mean(axis=0), held_out.shape),
}
print(jb.compare(held_out, models, pixels, delta=0.05), end="\n\n")
print("The Gaussian fit, pixel by pixel:")
print(jb.certify_columns(held_out, gaussian, pixels, delta=0.05))
