"""The likelihood-ratio test that the transitions are the same at all waves."""

import math

import pandas as pd
import torch
from scipy.special import chdtrc

from mixzoo.analysis.criteria import information_criteria
from mixzoo.analysis.uncertainty.design_effect import design_effect
from mixzoo.inference.algorithms.ascent import ascend
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.sequence_dataset import dataset_for
from mixzoo.inference.result import Fit
from mixzoo.inference.search.stopping import until_converged
from mixzoo.inference.settings import Settings
from mixzoo.models.catalogue import model_of
from mixzoo.models.markov.chain import TRANSITIONS, Markov
from mixzoo.models.spaces import Parameters, stacked, unstacked


def homogeneity_table(fit: Fit, settings: Settings) -> pd.DataFrame:
    """Both models are taken to their maximum by EM, from the fit's own states."""
    scorer, patterns = Scorer(fit), fit.training_data()
    assert patterns.sequences is not None
    n_moves, own = int(patterns.sequences.lengths.max()) - 1, scorer.parameters

    def climbed(n_waves: int | None, start: Parameters) -> tuple[float, int, Parameters]:
        model = model_of(
            scorer.model.families, Markov(fit.n_components, {}, scorer.device, n_waves)
        )
        data = dataset_for(model, patterns, memory=settings.memory)
        with torch.inference_mode():
            ascent = ascend(EM(model, data), stacked(start), until_converged(settings, data))
        return float(ascent.objectives), model.n_parameters, unstacked(ascent.states)

    is_by_wave = own[TRANSITIONS].dim() == 3
    pooled = own[TRANSITIONS].mean(1) if is_by_wave else own[TRANSITIONS]
    same, n_same, found = climbed(None, {**own, TRANSITIONS: pooled})
    # A move that the first rules out must be able to come back.
    widened = (0.999 * found[TRANSITIONS] + 0.001 / fit.n_components)[:, None].repeat(1, n_moves, 1)
    starts = [{**found, TRANSITIONS: widened}, *[own] * is_by_wave]
    apart, n_apart = max(climbed(n_moves, start)[:2] for start in starts)
    # Under a design the statistic is scaled by the mean design effect (Rao and Scott, 1984).
    statistic, df = 2 * max(apart - same, 0) / design_effect(fit), n_apart - n_same
    pairs = (same, n_same), (max(apart, same), n_apart)
    return pd.DataFrame(
        {
            "transitions": ["same", "by_wave"],
            "log_likelihood": [value for value, _ in pairs],
            "n_parameters": [n_same, n_apart],
            "bic": [information_criteria(*pair, fit.n_rows)["bic"] for pair in pairs],
            "statistic": [math.nan, statistic],
            "df": [math.nan, df],
            "p_value": [math.nan, float(chdtrc(df, statistic))],
        }
    )
