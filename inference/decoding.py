"""The states of sequences under a fitted hidden Markov model, and new sequences from it."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.schema import Schema
from mixzoo.data.sequences.steps import Sequences
from mixzoo.data.source import Source
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Assigned, Scorer
from mixzoo.inference.execution.memory import chunk_steps
from mixzoo.inference.result import Fit
from mixzoo.models.draws import chosen
from mixzoo.models.feature_map import row_widths
from mixzoo.models.markov.batch import SequenceBatch
from mixzoo.models.markov.chain import Chain
from mixzoo.models.markov.lanes import followed
from mixzoo.models.markov.model import MarkovModel
from mixzoo.models.markov.paths import paths


class Decoder:
    """Each method gives an array with a row for every step of the sequences."""

    def __init__(self, scorer: Scorer) -> None:
        assert isinstance(scorer.model, MarkovModel)
        self.model, self._scorer = scorer.model, scorer

    def each[T](self, work: Callable[[SequenceBatch, Tensor], T], sequences: Sequences) -> list[T]:
        """``work`` on each chunk, and on its coefficients [1, K, F]."""

        def on_chunks() -> Iterator[T]:
            width = sum(row_widths(self.model.families, sequences.rows))
            for chunk in sequences.chunks(chunk_steps(width, self.model.n_components, budget)):
                batch = self.model.encode_sequences(chunk)
                yield work(batch, batch.feature_map.coefficients(self._scorer.parameters)[None])

        budget = self._scorer.budget
        return budget.attempt(lambda: list(on_chunks()))

    def _by_step(
        self, work: Callable[[SequenceBatch, Tensor], Tensor], sequences: Sequences
    ) -> NDArray[np.float64]:
        return np.concatenate(self.each(lambda *given: work(*given)[0].cpu().numpy(), sequences))

    def probabilities(self, sequences: Sequences) -> NDArray[np.float64]:
        """[T, K], given the whole sequence."""
        return self._by_step(lambda batch, at: batch.trellis(at).smoothed().mT, sequences)

    def log_likelihoods(self, sequences: Sequences) -> NDArray[np.float64]:
        """[T], each given the steps before it."""
        return self._by_step(SequenceBatch.log_likelihoods, sequences)

    def path(self, sequences: Sequences, seed: int | None = None) -> NDArray[np.int64]:
        """[T]: the likeliest of all paths or, with a seed, a draw from them."""
        device = self.model.device
        generator = None if seed is None else torch.Generator(device).manual_seed(seed)

        def path_of(batch: SequenceBatch, at: Tensor) -> Tensor:
            return paths(batch.trellis(at, likeliest=seed is None), generator)

        return self._by_step(path_of, sequences).astype(np.int64)


def assigner(scorer: Scorer, source: Source, schema: Schema) -> Callable[[Table], Assigned]:
    """For the source's tables, in their order. A sequence may have lines in any of them."""
    if schema.clock is None:
        return scorer.assigned
    decoder, (sequences, steps, _) = Decoder(scorer), source.people(schema)
    whole = Assigned(decoder.path(sequences)[steps], decoder.probabilities(sequences)[steps])
    n_passed = 0

    def next_lines(table: Table) -> Assigned:
        nonlocal n_passed
        lines = slice(n_passed, n_passed := n_passed + len(table))
        return Assigned(whole.clusters[lines], whole.probabilities[lines])

    return next_lines


def simulate_paths(fit: Fit, n_sequences: int, n_steps: int, seed: int) -> Tensor:
    """[sequences * steps]. Any covariates are at their means."""
    chain, size, ones = fit.model.membership, n_sequences * n_steps, np.ones(n_sequences)
    assert isinstance(chain, Chain)
    known = fit.schema.covariates
    covariates = None if known is None else np.full((1, len(known.columns)), np.nan)
    nothing, lengths = np.zeros(size, np.int64), np.full(n_sequences, n_steps)
    steps = Sequences(Table((), ones), nothing, lengths, ones, ones, covariates, nothing)
    moves = chain.on(steps).log_table(**{n: fit.parameters[n] for n in chain.priors}).exp()
    kinds, is_first = chain.kinds(steps), torch.from_numpy(steps.wave == 0)
    kind = torch.from_numpy(nothing if kinds is None else kinds)
    tickets = torch.from_numpy(np.random.default_rng(seed).random((1, 1, size)))
    odds = (moves[0][:, kind].where(is_first, own[:, kind]) for own in moves[1:])
    return followed(torch.stack([chosen(own[None], tickets) for own in odds], -1))[0]
