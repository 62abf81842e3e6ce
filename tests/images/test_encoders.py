import hashlib
import importlib.util
import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.images.features import embed
from tests.images.tiny_encoder import IMAGES, close, save_encoder, saved
from tests.kernel_reference import exact_distance

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


@pytest.fixture
def folder(encoder_folder):
    return encoder_folder


@pytest.fixture
def watch(request):
    """Calls a function with each batch that reaches a network."""

    def start(function):
        def hook(module, inputs):
            if isinstance(module, torch.nn.Conv2d):
                function(inputs[0])

        request.addfinalizer(torch.nn.modules.module.register_module_forward_pre_hook(hook).remove)

    return start


@pytest.fixture
def embedded(watch):
    """The size of each batch that reaches a network."""
    sizes = []
    watch(lambda batch: sizes.append(len(batch)))
    return sizes


def raw_features(folder, images, **settings):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = processor([image.convert("RGB") for image in images], return_tensors="pt", **settings)
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[:, 0]


def by_transformers(folder, images, **settings):
    return torch.nn.functional.normalize(raw_features(folder, images, **settings)).numpy()


def test_its_own_preprocessing_at_its_own_size_and_at_another(folder, encode):
    images = [Image.fromarray(image) for image in IMAGES]
    close(encode(IMAGES), by_transformers(folder, images))
    halved = {"size": {"shortest_edge": 10}, "crop_size": {"height": 8, "width": 8}}
    small = jb.image_features(folder, size=8, cache=False)
    close(small(IMAGES), by_transformers(folder, images, **halved))


def test_raw_lengths_the_preprocessing_and_the_digest_survive_the_cache(tmp_path):
    folder = tmp_path / "encoder"
    save_encoder(folder, spoil=lambda model: model.layernorm.weight.data.uniform_(0, 3))
    expected = raw_features(folder, map(Image.fromarray, IMAGES))
    for _ in range(2):
        encoder = jb.image_features(folder, batch_size=4, cache=tmp_path)
        table = embed("data", IMAGES, encoder)
        np.testing.assert_allclose(table.values * table.lengths[:, None], expected, atol=1e-4)
        weights = (folder / "model.safetensors").read_bytes()
        assert encoder.digest == hashlib.sha256(weights).hexdigest()
        assert encoder.preprocessing.startswith(
            "8-bit RGB, bicubic resize to shortest edge 20, centre crop to 16 × 16, range 0..1 "
            "less mean 0.4/0.5/0.6 over std"
        )
        assert encoder.preprocessing.endswith("the pooled output")


def test_a_size_is_rounded_up_to_whole_patches(folder):
    encoder = jb.image_features(folder, 10, cache=False)
    assert encoder.name.endswith("at 12 pixels") and "size=10 in whole" in encoder.preprocessing
    whole = {"size": {"shortest_edge": 15}, "crop_size": {"height": 12, "width": 12}}
    close(encoder(IMAGES), by_transformers(folder, map(Image.fromarray, IMAGES), **whole))


@pytest.mark.parametrize(("own", "size"), [(224, 384), (384, 64), (224, 64)])
def test_a_resnet_keeps_its_view_at_any_size(tmp_path, own, size):
    """Its processor crops below 384 pixels, and from there on warps the whole image."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    settings = {"image_processor_type": "ConvNextImageProcessor", "crop_pct": 0.75, "size": own}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    images = np.full((3, 80, 120, 3), 100, np.uint8)
    images[1, :6] = images[2, 13:16] = 255  # the crop begins at row 10
    plain, edge, inside = jb.image_features(tmp_path, size, cache=False)(images)
    assert np.allclose(plain, edge, atol=1e-6) == (own < 384)
    assert not np.allclose(plain, inside, atol=1e-6)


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
    assert table.row_names[-1] == "deep.png" and embedded == [4, 4, 3]
    close(table, by_transformers(folder, [*images, images[0]]))


def test_the_cache_goes_by_content_and_encoder_and_survives_an_interruption(
    folder, encode, tmp_path, embedded
):
    fresh = iter(IMAGES[:, None, :2])

    def newly_embedded(source, images, **options):
        encoder = jb.image_features(source, batch_size=4, cache=tmp_path / "cache", **options)
        encoder(next(fresh))  # loads the network, which tries it on an image of its own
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


def test_a_bad_file_is_named_what_was_finished_is_kept_and_no_file_is_decoded_twice(
    folder, tmp_path, monkeypatch, embedded
):
    files = saved(tmp_path / "files", IMAGES)
    encoder = jb.image_features(folder, batch_size=4, cache=tmp_path)
    last, opened, open_image = tmp_path / "files" / "009.png", [], Image.open
    whole = last.read_bytes()
    last.write_bytes(whole[:200])
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(1) or open_image(*a, **k))
    with pytest.raises(ValueError, match="009.png is not a readable image"):
        encoder(files)
    assert len(opened) == 10
    last.write_bytes(whole)
    embedded.clear()
    vectors = encoder(files)
    assert len(opened) == 12 and embedded == [2]
    np.testing.assert_array_equal(encoder(IMAGES), vectors)


def test_the_next_batch_is_decoded_while_the_network_runs(folder, tmp_path, monkeypatch, watch):
    files = saved(tmp_path / "files", IMAGES[:2])
    encoder = jb.image_features(folder, batch_size=1, cache=False)
    decoded, open_image = threading.Semaphore(0), Image.open
    overlaps = []
    monkeypatch.setattr(Image, "open", lambda *a, **k: decoded.release() or open_image(*a, **k))
    watch(lambda _: overlaps.append(overlaps or all(decoded.acquire(timeout=60) for _ in "ab")))
    encoder(files)
    assert overlaps[0] is True


@pytest.mark.slow
def test_a_second_run_imports_no_network_library(folder, tmp_path):
    files = saved(tmp_path / "files", IMAGES)
    expected = jb.image_features(folder, cache=tmp_path)(files)
    program = (
        "import sys, jaxbound as jb; name, cache, files = sys.argv[1:]\n"
        "print(jb.image_features(name, cache=cache)(jb.image_folder(files)).tolist())\n"
        "assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    command = [sys.executable, "-c", program, folder, tmp_path, files.name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_array_equal(json.loads(output), expected)


def test_the_network_runs_without_tf32_or_autocast(encode, watch):
    switches, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), []
    expected, before = encode(IMAGES[:1]), [switch.fp32_precision for switch in switches]
    watch(lambda _: seen.extend(switch.fp32_precision for switch in switches))
    with torch.autocast("cpu", torch.bfloat16):
        close(encode(IMAGES[:1]), expected)
    assert seen == ["ieee"] * 2 and before == [switch.fp32_precision for switch in switches]


def test_a_hub_name_at_a_revision_and_then_offline(folder, encode, serve):
    hub = serve(folder)
    for hub.online in (True, False):
        close(jb.image_features("a/b", revision="v2", cache=False)(IMAGES), encode(IMAGES))
    assert hub.revisions == {"v2"}


def test_a_hub_name_is_fetched_when_nothing_has_used_the_client_yet(folder):
    program = (
        "import sys, huggingface_hub\n"
        "from jaxbound.images.model_files import ModelFiles\n"
        "huggingface_hub.snapshot_download = lambda *name, **options: sys.argv[1]\n"
        "print(ModelFiles('a/b', None, ['config.json'], 'features').folder)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, folder], text=True)
    assert output.strip() == str(folder)


def test_pickles_are_neither_fetched_nor_converted(tmp_path, serve):
    folder = tmp_path / "encoder"
    torch.save(save_encoder(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    hub = serve(folder)
    for name in (folder, "someone/encoder"):
        with pytest.raises(ValueError, match="no model.safetensors.*pickles are never loaded"):
            jb.image_features(name)
    assert {path.suffix for path in hub.cache.iterdir()} == {".json"}
    (folder / "config.json").write_text('{"transformers_weights": "adapter_model.bin"}')
    with pytest.raises(ValueError, match="'adapter_model.bin'.*pickles are never loaded"):
        jb.image_features(folder)


@pytest.mark.parametrize(
    ("package", "file", "config"),
    [
        ("timm", "config.json", {"architecture": "resnet18", "pretrained_cfg": {}}),
        (
            "torchvision",
            "preprocessor_config.json",
            {"image_processor_type": "DINOv3ViTImageProcessorFast"},
        ),
    ],
)
def test_an_encoder_that_needs_another_package_names_it(folder, tmp_path, package, file, config):
    if importlib.util.find_spec(package):
        pytest.skip(f"{package} is installed")
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("prepro*"))
    (copy / file).write_text(json.dumps(config))
    with pytest.raises(ImportError, match=f"run: pip install .*{package}"):
        jb.image_features(copy, cache=False)


def test_a_classifier_s_missing_pooler_is_not_made_up(tmp_path):
    save_encoder(tmp_path, kind="ViTForImageClassification")
    expected = by_transformers(tmp_path, map(Image.fromarray, IMAGES))
    close(jb.image_features(tmp_path, cache=False)(IMAGES), expected)


def test_a_certificate_in_features(encode):
    data, samples = IMAGES[:6], IMAGES[6:] // 2
    found = jb.certify_samples(data, samples, None, 0.05, distance="energy", features=encode)
    assert found.estimate == pytest.approx(exact_distance(encode(data), encode(samples)), 1e-4)
    assert found.upper == found.largest == pytest.approx(2, abs=1e-15)
    assert found.feature_scores.frechet_name == "Fréchet distance"
    with pytest.raises(ValueError, match="on one scale"):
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
        jb.image_features(folder, cache=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be from 1"),
        ({"revision": "main"}, "revision must be .* of a hub name"),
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
