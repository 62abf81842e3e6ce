import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
import jax, numpy as np
from jaxbound.transport import plan as pot

before, release, jax.__version__ = dict(os.environ), jax.__version__, "0.12.1.dev20261201+abc"
half, costs = np.full(2, 0.5), 1 - np.eye(2)
assert pot._load_emd()(half, half, costs, log=True)[1]["cost"] == 0
assert not {"ot", "torch", "sklearn"} & {name.split(".")[0] for name in sys.modules}
assert dict(os.environ) == before

jax.__version__, os.environ["POT_BACKEND_DISABLE_PYTORCH"] = release, "1"  # to save time
import ot

assert ot.lp.emd_wrap.emd_c
assert isinstance(ot.emd(*map(jax.numpy.asarray, (half, half, costs))), jax.Array)
assert pot._load_emd()(half, half, costs).trace() == 1
"""


@pytest.mark.slow
def test_pot_loads_beside_a_nightly_jax_and_stays_whole_for_the_caller():
    plain = {name: value for name, value in os.environ.items() if not name.startswith("POT_")}
    subprocess.run([sys.executable, "-c", PROGRAM], env=plain, check=True)
