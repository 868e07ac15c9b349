"""The likelihood-ratio test that the transitions are the same at all waves."""

import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.likelihood_ratio import ratio_test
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
    # The moves into and out of a wave that nobody attended are seen only as their product.
    n_hidden = len(patterns.sequences.empty_waves) * fit.n_components * (fit.n_components - 1)
    df = free.n_parameters - n_hidden - tied.n_parameters
    best = max(free.log_likelihood, tied.log_likelihood)
    return ratio_test("transitions", ("same", "by_wave"), tied, best, df, design_effect(fit))
