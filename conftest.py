"""Settings for the tests, the doctests, and the processes that they start."""

import atexit
import gc
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from jaxbound.cli.main import prepare_process

prepare_process()
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and idle threads spin
_CACHE = Path(__file__).parent / ".pytest_cache" / "compilations"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# Saving a model keeps its training rows' hashes in the user's data folder, so tests get their own.
os.environ["XDG_DATA_HOME"] = tempfile.mkdtemp(prefix="jaxbound-tests-")
atexit.register(shutil.rmtree, os.environ["XDG_DATA_HOME"], ignore_errors=True)
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("JAX_NUMPY_DTYPE_PROMOTION", "strict")

# Small problems spend their time compiling. Tests marked OPTIMISED get XLA's optimisations back,
# and the paper's table runs with none of these settings.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # pytest's stacks are deep
if metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know
    _FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", _FLAGS)
gc.set_threshold(50_000)  # tracing makes many objects, and few cycles

# It imports PyTorch, which is optional, and holds no doctest.
collect_ignore = ["tests/diffusers_reference.py"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="run the tests marked slow too")


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("--all") and not config.option.markexpr:
        config.option.markexpr = "not slow"


def pytest_report_header(config: pytest.Config) -> list[str]:
    if config.option.markexpr == "not slow":
        return ["The tests marked slow are left out; --all runs them too."]
    return []
