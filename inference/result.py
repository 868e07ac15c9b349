"""A fitted mixture: what any method found."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column
from mixzoo.inference.execution.runtime import CPU
from mixzoo.inference.settings import Method
from mixzoo.inference.thresholds import FEWEST_IN_STICK
from mixzoo.models.families.base import Family
from mixzoo.models.membership.base import SHARES
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, unstacked

NAMED_ARRAYS = ("parameters", "records", "path", "posterior", "intervals", "draws", "mixing")


@dataclass(frozen=True, eq=False)
class Fit:
    method: Method
    schema: Schema
    model: MixtureModel
    parameters: Parameters  # the estimates
    log_likelihood: float
    n_rows: int
    converged: bool
    n_starts: int
    n_best: int  # the starts that found the best optimum
    records: Mapping[str, Tensor]  # the history, each [steps + 1]
    path: Parameters  # the estimates at ``path_steps``; of a huge model, only the first ones
    device: str  # where it was fitted
    path_steps: list[int] | None = None  # None for every step
    posterior: Parameters | None = None  # the guide's parameters
    elbo: float | None = None
    sizes: tuple[float, ...] = ()  # each component's expected number of rows
    seconds: float = 0.0
    warnings: tuple[Warning, ...] = ()
    intervals: Parameters | None = None  # each parameter's sd, lower and upper end [3, ...]
    interval_ess: float | None = None  # of the draws that they come from; None if they are normal
    draws: Parameters | None = None  # of a fit by MCMC [chains, draws, ...]
    mixing: Parameters | None = None  # and each parameter's R-hat and ESS [2, ...]
    covariance: Tensor | None = None  # of a logit's coefficients [K, C, K, C], with the intervals
    design_df: int | None = None  # the degrees of freedom of a sampling design
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # what only the rows can tell
    names: tuple[str, ...] = ()  # of the clusters, if the user gave any
    patterns: Patterns | None = None  # the training data, which a saved model leaves behind
    cache: dict[str, Any] = field(default_factory=dict, repr=False)  # of what follows from those

    def on_cpu(self) -> "Fit":
        named = {key: getattr(self, key) for key in NAMED_ARRAYS}
        moved: dict[str, Any] = {
            k: {n: v.cpu() for n, v in own.items()} for k, own in named.items() if own
        }
        return replace(self, model=self.model.to(CPU), **moved)

    @property
    def overall(self) -> "Fit":
        """The same clusters as a mixture of the items alone, which is what they are overall."""
        if not self.model.membership.keeps_shares:
            return self
        model = self.model.overall
        parameters, draws = (
            own and {name: own[name] for name in model.space.shapes}
            for own in (self.parameters, self.draws)
        )
        assert parameters is not None
        schema = replace(self.schema, covariates=None, clock=None)
        changed: dict[str, Any] = {"posterior": None, "covariance": None, "draws": draws}
        return replace(self, schema=schema, model=model, parameters=parameters, cache={}, **changed)

    def with_rows(self, patterns: Patterns) -> "Fit":
        return replace(self, patterns=patterns, cache={})

    @property
    def n_components(self) -> int:
        return self.model.n_components

    @property
    def n_clusters(self) -> int:
        """K, less the last components if stick-breaking has left those all but empty."""
        if not self.model.membership.leaves_empty:
            return self.n_components
        return 1 + max(k for k, size in enumerate(self.sizes) if not k or size > FEWEST_IN_STICK)

    @property
    def cluster_names(self) -> list[str]:
        """[K]: the user's, or else their numbers in words."""
        return [*self.names, *(f"cluster {k}" for k in range(len(self.names), self.n_components))]

    def clusters(self, numbers: NDArray[np.int64]) -> NDArray[Any]:
        """These components by name, if they have names."""
        return np.array(self.cluster_names, object)[numbers] if self.names else numbers

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters

    @property
    def weights(self) -> NDArray[np.float64]:
        return self.model.shares(self.parameters).numpy().copy()

    @property
    def n_steps(self) -> int:
        return len(next(iter(self.records.values()))) - 1

    @property
    def interval_source(self) -> str | None:
        if self.intervals is None:
            return None
        return "normal" if self.interval_ess is None else "sampler"

    @property
    def r_hat(self) -> float | None:
        """The worst of any parameter's, after MCMC."""
        return max(float(own[0].max()) for own in self.mixing.values()) if self.mixing else None

    @property
    def ess(self) -> float | None:
        """The least effective sample size of any parameter, after MCMC."""
        return min(float(own[1].min()) for own in self.mixing.values()) if self.mixing else None

    @property
    def recorded_steps(self) -> list[int]:
        return self.path_steps or list(range(self.n_steps + 1))

    @property
    def has_whole_path(self) -> bool:
        return self.path.keys() == self.parameters.keys()

    def training_data(self) -> Patterns:
        if self.patterns is None:
            raise InputError("a saved model holds no rows of data; pass the data as X")
        return self.patterns

    def place(self, name: str) -> tuple[int, int]:
        """A column's block, and its index there."""
        if name not in self._places:
            raise InputError(f"the model has no column {name!r}; {suggestion(name, self._places)}")
        return self._places[name]

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        groups = enumerate(self.schema.groups)
        return {c.name: (block, d) for block, group in groups for d, c in enumerate(group)}

    def column(self, name: str) -> Column:
        block, index = self.place(name)
        return self.schema.groups[block][index]

    def of_column(self, name: str, step: int | None = None) -> tuple[Family, Parameters]:
        """A column's family, and its parameters [K, ...]."""
        block, index = self.place(name)
        family = self.model.families[block]
        by_column = family.by_column(family.own(self.parameters_at(step)))
        return family, {key: own[:, index] for key, own in by_column.items()}

    def level_probabilities(self, name: str) -> NDArray[np.float64]:
        """The chance of each of an item's answers in each component [K, L]."""
        family, own = self.of_column(name)
        return family.level_probabilities(own).numpy()

    def parameters_at(self, step: int | None) -> Parameters:
        """The estimates at a step, or at the last recorded step before it."""
        if step is None:
            return self.parameters
        if not -self.n_steps - 1 <= step <= self.n_steps:
            raise InputError(f"there is no step {step}: the fit took {self.n_steps}")
        if not self.has_whole_path:
            raise InputError("this model is too large for its parameters to be kept at each step")
        place = np.searchsorted(self.recorded_steps, step % (self.n_steps + 1), side="right") - 1
        return unstacked(self.path, int(place))

    def history(self) -> pd.DataFrame:
        """One row for the start and one after each step."""
        table = pd.DataFrame({key: value.numpy() for key, value in self.records.items()})
        names = [f"weight_{k}" for k in range(self.n_components)]
        weights = pd.DataFrame(self.model.shares(self.path).numpy(), self.recorded_steps, names)
        return table.join(weights).rename_axis("step")

    def parameter_table(self, step: int | None = None) -> pd.DataFrame:
        """One row for each parameter of each component, with its interval if there is one."""
        estimates, labels = self.by_component(self.parameters_at(step)), self.labels
        rest = [np.full_like(estimates, np.nan)] * 3
        if step is None and self.intervals is not None:
            rest = [self.by_component(unstacked(self.intervals, side)) for side in range(3)]
        table = labels.iloc[np.tile(np.arange(len(labels)), self.n_components)]
        table.insert(0, "component", np.arange(self.n_components).repeat(len(labels)))
        named = dict(zip(("estimate", "sd", "lower", "upper"), [estimates, *rest], strict=True))
        if step is None and self.mixing is not None:
            named["r_hat"], named["ess"] = (
                self.by_component(unstacked(self.mixing, side)) for side in range(2)
            )
        return table.reset_index(drop=True).assign(
            **{k: x[:, labels.index].ravel() for k, x in named.items()}
        )

    def by_component(self, numbers: Parameters) -> NDArray[np.float64]:
        """[..., K, P]: each component's weight, and then its numbers block by block."""
        shares = numbers[SHARES] if SHARES in numbers else self.model.shares(numbers)
        pieces = [family.numbers(family.own(numbers)) for family in self.model.families]
        return torch.cat([shares[..., None], *pieces], dim=-1).numpy()

    @cached_property
    def labels(self) -> pd.DataFrame:
        """What each of a component's numbers is, in the user's order, indexed by its place."""
        labels: list[tuple[str | None, str, str | None]] = [(None, "weight", None)]
        for family, group in zip(self.model.families, self.schema.groups, strict=True):
            labels += family.labels([column.levels for column in group])
        rank: dict[str | None, int] = {own.name: n for n, own in enumerate(self.schema.columns)}
        order = np.argsort([rank.get(label[0], -1) for label in labels], kind="stable")
        return pd.DataFrame(labels, columns=["column", "parameter", "level"]).iloc[order]
