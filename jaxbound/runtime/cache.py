"""Where jaxbound keeps what it can make again."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The user's cache for jaxbound, which may not exist yet.

    On Linux it is ``$XDG_CACHE_HOME/jaxbound``, or ``~/.cache/jaxbound``.
    """
    return platformdirs.user_cache_path("jaxbound", appauthor=False)
