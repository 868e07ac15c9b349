"""Each state's share of each wave of a panel, and the flows between the waves."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.data.sequences.steps import NOTHING
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.decoding import Decoder
from mixzoo.inference.result import Fit
from mixzoo.models.markov.batch import SequenceBatch


def wave_tables(fit: Fit) -> dict[str, pd.DataFrame]:
    """Expected shares, given the answers. Someone who has left a panel counts by the model."""
    sequences, clock, size = fit.training_data().sequences, fit.schema.clock, fit.n_components
    assert sequences is not None and clock is not None
    n_waves = int(sequences.lengths.max())
    if len(sequences) == 1 or n_waves > thresholds.MOST_TABLED_WAVES:
        return {}
    if clock.first_wave is not None:
        sequences = sequences.resized(np.full(len(sequences), n_waves))

    def by_wave(batch: SequenceBatch, coefficients: Tensor) -> Tensor:
        pairs = batch.pairs(batch.trellis(coefficients))[0]  # [K, K, T]
        weighted = pairs * pairs.new_tensor(batch.sequences.of_steps)
        wave = torch.from_numpy(batch.sequences.wave).to(pairs.device)
        return pairs.new_zeros(n_waves, size, size).index_add_(0, wave, weighted.movedim(-1, 0))

    counts = torch.stack(Decoder(Scorer(fit)).each(by_wave, sequences)).sum(0).cpu().numpy()
    totals, waves, states = counts.sum((1, 2)), clock.waves(n_waves), np.arange(size)
    shares = counts / totals[:, None, None]
    index = pd.MultiIndex.from_product([waves, states], names=["wave", "component"])
    n_seen = np.bincount(sequences.wave, sequences.of_steps * (sequences.row != NOTHING))
    of_waves = {"share": shares.sum(1).ravel(), "n_sequences": totals.repeat(size)}
    of_waves["n_observed"] = n_seen.repeat(size)
    pairs = pd.MultiIndex.from_product(
        [waves[1:], states, states], names=["wave", "origin", "component"]
    )
    return {
        "wave_shares": pd.DataFrame(of_waves, index).reset_index(),
        "flows": pd.DataFrame({"share": shares[1:].ravel()}, pairs).reset_index(),
    }
