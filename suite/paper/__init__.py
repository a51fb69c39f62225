"""The paper's claims, each tested by a study that writes one table and draws one figure."""

from . import (
    binned,
    concentrability,
    dimension,
    maps,
    misspecification,
    networks,
    optimisation,
    rates,
    tradeoff,
)

STUDIES = {
    "rates": rates.STUDY,
    "concentrability": concentrability.STUDY,
    "dimension": dimension.STUDY,
    "maps": maps.STUDY,
    "tradeoff": tradeoff.STUDY,
    "optimisation": optimisation.STUDY,
    "misspecification": misspecification.STUDY,
    "networks": networks.STUDY,
    "binned": binned.STUDY,
}
