import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.data.features import embed, features_for
from jaxbound.pretrained.image_network import ImageNetwork
from tests.kernel_reference import exact_distance

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 20, 24, 3), np.uint8)
TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}


def save_encoder(folder, seed=0, kind="Dinov2Model", spoil=lambda model: None):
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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_encoder(path := tmp_path_factory.mktemp("encoder"))
    return path


@pytest.fixture(scope="module")
def encode(folder):
    return jb.image_features(folder, batch_size=4, cache=False)


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch that reaches a network."""
    sizes, run = [], ImageNetwork._run
    monkeypatch.setattr(ImageNetwork, "_run", lambda self, b: sizes.append(len(b)) or run(self, b))
    return sizes


def by_transformers(folder, images, **settings):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = processor([image.convert("RGB") for image in images], return_tensors="pt", **settings)
    vectors = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[:, 0]
    return torch.nn.functional.normalize(vectors).detach().numpy()


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_its_own_preprocessing_at_its_own_size_and_at_another(folder, encode):
    images = [Image.fromarray(image) for image in IMAGES]
    close(encode(IMAGES), by_transformers(folder, images))
    halved = {"size": {"shortest_edge": 10}, "crop_size": {"height": 8, "width": 8}}
    small = jb.image_features(folder, size=8, cache=False)
    close(small(IMAGES), by_transformers(folder, images, **halved))


def test_every_way_of_writing_the_same_pixels(folder, encode):
    forms = IMAGES / 255, IMAGES / 127.5 - 1, IMAGES * 1.0, IMAGES.astype(np.uint16) * 257
    for form in (*forms, torch.tensor(IMAGES).permute(0, 3, 1, 2), [*map(Image.fromarray, IMAGES)]):
        close(encode(form), encode(IMAGES))
    grey = IMAGES[..., :1]
    close(encode(grey[..., 0]), encode(grey.repeat(3, axis=3)))
    close(
        jb.image_features(folder, pixel_range=(0, 16), cache=False)(grey / 255 * 16), encode(grey)
    )


def test_samples_are_read_on_the_data_s_scale_and_clipping_is_noted(encode):
    features = features_for(encode, IMAGES / 127.5 - 1)
    close(features((IMAGES | 1) / 255), encode(IMAGES // 2 + 128))
    samples = np.full((2, 20, 24), 1.5)
    table = embed("samples", samples, features)
    close(table, encode(np.full((2, 20, 24), 255, np.uint8)))
    assert (
        len(table.notes) == 1 and "960 of the 960 values of samples lie outside" in table.notes[0]
    )
    with pytest.raises(ValueError, match="far outside -1..1"):
        features(IMAGES)


def test_a_folder_may_mix_sizes_and_modes(folder, encode, tmp_path, embedded):
    images = [
        Image.fromarray(image).resize((17 + 3 * i, 30 - i)).convert(mode)
        for i, (image, mode) in enumerate(
            zip(IMAGES, ["L", "RGB", "RGBA", "P", "LA"] * 2, strict=True)
        )
    ]
    for i, image in enumerate(images):
        image.save(tmp_path / f"{i}.png")
    Image.fromarray(np.asarray(images[0]).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    table = embed("data", jb.image_folder(tmp_path), encode)
    close(table, by_transformers(folder, [*images, images[0]]))
    assert table.row_names[-1] == "deep.png" and embedded == [4, 4, 3]


def test_the_cache_goes_by_content_and_encoder_and_survives_an_interruption(
    folder, encode, tmp_path, embedded
):
    def newly_embedded(source, images, **options):
        encoder = jb.image_features(source, batch_size=4, cache=tmp_path / "cache", **options)
        embedded.clear()
        return encoder(images), sum(embedded)

    def interrupt(label, done, total):
        if done == 8:
            raise KeyboardInterrupt

    first = jb.image_features(folder, batch_size=4, cache=tmp_path / "cache")
    with pytest.raises(KeyboardInterrupt):
        embed("data", IMAGES, first, interrupt)
    vectors, count = newly_embedded(shutil.copytree(folder, tmp_path / "copy"), IMAGES[::-1] / 255)
    assert count == 2
    close(vectors, encode(IMAGES[::-1]))
    assert newly_embedded(folder, IMAGES.reshape(10, 24, 20, 3))[1] == 10
    assert newly_embedded(folder, IMAGES, size=8)[1] == 10
    save_encoder(tmp_path / "copy", seed=1)
    assert newly_embedded(tmp_path / "copy", IMAGES)[1] == 10


def test_known_files_are_not_decoded_and_changed_ones_are(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (files := tmp_path / "files").mkdir()
    Image.fromarray(IMAGES[0]).save(files / "a.png")
    encoder = jb.image_features(folder)
    before = encoder(jb.image_folder(files))
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", lambda *_, **__: pytest.fail("decoded"))
        np.testing.assert_array_equal(encoder(jb.image_folder(files)), before)
    Image.fromarray(IMAGES[1]).save(files / "a.png")
    close(encoder(jb.image_folder(files)), encoder(IMAGES[1:2]))
    (database,) = (tmp_path / "home" / "jaxbound" / "features").iterdir()
    database.write_bytes(b"damaged" * 1000)
    with pytest.warns(UserWarning, match="going on without a cache"):
        close(encoder(IMAGES[:1]), before)


def test_a_classifier_s_missing_pooler_is_not_made_up(tmp_path):
    save_encoder(tmp_path, kind="ViTForImageClassification")
    expected = by_transformers(tmp_path, map(Image.fromarray, IMAGES))
    close(jb.image_features(tmp_path, cache=False)(IMAGES), expected)


def test_a_certificate_in_features(encode):
    data, samples = IMAGES[:6], IMAGES[6:] // 2
    found = jb.certify_samples(data, samples, None, 0.05, distance="energy", features=encode)
    assert found.estimate == pytest.approx(exact_distance(encode(data), encode(samples)), 1e-4)
    assert found.upper == 2 and found.feature_scores.frechet_name == "Fréchet distance"
    with pytest.raises(ValueError, match="put both on one scale"):
        jb.certify_samples(data / 255, samples, None, 0.05, distance="energy", features=encode)


def test_an_encoder_that_returns_nan(tmp_path):
    save_encoder(tmp_path, spoil=lambda model: model.layernorm.weight.data.fill_(np.nan))
    with pytest.raises(ValueError, match="returns NaN"):
        jb.image_features(tmp_path, cache=False)


def test_an_unknown_name(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("nobody/no-such-encoder", tmp_path, tmp_path / "missing"):
        with pytest.raises(ValueError, match=f"cannot load the image encoder {name}"):
            jb.image_features(name)


def test_a_missing_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"pip install '.*\[features\]'"):
        jb.image_features(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be from 1"),
        ({"size": 2}, "cannot embed an image of this size"),
        ({"batch_size": 0.5}, "batch_size must be an integer"),
        ({"pixel_range": (1, 0)}, r"pixel_range must be \(black, white\)"),
        ({"device": "abacus"}, "cannot use device='abacus'"),
        ({"cache": __file__}, "cannot keep features in"),
    ],
)
def test_bad_options(folder, options, message):
    with pytest.raises(ValueError, match=message):
        jb.image_features(folder, **{"cache": False} | options)


@pytest.mark.parametrize("rows", [IMAGES.reshape(10, -1), IMAGES[..., :2], ["a.png"]])
def test_rows_that_are_not_images(encode, rows):
    with pytest.raises(ValueError, match="an image encoder needs"):
        encode(rows)
