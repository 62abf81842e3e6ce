"""Checks: events that the fitted rows fix, counted on the certified rows and on the samples."""
