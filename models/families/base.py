"""What a family of distributions must tell the rest of the zoo: its priors and its distribution."""

import inspect
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.constraints import Constraint

from mixzoo.data.blocks import ALL, Block, Columns, is_missing, is_sparse, listed, zero_filled
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.table import CONTINUOUS, Covariance, Kind
from mixzoo.models.families import checks, exposure_grid
from mixzoo.models.families.forms import FamilyForm, FittedBlock, Tabulated
from mixzoo.models.part import Part
from mixzoo.models.priors import checked_support, from_data, is_distribution, moved, unsound
from mixzoo.models.spaces import Parameters

Label = tuple[str, str, str | None]  # a column, a parameter, and any level or other column


@dataclass(frozen=True)
class Summary:
    """A block of training data at a glance, for defaults that must suit its scale."""

    sample: Block  # [n, D]: distinct rows, or a draw from them; all if they are sparse
    frequency: NDArray[np.float64]  # [n]
    low: NDArray[np.float64]  # [D], of all the rows
    high: NDArray[np.float64]
    n_rows: int  # of the whole table
    width: int
    has_own_prior: bool  # whether the user set any of the family's keys
    exposure: NDArray[np.float64]  # [D], the typical one, or 1 for columns that have none
    is_positive: NDArray[np.bool_]  # [D], whether a column's family takes only values above 0

    @cached_property
    def mean(self) -> NDArray[np.float64]:
        """[D], for counts. Half an event is added, so that it is never 0."""
        n_observed = self.frequency.sum() - self.frequency @ is_missing(self.sample)
        total = self.frequency @ zero_filled(self.sample)
        mean: NDArray[np.float64] = (total + 0.5) / (n_observed + 0.5)
        return mean

    def level_counts(self, n_levels: int) -> NDArray[np.float64]:
        """[L, D]"""
        if is_sparse(self.sample):  # which holds yes/no answers
            n_yes, n_listed = (self.frequency @ own for own in (self.sample == 1, self.sample != 0))
            return np.array([self.frequency.sum() - n_listed, n_yes])
        weights = self.frequency.astype(np.float32)
        counts = [np.einsum("n,nd->d", weights, self.sample == level) for level in range(n_levels)]
        return np.array(counts, dtype=np.float64)


class Family(Part):
    """The distribution of a block of D like columns, with parameters for each component and column.

    A subclass defines :meth:`prior` and :meth:`distribution`. All the rest has a default.

    ``columns`` are the block's names. ``given`` holds numbers for the arguments of ``prior``,
    which broadcast to [K, D], or distributions in place of those that it returns. So for a Poisson,
    ``rate`` as a number is the Gamma's argument, and as a distribution it is the whole prior.
    A block has exposures if ``calibrated`` holds its typical ``exposure``.
    """

    kind: ClassVar[Kind | None] = None  # by default, what the distribution's support suggests
    domains: ClassVar[Mapping[str, Constraint]] = {}  # by default, the supports of the priors
    uncalibrated: ClassVar[Mapping[str, float]] = {}  # what calibrate gives, if there is no data
    settable: ClassVar[tuple[str, ...]] = ()  # other constants that users may set with the prior
    has_exposed_form: ClassVar[bool] = False  # whether its closed forms allow for exposures
    exposure_scales_mean: ClassVar[bool] = False  # and does nothing else, such as count trials
    takes_any_prior: ClassVar[bool] = True  # or only numbers for its own kind of prior
    is_joint: ClassVar[bool] = False  # whether its columns go together within a component
    stand_in: ClassVar[float | None] = None  # for a gap; by default, any value that was seen
    covariance: ClassVar[Covariance | None] = None

    @abstractmethod
    def prior(self) -> Mapping[str, Distribution]:
        """Each parameter's prior.

        Its arguments are keys that users can set. A default of None is left to :meth:`calibrate`.
        """

    @abstractmethod
    def distribution(self, *args: Any, **parameters: Any) -> Distribution:
        """The distribution of single cells, from parameters by name and of any batch shape.

        A family of counts may take an ``exposure`` too, with a default of 1.
        """

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        """Constants [D] that follow the scale or the rates of the data."""
        return {}

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    def __init__(
        self,
        n_columns: int = 1,
        n_levels: int = 0,
        device: torch.device | str = "cpu",
        columns: Sequence[str] | None = None,
        given: Mapping[str, Any] | None = None,
        calibrated: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_columns, self.device = n_columns, torch.device(device)
        self.n_levels = 2 if self.kind == "binary" else n_levels
        self.columns = tuple(columns or map(str, range(n_columns)))
        self.prefix = f"{self.name}{n_levels if self.kind == 'choice' else ''}."
        given = given or {}
        self.replaced = {k: from_data(v) for k, v in given.items() if is_distribution(v)}
        if self.replaced and not self.takes_any_prior:
            raise InputError(
                f"under the covariance {self.covariance}, the {self.name} prior takes numbers and "
                "no distribution; give its keys, or use the covariance diag"
            )
        numbers = {key: value for key, value in given.items() if key not in self.replaced}
        keys = [*self.prior_defaults(), *self.settable]
        if unknown := [key for key in numbers if key not in keys]:
            hint = suggestion(unknown[0], keys) if keys else "give a parameter's distribution"
            raise InputError(f"the {self.name} prior takes no number {unknown[0]!r}; {hint}")
        settings = {**self.prior_defaults(), **self.left_open(self.uncalibrated)}
        settings |= {**(calibrated or {}), **numbers}
        self.constants = {key: self._constant(key, value) for key, value in settings.items()}
        self.has_exposure = "exposure" in self.constants
        self._set_priors()
        if self.has_exposure:
            checks.check_exposure(self)
        if not self.has_closed_forms:
            checks.check_distribution(self)
        for key in numbers.keys() - set(self.settable) if self.replaced else ():
            checks.check_in_use(self, key)

    @classmethod
    def prior_defaults(cls) -> dict[str, Any]:
        _, *arguments = inspect.signature(cls.prior).parameters.values()
        return {argument.name: argument.default for argument in arguments}

    @classmethod
    def left_open(cls, constants: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the constants for which ``prior`` has no default of its own."""
        defaults = cls.prior_defaults()
        return {key: value for key, value in constants.items() if defaults.get(key) is None}

    def _constant(self, key: str, value: Any) -> Tensor:
        """[D] or [K, D]"""
        try:
            numbers = np.asarray(value, dtype=np.float64)
            numbers = np.broadcast_to(numbers, (*numbers.shape[:-1], self.n_columns))
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if numbers.ndim > 2 or not np.isfinite(numbers).all():
            raise InputError(
                f"{key!r} of the {self.name} prior must be one number, or one for each component, "
                "each column, or both"
            )
        if key in self.settable and (numbers.ndim > 1 or (numbers <= 0).any()):
            raise InputError(f"{key!r} must be one positive number, or one for each column")
        return self.tensor(numbers)

    def _set_priors(self) -> None:
        try:
            with torch.device(self.device):  # where plain numbers become tensors
                own = self.prior(**{key: self.constants[key] for key in self.prior_defaults()})
        except ValueError as error:
            raise unsound(f"the {self.name} prior") from error
        if not isinstance(own, Mapping) or not own:
            raise InputError(
                f"the prior of the {self.name} family must return a distribution for each "
                "parameter by name, such as {'p': dist.Beta(1.0, 1.0)}"
            )
        if unknown := [name for name in self.replaced if name not in own]:
            hint = suggestion(unknown[0], own)
            raise InputError(f"the {self.name} family has no parameter {unknown[0]!r}; {hint}")
        self.priors, self.supports, self.prior_supports = {}, {}, {}
        domains = self.domains if self.has_closed_forms else {}
        for name, default in own.items():
            where = f"the {self.name} prior of {name!r}"
            self.priors[name] = prior = moved(self.replaced.get(name, default), self.device)
            self.supports[name] = domains.get(name) or checked_support(default, where)
            self.prior_supports[name] = checked_support(prior, where, self.supports[name])
            if prior.event_shape != default.event_shape:
                shape = list(default.event_shape)
                raise InputError(f"{where} must be over values of the shape {shape}")

    def to(self, device: torch.device) -> Self:
        if device == self.device:
            return self
        constants = {key: value.cpu() for key, value in self.constants.items()}
        family = type(self)(
            self.n_columns, self.n_levels, device, self.columns, self.replaced, constants
        )
        family.prefix = self.prefix
        return family

    def batch_shape(self, n_components: int) -> tuple[int, ...]:
        return n_components, self.n_columns

    @cached_property
    def has_closed_forms(self) -> bool:
        """Whether the class has a fast form that was written for its very distribution.

        A subclass that changes only the distribution can't use the form of its parent.
        """
        if self.has_exposure and not self.has_exposed_form:
            return False
        for cls in type(self).__mro__:
            if "distribution" in vars(cls) or "natural" in vars(cls) or "closed_form" in vars(cls):
                return "natural" in vars(cls) or "closed_form" in vars(cls)
        return False

    def closed_form(self, blocks: Iterable[Block]) -> FamilyForm:
        """The form on the kernel that a subclass worked out by hand."""
        raise NotImplementedError

    def form(self, blocks: Iterable[Block]) -> FamilyForm:
        """The family on the kernel, for these values."""
        return self.closed_form(blocks) if self.has_closed_forms else Tabulated(self, blocks)

    @property
    def is_tabulated(self) -> bool:
        return not (self.has_closed_forms and isinstance(self, FamilyForm))

    @property
    def may_grid_exposures(self) -> bool:
        return self.has_exposure and self.is_tabulated and self.exposure_scales_mean

    @property
    def keeps_sparse(self) -> bool:
        """Whether its form takes a sparse block. A tabulated zero differs with its exposure."""
        return not self.has_exposure if self.is_tabulated else getattr(self, "takes_sparse", False)

    def row_width(self, values: Block) -> int:
        """What a row of these values costs, in cells."""
        if self.may_grid_exposures:
            return self.n_columns * exposure_grid.N_KNOTS
        is_listed = is_sparse(values) and self.keeps_sparse
        return 1 + len(listed(values)) // max(1, values.shape[0]) if is_listed else self.n_columns

    @property
    def shares_a_total(self) -> bool:
        return self.is_joint and self.kind == "count"

    @property
    def correlates(self) -> bool:
        return self.covariance in ("tied", "full")

    @property
    def rows_fitted_exactly(self) -> int:
        """The most rows on which a component's density could grow without end."""
        return int(self.kind_of_values() in CONTINUOUS)

    def n_parameters(self, n_components: int) -> int:
        """How many are free."""
        sizes = zip(self.priors, self.unconstrained.sizes, strict=True)
        return sum(math.prod(self.shape_of(name, n_components)) * size for name, size in sizes)

    def exposures(self, values: Block, given: Block | None, columns: Columns = ALL) -> Block | None:
        """Of some of a block's columns [N, d], from those that a table holds for it."""
        return None if given is None else np.broadcast_to(given, values.shape)[:, columns]

    def rows(
        self, own: Parameters, exposure: Tensor | None = None, observed: Tensor | None = None
    ) -> Distribution:
        """The distribution of rows [...], of which only the ``observed`` cells count."""
        cells = self.cells(own, exposure)
        # This works for torch's distributions too, which lack Pyro's methods.
        masked = cells if observed is None else dist.MaskedDistribution(cells, observed)
        return dist.Independent(masked, 1)

    def by_column(self, own: Parameters) -> Parameters:
        """Each column's own parameters [K, D, ...], as :meth:`cells` takes them."""
        size = max(map(len, own.values()))
        return {name: value.expand(size, *value.shape[1:]) for name, value in own.items()}

    def correlation(self, own: Parameters, one: int, other: int) -> Tensor:
        """Of two columns in each component [K] or in all [1], on their normal scale."""
        return self.tensor([0.0])

    def of_columns(self, own: Parameters, columns: list[int]) -> Parameters:
        """Parameters [R, K, ...] for the :meth:`rows` of some columns."""
        return {name: value[:, :, columns] for name, value in own.items()}

    def draws_of_columns(
        self, own: Parameters, exposure: Tensor | None, columns: list[int]
    ) -> Tensor:
        """Rows that begin with those columns, from parameters that :meth:`of_columns` gave."""
        return self.rows(own, exposure).sample()

    def cells(self, own: Parameters, exposure: Tensor | None = None) -> Distribution:
        """The distribution of cells [..., D], at their exposures or else at the typical ones."""
        if not self.has_exposure:
            return self.distribution(**own)
        exposure = self.constants["exposure"] if exposure is None else exposure
        return self.distribution(**own, exposure=exposure)

    def valid(self, own: Parameters) -> Parameters:
        """Parameters that are within their bounds, made valid in every other way too."""
        if self.has_closed_forms:
            return self.project(**own)
        return self.unconstrained.constrained(self.unconstrained.free(own))

    def caveats(self, fitted: FittedBlock) -> dict[int, str]:
        """What a fit can't have measured in any form, by column."""
        return {}

    def fit_of_what_is_given(self, values: Block, frequency: Block) -> tuple[float, int]:
        """Of whatever the family takes as given: its log-likelihood, and the parameters for that.

        With them, its likelihood can be compared with that of another family.
        """
        return 0.0, 0

    def typical(self) -> dict[str, Tensor]:
        """One valid value of each parameter: 0 on its unconstrained scale."""
        return self.unconstrained.constrained(self.tensor([0.0] * self.unconstrained.width))

    @classmethod
    def kind_of_values(cls) -> Kind:
        if cls.kind is not None:
            return cls.kind
        family = cls(n_levels=2)
        support = family.distribution(**family.typical()).support
        if support is constraints.boolean:
            return "binary"
        return "count" if support is not None and support.is_discrete else "real"

    def level_probabilities(self, own: Parameters) -> Tensor:
        """[..., L], for a family of answers."""
        cells = self.distribution(**own)
        levels = self.tensor(np.arange(self.n_levels)).view(-1, *[1] * len(cells.batch_shape))
        probabilities: Tensor = cells.log_prob(levels).exp().movedim(0, -1)
        return probabilities

    def numbers(self, own: Parameters) -> Tensor:
        """[..., K, P], for a table."""
        pieces = [
            x.flatten(-len(event)) if (event := self.priors[n].event_shape) else x[..., None]
            for n, x in own.items()
        ]
        lead = np.broadcast_shapes(*(piece.shape[:-1] for piece in pieces))
        return torch.cat([piece.expand(*lead, -1) for piece in pieces], -1).flatten(-2)

    def labels(self, levels: list[tuple[str, ...]]) -> list[Label]:
        """What each of those numbers is, for columns with these levels."""
        return [
            (column, name, level)
            for column, own in zip(self.columns, levels, strict=True)
            for name in self.priors
            for level in self.level_names(name, own)
        ]

    def level_names(self, name: str, levels: tuple[str, ...]) -> list[str | None]:
        """What each of a parameter's numbers for one column stands for, in a table."""
        shape = self.priors[name].event_shape
        if shape == (len(levels),):
            return list(levels)
        return [str(index) for index in range(shape.numel())] if shape else [None]


class ExponentialFamily(Family, FamilyForm):
    """A family that also gives ``T(x)``, its natural parameters and its M-step in closed form."""

    def closed_form(self, blocks: Iterable[Block]) -> FamilyForm:
        return self

    @property
    def n_features(self) -> int:
        """By default, each column has a feature for each parameter."""
        return self.n_columns * len(self.priors)

    def total(self, of_features: Tensor) -> Tensor:
        return torch.unflatten(of_features, -1, (self.n_columns, -1)).sum(-1)
