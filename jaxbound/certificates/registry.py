"""The distances that can be certified. A new one is a subclass of ``Distance``, and a line here."""

import pkgutil

from jaxbound.certificates.distance import Distance
from jaxbound.runtime.checks import check_choice

# Named rather than imported, so that a run loads only the distance that it uses.
DISTANCES = {
    "w1": "jaxbound.certificates.wasserstein:Wasserstein",
    "energy": "jaxbound.certificates.kernel:Energy",
    "gaussian": "jaxbound.certificates.kernel:Gaussian",
}


def distance_named(name: str) -> type[Distance]:
    check_choice("distance", name, DISTANCES)
    return pkgutil.resolve_name(DISTANCES[name])
