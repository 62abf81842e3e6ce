"""Encoders and whole pipelines, tiny and made here."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb

pytestmark = pytest.mark.slow
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
diffusers = pytest.importorskip("diffusers")


def save_images(folder, images):
    Path(folder).mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{folder}-{index:03}.png")


def test_a_report_in_features_and_a_second_run_that_loads_no_network(run, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    config = transformers.Dinov2Config(**sizes, image_size=16, intermediate_size=8)
    transformers.Dinov2Model(config).save_pretrained("encoder")
    Path("encoder/preprocessor_config.json").write_text(
        '{"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 16}, '
        '"crop_size": {"height": 16, "width": 16}}'
    )
    real, made = np.random.default_rng(0).integers(60, size=(2, 75, 16, 16, 3))
    real[::2] += 190  # the samples lack the bright kind
    save_images("real", real), save_images("made", made)

    command = "report real made --features encoder --html page.html --json"
    record = run(command)
    expected = jb.report(
        jb.image_folder("real"), jb.image_folder("made"), features=jb.image_features("encoder")
    )
    assert record["summary"] == expected.summary and "proved to differ" in expected.summary
    page = Path("page.html").read_text("utf-8")
    assert "75 images of data" in page and "real-0" not in page
    monkeypatch.delattr(transformers.Dinov2Model, "__init__")
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", pytest.fail)
    assert run(command) == record


def test_any_pipeline_is_sampled_certified_and_reported(run):
    torch.manual_seed(0)
    transformer = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=4, num_layers=1, sample_size=4, out_channels=8
    )
    small = {"block_out_channels": (8,), "norm_num_groups": 2, "sample_size": 4}
    scheduler = diffusers.EulerDiscreteScheduler()
    diffusers.DiTPipeline(transformer, diffusers.AutoencoderKL(**small), scheduler).save_pretrained(
        "dit"
    )
    flags = "--steps 2 --guidance 1"
    run(f"sample dit -n 20 {flags} --class-labels 3 --out fixed.npy")
    run(f"sample dit -n 20 {flags} --label 3 --out labelled.npy")
    np.testing.assert_array_equal(np.load("fixed.npy"), np.load("labelled.npy"))
    assert np.load("fixed.npy").shape == (20, 4, 4, 3) and not [*Path().glob("*.parts")]

    save_images("real", np.load("fixed.npy"))
    record = run(f"certify real dit {flags} --class-labels 3,5 --distance energy --json")
    generate = jb.pipeline_generator(
        "dit", num_inference_steps=2, guidance_scale=1.0, class_labels=[3, 5]
    )
    pixels = jb.Box(0, 255, shape=(4, 4, 3))
    expected = jb.certify_samples(np.load("fixed.npy"), generate, pixels, 0.05, distance="energy")
    assert (record["upper"], record["sampler"]["num_steps"]) == (expected.upper, 2)
    assert run(f"report real dit {flags} --class-labels 3 --json")["num_samples"] == 20
    for flag, message in [
        ("", "--label"),
        ("--pixel-range 0:1", "8-bit"),
        ("--prompt a", "prompt"),
    ]:
        assert message in run(f"sample dit -n 2 {flag} --out no.npy", 2)
