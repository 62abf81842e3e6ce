import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxbound as jb
from jaxbound.cli.main import main
from jaxbound.io.pipeline_files import pipeline_folder
from tests.models import ROOT, SQUARE, run_python, shared_noise, uniform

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
    pipeline = diffusers.DDPMPipeline.from_pretrained(source, low_cpu_mem_usage=False)
    pipeline.scheduler.set_timesteps(steps)
    model, schedule = jb.load_pipeline(source, steps, device="cpu")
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


def test_cifar10_from_the_hub_matches_diffusers():
    try:
        source = pipeline_folder("google/ddpm-cifar10-32")
    except ValueError as error:
        pytest.skip(str(error))
    assert pixel_error(source, 3, 1) < 3 * 1e-5


def test_the_command_line_certifies_and_bounds_a_pipeline(folder, tmp_path, capsys):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(5, 4, 4, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{index}.png")
    options = ["--steps", "2", "--sampler", "ddim", "--json"]
    assert main(["certify", str(tmp_path), str(folder), *options]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["sampler"]["kind"], record["sampler"]["num_steps"]) == ("ddim", 2)
    assert record["diameter"] == pytest.approx(255 * 48**0.5)
    assert main(["bound", str(folder), str(tmp_path), *options]) == 0
    assert json.loads(capsys.readouterr().out)["lipschitz_source"] == "sampled"


def test_the_example(folder):
    output = run_python(ROOT / "examples" / "diffusers_model.py", folder, "--steps", 3, "-n", 4)
    assert "W1 is in" in output


def test_a_module_runs_in_evaluation_mode_and_is_left_as_found(schedule):
    unet = reference.tiny_unet().train()
    model = jb.Model(unet, None, jb.Box(-1, 1, shape=(3, 4, 4)))
    first, second = (jb.sample(0, model, schedule, 3, block_size=size) for size in (3, 2))
    np.testing.assert_allclose(first, second, atol=1e-3)
    assert all(part.training for part in unet.modules())
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda: jb.sample(0, model, schedule, 3))()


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


@pytest.mark.parametrize(
    "mix",
    [
        torch.nn.BatchNorm1d(2, track_running_stats=False),
        lambda x: x - x.mean(0),
        lambda x: x / x.std(),
        lambda x: x.flip(0),
        lambda x: x + torch.rand_like(x),
    ],
)
def test_a_module_that_is_random_or_mixes_its_batch_is_refused(schedule, mix):
    class Network(torch.nn.Module):
        def forward(self, x, t):
            return mix(x)

    with pytest.raises(ValueError, match="depends on the rest of its batch"):
        jb.sample(0, jb.Model(Network(), None, SQUARE), schedule, 9)
