import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.images.features import embed, features_for

torch = pytest.importorskip("torch")

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 6, 8, 3), np.uint8)
PLANES = torch.tensor(IMAGES).permute(0, 3, 1, 2)


class Network(torch.nn.Module):
    """Takes floats. It is left in training mode, with dropout and batch statistics."""

    def __init__(self, channels=3):
        super().__init__()
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(channels, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout()
        self.layers = torch.nn.Sequential(*layers, torch.nn.AdaptiveMaxPool2d(1))

    def forward(self, x):
        return self.layers(x).squeeze()


class Inception(Network):
    """Takes bytes only, and returns a tuple."""

    def forward(self, x):
        assert x.dtype == torch.uint8, "Expecting image as torch.Tensor with dtype=torch.uint8"
        return self.layers((x.float() - 128) / 128), x


def expected(module, inputs):
    with torch.no_grad():
        output = module.eval()(inputs)
    return (output[0] if isinstance(output, tuple) else output).reshape(len(inputs), -1)


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_images_reach_a_module_in_one_format_however_they_are_stored(tmp_path):
    pictures, module = [*map(Image.fromarray, IMAGES)], Network()
    module.batch_size = 2  # the last batch has one row
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
    for rows in (jb.image_folder(tmp_path), pictures, IMAGES, IMAGES / 255, PLANES):
        encoder = features_for(module, rows)
        assert "(n, 3, H, W) floats on 0..1" in encoder.preprocessing
        close(encoder(rows), expected(Network(), PLANES / 255))
    assert module.training and module.layers[1].num_batches_tracked == 0


def test_floats_on_another_range_need_it_stated():
    signed = PLANES / 127.5 - 1
    with pytest.raises(ValueError, match=r"floats are read on 0\.\.1.*pixel_range="):
        embed("data", signed, Network())
    encoder = jb.image_features(Network(), pixel_range=(-1, 1))
    close(encoder(signed), expected(Network(), PLANES / 255))
    with pytest.raises(ValueError, match="size"):
        jb.image_features(Network(), 32)


def test_other_rows_are_passed_as_given():
    linear, rows = torch.nn.Linear(3, 2), IMAGES[:, 0, 0]
    close(embed("data", rows * 1.0, linear), expected(linear, torch.tensor(rows).float()))
    tokens, ids = torch.nn.EmbeddingBag(256, 2), rows.astype(np.int64)
    close(embed("data", ids, tokens), expected(tokens, torch.tensor(ids)))


def test_grey_images_several_sizes_and_a_declared_range():
    grey, pictures = PLANES[:, :1] / 255, [*map(Image.fromarray, IMAGES[..., 0])]
    close(embed("data", IMAGES[..., 0], Network(1)), expected(Network(1), grey))
    close(embed("data", pictures, Network()), expected(Network(), grey.repeat(1, 3, 1, 1)))
    module = Network()
    module.pixel_range = (-1, 1)
    found = embed("data", [Image.fromarray(IMAGES[0]), Image.fromarray(IMAGES[1, :4])], module)
    close(found.values[:1], expected(Network(), PLANES[:1] / 127.5 - 1))
    close(found.values[1:], expected(Network(), PLANES[1:2, :, :4] / 127.5 - 1))


def test_a_result_names_the_format_and_the_weights():
    pictures = [*map(Image.fromarray, IMAGES)]
    found = jb.certify_samples(
        pictures, IMAGES // 2, None, 0.05, distance="gaussian", bandwidth=1, features=Network()
    )
    record = str(found.to_dict())
    assert "floats on 0..1" in record and features_for(Network(), IMAGES).digest in record


def test_the_digest_is_of_the_weights():
    changed = Network()
    changed.layers[1].running_mean[0] = 1e-3
    modules = Network(), Network().eval(), changed, Network().bfloat16()
    first, same, *others = (features_for(module, IMAGES).digest for module in modules)
    assert first == same and len({first, *others}) == 3
    assert features_for(np.square, IMAGES).digest is None


def test_a_module_that_takes_another_format_is_refused_until_it_is_wrapped():
    with pytest.raises(ValueError, match=r"(?s)Inception cannot.*uint8.*floats on 0\.\.1.*wrap"):
        embed("data", IMAGES, Inception())

    class TakesFloats(Inception):
        def forward(self, x):
            return super().forward((255 * x).round().byte())

    close(embed("data", IMAGES, TakesFloats()), expected(Inception(), PLANES))


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.BatchNorm1d(3, track_running_stats=False),
        torch.nn.Softmax(dim=0),
    ],
)
def test_a_module_that_mixes_its_batch_is_refused(layer):
    data, samples = np.random.default_rng(0).normal(size=(2, 50, 3))
    with pytest.raises(ValueError, match="the rest of its batch"):
        jb.certify_samples(data, samples + 5, None, 0.05, distance="gaussian", features=layer)
