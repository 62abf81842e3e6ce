"""A diffusers pipeline, by hub name or folder. Needs the ``torch`` extra.

With a folder of held-out images, this certifies the pipeline against them. Without one, it asks
how far a 2-step DDIM sampler is from the same network run for more steps.
"""

import argparse

import jaxbound as jb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline", nargs="?", default="google/ddpm-cifar10-32")
parser.add_argument("--images", metavar="DIR", help="held-out images of the pipeline's size")
parser.add_argument("--steps", type=int, default=10, help="DDIM steps (default: 10)")
parser.add_argument("-n", type=int, default=32, help="samples to draw (default: 32)")
arguments = parser.parse_args()

model, schedule = jb.load_pipeline(arguments.pipeline, arguments.steps, sampler="ddim")
if arguments.images:
    data = jb.read_data(arguments.images)
else:
    data = jb.sample(0, model, schedule, arguments.n)
    model, schedule = jb.load_pipeline(arguments.pipeline, 2, sampler="ddim")
print(jb.certify(model, schedule, data, delta=0.05, num_samples=arguments.n))
