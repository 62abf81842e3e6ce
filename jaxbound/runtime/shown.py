"""How a result reaches its view: the one reference that points up the layout.

A result must print itself, yet its wording belongs in ``views``. So it names the view, which is
looked up only when someone looks.
"""

import pkgutil
from typing import Any


def show(view: str, *arguments: Any, **options: Any) -> Any:
    """Call ``view``, written as ``"module:function"`` within ``jaxbound.views``."""
    return pkgutil.resolve_name(f"jaxbound.views.{view}")(*arguments, **options)
