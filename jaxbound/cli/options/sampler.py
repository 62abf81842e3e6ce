"""Options for running a model."""

import argparse
import math
from collections.abc import Callable

from jaxbound.cli.options.common import number

finite = number(math.isfinite, "a finite number")


def add_sampler(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Returns the function that adds a further option to the same group."""
    add = parser.add_argument_group("running a model").add_argument
    add("--precision", choices=["highest", "tf32", "bfloat16"], help="default: highest")
    add("--block-size", type=int, metavar="N", help="chains that a core or device runs at once")
    add("--guidance", type=finite, metavar="G", help="classifier-free guidance; 1 is none")
    add("--scheduler-config", metavar="FILE", help="sample with this diffusers scheduler")
    add("--steps", type=int, metavar="N", help="diffusers: the number of inference steps")
    add("--eta", type=float, help="diffusers: DDIM's eta (default: 0)")
    add("--sampler", choices=["ddpm", "ddim"], help="pipelines: in place of their own scheduler")
    add("--pixel-range", metavar="LOW:HIGH", help="pipelines: the data's units (default: 0:255)")
    add("--channels-first", action="store_true", help="pipelines: rows are (channels, h, w)")
    add("--variant", metavar="NAME", help="pipelines: these weights, such as fp16")
    add("--null-label", type=int, metavar="N", help="pipelines: the class that means no label")
    return add
