"""The families, and the Pyro model that mixes them."""

from mixzoo.models.bernoulli import Bernoulli
from mixzoo.models.catalogue import FAMILIES
from mixzoo.models.categorical import Categorical
from mixzoo.models.family import Family
from mixzoo.models.gaussian import Gaussian
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.negative_binomial import NegativeBinomial
from mixzoo.models.poisson import Poisson

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Categorical",
    "Family",
    "Gaussian",
    "MixtureModel",
    "NegativeBinomial",
    "Poisson",
]
