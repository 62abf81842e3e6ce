"""Data files in and out. Nothing here ever unpickles."""
