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


@pytest.mark.parametrize(
    ("kind", "inputs", "words"),
    [(Network, PLANES / 255, "floats on 0..1"), (Inception, PLANES, "uint8 on 0..255")],
)
def test_images_reach_a_module_in_the_format_that_it_takes(tmp_path, kind, inputs, words):
    pictures, module = [*map(Image.fromarray, IMAGES)], kind()
    module.batch_size = 2  # the last batch has one row
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
    for rows in (jb.image_folder(tmp_path), pictures, IMAGES, IMAGES / 127.5 - 1):
        encoder = features_for(module, rows)
        assert f"(n, 3, H, W) {words}" in encoder.preprocessing
        close(encoder(rows), expected(kind(), inputs))
    close(embed("data", PLANES, module), expected(kind(), inputs))
    assert module.training and module.layers[1].num_batches_tracked == 0


def test_rows_that_a_module_accepts_are_passed_as_given():
    signed = PLANES / 127.5 - 1
    encoder = features_for(Network(), signed)
    assert "as given" in encoder.preprocessing
    close(encoder(signed), expected(Network(), signed))
    close(encoder(signed.permute(0, 2, 3, 1)), expected(Network(), signed))
    close(embed("data", [*map(Image.fromarray, IMAGES)], torch.nn.Flatten()), IMAGES.reshape(5, -1))
    linear, rows = torch.nn.Linear(3, 2), IMAGES[:, 0, 0]
    close(embed("data", rows % 4, linear), expected(linear, torch.tensor(rows % 4).float()))


def test_grey_images_several_sizes_and_a_declared_range():
    grey = PLANES[:, :1] / 255
    close(embed("data", IMAGES[..., 0], Network(1)), expected(Network(1), grey))
    close(embed("data", IMAGES[..., 0], Network()), expected(Network(), grey.repeat(1, 3, 1, 1)))
    module = Network()
    module.pixel_range = (-1, 1)
    found = embed("data", [Image.fromarray(IMAGES[0]), Image.fromarray(IMAGES[1, :4])], module)
    close(found.values[:1], expected(Network(), PLANES[:1] / 127.5 - 1))
    close(found.values[1:], expected(Network(), PLANES[1:2, :, :4] / 127.5 - 1))


def test_a_result_names_the_format_and_the_weights():
    pictures = [*map(Image.fromarray, IMAGES)]
    found = jb.certify_samples(
        pictures, IMAGES // 2, None, 0.05, distance="gaussian", bandwidth=1, features=Inception()
    )
    record = str(found.to_dict())
    assert "uint8 on 0..255" in record and features_for(Inception(), IMAGES).digest in record


def test_the_digest_is_of_the_weights():
    changed = Network()
    changed.layers[1].running_mean[0] = 1e-3
    modules = Network(), Network().eval(), changed, Network().bfloat16()
    first, same, *others = (features_for(module, IMAGES).digest for module in modules)
    assert first == same and len({first, *others}) == 3
    assert features_for(np.square, IMAGES).digest is None


def test_a_module_that_takes_no_format_is_refused_with_what_it_said():
    with pytest.raises(ValueError, match=r"(?s)Network cannot embed.*as given.*uint8.*5 channels"):
        embed("data", IMAGES, Network(5))
