"""What the guide of one part must tell the rest of the zoo."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Final

from torch import Tensor
from torch.distributions import Distribution, kl_divergence
from torch.distributions.constraints import Constraint

from mixzoo.models.families.base import Family
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters


class Guide[P: Part](ABC):
    """A mean-field posterior for a part's parameters. Its methods take its own by name.

    It reads the priors from the part, so it sees the very distributions that the model samples.
    """

    form_type: ClassVar[type[KernelForm]]  # a guide in closed form suits only this form,
    prior_types: ClassVar[Mapping[str, type[Distribution]]] = {}  # under priors of these types
    shared: tuple[str, ...] = ()  # the variational parameters that all components have in common
    paired: ClassVar[Mapping[str, int]] = {}  # and those with a second axis of components

    def __init__(self, part: P, form: KernelForm) -> None:
        self.part: Final = part
        self.form = form
        self.priors: Mapping[str, Any] = part.priors

    @classmethod
    def suits(cls, part: Part, form: KernelForm) -> bool:
        # A subclass with other natural parameters or another density has other expectations too.
        same_form = type(form).natural is cls.form_type.natural and isinstance(form, cls.form_type)
        return same_form and all(
            isinstance(prior := part.priors.get(name), wanted)
            and type(prior).log_prob is wanted.log_prob
            for name, wanted in cls.prior_types.items()
        )

    @property
    @abstractmethod
    def supports(self) -> dict[str, Constraint]:
        """The names of the variational parameters, and where each may lie."""

    @abstractmethod
    def posterior(self, *args: Any, **variational: Any) -> dict[str, Distribution]:
        """The distribution of each of the part's parameters."""

    @abstractmethod
    def expected_natural(self, *args: Any, **variational: Any) -> Natural:
        """The part's natural parameters, averaged over the posterior."""

    @abstractmethod
    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """A whole natural-gradient step: under a conjugate prior, prior plus statistics."""

    def start(self, statistics: Statistics, near: Parameters) -> Parameters:
        """The first update, from statistics that were taken at the part's parameters ``near``."""
        return self.update(statistics, None)

    def event_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a variational parameter, for one copy of the part's parameters."""
        return tuple(next(iter(self.priors.values())).event_shape)

    def estimate(self, *args: Any, **variational: Any) -> Parameters:
        """The parameters that stand for the posterior."""
        return {name: factor.mean for name, factor in self.posterior(**variational).items()}

    def estimate_from(self, draws: Parameters) -> Parameters:
        """The same from draws [M, ...] of the part's parameters."""
        return {name: own.mean(0) for name, own in draws.items()}

    def divergence(self, **variational: Tensor) -> Tensor:
        """KL(posterior || prior) [...]."""
        factors = self.posterior(**variational).items()
        first, *rest = (self.part.summed(kl_divergence(q, self.priors[n])) for n, q in factors)
        return sum(rest, first)

    def draws(self, own: Parameters, count: int) -> Parameters:
        """Of the part's parameters [count, ...]."""
        return {name: factor.sample((count,)) for name, factor in self.posterior(**own).items()}

    def draws_of_columns(self, own: Parameters, columns: list[int], count: int) -> Parameters:
        """The same for some of a family's columns."""
        assert isinstance(self.part, Family)
        if self.part.is_joint:
            return self.part.of_columns(self.draws(own, count), columns)
        return self.draws({name: value[:, columns] for name, value in own.items()}, count)


class ConjugateGuide[P: Part](Guide[P]):
    """If the rows' components are known, its update is the exact posterior."""

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        """The part's step in a Gibbs sampler, from its ``current`` parameters."""
        factors = self.posterior(**self.update(statistics, None))
        return {name: factor.sample() for name, factor in factors.items()}
