"""Successes out of a known number of trials, such as the right answers in a test.

probability[k, d] ~ Beta(alpha, beta)
x[n, d]           ~ Binomial(trials[n, d], probability[z[n], d])

The trials are the cell's exposure. Each is a Bernoulli, whose form and guide serve here too:
log p(x) = x * (log p - log(1 - p)) + trials * log(1 - p) + log C(trials, x)
"""

from typing import Any

import numpy as np
import pyro.distributions as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.data.blocks import Block, beside_listed, listed, row_sums, zero_filled
from mixzoo.models.families.base import Summary
from mixzoo.models.families.bernoulli import Bernoulli
from mixzoo.models.families.counts import log_factorial
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.kernel import Matrix
from mixzoo.models.part import off_bounds


class Binomial(Bernoulli):
    kind = "count"
    uncalibrated = {**Bernoulli.uncalibrated, "exposure": 1.0}
    has_exposed_form = True

    def distribution(self, probability: Tensor, exposure: Tensor | int = 1) -> Distribution:
        return dist.Binomial(exposure, off_bounds(probability))

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {}

    def caveats(self, fitted: FittedBlock) -> dict[int, str]:
        """K binomials can be told apart only from 2K - 1 trials."""
        size, trials = len(fitted.responsibilities), fitted.exposure
        if not fitted.is_alone or trials is None or trials.max() >= 2 * size - 1:
            return {}
        return {
            0: f"is the only item, and has too few trials for {size} components, so other "
            "clusters fit just as well; add items, or use fewer components"
        }

    def features(self, values: Block) -> Matrix:
        return zero_filled(values)

    def log_base_under(self, values: Block, exposure: Block) -> NDArray[np.float64]:
        x = listed(values)
        failures = beside_listed(values, exposure) - x  # which is NaN where the cell is missing
        ways = log_factorial(x + failures) - log_factorial(x) - log_factorial(failures)
        return row_sums(values, ways)

    natural = Bernoulli.natural

    @property
    def suits_float32(self) -> bool:
        return False

    def level_names(self, name: str, levels: tuple[str, ...]) -> list[str | None]:
        return [None]
