"""The training loop, Flax networks and checkpoints."""
