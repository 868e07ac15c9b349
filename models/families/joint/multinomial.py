"""Counts that share out a row's total, such as a basket's products or a document's words.

The total is taken as given, so rows are clustered by what they hold and not by how much. A row with
missing cells is a multinomial of its other columns, given their own total.

A mixture of this family is the following Pyro model, for counts ``x`` [N, D]::

    def model(x, K):
        N, D = x.shape
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
        prior = dist.Dirichlet(torch.ones(D)).expand([K]).to_event(1)
        p = pyro.sample("multinomial.probability", prior)
        with pyro.plate("rows", N):
            z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
            pyro.sample("x", dist.Multinomial(probs=p[z], validate_args=False), obs=x)
"""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from scipy.special import gammaln
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import pad

from mixzoo.data.blocks import (
    ALL,
    Block,
    Columns,
    dense,
    is_missing,
    listed,
    row_sums,
    zero_filled,
)
from mixzoo.models.families.base import Summary
from mixzoo.models.families.counts import log_factorial, log_factorials
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.families.joint.base import JointFamily
from mixzoo.models.families.rates import prior_shares
from mixzoo.models.gaps import Filled, Gaps
from mixzoo.models.kernel import Features, Matrix
from mixzoo.models.part import FLOOR, Natural, Statistics, floored_log, normalized, off_bounds
from mixzoo.models.spaces import Parameters

_MOST_IN_FLOAT32 = 2000  # the largest total
_OVERDISPERSED, _FEWEST_COUNTS = 3.0, 100  # times the variance, as judged on so many counts
_NEVER = -1000.0  # a logit


class Multinomial(JointFamily):
    kind = "count"
    domains = {"probability": constraints.simplex}
    uncalibrated = {"by_column": 1.0, "total": 1.0, "largest": 1e6}
    takes_sparse, stand_in = True, 0.0

    def prior(self, concentration: Any = 1.0) -> dict[str, Distribution]:
        return {"probability": dist.Dirichlet(concentration * self.constants["by_column"])}

    def distribution(self, probability: Tensor, total: Tensor | None = None) -> Distribution:
        total = self.constants["total"][0] if total is None else total
        return SharedOut(total, floored_log(probability))

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        totals = totals_of(summary.sample)
        typical = max(1, round(np.average(totals, weights=summary.frequency)))
        return {"by_column": prior_shares(summary), "total": typical, "largest": totals.max()}

    def fit_of_what_is_given(self, values: Block, frequency: Block) -> tuple[float, int]:
        """The totals are a negative binomial's or, if BIC prefers that, their own histogram."""
        totals, place = np.unique(totals_of(values), return_inverse=True)
        counts, n_rows = np.bincount(place, frequency), frequency.sum()
        mean, sizes = max(counts @ totals / n_rows, FLOOR), np.geomspace(1e-3, 1e7, 400)[:, None]
        log_pmf = gammaln(totals + sizes) - gammaln(sizes) - gammaln(totals + 1)
        log_pmf -= totals * np.log1p(sizes / mean) + sizes * np.log1p(mean / sizes)
        fits = ((log_pmf @ counts).max(), 2), (counts @ np.log(counts / n_rows), len(totals) - 1)
        return max(fits, key=lambda own: own[0] - own[1] * np.log(n_rows) / 2)

    # A cell's exposure is its row's total, or 0 if it is missing.

    def exposures(self, values: Block, given: Block | None, columns: Columns = ALL) -> Block:
        return totals_of(values)[:, None] * ~np.isnan(dense(values, columns))

    def rows(
        self, own: Parameters, exposure: Tensor | None = None, observed: Tensor | None = None
    ) -> Distribution:
        probability = own["probability"]
        if exposure is None:
            return self.distribution(probability)
        absent = pad(exposure == 0, (0, probability.shape[-1] - exposure.shape[-1]))
        return SharedOut(exposure.amax(-1), floored_log(probability).where(~absent, _NEVER))

    def cells(self, own: Parameters, exposure: Tensor | None = None) -> Distribution:
        total = self.constants["total"][0] if exposure is None else exposure
        return dist.Binomial(total, off_bounds(own["probability"]))

    def of_columns(self, own: Parameters, columns: list[int]) -> Parameters:
        """All the other columns are one more."""
        return {name: with_the_rest(value, columns) for name, value in own.items()}

    def numbers(self, own: Parameters) -> Tensor:
        return own["probability"]

    def level_names(self, name: str, levels: tuple[str, ...]) -> list[str | None]:
        return [None]

    # The same on the kernel: log p(x) = sum_d x[d] * log p[d] + log total! - sum_d log x[d]!

    def features(self, values: Block) -> Matrix:
        return zero_filled(values)

    def log_base(self, values: Block) -> NDArray[np.float64]:
        return log_factorial(totals_of(values)) - log_factorials(values)

    def natural(self, probability: Tensor) -> Natural:
        return Natural(floored_log(probability))

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return self.project(statistics.sums)

    def project(self, probability: Tensor) -> Parameters:
        return {"probability": normalized(probability)}

    def gaps(self, values: Block) -> Gaps:
        return UnseenCounts(values, self.device)

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        """From the squared residuals of all columns together."""
        counts, weights = torch.from_numpy(fitted.values), fitted.responsibilities
        counts = counts[is_whole := ~counts.isnan().any(1)]
        shares, weights, totals = (
            fitted.parameters["probability"],
            weights[:, is_whole],
            counts.sum(1),
        )
        concentration = shares.square().sum(1, keepdim=True)  # [K, 1]
        squares = (
            counts.square().sum(1) - 2 * totals * (shares @ counts.T) + totals**2 * concentration
        )
        ratio = (weights * squares).sum() / (weights * totals * (1 - concentration)).sum().clamp(
            min=_FEWEST_COUNTS
        )
        text = (
            f"and the other shares are overdispersed: within clusters they vary {ratio:,.1f} times "
            "as much as a multinomial's, so try more components or, if a log's quantities come in "
            "bulk, leave its value out to count the lines"
        )
        return {0: text} if ratio > _OVERDISPERSED else {}

    @property
    def suits_float32(self) -> bool:
        return float(self.constants["largest"][0]) < _MOST_IN_FLOAT32


def totals_of(values: Block) -> NDArray[np.float64]:
    return row_sums(values, listed(zero_filled(values)))


def with_the_rest(numbers: Tensor, columns: list[int]) -> Tensor:
    chosen = numbers[..., columns]
    rest = numbers.sum(-1, keepdim=True) - chosen.sum(-1, keepdim=True)
    return torch.cat([chosen, rest.clamp(min=FLOOR)], -1)


class SharedOut(dist.Multinomial):
    """Pyro's multinomial, but that each row may have its own total."""

    def __init__(self, totals: Tensor, logits: Tensor) -> None:
        super().__init__(logits=logits, validate_args=False)
        self.totals = totals
        self._batch_shape = torch.broadcast_shapes(totals.shape, logits.shape[:-1])

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return SharedOut(self.totals.expand(batch_shape), self.logits)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, (), device=self.logits.device)))
        totals = self.totals.expand(self._extended_shape(sample_shape)[:-1]).long().cpu().numpy()
        return self.logits.new_tensor(rng.multinomial(totals, self.probs.detach().cpu().numpy()))


class UnseenCounts(Gaps):
    """Draws go on until the observed columns have their total, and some fall in the gaps."""

    def __init__(self, values: Block, device: torch.device) -> None:
        missing = is_missing(values)
        rows = np.flatnonzero(missing.sum(axis=1))
        self.rows, self.size = torch.from_numpy(rows).to(device), len(rows)
        self._missing = Features([missing[rows]], device)
        self._totals = torch.from_numpy(totals_of(values)[rows]).to(device)

    def filled(self, eta: Tensor) -> Filled:
        probability = eta.exp()
        seen = self._seen_share(probability)

        def sums(weights: Tensor, rng: np.random.Generator | None) -> Tensor:
            counts = weights * self._totals
            counts = counts if rng is None else eta.new_tensor(rng.gamma(counts.cpu().numpy()))
            means = probability * self._missing.sums(counts / seen)[:, 1:]
            return means if rng is None else eta.new_tensor(rng.poisson(means.cpu().numpy()))

        return Filled(-self._totals * seen.log(), sums)

    def mean_features(self, eta: Tensor) -> Tensor:
        return self._totals * self._odds(eta)

    def variance(self, eta: Tensor, weights: Tensor) -> Tensor:
        odds = self._odds(eta)
        weighted = odds * weights * self._totals
        return weighted @ odds.T + weighted.sum(1).diag()

    def _seen_share(self, probability: Tensor) -> Tensor:
        """[M, n]"""
        return (1 - self._missing.differentiable_scores(pad(probability, (1, 0)))).clamp(min=FLOOR)

    def _odds(self, eta: Tensor) -> Tensor:
        """Of each gap against the observed columns [F, n]."""
        return self._missing.scores(pad(eta.exp().diag(), (1, 0))) / self._seen_share(
            eta.exp()[None]
        )
