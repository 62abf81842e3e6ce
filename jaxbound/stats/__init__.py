"""Deviation bounds and budgets of δ."""
