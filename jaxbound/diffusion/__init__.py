"""Schedules, the forward process, models and the backward chain."""
