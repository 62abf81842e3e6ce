"""The SHA-256 by which stored work is recognised. Saved files depend on its form."""

import hashlib
import sys
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike


def fingerprint(text: str, parts: Iterable[bytes | ArrayLike] = ()) -> str:
    """Hash a description, then bytes, arrays and JAX keys in order, to 64 hexadecimal digits.

    Only an array's values count, so shapes and types that matter belong in ``text``.

    >>> fingerprint("a", [b"b", np.uint8([99])]) == hashlib.sha256(b"abc").hexdigest()
    True
    """
    digest = hashlib.sha256(text.encode())
    for part in parts:
        digest.update(part if isinstance(part, bytes) else _memory(part))
    return digest.hexdigest()


def _memory(array: ArrayLike) -> memoryview:
    if "jax" in sys.modules:  # otherwise it is no JAX array, and the import would be wasted
        from jaxbound.runtime.devices import on_host

        array = on_host(array)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
