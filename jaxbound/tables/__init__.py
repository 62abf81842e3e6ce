"""Cells, the types of their columns, and the codec between tables and vectors."""
