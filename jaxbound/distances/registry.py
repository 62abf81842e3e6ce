"""The distances that can be certified. A new one is a subclass of ``Distance``, and a line here."""

from jaxbound.distances.distance import Distance
from jaxbound.distances.kernel import Energy, Gaussian
from jaxbound.distances.wasserstein import Wasserstein
from jaxbound.runtime.checks import check_choice

DISTANCES: dict[str, type[Distance]] = {"w1": Wasserstein, "energy": Energy, "gaussian": Gaussian}


def distance_named(name: str) -> type[Distance]:
    """Return the class of a distance, or raise a ``ValueError`` that lists the names."""
    check_choice("distance", name, DISTANCES)
    return DISTANCES[name]
