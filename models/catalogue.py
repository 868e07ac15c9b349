"""The families by name."""

from mixzoo.models.bernoulli import Bernoulli
from mixzoo.models.categorical import Categorical
from mixzoo.models.family import Family
from mixzoo.models.gaussian import Gaussian
from mixzoo.models.negative_binomial import NegativeBinomial
from mixzoo.models.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Bernoulli, Categorical, Poisson, NegativeBinomial, Gaussian)
}
