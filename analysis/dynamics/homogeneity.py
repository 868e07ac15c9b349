"""The likelihood-ratio test that the transitions are the same at all waves."""

import math

import pandas as pd
from scipy.special import chdtrc

from mixzoo.analysis import thresholds
from mixzoo.analysis.criteria import information_criteria
from mixzoo.analysis.uncertainty.design_effect import design_effect
from mixzoo.inference import fitting
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.sequence_dataset import dataset_for
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.models.catalogue import model_of
from mixzoo.models.markov.chain import TRANSITIONS, Markov
from mixzoo.models.spaces import Parameters


def homogeneity_table(fit: Fit, settings: Settings) -> pd.DataFrame:
    """Both models are taken to their maximum by EM, from the fit's states and from random ones."""
    scorer, patterns = Scorer(fit), fit.training_data()
    assert patterns.sequences is not None
    n_moves, own = int(patterns.sequences.lengths.max()) - 1, scorer.parameters

    changed = {"init": None, "n_steps": None, "n_init": thresholds.STARTS_IN_TIME}
    brief = settings.model_copy(update=changed)

    def fitted(n_waves: int | None, *starts: Parameters) -> Fit:
        model = model_of(
            scorer.model.families, Markov(fit.n_components, {}, scorer.device, n_waves)
        )
        data = dataset_for(model, patterns, memory=settings.memory)
        return fitting.fit("em", model, fit.schema, data, brief, Monitor(), starts)

    is_by_wave = own[TRANSITIONS].dim() == 3
    tied = fitted(None, {**own, TRANSITIONS: own[TRANSITIONS].mean(1)} if is_by_wave else own)
    # A move that the first rules out must be able to come back.
    widened = 0.999 * tied.parameters[TRANSITIONS][:, None] + 0.001 / fit.n_components
    start = {**tied.parameters, TRANSITIONS: widened.repeat(1, n_moves, 1)}
    free = fitted(n_moves, start, *[own] * is_by_wave)
    same, apart, n_same = tied.log_likelihood, free.log_likelihood, tied.n_parameters
    # The moves into and out of a wave that nobody attended are seen only as their product.
    n_hidden = len(patterns.sequences.empty_waves) * fit.n_components * (fit.n_components - 1)
    n_apart = free.n_parameters - n_hidden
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
