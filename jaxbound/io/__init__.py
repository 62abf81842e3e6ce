"""Data files, checkpoints and diffusers pipelines. Nothing here ever unpickles."""
