"""How few DDIM steps will do? One call certifies every step count under one δ.

Each count is sampled only until it is certainly inside or outside the tolerance.
"""

import argparse

import numpy as np

import jaxbound as jb

SAMPLER = {"_class_name": "DDIMScheduler", "timestep_spacing": "trailing", "clip_sample": False}
TOLERANCE = 0.15

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, nargs="+", default=[1, 2, 4, 8, 20, 50])
parser.add_argument("--train-steps", type=int, default=4000, help="default: 4000")
arguments = parser.parse_args()

generator = np.random.default_rng(0)
angles = generator.uniform(0, 2 * np.pi, 30_000)
ring = generator.uniform(0.7, 0.9, (len(angles), 1)) * np.c_[np.cos(angles), np.sin(angles)]
training, held_out = jb.split_rows(ring, 10_000)
model = jb.train(
    0,
    jb.linear_schedule(),
    training,
    domain=jb.Box(-1, 1, shape=(2,)),
    prediction="v",
    num_steps=arguments.train_steps,
)

config = SAMPLER | {"prediction_type": "v_prediction"}
samplers = {count: (model, jb.schedule_from_diffusers(config, count)) for count in arguments.steps}
result = jb.compare(held_out, samplers, delta=0.05, max_distance=TOLERANCE)

print(result, end="\n\n")
passed = [count for count in samplers if result[count].decision == "pass"]
print(f"The fewest steps that are certified within {TOLERANCE}: {min(passed, default='none')}")
