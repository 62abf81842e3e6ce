"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # a label, the work done, and all of it


def silent(label: str, done: int, total: int) -> None:
    """The progress meter that shows nothing."""
