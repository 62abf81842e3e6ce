import inspect
import json
import shutil

import numpy as np
import pytest

import jaxbound as jb

torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
transformers = pytest.importorskip("transformers")
reference = pytest.importorskip("tests.diffusers_reference")

pytestmark = pytest.mark.filterwarnings("ignore:::diffusers")

STEPS = {"num_inference_steps": 3}
PROMPTS, LABELS = ["a", "b a", "b", "a a b", "a"], [3, 0, 7, 3, 999]
SMALL = {"block_out_channels": (8,), "norm_num_groups": 2, "layers_per_block": 1, "sample_size": 4}


def text_parts(kind="CLIPTextModel"):
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=6)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 4, "vocab_size": 4}
    config = transformers.CLIPTextConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, bos_token_id=0, eos_token_id=1
    )
    return getattr(transformers, kind)(config), tokenizer


def latent(scheduler):
    vqvae = diffusers.VQModel(**SMALL, num_vq_embeddings=8)
    return diffusers.LDMPipeline(vqvae, reference.tiny_unet(), scheduler)


def dit(scheduler):
    transformer = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=4, num_layers=1, sample_size=4, out_channels=8
    )
    return diffusers.DiTPipeline(transformer, diffusers.AutoencoderKL(**SMALL), scheduler)


def stable(scheduler):
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DConditionModel(
        **SMALL | {"sample_size": 8}, **blocks, cross_attention_dim=8, attention_head_dim=2
    )
    vae = diffusers.AutoencoderKL(**SMALL)
    return diffusers.StableDiffusionPipeline(
        vae, *text_parts(), unet, scheduler, None, None, requires_safety_checker=False
    )


def flow(scheduler):
    widths = {"joint_attention_dim": 16, "caption_projection_dim": 8, "pooled_projection_dim": 8}
    transformer = diffusers.SD3Transformer2DModel(
        4, 1, 4, 1, attention_head_dim=4, num_attention_heads=2, out_channels=4, **widths
    )
    vae, kind = diffusers.AutoencoderKL(**SMALL, shift_factor=0.1), "CLIPTextModelWithProjection"
    return diffusers.StableDiffusion3Pipeline(
        transformer, scheduler, vae, *text_parts(kind), *text_parts(kind), None, None
    )


def build(make, scheduler="EulerDiscrete", **settings):
    torch.manual_seed(0)
    return make(getattr(diffusers, f"{scheduler}Scheduler")(**settings))


def by_diffusers(pipeline, seeds, conditions, **keywords):
    """Each picture in a call of its own."""
    for part in pipeline.components.values():
        getattr(part, "eval", lambda: None)()
    pipeline.set_progress_bar_config(disable=True)
    pictures = []
    for index, seed in enumerate(seeds):
        torch.manual_seed(seed + 1)
        given = [conditions[index : index + 1]] if conditions else []
        generator = torch.Generator().manual_seed(seed)
        pictures += pipeline(*given, generator=generator, **STEPS, **keywords).images
    return np.stack(pictures)


def same(found, expected):
    """Other batches round otherwise, which can move a pixel to the next of its 256 levels."""
    assert found.dtype == np.uint8 and found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).max() <= 1 and np.mean(found != expected) < 0.02


@pytest.mark.parametrize(
    ("make", "scheduler", "conditions", "keywords"),
    [
        (latent, "EulerDiscrete", None, {}),
        (latent, "DPMSolverMultistep", None, {}),
        (latent, "DDIM", None, {"eta": 1.0}),  # its steps draw from PyTorch's global generator
        (dit, "EulerDiscrete", LABELS, {}),
        (dit, "DPMSolverMultistep", LABELS, {"guidance_scale": 1.0}),
        (dit, "DDPM", LABELS, {}),  # so do these
        (stable, "EulerAncestralDiscrete", PROMPTS, {}),
        (stable, "DPMSolverMultistep", PROMPTS, {"guidance_scale": 2.0}),
        (flow, "FlowMatchEulerDiscrete", PROMPTS, {}),
    ],
)
def test_the_images_are_diffusers_for_their_seeds_at_any_batch_size(
    make, scheduler, conditions, keywords
):
    pipeline, found = build(make, scheduler), []
    state, given = torch.get_rng_state(), [np.array(conditions)] if conditions else []
    for size in (1, 3):
        generate = jb.pipeline_generator(
            pipeline, batch_size=size, device="cpu", **STEPS, **keywords
        )
        found.append(generate(7, 5, *given))
    assert torch.equal(state, torch.get_rng_state())
    expected = by_diffusers(pipeline, generate.seeds(7, 5), conditions, **keywords)
    assert len(np.unique(expected, axis=0)) == 5
    np.testing.assert_array_equal(found[0], expected)
    same(found[1], expected)


@pytest.fixture(scope="module")
def text_pipeline():
    return build(stable, "DPMSolverMultistep", use_karras_sigmas=True)


def test_seeds_depend_on_the_key_and_the_index_alone(text_pipeline):
    seeds = jb.pipeline_generator(text_pipeline).seeds
    assert seeds(0, 5)[:3] == seeds(0, 3) and len({*seeds(0, 5), *seeds(1, 5)}) == 10


def test_fixed_conditions(text_pipeline):
    options = STEPS | {"negative_prompt": "b", "device": "cpu"}
    fixed = jb.pipeline_generator(text_pipeline, prompt="a", **options)
    free = jb.pipeline_generator(text_pipeline, **options)
    assert [len(inspect.signature(f).parameters) for f in (fixed, free)] == [2, 3]
    each = {prompt: free(0, 16, prompt) for prompt in ("a", "b a")}
    same(fixed(0, 16), each["a"])
    mixture = jb.pipeline_generator(text_pipeline, prompt=[*each], **options)(0, 16)
    first, second = (np.abs(mixture - 1.0 * one).max(axis=(1, 2, 3)) <= 1 for one in each.values())
    assert (first != second).all() and first.any() and second.any()
    with torch.no_grad():
        embeddings = text_pipeline.encode_prompt("a", "cpu", 1, True, "b")
    given = dict(zip(("prompt_embeds", "negative_prompt_embeds"), embeddings, strict=True))
    same(jb.pipeline_generator(text_pipeline, **STEPS, **given)(0, 3), each["a"][:3])


def test_a_certificate_passes_the_conditions_and_records_the_sampler(text_pipeline):
    generate, prompts = jb.pipeline_generator(text_pipeline, **STEPS), np.array(["a", "b"] * 4)
    data, box = generate(1, 8, prompts), jb.Box(0, 255, shape=(8, 8, 3))
    found = jb.certify_samples(data, generate, box, 0.05, distance="energy", condition=prompts)
    record = json.loads(json.dumps(found.to_dict()))["sampler"]
    assert record["kind"] == "DPMSolverMultistep" and record["use_karras_sigmas"]
    assert (record["num_steps"], record["guidance_scale"], found.lower) == (3, 7.5, 0)
    assert "StableDiffusionPipeline" in str(found)
    with pytest.raises(ValueError, match="StableDiffusionPipeline takes a condition"):
        jb.certify_samples(data, generate, box, 0.05, distance="energy")


@pytest.fixture(scope="module")
def folder(text_pipeline, tmp_path_factory):
    text_pipeline.save_pretrained(path := tmp_path_factory.mktemp("pipeline"))
    return path


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def test_a_folder_that_was_saved_without_some_parts(tmp_path):
    pipeline = build(flow, "FlowMatchEulerDiscrete")
    pipeline.save_pretrained(tmp_path)
    same(*(jb.pipeline_generator(source, **STEPS)(0, 2, "a") for source in (tmp_path, pipeline)))


def test_a_folder_a_hub_name_and_its_cached_variant_offline(text_pipeline, copy, serve):
    expected = jb.pipeline_generator(text_pipeline, **STEPS)(0, 2, "a")
    same(jb.pipeline_generator(copy, **STEPS)(0, 2, "a"), expected)
    for name in ("unet", "text_encoder"):
        (weights,) = (copy / name).glob("*.safetensors")
        shutil.copy(weights, weights.with_suffix(".fp16.safetensors"))
    hub = serve(copy)
    with pytest.raises(ValueError, match="takes no steps"):
        jb.pipeline_generator("someone/pipeline", revision="v2", steps=3)
    jb.pipeline_generator("someone/pipeline", variant="fp16", revision="v2")
    fetched = sorted(path.suffixes[0] for path in hub.cache.rglob("*.safetensors"))
    assert fetched == [".fp16", ".fp16", ".safetensors"] and hub.revisions == {"v2"}
    hub.online = False
    cached = jb.pipeline_generator("someone/pipeline", **STEPS)
    same(cached(0, 2, "a"), expected)
    assert "variant fp16" in str(cached.record)


@pytest.mark.parametrize(
    "change",
    [
        {"unet": ["own", "UNet"]},
        {"_class_name": ["own", "Pipeline"]},
        {"tokenizer": ["transformers", "AutoTokenizer"]},
    ],
)
def test_a_repository_s_own_code_never_runs(copy, change):
    for place in (copy, copy / "unet"):
        (place / "own.py").write_text("raise SystemExit('it ran')")
    index = copy / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(ValueError, match="never runs"):
        jb.pipeline_generator(copy)


def test_pickles_and_missing_weights_are_refused(text_pipeline, copy):
    safetensors = pytest.importorskip("safetensors.torch")
    weights, file = text_pipeline.text_encoder.state_dict(), copy / "text_encoder/model.safetensors"
    safetensors.save_file(dict([*weights.items()][1:]), file)
    with pytest.raises(ValueError, match="text_encoder lack"):
        jb.pipeline_generator(copy)
    file.unlink()
    torch.save(weights, file.with_name("pytorch_model.bin"))
    with pytest.raises(ValueError, match="no text_encoder/model.safetensors.*pickles are never"):
        jb.pipeline_generator(copy)


@pytest.mark.parametrize(
    ("make", "options", "condition", "message"),
    [
        (latent, {"num_inference_step": 2}, None, "did you mean num_inference_steps"),
        (latent, {"guidance_scale": 2}, None, "LDMPipeline takes no guidance_scale"),
        (latent, {"generator": None}, None, "generator cannot be passed"),
        (latent, {"variant": "fp16"}, None, "variant applies only with a folder"),
        (latent, {"device": "abacus"}, None, "cannot use device='abacus'"),
        (latent, {}, 1, "takes none"),
        (dit, {}, None, "needs a condition.*class_labels="),
        (dit, {}, [1, 1000], "labels that the model never saw: 1000"),
        (dit, {}, [1, 2, 3], r"condition has shape \(3,\)"),
        (dit, {"guidance_scale": np.inf}, 1, "returned NaN"),
        (stable, {}, [1, 2], "takes prompts, which are strings"),
        (lambda scheduler: scheduler, {}, None, "must be a diffusers pipeline"),
    ],
)
def test_bad_calls(make, options, condition, message):
    with pytest.raises(ValueError, match=message):
        jb.pipeline_generator(build(make, "DDIM", clip_sample=False), **STEPS, **options)(
            0, 2, condition
        )


class SeededScheduler(diffusers.DDPMScheduler):
    """Its steps' noise comes from a setting, as in DPMSolverSDEScheduler, which needs torchsde."""

    @diffusers.configuration_utils.register_to_config
    def __init__(self, noise_sampler_seed=None):
        super().__init__()


def test_a_scheduler_with_a_seed_of_its_own_is_refused():
    with pytest.raises(ValueError, match="noise_sampler_seed=0, so every call adds the same noise"):
        jb.pipeline_generator(latent(SeededScheduler(noise_sampler_seed=0)))
    generate = jb.pipeline_generator(latent(SeededScheduler()), **STEPS)
    assert generate(0, 1).shape == (1, 4, 4, 3)
    generate.pipeline.scheduler.noise_sampler_seed = 3
    with pytest.raises(ValueError, match="noise_sampler_seed=3"):
        generate(0, 1)


def plain(hook):
    """A DDPM pipeline whose network's output goes through a function."""
    torch.manual_seed(0)
    pipeline = diffusers.DDPMPipeline(reference.tiny_unet(), diffusers.DDPMScheduler())
    pipeline.unet.conv_out.register_forward_hook(lambda module, inputs, output: hook(output))
    return pipeline


def test_a_pipeline_that_seeds_pytorch_or_has_batch_statistics_is_refused():
    with pytest.raises(ValueError, match="sets PyTorch's seed itself"):
        jb.pipeline_generator(plain(lambda output: torch.manual_seed(5) and None), **STEPS)(0, 2)
    pipeline = plain(lambda output: None)
    pipeline.unet.conv_norm_out = torch.nn.BatchNorm2d(8, track_running_stats=False)
    with pytest.raises(ValueError, match="BatchNorm2d with no running statistics"):
        jb.pipeline_generator(pipeline)


def test_noise_that_goes_by_the_place_in_a_batch_makes_each_sample_run_alone():
    def fixed_noise(output):
        return 50 * torch.randn(output.shape, generator=torch.Generator().manual_seed(0))

    found, alone = (
        jb.pipeline_generator(plain(fixed_noise), batch_size=size, **STEPS)(0, 3) for size in (3, 1)
    )
    np.testing.assert_array_equal(found, alone)


def test_a_pipeline_runs_at_its_recorded_precision_and_seeds_no_other_device(monkeypatch):
    switches, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), set()
    before = [switch.fp32_precision for switch in switches]
    pipeline = plain(lambda out: seen.update([out.dtype, *(s.fp32_precision for s in switches)]))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: pytest.fail("seeded all GPUs"))
    generate = jb.pipeline_generator(pipeline, device="cpu", **STEPS)
    with torch.autocast("cpu", torch.bfloat16):
        generate(0, 2)
    assert seen == {torch.float32, "ieee"} and generate.record.to_dict()["precision"] == "float32"
    assert before == [switch.fp32_precision for switch in switches]
