"""The Pyro model of a mixture, and the parts that it is built from."""

from mixzoo.models.catalogue import FAMILIES
from mixzoo.models.families.base import ExponentialFamily, Family
from mixzoo.models.families.bernoulli import Bernoulli
from mixzoo.models.families.binomial import Binomial
from mixzoo.models.families.categorical import Categorical
from mixzoo.models.families.gaussian import Gaussian, TiedDiagonalGaussian
from mixzoo.models.families.joint.correlated import CorrelatedGaussian, TiedGaussian
from mixzoo.models.families.joint.multinomial import Multinomial
from mixzoo.models.families.lognormal import Lognormal
from mixzoo.models.families.negative_binomial import NegativeBinomial
from mixzoo.models.families.poisson import Poisson
from mixzoo.models.families.zero_inflated_negative_binomial import ZeroInflatedNegativeBinomial
from mixzoo.models.families.zero_inflated_poisson import ZeroInflatedPoisson
from mixzoo.models.markov.chain import Markov
from mixzoo.models.markov.model import MarkovModel
from mixzoo.models.membership.base import Membership
from mixzoo.models.membership.logit import Logit
from mixzoo.models.membership.stick_breaking import StickBreaking
from mixzoo.models.membership.weights import Weights
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import Natural, Statistics

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "CorrelatedGaussian",
    "ExponentialFamily",
    "Family",
    "Gaussian",
    "Logit",
    "Lognormal",
    "Markov",
    "MarkovModel",
    "Membership",
    "MixtureModel",
    "Multinomial",
    "Natural",
    "NegativeBinomial",
    "Poisson",
    "Statistics",
    "StickBreaking",
    "TiedDiagonalGaussian",
    "TiedGaussian",
    "Weights",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
