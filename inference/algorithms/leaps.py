"""Which leap, if any, takes an ascent further than SQUAREM's jumps do."""

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.base import Leap
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.algorithms.lookahead import Lookahead
from mixzoo.inference.algorithms.quasi_newton import QuasiNewton


def leap_for(algorithm: EM | CAVI) -> Leap | None:
    """Both pay only for few parameters and few rows. They know no floors, so densities are out."""
    model = algorithm.model
    if model.logit is not None or model.rows_fitted_exactly:
        return None
    if not algorithm.has_inner_steps:
        return None if model.membership.keeps_shares else Lookahead(algorithm)
    is_small = (
        sum(algorithm.space.sizes) <= thresholds.MOST_LEAPING_PARAMETERS
        and algorithm.data.n_patterns <= thresholds.MOST_LEAPING_PATTERNS
    )
    return QuasiNewton(algorithm) if is_small else None
