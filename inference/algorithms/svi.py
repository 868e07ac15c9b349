"""``pyro.infer.SVI`` on the public model and guide, with whole natural-gradient steps."""

from pyro.infer import SVI
from torch import Tensor

from mixzoo.guides.mean_field import MeanField
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.elbo import ChunkedELBO
from mixzoo.inference.algorithms.optimizers import NaturalGradient, write_store
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import reseed
from mixzoo.models.spaces import Parameters, stacked, unstacked


class PyroSVI(CAVI):
    """One start. Each step is one ``SVI.step``, and lands where CAVI's would."""

    def __init__(self, mean_field: MeanField, data: Dataset, seed: int) -> None:
        super().__init__(mean_field, data)
        self.seed, model = seed, mean_field.model
        self.elbo = ChunkedELBO(mean_field, data)
        self.optimizer = NaturalGradient(self.elbo)
        self.svi = SVI(model, MixtureGuide(model), self.optimizer, self.elbo)

    def step(self, state: Parameters, starts: Tensor | None = None) -> Step:
        own, mean_field = unstacked(state), self.mean_field
        write_store(own, self.space)
        # The same draws at every step: the loss then moves only when the guide does.
        reseed(self.seed, self.space.device)
        loss = self.svi.step(self.data, self.data.n_patterns)
        # The loss is at a draw of the parameters. Their expectation gives the ELBO exactly.
        expected = self.data.log_base + self.data.feature_map.expected_log_joint(
            mean_field.coefficients(own), self.elbo.statistics
        )
        elbo = expected + self.elbo.entropy - mean_field.divergence(own)
        diagnostics = {"loss": elbo.new_full((), loss), **self.optimizer.gradient_norms}
        step = Step(elbo[None], stacked(self.optimizer.latest), stacked(diagnostics))
        return step.agreed(self.data.workers)
