"""Settings for the tests, the doctests, and the processes that they start."""

import os
from pathlib import Path

from jaxbound.cli.main import prepare_process

prepare_process()
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and idle threads spin
_CACHE = Path(__file__).parent / ".pytest_cache" / "compilations"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# It imports PyTorch, which is optional, and holds no doctest.
collect_ignore = ["tests/diffusers_reference.py"]
