"""JAX and PyTorch networks behind one call."""
