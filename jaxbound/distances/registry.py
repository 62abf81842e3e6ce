"""The distances that can be certified. A new one is a subclass of ``Distance``, and a line here."""

import pkgutil

from jaxbound.distances.distance import Distance
from jaxbound.runtime.checks import check_choice

# Named rather than imported, so that a run loads only the distance that it uses.
DISTANCES = {
    "w1": "jaxbound.distances.wasserstein:Wasserstein",
    "energy": "jaxbound.distances.kernel:Energy",
    "gaussian": "jaxbound.distances.kernel:Gaussian",
}


def distance_named(name: str) -> type[Distance]:
    """Load the class of a distance, or raise a ``ValueError`` that lists the names."""
    check_choice("distance", name, DISTANCES)
    return pkgutil.resolve_name(DISTANCES[name])
