"""The posterior of all of a model's parameters: a guide for each part, side by side."""

from functools import cached_property
from typing import Any

from torch import Tensor
from torch.distributions import Distribution

from mixzoo.guides.base import Guide
from mixzoo.guides.bernoulli import BernoulliGuide
from mixzoo.guides.categorical import CategoricalGuide
from mixzoo.guides.correlated import CorrelatedGaussianGuide, CorrelatedLognormalGuide
from mixzoo.guides.gaussian import GaussianGuide, LognormalGuide
from mixzoo.guides.logit import LogitGuide
from mixzoo.guides.markov import LogitMarkovGuide, MarkovGuide
from mixzoo.guides.multinomial import MultinomialGuide
from mixzoo.guides.negative_binomial import NegativeBinomialGuide
from mixzoo.guides.normal import NormalGuide
from mixzoo.guides.poisson import PoissonGuide
from mixzoo.guides.stick_breaking import StickBreakingGuide
from mixzoo.guides.weights import WeightsGuide
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import KernelForm, Part
from mixzoo.models.spaces import Parameters, Space

_SETTLING_STEPS = 4
CLOSED_FORM_GUIDES: list[type[Guide[Any]]] = [
    WeightsGuide,
    StickBreakingGuide,
    LogitGuide,
    MarkovGuide,
    LogitMarkovGuide,
    BernoulliGuide,
    CategoricalGuide,
    PoissonGuide,
    GaussianGuide,
    LognormalGuide,
    CorrelatedGaussianGuide,
    CorrelatedLognormalGuide,
    MultinomialGuide,
    NegativeBinomialGuide,
]


def guide_for(part: Part, form: KernelForm) -> Guide[Any]:
    """One in closed form if the part's priors allow it, and else the normal guide."""
    suiting = (guide for guide in CLOSED_FORM_GUIDES if guide.suits(part, form))
    return next(suiting, NormalGuide)(part, form)


class MeanField:
    """Its methods take variational parameters under their names in Pyro's store.

    Expectations and updates are for the data of ``feature_map``. The rest needs no data.
    """

    def __init__(self, model: MixtureModel, feature_map: FeatureMap | None = None) -> None:
        self.model, self.feature_map = model, feature_map or model.feature_map()
        # A chain's table is made for the data, as a family's may be.
        of_z = self.feature_map.membership if model.membership.paired else model.membership
        forms = [of_z, *self.feature_map.family_forms]
        self.guides = list(map(guide_for, model.parts, forms))
        self._names = [
            {name: _stored_name(guide.part, name) for name in guide.supports}
            for guide in self.guides
        ]

    @cached_property
    def space(self) -> Space:
        shapes, supports, shared, paired = {}, {}, set[str](), dict[str, int]()
        for guide, names in zip(self.guides, self._names, strict=True):
            shared |= {names[name] for name in guide.shared}
            paired |= {names[name]: axis for name, axis in guide.paired.items()}
            for name, support in guide.supports.items():
                size = 1 if name in guide.shared else self.model.n_components
                shapes[names[name]] = (*guide.part.batch_shape(size), *guide.event_shape(name))
                supports[names[name]] = support
        return Space(shapes, supports, self.model.device, frozenset(shared), paired)

    def by_part(self, variational: Parameters) -> list[tuple[Guide[Any], dict[str, Tensor]]]:
        """Each guide whose parameters are there, with those under their short names."""
        return [
            (guide, {name: variational[stored] for name, stored in names.items()})
            for guide, names in zip(self.guides, self._names, strict=True)
            if all(stored in variational for stored in names.values())
        ]

    def posterior(self, variational: Parameters) -> dict[str, Distribution]:
        """The distribution of each of the model's sites, with the part's batch shape."""
        return {
            guide.part.prefix + name: factor
            for guide, own in self.by_part(variational)
            for name, factor in guide.posterior(**own).items()
        }

    def estimate(self, variational: Parameters) -> Parameters:
        """The model's parameters that stand for the posterior."""
        found: dict[str, Tensor] = {}
        for guide, own in self.by_part(variational):
            found |= guide.part.qualified(guide.estimate(**own))
        return found

    def estimate_from(self, draws: Parameters) -> Parameters:
        """The same from draws [C, T, ...] of the model's parameters."""
        pooled = {name: own.flatten(end_dim=1) for name, own in draws.items()}
        found: dict[str, Tensor] = {}
        for guide in self.guides:
            found |= guide.part.qualified(guide.estimate_from(guide.part.own(pooled)))
        return found

    def coefficients(self, variational: Parameters) -> Tensor:
        """The kernel's coefficients [..., K, F], averaged over the posterior."""
        naturals = [guide.expected_natural(**own) for guide, own in self.by_part(variational)]
        return self.feature_map.assemble(naturals)

    def update(self, statistics: Tensor, previous: Parameters | None = None) -> Parameters:
        """Where a natural-gradient step of size 1 lands."""
        found: dict[str, Tensor] = {}
        by_part = zip(self.guides, self._names, self.feature_map.by_part(statistics), strict=True)
        for guide, names, own in by_part:
            before = {n: previous[stored] for n, stored in names.items()} if previous else None
            found |= {names[name]: value for name, value in guide.update(own, before).items()}
        return found

    def start(self, statistics: Tensor, near: Parameters) -> Parameters:
        """The first update, from statistics that were taken at the model's parameters ``near``."""
        found: dict[str, Tensor] = {}
        by_part = zip(self.guides, self._names, self.feature_map.by_part(statistics), strict=True)
        for guide, names, own in by_part:
            found |= {names[n]: x for n, x in guide.start(own, guide.part.own(near)).items()}
        return found

    def settled(self, statistics: Tensor, near: Parameters) -> Parameters:
        """The posterior given these statistics. A guide without closed forms takes a few steps."""
        variational = self.start(statistics, near)
        for _ in range(_SETTLING_STEPS):
            variational = self.update(statistics, variational)
        return variational

    def reorder(self, variational: Parameters, order: Tensor, statistics: Tensor) -> Parameters:
        """The posterior with its components in another order [K]. ``statistics`` are its own."""
        # A normal guide of the weights has K - 1 numbers, which belong to no one component.
        shared = self.space.shared
        movable = {n: x for n, x in variational.items() if len(x) == len(order) or n in shared}
        if len(movable) == len(variational):
            return self.space.reorder(variational, order)
        near = self.model.space.reorder(self.estimate(variational), order)
        return {**self.settled(statistics[order], near), **self.space.reorder(movable, order)}

    def divergence(self, variational: Parameters) -> Tensor:
        """KL(posterior || prior) [...]."""
        first, *rest = (guide.divergence(**own) for guide, own in self.by_part(variational))
        return sum(rest, first)


def _stored_name(part: Part, name: str) -> str:
    return f"{part.prefix}q_{name}" if part.prefix else f"{part.name}.{name}"
