"""Schedules, the forward process, models, the backward chain and training."""
