"""The questions that users ask, and how δ is divided among the answers."""
