"""How many components the data holds, from one run of growing and merging."""

import math

from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import Stream, random_stream
from mixzoo.inference.search.growth import Clusters, Grower, agreed, growth_rows
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


def likely_clusters(model: MixtureModel, data: Dataset, seed: int, most: int) -> Parameters:
    """Parameters for as many components as BIC will pay for, and at most ``most``.

    From one component, each round adds as many again and merges away those that aren't worth it.
    """
    rng, n_failures = random_stream(seed, Stream.GROWTH), 0
    rows, room = growth_rows(data.for_search, 1), thresholds.FEWEST_NEW
    pooled = rows.batch.sums(rows.batch.counts[None])
    parameters: Parameters = rows.batch.feature_map.maximize(pooled)
    while n_failures < thresholds.MOST_SIZING_FAILURES:
        grower = Grower(model, rows, rng)
        before = grower.settled(grower.at(parameters), thresholds.GROWTH_STEPS)
        grown = grower.grown(before, max(before.size, thresholds.FEWEST_NEW))
        after = grower.pruned(grower.merged(grown, most))
        after = grower.settled(after, thresholds.GROWTH_STEPS)
        best = after if _worth(grower, after) > _worth(grower, before) else before
        n_failures = 0 if best.size > before.size else n_failures + 1
        parameters = best.parameters
        if best.size > 2 * room:  # so fewer rows are quick to score
            rows, room = growth_rows(data.for_search, best.size), best.size
    return agreed(parameters, data)


def _worth(grower: Grower, clusters: Clusters) -> float:
    """Minus half the BIC, but for a constant."""
    log_likelihood = float(clusters.log_evidence.double() @ grower.rows.counts)
    worth = log_likelihood - clusters.size * grower.price_of_component
    return worth if math.isfinite(worth) else -math.inf
