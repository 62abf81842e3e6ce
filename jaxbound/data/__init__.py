"""Numeric rows, domains and conditions, each checked once."""
