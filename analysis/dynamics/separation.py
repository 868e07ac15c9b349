"""The covariates whose effects the data can't measure, in each of a chain's logits."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mixzoo.analysis.explaining.separation import doubts
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import COVARIATES, Table
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.sequence_dataset import dataset_for
from mixzoo.inference.result import Fit
from mixzoo.models.markov.chain import counts_in
from mixzoo.models.markov.logit import OF_INITIAL, OF_TRANSITIONS, LogitMarkov
from mixzoo.models.part import EMPTY


def doubts_of_chain(fit: Fit, chain: LogitMarkov) -> Iterator[str]:
    scorer, patterns = Scorer(fit), fit.training_data()
    assert patterns.sequences is not None and patterns.sequences.covariates is not None
    data = dataset_for(scorer.model, patterns)
    statistics = data.e_step(data.feature_map.coefficients(scorer.parameters)[None]).statistics
    moves = counts_in(data.feature_map.by_part(statistics[0])[0]).cpu().numpy()  # [1 + K, K, G]
    of_logits = [fit.parameters[OF_INITIAL], *fit.parameters[OF_TRANSITIONS]]
    has_none, said = all(own.width == 1 for own in chain.bases.values()), set[str]()
    for origin, (counts, coefficients) in enumerate(zip(moves, of_logits, strict=True), -1):
        basis, totals = chain.bases[OF_INITIAL if origin < 0 else OF_TRANSITIONS], counts.sum(0)
        if (basis.width == 1 and not has_none) or totals.sum() < EMPTY:
            continue
        kinds = np.arange(len(totals), dtype=np.float64)[:, None]
        rows = Patterns.held(Table((kinds,), totals, {COVARIATES: patterns.sequences.covariates}))

        def members(table: Table, counts: NDArray[np.float64] = counts) -> NDArray[np.float64]:
            return counts[:, table.blocks[0][:, 0].astype(int)] / table.frequency

        where = "At the first step" if origin < 0 else f"In the moves from state {origin}"
        n_rows = float((moves[0] if origin < 0 else moves[1:]).sum())
        for text in doubts(basis, coefficients.numpy(), rows, members, None, n_rows):
            if text not in said:
                said.add(text)
                yield f"{where}: {text}"
