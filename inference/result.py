"""A fitted mixture: what either method found, on the CPU, with components by falling weight."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.settings import Method
from mixzoo.models.layout import Layout
from mixzoo.models.mixture import MixtureModel


@dataclass(frozen=True)
class Outcome:
    theta: Tensor  # [K, P]
    log_likelihood: float
    converged: bool
    n_starts: int
    n_best: int
    path: Tensor  # [T, K, P], the parameters at ``path_steps``; only the weights if P is huge
    records: dict[str, Tensor]  # each [steps]
    phi: Tensor | None = None  # [K, Q]
    elbo: float | None = None
    path_steps: list[int] | None = None  # None for every step


@dataclass(eq=False)
class Fit:
    method: Method
    schema: Schema
    model: MixtureModel
    outcome: Outcome
    n_rows: int
    seconds: float
    device: str
    warnings: list[str] = field(default_factory=list)
    patterns: Patterns | None = None  # the training data, which a saved model leaves behind
    intervals: NDArray[np.float64] | None = None  # [3, K, P]: sd, lower and upper, once computed
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # what follows from the data

    @property
    def layout(self) -> Layout:
        return self.model.layout

    @property
    def theta(self) -> Tensor:
        return self.outcome.theta

    @property
    def n_components(self) -> int:
        return self.model.n_components

    @property
    def n_parameters(self) -> int:
        return self.layout.n_parameters(self.n_components)

    @property
    def weights(self) -> NDArray[np.float64]:
        return self.theta[:, 0].numpy().copy()

    @property
    def n_steps(self) -> int:
        return len(next(iter(self.outcome.records.values()))) - 1

    @property
    def path_steps(self) -> list[int]:
        return self.outcome.path_steps or list(range(len(self.outcome.path)))

    def training_data(self) -> Patterns:
        if self.patterns is None:
            raise InputError("a saved model holds no rows of data; pass the data as X")
        return self.patterns

    def place(self, name: str) -> tuple[int, int]:
        """A column's block, and its index there."""
        if name not in self._places:
            raise InputError(f"the model has no column {name!r}; {suggestion(name, self._places)}")
        return self._places[name]

    def column(self, name: str) -> Column:
        block, index = self.place(name)
        return self.schema.groups[block][index]

    def level_probabilities(self, name: str) -> NDArray[np.float64]:
        """The chance of each of an item's answers in each component [K, L]."""
        block, index = self.place(name)
        theta = self.layout.split(self.theta)[1][block][:, index]
        return self.layout.families[block].level_probabilities(theta).numpy()

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        groups = enumerate(self.schema.groups)
        return {c.name: (block, d) for block, group in groups for d, c in enumerate(group)}

    def theta_at(self, step: int | None) -> Tensor:
        """The parameters at a step, or at the last recorded step before it."""
        if step is None:
            return self.theta
        if not -self.n_steps - 1 <= step <= self.n_steps:
            raise InputError(f"there is no step {step}: the fit took {self.n_steps}")
        if self.outcome.path.shape[-1] < self.theta.shape[-1]:
            raise InputError("this model is too large for its parameters to be kept at each step")
        place = np.searchsorted(self.path_steps, step % (self.n_steps + 1), side="right") - 1
        return self.outcome.path[int(place)]

    def posterior(self) -> dict[str, Tensor]:
        assert self.outcome.phi is not None
        return Posterior(self.layout, self.model.weight_concentration).named(self.outcome.phi)

    def history(self) -> pd.DataFrame:
        """One row for the start and one after each step."""
        table = pd.DataFrame({key: value.numpy() for key, value in self.outcome.records.items()})
        names = [f"weight_{k}" for k in range(self.n_components)]
        weights = pd.DataFrame(self.outcome.path[..., 0].numpy(), self.path_steps, names)
        return table.join(weights).rename_axis("step")

    def parameter_table(self, step: int | None = None) -> pd.DataFrame:
        """One row for each parameter of each component, with its interval if there is one."""
        theta = self.theta_at(step).numpy()
        known = self.intervals if step is None else None
        numbers = [theta, *(np.full((3, *theta.shape), np.nan) if known is None else known)]
        slots = self._slots
        table = slots.iloc[np.tile(np.arange(len(slots)), self.n_components)]
        table.insert(0, "component", np.arange(self.n_components).repeat(len(slots)))
        names = ("estimate", "sd", "lower", "upper")
        values = {name: x[:, slots.index].ravel() for name, x in zip(names, numbers, strict=True)}
        return table.reset_index(drop=True).assign(**values)

    @cached_property
    def _slots(self) -> pd.DataFrame:
        """What each of the P numbers is, in the user's order of columns, indexed by its place."""
        slots: list[tuple[str | None, str, str | None]] = [(None, "weight", None)]
        for family, group in zip(self.layout.families, self.schema.groups, strict=True):
            slots += [(c.name, *slot) for c in group for slot in family.slots(c.levels)]
        rank = {column.name: place for place, column in enumerate(self.schema.columns)}
        order = np.argsort([rank.get(slot[0], -1) for slot in slots], kind="stable")  # type: ignore[arg-type]
        return pd.DataFrame(slots, columns=["column", "parameter", "level"]).iloc[order]
