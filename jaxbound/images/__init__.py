"""Pixels, feature maps, image encoders and diffusers pipelines."""
