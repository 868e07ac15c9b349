"""Information criteria, and how cleanly the clusters separate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from mixzoo.data.sequences.steps import NOTHING
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.decoding import Decoder
from mixzoo.inference.result import Fit


@dataclass(frozen=True)
class Separation:
    entropy: float  # E = -sum r ln r
    sizes: NDArray[np.float64]  # [K], rows by likeliest cluster
    classification: NDArray[np.float64]  # [K, K], mean membership by likeliest cluster


def separation(fit: Fit) -> Separation:
    if "separation" not in fit.cache:
        size = fit.n_components
        entropy, table = 0.0, np.zeros((size, size))
        for probabilities, frequency in _memberships(fit):
            entropy += float((entr(probabilities) * frequency).sum())
            likeliest = probabilities.argmax(axis=0)
            table += np.stack(
                [np.bincount(likeliest, p * frequency, size) for p in probabilities], 1
            )
        sizes = table.sum(axis=1)
        means = table / np.where(sizes > 0, sizes, np.nan)[:, None]
        fit.cache["separation"] = Separation(entropy, sizes.round(), means)
    found: Separation = fit.cache["separation"]
    return found


def _memberships(fit: Fit) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Runs of the rows' probabilities [K, n], and their frequencies."""
    scorer, patterns = Scorer(fit), fit.training_data()
    if fit.schema.clock is not None and (own := patterns.sequences) is not None:
        yield Decoder(scorer).probabilities(own).T, own.of_steps * (own.row != NOTHING)
        return
    for batch in scorer.batches(patterns):
        yield scorer.probabilities(batch).T, batch.table.frequency


def information_criteria(
    log_likelihood: float, n_parameters: int, n_rows: float
) -> dict[str, float]:
    penalties = {
        "aic": 2,
        "bic": math.log(n_rows),
        "sabic": math.log((n_rows + 2) / 24),
        "caic": math.log(n_rows) + 1,
    }
    return {name: -2 * log_likelihood + n_parameters * cost for name, cost in penalties.items()}


def fit_statistics(fit: Fit) -> dict[str, Any]:
    """One row of the table that journals ask for."""
    split, size = separation(fit), fit.n_components
    criteria = information_criteria(fit.log_likelihood, fit.n_parameters, fit.n_rows)
    return {
        "method": fit.method,
        "n_components": size,
        "log_likelihood": fit.log_likelihood,
        "n_parameters": fit.n_parameters,
        **criteria,
        "icl": criteria["bic"] + 2 * split.entropy,
        "elbo": fit.elbo,
        "relative_entropy": 1 - split.entropy / (fit.n_rows * math.log(size)) if size > 1 else None,
        "smallest_cluster": float(split.sizes.min() / fit.n_rows),
        "n_starts": fit.n_starts,
        "n_best": fit.n_best,
    }
