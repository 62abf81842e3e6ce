"""Frames of cells, and the types that their columns are read as."""
