"""q(share[k]) = Beta(alpha[k], beta[k]), as in Blei and Jordan (2006)"""

from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.membership.stick_breaking import (
    BrokenStick,
    StickBreaking,
    log_weights,
    remaining,
)
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class StickBreakingGuide(ConjugateGuide[StickBreaking]):
    form_type = StickBreaking
    prior_types = {"weights": BrokenStick}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"alpha": positive, "beta": positive}

    def event_shape(self, name: str) -> tuple[int, ...]:
        return (self.part.n_components - 1,)

    def posterior(self, alpha: Tensor, beta: Tensor) -> dict[str, Distribution]:
        return {"weights": BrokenStick(alpha, beta)}

    def expected_natural(self, alpha: Tensor, beta: Tensor) -> Natural:
        of_both = (alpha + beta).digamma()
        expected = log_weights(alpha.digamma() - of_both, beta.digamma() - of_both)
        return Natural(expected.unsqueeze(-1))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, sizes = self.priors["weights"], statistics.sums.squeeze(-1)
        n_own, n_later = sizes[..., :-1], remaining(sizes)[..., 1:]
        return {"alpha": prior.alpha + n_own, "beta": prior.beta + n_later}
