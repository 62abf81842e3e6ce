"""The main programs, compiled for an H100 with no device. The figures are computed, not measured.

XLA's CUDA plugin needs only a description of the card. It cannot tune its kernels without one, so
this shows memory, traffic and arithmetic, and the times that the card's limits allow at best.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jaxlib import _jax

import jaxbound as jb
from benchmarks.timing import Effort, Report, SkippedError, installed
from jaxbound.diffusion import sampling
from jaxbound.distances import tiles
from jaxbound.runtime import execution
from jaxbound.runtime.streams import stream

# The SXM card with 80 GB. Its rates are from NVIDIA's data sheet, without sparsity.
MEMORY, L2_CACHE, BANDWIDTH = 84_942_979_072, 52_428_800, 3_352_320_000_000
FLOPS = {"highest": 67e12, "tf32": 495e12, "bfloat16": 989e12}
NAME = "NVIDIA H100 80GB HBM3"
TARGET_CONFIG = f"""
platform_name: "CUDA"
device_description_str: "{NAME}"
dnn_version_info {{ major: 9 minor: 12 patch: 0 }}
gpu_device_info {{
  name: "{NAME}" driver_version: "13.0.0" runtime_version: "13.0.0"
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  device_memory_size: {MEMORY} l2_cache_size: {L2_CACHE} memory_bandwidth: {BANDWIDTH}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}
"""
CHAINS, STEPS, ROWS, WIDTH = 10**6, 1000, 50_000, 3072
FITS = "a block's working set over the L2 cache"


class Card:
    """What jaxbound asks of a device in order to size its blocks."""

    platform, process_index = "gpu", 0

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": MEMORY * 3 // 4}  # what JAX takes


class Compiled(NamedTuple):
    """XLA's analysis of a program. It counts the body of each loop once."""

    working_set: int
    traffic: float


@functools.cache
def _sharding() -> jax.sharding.Sharding:
    found = topologies.get_topology_desc(
        platform="cuda", topology="1x1x1", target_config=TARGET_CONFIG
    )
    return jax.sharding.SingleDeviceSharding(found.devices[0])


def compiled(function: Callable[..., Any], *arguments: Any) -> Compiled:
    def on_card(leaf: Any) -> jax.ShapeDtypeStruct:
        abstract = jax.eval_shape(lambda value: value, leaf)
        return jax.ShapeDtypeStruct(abstract.shape, abstract.dtype, sharding=_sharding())

    program = jax.jit(function).lower(*jax.tree.map(on_card, arguments)).compile()
    memory = program.memory_analysis()
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    # Without a device, program.cost_analysis() is empty.
    module = program.runtime_executable().hlo_modules()[0]
    costs = _jax.hlo_module_cost_analysis(jax.devices()[0].client, module)
    return Compiled(held, costs["bytes accessed"])


def row(program: Compiled, traffic: float, flops: float, precision: str) -> dict[str, float]:
    """``traffic`` and ``flops``, which counts the matrix products, are for the whole job."""
    return {
        "working set MB": program.working_set / 1e6,
        "of the L2 cache": program.working_set / L2_CACHE,
        "of the memory": program.working_set / MEMORY,
        "traffic TB": traffic / 1e12,
        "s if none is cached": traffic / BANDWIDTH,
        "TFLOP": flops / 1e12,
        "s at the peak rate": flops / FLOPS[precision],
    }


def _chains() -> Report:
    from benchmarks.chains import FLOPS_A_STEP

    weights = jb.MLP().init(jax.random.key(0), jnp.zeros((1, 2)), jnp.zeros(1, jnp.int32))
    rows, default = {}, execution.Execution()
    for precision in FLOPS:
        sampler = sampling.Sampler(weights, jb.linear_schedule(STEPS), precision)
        job = sampler.job("", sampling._sample_block, stream(0, ""), CHAINS)
        with mock.patch.object(execution, "devices_of", return_value=[Card()]):
            block = execution.placement_of(job, default).block_size
        program = compiled(job.function, job.shared, np.arange(block, dtype=np.int32), None)
        traffic = -(-CHAINS // block) * STEPS * program.traffic
        flops = FLOPS_A_STEP * CHAINS * STEPS
        rows[f"{precision}, blocks of {block:,}"] = row(program, traffic, flops, precision)
    largest = max(cells["of the L2 cache"] for cells in rows.values())
    title = f"Computed for an H100: {CHAINS:,} chains of {STEPS:,} steps"
    return Report(title, rows, {FITS: largest})


def _intervals() -> Report:
    def on_rows(function: Callable[..., Any], count: int) -> Compiled:
        rows = jax.ShapeDtypeStruct((count, WIDTH), jnp.float32)
        return compiled(function, rows, rows)

    def energy(x: jax.Array, y: jax.Array) -> jb.Interval:
        return jb.kernel_interval(0, x, y, 0.05, diameter=100.0)

    with mock.patch.object(tiles, "local_devices", return_value=[Card()]):
        blocks = math.ceil(ROWS / 2 / tiles.traced_tile_size())  # in each of the four halves
        tile = math.ceil(ROWS / 2 / blocks)
        whole, least = on_rows(energy, ROWS), on_rows(energy, 2 * tile)
    # Both count one tile, and passes over the rows, which grow with their number.
    one_tile = least.traffic - (whole.traffic - least.traffic) * 2 * tile / (ROWS - 2 * tile)
    count = math.comb(4 * blocks + 1, 2)
    traffic, flops = whole.traffic + (count - 1) * one_tile, 2 * count * tile**2 * WIDTH
    rows = {f"kernel_interval, tiles of {tile:,}": row(whole, traffic, flops, "highest")}
    coupled = on_rows(lambda a, b: jb.coupled_interval(a, b, 100.0, 0.05), ROWS)
    rows["coupled_interval"] = row(coupled, coupled.traffic, 0, "highest")
    return Report(f"Computed for an H100: {ROWS:,} rows a side, D = {WIDTH:,}", rows)


def h100(effort: Effort) -> Iterator[Report]:
    if not installed("jax_cuda13_plugin"):
        raise SkippedError("it needs XLA's CUDA plugin, from the extra cuda")
    yield _chains()
    yield _intervals()
