"""jaxbound beside its peers and the machine's matmul rate: ``python -m benchmarks``."""
