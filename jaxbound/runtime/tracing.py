"""Telling an eager call from one under a JAX transformation."""

import jax
import jax.extend.core


def under_trace() -> bool:
    """Whether any JAX transformation is active, even one whose tracers are only closed over."""
    state = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(state != jax.extend.core.get_opaque_trace_state())
