"""The Pyro model of a finite mixture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from mixzoo.models.family import Family
from mixzoo.models.layout import Layout
from mixzoo.models.rows import ComponentRows, Rows


class MixtureModel:
    """A mixture of K components over blocks of columns, each block with its family.

        weights  ~ Dirichlet(weight_concentration)
        theta[k] ~ the prior of each family
        z[n]     ~ Categorical(weights)            enumerated
        x[n]     ~ p(x | theta[z[n]])

    Call it with a tensor [N, D], or with ``model.encode(tensor)`` to encode it only once.
    Without data it draws ``n_rows`` new rows.
    """

    def __init__(
        self, families: Sequence[Family], n_components: int, weight_concentration: float = 1.0
    ) -> None:
        self.layout = Layout(tuple(families))
        self.n_components = n_components
        self.weight_concentration = families[0].tensor([weight_concentration] * n_components)

    def __call__(self, data: Rows | Tensor | None = None, n_rows: int = 1) -> Tensor:
        weights = pyro.sample("weights", dist.Dirichlet(self.weight_concentration))  # [K]
        thetas = [self.sample_theta(family) for family in self.layout.families]  # each [K, D, W]
        return self.sample_rows(
            weights, thetas, None if data is None else self.encode(data), n_rows
        )

    def sample_theta(self, family: Family) -> Tensor:
        shape = (self.n_components, family.n_columns)
        return family.pack(
            pyro.sample(f"{family.site}.{name}", prior.expand(shape).to_event(2))
            for name, prior in family.prior().items()
        )

    def sample_rows(
        self, weights: Tensor, thetas: Sequence[Tensor], rows: Rows | None, n_rows: int = 1
    ) -> Tensor:
        """The model given its parameters. Returns the assignments ``z`` [N]."""
        log_weights = weights.clamp(min=1e-300).log()  # probs= would clamp them at 1e-16
        with row_plate(rows, n_rows, weights.device):
            z = pyro.sample("z", dist.Categorical(logits=log_weights), infer=enumerated())
            likelihood = ComponentRows(self.layout, thetas, z, rows)
            pyro.sample("x", likelihood, obs=None if rows is None else rows.values)
        return z

    def encode(self, data: Rows | Tensor) -> Rows:
        return data if isinstance(data, Rows) else Rows.encode(self.layout, self.layout.table(data))

    def to(self, device: torch.device) -> "MixtureModel":
        concentration = float(self.weight_concentration[0])
        return MixtureModel(self.layout.to(device).families, self.n_components, concentration)


def enumerated() -> pyro.poutine.runtime.InferDict:
    return {"enumerate": "parallel"}


@contextmanager
def row_plate(rows: Rows | None, n_rows: int, device: torch.device) -> Iterator[None]:
    """The plate of rows, in which each counts as often as it occurred."""
    size = n_rows if rows is None else rows.population or len(rows)
    # Left to itself, a plate would shuffle the indices of the whole population at each step.
    given = torch.arange(n_rows if rows is None else len(rows), device=device)
    plate = pyro.plate("rows", size, subsample=given, dim=-1, device=str(device))
    with plate, poutine.scale(scale=rows.frequency if rows is not None and rows.repeated else 1.0):
        yield
