import json
import runpy
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.cli.main import main
from jaxbound.images.pipelines import is_plain_ddpm, pipeline_files
from tests.models import ROOT, SQUARE, shared_noise, uniform

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
reference = pytest.importorskip("tests.diffusers_reference")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("pipeline")
    diffusers.DDPMPipeline(reference.tiny_unet(), diffusers.DDPMScheduler()).save_pretrained(path)
    return path


def pixel_error(source, steps, count):
    """Our samples against those of diffusers' loop, at unit scale."""
    model, schedule = jb.load_pipeline(source, steps, device="cpu")
    local = pipeline_files(source).folder
    pipeline = diffusers.DDPMPipeline.from_pretrained(local, low_cpu_mem_usage=False)
    pipeline.scheduler.set_timesteps(steps)
    noise = shared_noise(0, count, model.domain.shape)
    expected = reference.run(
        pipeline.scheduler,
        lambda x, t: pipeline.unet(x, t).sample,
        lambda t: noise(t).transpose(0, 3, 1, 2),
    )
    found = jb.sample(0, model, schedule, count) / 127.5 - 1
    return np.abs(found - expected.clip(-1, 1).transpose(0, 2, 3, 1)).max()


def test_a_pipeline_folder_matches_diffusers(folder):
    assert pixel_error(folder, 4, 3) < 4 * 1e-5


@pytest.mark.slow
def test_cifar10_from_the_hub_matches_diffusers():
    try:
        pipeline_files("google/ddpm-cifar10-32")
    except ValueError as error:
        pytest.skip(str(error))
    assert pixel_error("google/ddpm-cifar10-32", 3, 1) < 3 * 1e-5


@pytest.mark.slow
def test_the_command_line_certifies_and_bounds_a_pipeline(folder, tmp_path, capsys):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(5, 4, 4, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{index}.png")
    options = ["--steps", "2", "--sampler", "ddim", "--json"]
    assert main(["certify", str(tmp_path), str(folder), *options]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["sampler"]["kind"], record["sampler"]["num_steps"]) == ("ddim", 2)
    assert record["domain"] == jb.Box(0, 255, shape=(4, 4, 3)).to_dict()
    assert main(["bound", str(folder), str(tmp_path), *options]) == 0
    assert json.loads(capsys.readouterr().out)["lipschitz_source"] == "sampled"


def test_the_example(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(folder), "--steps", "3", "-n", "4"])
    runpy.run_path(str(ROOT / "examples" / "diffusers_model.py"), run_name="__main__")
    assert "W1 is in" in capsys.readouterr().out


def test_tensors_are_data():
    x, y = torch.tensor(uniform(0, 20), requires_grad=True), torch.tensor(uniform(1, 20)).bfloat16()
    expected = jb.certify_samples(uniform(0, 20), y.float().numpy(), SQUARE, 0.05)
    assert jb.certify_samples(x, y, SQUARE, 0.05).upper == expected.upper


def test_pickled_weights_and_other_pipelines_are_refused(tmp_path):
    pipeline = diffusers.DDPMPipeline(reference.tiny_unet(), diffusers.DDPMScheduler())
    pipeline.save_pretrained(tmp_path, safe_serialization=False)
    with pytest.raises(ValueError, match="pickles are never loaded"):
        jb.load_pipeline(tmp_path)
    (tmp_path / "model_index.json").write_text('{"_class_name": "StableDiffusionPipeline"}')
    with pytest.raises(ValueError, match="StableDiffusionPipeline.*certify_samples"):
        jb.load_pipeline(tmp_path)


def edit(path, **changes):
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if value != "drop"}))


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def test_the_scheduler_is_of_the_class_that_the_index_names(copy):
    edit(copy / "model_index.json", scheduler=["diffusers", "DDIMScheduler"])
    assert is_plain_ddpm(copy) and jb.load_pipeline(copy)[1].settings.kind == "ddim"
    assert pixel_error(copy, 4, 3) < 4 * 1e-5
    edit(copy / "model_index.json", scheduler=["diffusers", "PNDMScheduler"])
    assert not is_plain_ddpm(copy) and is_plain_ddpm(copy, sampler="ddim")
    with pytest.raises(ValueError, match="PNDMScheduler"):
        jb.load_pipeline(copy)


def test_predict_epsilon_is_ignored_as_in_diffusers(copy):
    edit(copy / "scheduler/scheduler_config.json", prediction_type="drop", predict_epsilon=False)
    with pytest.warns(UserWarning, match="predict_epsilon"):
        assert pixel_error(copy, 4, 3) < 4 * 1e-5


def test_a_guided_class_conditional_pipeline_matches_diffusers(tmp_path):
    unet, scheduler = reference.tiny_unet(num_class_embeds=4), diffusers.DDPMScheduler()
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(tmp_path)
    scheduler.set_timesteps(4)
    labels, noise = torch.tensor([2, 0, 1]), shared_noise(0, 3, (4, 4, 3))

    def guided(x, t):
        free = unet(x, t, class_labels=torch.full((3,), 3)).sample
        return free + 2.5 * (unet(x, t, class_labels=labels).sample - free)

    expected = reference.run(scheduler, guided, lambda t: noise(t).transpose(0, 3, 1, 2))
    model, schedule = jb.load_pipeline(tmp_path, 4, pixel_range=(-1, 1), null_label=3, device="cpu")
    found = jb.sample(0, model, schedule, 3, condition=labels, guidance=2.5)
    np.testing.assert_allclose(found, expected.clip(-1, 1).transpose(0, 2, 3, 1), atol=4 * 1e-5)
    with pytest.raises(ValueError, match="null_label"):
        jb.sample(0, *jb.load_pipeline(tmp_path, 4), 3, condition=0, guidance=2.5)


@pytest.fixture
def hub(copy, serve):
    return serve(copy).cache


@pytest.mark.parametrize("shard_size", ["20KB", "1GB"])
@pytest.mark.parametrize("variant", [None, "fp16"])
def test_variants_and_shards_load_from_a_folder_and_from_the_hub(copy, hub, variant, shard_size):
    shutil.rmtree(copy / "unet")
    unet = reference.tiny_unet().half()
    unet.save_pretrained(copy / "unet", variant=variant, max_shard_size=shard_size)
    assert any(copy.glob("unet/*index*")) == (shard_size == "20KB")
    for source in (copy, "someone/pipeline"):
        loaded = jb.load_pipeline(source, channels_last=False, device="cpu")[0].apply_fn.module
        torch.testing.assert_close(loaded.state_dict(), unet.float().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shard_size", ["20KB", "1GB"])
def test_offline_the_variant_that_was_cached_loads(copy, serve, shard_size):
    unet, hub = reference.tiny_unet().half(), serve(copy)
    unet.save_pretrained(copy / "unet", variant="fp16", max_shard_size=shard_size)
    jb.load_pipeline("someone/pipeline", variant="fp16", revision="v2")
    assert hub.revisions == {"v2"}
    hub.online = False
    loaded = jb.load_pipeline("someone/pipeline", channels_last=False)[0].apply_fn.module
    torch.testing.assert_close(loaded.cpu().state_dict(), unet.float().state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="no variant 'ema'"):
        jb.load_pipeline("someone/pipeline", variant="ema")


def test_a_choice_of_variants_is_the_users_and_only_that_one_is_fetched(copy, hub):
    shutil.rmtree(copy / "unet")
    for variant in ("fp16", "ema"):
        reference.tiny_unet().save_pretrained(copy / "unet", variant=variant)
    with pytest.raises(ValueError, match="no default weights, only 'ema', 'fp16'"):
        jb.load_pipeline("someone/pipeline")
    with pytest.raises(ValueError, match="no variant 'bf16'"):
        jb.load_pipeline(copy, variant="bf16")
    jb.load_pipeline("someone/pipeline", variant="ema")
    assert [path.suffixes[0] for path in hub.rglob("*.safetensors")] == [".ema"]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model_index.json", {"_class_name": "LDMPipeline"}, "is a LDMPipeline"),
        ("model_index.json", {"unet": ["diffusers", "UNet1DModel"]}, "must hold a UNet2DModel"),
        ("scheduler/scheduler_config.json", {"variance_type": "learned"}, "learned"),
        ("unet/config.json", {"out_channels": 6}, "out_channels"),
        ("unet/config.json", {"class_embed_type": "identity"}, "class_embed_type"),
    ],
)
def test_what_cannot_run_is_refused_before_weights_are_fetched(copy, hub, file, change, message):
    edit(copy / file, **change)
    with pytest.raises(ValueError, match=message):
        jb.load_pipeline("someone/pipeline")
    assert not is_plain_ddpm("someone/pipeline")
    assert not any(hub.rglob("*.safetensors"))


def test_an_index_cannot_lead_to_a_pickle(copy):
    weights = reference.tiny_unet().state_dict()
    torch.save(weights, copy / "unet/shard.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "shard.bin")}
    (copy / "unet/diffusion_pytorch_model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match="'shard.bin'.*pickles are never loaded"):
        jb.load_pipeline(copy)


@pytest.mark.parametrize(("size", "cause"), [([7, 10], "multiples of 2"), (None, "is None")])
def test_a_sample_size_that_cannot_be_drawn_exits_with_the_cause(tmp_path, capsys, size, cause):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = diffusers.UNet2DModel(size, block_out_channels=(4, 8), norm_num_groups=2, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "model")
    for flags in ([], ["--sampler", "ddim"]):
        out = ["--out", str(tmp_path / "samples.npy")]
        assert (
            main(["sample", str(tmp_path / "model"), "-n", "2", "--steps", "2", *out, *flags]) == 2
        )
        error = capsys.readouterr().err
        assert "sample_size" in error and cause in error


@pytest.mark.slow
def test_coupled_pipelines_models_and_folders(folder, encode, encoder_folder, tmp_path, capsys):
    def ddpm(steps):
        return jb.load_pipeline(folder, steps)

    found = jb.certify_coupled(ddpm(8), ddpm(4), num_samples=6, features=encode)
    assert found.domain.diameter == 2 and found.encoder.digest == encode.digest
    assert 0 < found.estimate < found.unrelated
    own = jb.pipeline_generator(folder, num_inference_steps=2)
    assert jb.certify_coupled(own, own, num_samples=4).estimate == 0

    for name, images in zip("ab", [own(0, 5), own(0, 5) // 2], strict=True):
        (tmp_path / name).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / name / f"{index}.png")
    paired = [str(tmp_path / name) for name in "ab"]
    for arguments in (
        paired,
        [*paired, "--features", str(encoder_folder), "--plot", str(tmp_path / "moved.png")],
        [str(folder), str(folder), "--steps", "4,2", "-n", "5", "--resume", str(tmp_path / "kept")],
    ):
        assert main(["coupled", *arguments, "--json"]) == 0
        record = json.loads(capsys.readouterr().out)
        assert record["num_samples"] == 5 and record["estimate"] > 0
