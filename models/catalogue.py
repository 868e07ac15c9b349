"""The families by name, and which one suits a column when the user gives none."""

from mixzoo.data.census import Census
from mixzoo.data.columns import Catalogue
from mixzoo.data.table import Kind
from mixzoo.models.bernoulli import Bernoulli
from mixzoo.models.categorical import Categorical
from mixzoo.models.family import Family
from mixzoo.models.gaussian import Gaussian
from mixzoo.models.negative_binomial import NegativeBinomial
from mixzoo.models.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Bernoulli, Categorical, Poisson, NegativeBinomial, Gaussian)
}


def choose_family(kind: Kind, census: Census) -> str:
    # Clusters alone can spread Poisson counts. The negative binomial is right either way.
    if kind == "count" and census.dispersion > 1.5:
        return NegativeBinomial.name
    return next(name for name, family in FAMILIES.items() if family.kind == kind)


CATALOGUE = Catalogue({name: family.kind for name, family in FAMILIES.items()}, choose_family)
