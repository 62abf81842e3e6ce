"""The training loop, Flax networks, and the codec between tables and vectors."""
