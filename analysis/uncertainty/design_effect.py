"""By how much a sampling design inflates what a parameter gains by chance.

Unequal weights and clustering make the likelihood rise more for a needless component, so the usual
criteria would pay for too many.
"""

import math

from mixzoo.analysis.uncertainty.intervals import is_routine
from mixzoo.analysis.uncertainty.normal_intervals import information_of
from mixzoo.inference.result import Fit


def design_effect(fit: Fit) -> float:
    """The mean over the fit's parameters. For a large model it is that of the weights alone."""
    patterns = fit.training_data()
    if patterns.design is None:
        return 1.0
    if not is_routine(fit):
        return patterns.design.effect_of_weights
    return information_of(fit, patterns).design_effect(patterns.design)


def design_criteria(
    log_likelihood: float, n_parameters: int, n_rows: int, effect: float
) -> dict[str, float]:
    """With an ``effect`` of 1 they are AIC and BIC."""
    costs = {"daic": 2, "dbic": math.log(max(n_rows / effect, 2))}
    return {name: -2 * log_likelihood + effect * n_parameters * own for name, own in costs.items()}
