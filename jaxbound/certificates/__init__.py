"""Certificates on one distance: `certify`, `compare` and `Monitor`."""
