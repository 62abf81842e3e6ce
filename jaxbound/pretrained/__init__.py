"""Checkpoints, diffusers pipelines and image encoders."""
