"""The Pyro model of a hidden Markov model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.data.sequences.steps import NOTHING, Sequences
from mixzoo.data.table import Table
from mixzoo.models.batch import Batch
from mixzoo.models.markov.batch import ChainFeatureMap, SequenceBatch
from mixzoo.models.markov.chain import Chain
from mixzoo.models.mixture import MixtureModel, in_components
from mixzoo.models.spaces import Parameters

_NEVER = -1e30


class MarkovModel(MixtureModel):
    """A chain of states for each sequence, and a family for each block of columns.

        parameters ~ the priors of each part
        z[b, t]    ~ the chain's distribution, given z[b, t - 1]                enumerated
        x[b, t, d] ~ the family's distribution, given z[b, t]

    Call it with a tensor [T, D] or [B, T, D], or with encoded sequences. With ``fast``, the
    forward algorithm sums the states out. Rows that come without their sequences, as a table,
    follow the ``overall`` mixture.
    """

    membership: Chain

    def sample_rows(
        self,
        parameters: Parameters,
        batch: Batch | None,
        n_rows: int = 1,
        exposures: Mapping[int, Tensor] | None = None,
    ) -> Tensor:
        """Returns the states [B, T] or, while Pyro enumerates them, those of the last step."""
        if not isinstance(batch, SequenceBatch):
            return self.overall.sample_rows(parameters, batch, n_rows, exposures)
        if self.fast:
            summed_out = SequenceLikelihood(parameters, batch)
            with poutine.scale(scale=(batch.population or len(batch)) / len(batch)):
                nothing: Tensor = pyro.sample("x", summed_out, obs=summed_out.nothing)
            return nothing
        states = self._sample_states(parameters, batch)
        if (batch.sequences.frequency != 1).any():
            self._observe_copies(parameters, batch)
        return torch.stack(states, -1) if states[-1].dim() == 1 else states[-1]

    def _sample_states(self, parameters: Parameters, batch: SequenceBatch) -> list[Tensor]:
        chain, sequences = batch.feature_map.membership, batch.sequences
        moves = chain.log_table(**{name: parameters[name] for name in chain.priors})
        kinds = chain.kinds(sequences)
        # A sequence that has ended stays in state 0, which adds nothing to its probability.
        ended = chain.tensor([0.0] + [_NEVER] * (self.n_components - 1))
        origin, states = torch.zeros((), dtype=torch.long, device=self.device), []
        with pyro.plate("sequences", len(sequences), dim=-1, device=str(self.device)):
            for t in pyro.markov(range(sequences.lengths.max())):
                steps = sequences.firsts + np.minimum(t, sequences.lengths - 1)
                kind = chain.tensor(0 * steps if kinds is None else kinds[steps]).long()
                is_going = chain.tensor(t < sequences.lengths).bool()
                logits = moves.mT[origin, kind].where(is_going[:, None], ended)
                z = pyro.sample(
                    f"z_{t}", dist.Categorical(logits=logits), infer={"enumerate": "parallel"}
                )
                rows = chain.tensor(sequences.row[steps]).long()
                is_seen: Any = is_going & (rows != NOTHING)
                with poutine.mask(mask=is_seen):
                    self._observe_step(t, parameters, z, batch, rows)
                origin = 1 + z
                states.append(z.expand(len(sequences)) if z.numel() == 1 else z)
        return states

    def _observe_step(
        self, t: int, parameters: Parameters, z: Tensor, batch: Batch, rows: Tensor
    ) -> None:
        for index, family in enumerate(self.families):
            (x, observed), exposure = batch.observations[index], batch.exposures.get(index)
            own = in_components(family, family.own(parameters), z)
            likelihood: Any = family.rows(
                own, None if exposure is None else exposure[rows], observed[rows]
            )
            pyro.sample(f"{self._site(family)}_{t}", likelihood, obs=x[rows])

    def _observe_copies(self, parameters: Parameters, batch: SequenceBatch) -> None:
        """Each further copy of a sequence has its own states, which are summed out."""
        further = batch.sequences.with_frequency(batch.sequences.frequency - 1)
        summed_out = SequenceLikelihood(parameters, SequenceBatch(batch.feature_map, further))
        pyro.sample("copies", summed_out, obs=summed_out.nothing)

    def __call__(self, data: Batch | Tensor | None = None, n_rows: int = 1) -> Tensor:
        if data is None:
            raise InputError("this model needs sequences; HiddenMarkov.sample draws new ones")
        return super().__call__(data)

    def feature_map(self, tables: Iterable[Table] = ()) -> ChainFeatureMap:
        sequences = getattr(tables, "sequences", None)
        chain = self.membership if sequences is None else self.membership.on(sequences)
        return ChainFeatureMap(chain, self.families, tables)

    def encode(self, data: Batch | Table | Tensor | Sequences) -> Batch:
        if isinstance(data, Sequences):
            return self.encode_sequences(data)
        if isinstance(data, SequenceBatch) and data.feature_map.device != self.device:
            return self.encode_sequences(data.sequences)
        if not isinstance(data, Tensor):
            return data if isinstance(data, SequenceBatch) else self.overall.encode(data)
        if not self.membership.takes_tensors:
            raise InputError("a model with covariates takes the sequences from pyro_rows")
        n_sequences = len(data) if data.dim() == 3 else 1
        rows = self.table(data.flatten(end_dim=1) if data.dim() == 3 else data)
        lengths, ones = np.full(n_sequences, len(rows) // n_sequences), np.ones(n_sequences)
        return self.encode_sequences(Sequences(rows, np.arange(len(rows)), lengths, ones, 0 * ones))

    def encode_sequences(self, sequences: Sequences) -> SequenceBatch:
        chain = self.membership.on(sequences)
        return SequenceBatch(ChainFeatureMap(chain, self.families, [sequences.rows]), sequences)


class SequenceLikelihood(dist.TorchDistribution):
    """``p(x)`` of all a batch's sequences. The batch holds them, so ``nothing`` is observed."""

    arg_constraints = {}
    support = dist.constraints.real_vector

    def __init__(self, parameters: Parameters, batch: SequenceBatch) -> None:
        self.batch, self.coefficients = batch, batch.feature_map.coefficients(parameters)
        self.nothing = self.coefficients.new_empty(0)
        super().__init__(self.coefficients.shape[:-2], torch.Size([0]), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        flat, batch = self.coefficients.reshape(-1, *self.coefficients.shape[-2:]), self.batch
        found: Tensor = _LogLikelihood.apply(flat, batch) + batch.log_base @ batch.counts
        return found.view(self.batch_shape)


class _LogLikelihood(torch.autograd.Function):
    """Its gradient is the expected statistics, which the backward pass of the trellis gives."""

    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, batch: SequenceBatch) -> Tensor:
        value, ctx.statistics = batch.expectation(coefficients.detach(), batch.counts)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient[:, None, None] * ctx.statistics, None
