"""The Pyro model of a mixture."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.constraints import Constraint

from mixzoo.data.errors import InputError
from mixzoo.data.sequences.steps import Sequences
from mixzoo.data.table import Covariance, Table, code_type
from mixzoo.models.batch import Batch
from mixzoo.models.families.base import Family
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.likelihood import KernelLikelihood
from mixzoo.models.membership.base import SHARES, Membership
from mixzoo.models.membership.logit import Logit
from mixzoo.models.membership.weights import Weights
from mixzoo.models.part import Part
from mixzoo.models.spaces import Parameters, Space


class MixtureModel:
    """A membership for K components, and a family for each block of columns.

        parameters ~ the priors of each part
        z[n]       ~ the membership's distribution, given any covariates        enumerated
        x[n, d]    ~ the family's distribution, given z[n]

    Call it with a tensor [N, D], or with ``model.encode(tensor)`` to encode it only once.
    Without data it draws ``n_rows`` new rows. With ``fast``, the kernel computes the likelihood.
    """

    def __init__(
        self,
        families: Sequence[Family],
        n_components: int,
        membership: Membership | None = None,
        fast: bool = False,
    ) -> None:
        self.families, self.n_components = _with_distinct_sites(families), n_components
        self.device, self.fast = families[0].device, fast
        self.membership = membership or Weights(n_components, device=self.device)
        self.parts: list[Part] = [self.membership, *self.families]
        for family in self.families:
            _check_shapes(family, n_components)

    def __call__(self, data: Batch | Tensor | None = None, n_rows: int = 1) -> Tensor:
        parameters = self.sample_parameters()
        return self.sample_rows(parameters, None if data is None else self.encode(data), n_rows)

    def sample_parameters(self) -> Parameters:
        parameters = {}
        for part in self.parts:
            for name, prior in part.priors.items():
                site, shape = part.prefix + name, part.shape_of(name, self.n_components)  # [K, D]
                all_at_once = dist.Independent(prior.expand(shape), len(shape))
                parameters[site] = pyro.sample(site, all_at_once)
        return parameters

    def sample_rows(
        self,
        parameters: Parameters,
        batch: Batch | None,
        n_rows: int = 1,
        exposures: Mapping[int, Tensor] | None = None,
    ) -> Tensor:
        """The model given its parameters. Returns the assignments ``z`` [N].

        New rows have these ``exposures`` [N, D] in each block, or else the typical ones.
        """
        membership: Any = (
            self.membership.distribution(**self.membership.own(parameters))
            if batch is None
            else batch.membership(parameters)
        )
        with self.rows(batch, n_rows):
            z: Tensor = pyro.sample("z", membership, infer={"enumerate": "parallel"})
            if batch is None:
                self._draw_cells(parameters, z, exposures or {})
                return z
            for site, likelihood, x in self.likelihoods(parameters, z, batch):
                pyro.sample(site, likelihood, obs=x)
            if batch.repeated:
                self._observe_repeats(parameters, membership, batch)
        return z

    def likelihoods(
        self, parameters: Parameters, z: Tensor, batch: Batch
    ) -> Iterator[tuple[str, Any, Tensor]]:
        """Each observed site: its name, its distribution given ``z``, and its values."""
        if self.fast:
            on_kernel = KernelLikelihood(parameters, z, batch)
            yield "x", on_kernel, on_kernel.nothing
            return
        for index, family in enumerate(self.families):
            x, observed = batch.observations[index]
            own = in_components(family, family.own(parameters), z)
            yield self._site(family), family.rows(own, batch.exposures.get(index), observed), x

    def rows(self, batch: Batch | None, n_rows: int) -> pyro.plate:
        """The plate of rows, which the guide shares."""
        size = n_rows if batch is None else len(batch)
        population = size if batch is None else batch.population or size
        # Left to itself, a plate would shuffle the indices of the whole population at each step.
        given = torch.arange(size, device=self.device)
        return pyro.plate("rows", population, subsample=given, dim=-1, device=str(self.device))

    def _site(self, family: Family) -> str:
        return "x" if len(self.families) == 1 else f"{family.prefix}x"

    def _draw_cells(
        self, parameters: Parameters, z: Tensor, exposures: Mapping[int, Tensor]
    ) -> None:
        blocks = []
        for index, family in enumerate(self.families):
            rows: Any = family.rows(
                in_components(family, family.own(parameters), z), exposures.get(index)
            )
            blocks.append(pyro.sample(self._site(family), rows))
        if len(blocks) > 1:
            joined = torch.cat([block.double() for block in blocks], -1)
            pyro.deterministic("x", joined, event_dim=1)

    def _observe_repeats(self, parameters: Parameters, of_z: Distribution, batch: Batch) -> None:
        """Each further copy of a row has its own z, which is summed out.

        Scaling the row would instead raise p(z, x) to a power inside the sum over z.
        """
        z = torch.arange(self.n_components, device=self.device)
        z = z.view(-1, *[1] * max(1, len(of_z.batch_shape)))
        blocks = (own.log_prob(x) for _, own, x in self.likelihoods(parameters, z, batch))
        log_evidence = sum(blocks, of_z.log_prob(z)).logsumexp(0)  # [..., N]
        with self.device:  # or Pyro moves the factor to torch's default device
            pyro.factor("repeats", (batch.counts - 1) * log_evidence)

    def feature_map(self, tables: Iterable[Table] = ()) -> FeatureMap:
        return FeatureMap(self.membership, self.families, tables)

    def encode(self, data: Batch | Table | Tensor | Sequences) -> Batch:
        """A tensor [N, D] holds level codes and numbers, block by block, with NaN for missing.

        Its counts all have the typical exposure.
        """
        if isinstance(data, Batch):
            return data if data.feature_map.device == self.device else self.encode(data.table)
        if not isinstance(data, Table | Tensor):
            raise InputError("the model takes a tensor, or the rows from pyro_rows or pyro_pair")
        table = data if isinstance(data, Table) else self.table(data)
        return Batch(self.feature_map([table]), table)

    def table(self, values: Tensor) -> Table:
        numbers = values.detach().cpu().double().numpy().reshape(len(values), -1)
        ends = np.cumsum([family.n_columns for family in self.families])
        if numbers.shape[1] != ends[-1]:
            raise InputError(f"the data has {numbers.shape[1]} columns, not {ends[-1]}")
        blocks = []
        for family, block in zip(self.families, np.split(numbers, ends[:-1], axis=1), strict=True):
            whole = (block >= 0) & (np.floor(block) == block)
            whole &= block < (family.n_levels or np.inf)
            missing = np.isnan(block) | ((block == -1) & (family.n_levels > 0))
            kind = family.kind_of_values()
            valid = missing | (block > 0 if kind == "positive" else whole)
            if kind != "real" and not valid.all():
                raise InputError(f"{block[~valid][0]:g} is no {family.name} value")
            codes = code_type(family.n_levels)
            blocks.append(np.where(missing, -1, block).astype(codes) if family.n_levels else block)
        exposures = {
            index: np.tile(family.constants["exposure"].cpu().numpy(), (len(numbers), 1))
            for index, family in enumerate(self.families)
            if family.has_exposure
        }
        return Table(tuple(blocks), np.ones(len(numbers)), exposures=exposures)

    @cached_property
    def space(self) -> Space:
        """The parameters, under the names of their sites."""
        shapes, supports = dict[str, tuple[int, ...]](), dict[str, Constraint]()
        if self.membership.keeps_shares:
            shapes[SHARES], supports[SHARES] = (self.n_components,), constraints.simplex
        for part in self.parts:
            for name, prior in part.priors.items():
                batch_shape = part.shape_of(name, self.n_components)
                shapes[part.prefix + name] = (*batch_shape, *prior.event_shape)
                supports[part.prefix + name] = part.supports[name]
        shared = frozenset(part.prefix + name for part in self.parts for name in part.shared)
        return Space(shapes, supports, self.device, shared, self.membership.paired)

    @cached_property
    def n_parameters(self) -> int:
        """How many of them are free."""
        return self.membership.n_parameters + self._n_of_families(self.n_components)

    @cached_property
    def n_parameters_of_component(self) -> int:
        """How many one more component would add."""
        of_families = self._n_of_families(2) - self._n_of_families(1)
        return self.membership.n_parameters_of_component + of_families

    def _n_of_families(self, n_components: int) -> int:
        return sum(family.n_parameters(n_components) for family in self.families)

    @cached_property
    def rows_fitted_exactly(self) -> int:
        """The most rows on which a component's density could grow without end; 0 if it has none."""
        return max(family.rows_fitted_exactly for family in self.families)

    @property
    def covariance(self) -> Covariance | None:
        """Of the continuous columns, if there are any. A user's own family is always diagonal."""
        named = [family.covariance for family in self.families if family.covariance]
        return max(named, key=lambda own: own != "diag", default=None)

    def shares(self, parameters: Parameters) -> Tensor:
        """Each component's share of the rows [..., K]."""
        return self.membership.shares(**self.membership.own(parameters))

    def with_shares(self, parameters: Parameters, shares: Tensor) -> Parameters:
        """The parameters with these shares [..., K]."""
        own = self.membership.reshared(parameters, shares)
        return {**parameters, **self.membership.qualified(own)}

    def completed(self, parameters: Parameters) -> Parameters:
        """From those of the ``overall`` model, the parameters of this one."""
        lacks_some = not self.space.shapes.keys() <= parameters.keys()
        return self.with_shares(parameters, parameters[SHARES]) if lacks_some else parameters

    @property
    def logit(self) -> Logit | None:
        """The membership of a plain mixture with covariates. A chain's logits are its own."""
        return self.membership if isinstance(self.membership, Logit) else None

    @property
    def overall(self) -> "MixtureModel":
        """The same clusters, with weights that hold for all rows."""
        if not self.membership.keeps_shares:
            return self
        return MixtureModel(self.families, self.n_components, fast=self.fast)

    def project(self, parameters: Parameters) -> Parameters:
        membership = self.membership
        found = membership.qualified(membership.project(**membership.own(parameters)))
        for family in self.families:
            found |= family.qualified(family.valid(family.own(parameters)))
        return found

    def with_components(self, n_components: int) -> Self:
        membership = self.membership.like(n_components, self.device)
        return type(self)(self.families, n_components, membership, self.fast)

    def to(self, device: torch.device | None = None, fast: bool | None = None) -> Self:
        """The same model on another device, or with the other way to its likelihood."""
        device, fast = device or self.device, self.fast if fast is None else fast
        families = [family.to(device) for family in self.families]
        membership = self.membership
        if device != self.device:
            membership = membership.like(self.n_components, device)
        return type(self)(families, self.n_components, membership, fast)


def in_components(family: Family, own: Parameters, z: Tensor) -> Parameters:
    """A family's parameters in the components ``z`` [...], as ``p[z]``."""
    chosen = {}
    for name, value in own.items():
        rank = len(family.batch_shape(1)) + len(family.priors[name].event_shape)
        index = torch.zeros_like(z) if name in family.shared else z
        chosen[name] = Vindex(value)[(..., index, *[slice(None)] * (rank - 1))]
    return chosen


def _with_distinct_sites(families: Sequence[Family]) -> tuple[Family, ...]:
    """A second block of one family gets sites such as ``poisson_2.rate``."""
    found, times = [], Counter[str]()
    for family in families:
        times[family.prefix] += 1
        if (number := times[family.prefix]) > 1:
            family = copy.copy(family)
            family.prefix = f"{family.prefix[:-1]}_{number}."
        found.append(family)
    return tuple(found)


def _check_shapes(family: Family, n_components: int) -> None:
    for name, prior in family.priors.items():
        wanted = family.shape_of(name, n_components)
        if (
            name in family.shared
            and len(prior.batch_shape) == len(wanted)
            and prior.batch_shape[0] > 1
        ):
            raise InputError(f"all components share {name!r}, so they can't differ in its prior")
        sizes = zip(prior.batch_shape[::-1], wanted[::-1], strict=False)
        if len(prior.batch_shape) > len(wanted) or any(own not in (1, size) for own, size in sizes):
            raise InputError(
                f"the {family.name} prior of {name!r} has the shape {list(prior.batch_shape)}, "
                f"which doesn't fit {n_components} components by {family.n_columns} columns; for "
                "components alone, shape its numbers as [[1], [2]], and fit only that many"
            )
