"""POT's network simplex, loaded without the rest of POT.

``import ot`` imports PyTorch, TensorFlow and scikit-learn, and fails on the version of a nightly
JAX. Its switches for that are read once, so setting them would cripple POT for the caller. We
load a private copy of its one subpackage instead, and a later ``import ot`` gets the whole.
"""

import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np
from scipy.sparse import coo_array

_ALIAS = "_jaxbound_pot"
_SWITCHES = [f"POT_BACKEND_DISABLE_{name}" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")]
_LOADING = threading.Lock()


def emd(
    a: np.ndarray, b: np.ndarray, costs: np.ndarray | coo_array, max_iterations: int
) -> tuple[np.ndarray | coo_array, dict[str, Any]]:
    """Call ``ot.emd``. Return the plan, and the log with its duals and its result code."""
    with _LOADING:
        solve = _load_emd()
    return solve(
        a, b, costs, numItermax=max_iterations, log=True, center_dual=False, check_marginals=False
    )


@functools.cache
def _load_emd() -> Callable[..., Any]:
    found = None if "ot" in sys.modules else importlib.util.find_spec("ot")
    if found is None:
        return importlib.import_module("ot").emd
    package = ModuleSpec(_ALIAS, None, is_package=True)
    package.submodule_search_locations = found.submodule_search_locations
    sys.modules[_ALIAS] = importlib.util.module_from_spec(package)
    unset = [name for name in _SWITCHES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    try:
        return importlib.import_module(f"{_ALIAS}.lp").emd
    finally:
        for name in unset:
            del os.environ[name]
        sys.modules.pop("ot.lp.emd_wrap", None)  # Cython enters it under its built-in name too
