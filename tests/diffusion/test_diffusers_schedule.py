import json

import numpy as np
import pytest

import jaxbound as jb
from tests.models import linear_model

DDPM, DDIM = {"_class_name": "DDPMScheduler"}, {"_class_name": "DDIMScheduler"}


def test_an_old_config_file_with_stray_keys(tmp_path):
    config = {"_class_name": "FlaxDDIMScheduler", "predict_epsilon": False, "tensor_format": "np"}
    (tmp_path / "scheduler_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    with pytest.warns(UserWarning, match="predict_epsilon=false, which diffusers ignores"):
        settings = jb.schedule_from_diffusers(tmp_path / "scheduler_config.json", 5).settings
    assert (settings.kind, settings.prediction, settings.clip_range) == ("ddim", "epsilon", 1)


def test_kl_uses_the_step_where_the_chain_starts():
    schedule = jb.schedule_from_diffusers(DDPM, 600)
    alpha_bar = np.prod(1 - np.linspace(1e-4, 0.02, 1000)[:600])
    bound = jb.theorem_3_1(linear_model(), schedule, [[1, 1]], 1.0, 0.5)
    assert bound.terms.prior_matching == pytest.approx(np.log(2 / (1 - alpha_bar)), rel=1e-5)


def test_ddim_serves_all_three_calls(data):
    model, schedule = linear_model(0.9), jb.schedule_from_diffusers(DDIM, 5)
    assert jb.theorem_3_1(model, schedule, data, None, 0.05).lipschitz_source == "sampled"
    assert "DDIM, 5 steps, eta 0.0" in str(jb.certify(model, schedule, data, 0.05))
    with pytest.raises(ValueError, match="prediction='epsilon', but the model has prediction='v'"):
        jb.sample(0, model.replace(prediction="v"), schedule, 1)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"_class_name": "PNDMScheduler"}, {}, "PNDMScheduler.*certify_samples"),
        (DDPM | {"variance_type": "learned_range"}, {}, "learned_range"),
        (DDPM | {"variance_type": "fixed_large_log"}, {}, "fixed_large_log"),
        (DDPM | {"steps_offset": 1}, {}, "off the table"),
        (DDPM | {"timestep_spacing": "trailing"}, {"num_inference_steps": 61}, "off the table"),
        (DDIM | {"rescale_betas_zero_snr": True}, {}, "infinite"),
        (DDIM | {"beta_schedule": "sigmoid"}, {}, "beta_schedule"),
        (DDIM | {"trained_betas": [0.1, 0.2]}, {}, "2 entries"),
        (DDIM | {"clip_sample": "false"}, {}, "true or false"),
        (DDIM | {"num_train_timesteps": 10**12}, {}, "limit"),
        (DDIM, {"num_inference_steps": 1001}, "num_inference_steps"),
        (DDIM, {"eta": np.nan}, "eta"),
        (DDPM, {"eta": 0.5}, "DDIM's"),
        ("no/such/file.json", {}, "cannot read"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(config, options, message):
    with pytest.raises(ValueError, match=message):
        jb.schedule_from_diffusers(config, **options)
