import jax
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler
from jaxbound.diffusion.torch_network import TorchNetwork
from tests.models import SQUARE

torch = pytest.importorskip("torch")
pytest.importorskip("diffusers")
reference = pytest.importorskip("tests.diffusers_reference")


@pytest.mark.slow
def test_a_module_runs_in_evaluation_mode_and_is_left_as_found(schedule):
    unet = reference.tiny_unet().train()
    model = jb.Model(unet, None, jb.Box(-1, 1, shape=(3, 4, 4)))
    first, second = (jb.sample(0, model, schedule, 3, block_size=size) for size in (3, 2))
    np.testing.assert_allclose(first, second, atol=1e-3)
    assert all(part.training for part in unet.modules())
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda: jb.sample(0, model, schedule, 3))()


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


def flags():
    backends = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    newer = [switch.fp32_precision for switch in switches]
    return *newer, backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("highest", (*["ieee"] * 3, False, "highest")), ("tf32", (*["tf32"] * 3, True, "high"))],
)
def test_tf32_flags_hold_in_both_passes_suit_cudnn_flags_and_are_restored(precision, expected):
    seen, before = [], flags()

    class Network(torch.nn.Module):
        def forward(self, x, t):
            seen.append(flags())
            x.register_hook(lambda _: seen.append(flags()))
            with torch.backends.cudnn.flags(enabled=True):
                return 2 * x

    pull = TorchNetwork(Network()).pullback(np.ones((1, 2)), [0], precision)
    assert flags() == before
    assert pull(np.ones((1, 2))).tolist() == [[2, 2]]
    assert seen == [expected, expected]
    assert flags() == before


class Shrink(torch.nn.Module):
    def forward(self, x, t):
        return x / 2


def test_progress_moves_within_a_block(schedule):
    done, model = [], jb.Model(Shrink(), None, SQUARE)
    jb.sample(0, model, schedule, 40, progress=lambda label, count, total: done.append(count))
    assert done == [*range(0, 41, 2), 40]


def test_blocks_are_sized_by_the_gpu_that_holds_the_weights(schedule, monkeypatch):
    denoiser = Sampler(jb.Model(Shrink(), None, SQUARE), schedule).chain.denoiser
    monkeypatch.setattr(TorchNetwork, "placement", (torch.device("cuda:1"), torch.float32))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000 * device.index, 9000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 500)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 200)
    assert denoiser.foreign_device() == ("cuda", 1300)
