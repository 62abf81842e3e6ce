"""diffusers' own sampling loop, fed with our noise."""

import importlib
from unittest import mock

import diffusers
import numpy as np
import torch


def tensor(array):
    return torch.from_numpy(np.array(array, np.float32))


def step(scheduler, output, timestep, x, noise, **options):
    module = importlib.import_module(type(scheduler).__module__)
    with mock.patch.object(module, "randn_tensor", lambda *_, **__: tensor(noise)):
        return scheduler.step(output, timestep, x, **options).prev_sample


def run(scheduler, network, noise, **options):
    x = tensor(noise(0))
    with torch.no_grad():
        for done, timestep in enumerate(scheduler.timesteps):
            t = len(scheduler.timesteps) - done
            x = step(scheduler, network(x, timestep), timestep, x, noise(t), **options)
    return x.numpy()


def tiny_unet(**options):
    torch.manual_seed(0)
    return diffusers.UNet2DModel(
        sample_size=4,
        block_out_channels=(8,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        norm_num_groups=2,
        dropout=0.3,
        **options,
    ).eval()
