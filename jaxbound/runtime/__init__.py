"""Blocks, cores, devices, random streams, limits and progress."""
