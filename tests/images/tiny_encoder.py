"""A small encoder with random weights, and images for it."""

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 20, 24, 3), np.uint8)
TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}


def save_encoder(folder, seed=0, kind="Dinov2Model", spoil=lambda model: None):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(seed)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**TINY, image_size=16, intermediate_size=8)).eval()
    spoil(model)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 20}, '
        '"crop_size": {"height": 16, "width": 16}, "image_mean": [0.4, 0.5, 0.6]}'
    )
    return model


def saved(folder, images, suffix="png"):
    folder.mkdir(parents=True)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{index:03}.{suffix}")
    return jb.image_folder(folder)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)
