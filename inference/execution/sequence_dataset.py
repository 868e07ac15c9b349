"""All the sequences of a fit. A chunk and a worker's share are whole sequences."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from mixzoo.data.patterns import Patterns
from mixzoo.data.sequences.assembly import patterns_of
from mixzoo.data.sequences.steps import Sequences
from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.memory import chunk_steps
from mixzoo.inference.execution.workers import ALONE, Workers
from mixzoo.models.markov.batch import ChainFeatureMap, SequenceBatch
from mixzoo.models.markov.model import MarkovModel
from mixzoo.models.mixture import MixtureModel


def dataset_for(
    model: MixtureModel, patterns: Patterns, workers: Workers = ALONE, memory: int | None = None
) -> Dataset:
    kind = SequenceDataset if isinstance(model, MarkovModel) else Dataset
    return kind(model.feature_map(patterns), patterns, workers, memory, model.n_components)


class SequenceDataset(Dataset):
    feature_map: ChainFeatureMap

    @property
    def sequences(self) -> Sequences:
        assert self.patterns.sequences is not None
        return self.patterns.sequences

    @property
    def n_patterns(self) -> int:
        """Each step of each distinct sequence is work of its own."""
        return self.sequences.n_steps

    @property
    def n_drawn(self) -> int:
        return round(self.sequences.of_steps.sum())

    def _new_batches(self) -> Iterator[SequenceBatch]:
        own, count = self.sequences, self.workers.count
        if self.workers.rank < len(own):
            share = own if count == 1 else own[self.workers.rank :: count]
            size = chunk_steps(self.feature_map.row_width, self.max_components, self.budget)
            for chunk in share.chunks(size):
                yield SequenceBatch(self.feature_map, chunk, own.n_steps)

    def rows_per_worker(self) -> list[int]:
        own, count = self.sequences, self.workers.count
        shares = (own[rank::count] for rank in range(count))
        return [round(share.counted_rows.frequency.sum()) for share in shares]

    def sample(self, size: int) -> "SequenceDataset":
        if self.n_patterns <= 2 * size:
            return self
        sample = self.sequences.sample(size)
        return replace(self, patterns=patterns_of(sample), row_weight=self.n_drawn / sample.n_steps)

    def precision_for(self, n_scores: int) -> torch.dtype:
        is_short = self.n_patterns <= thresholds.MOST_FLOAT32_STEPS
        return super().precision_for(n_scores) if is_short else torch.float64

    @property
    def for_search(self) -> "SequenceDataset":
        return self
