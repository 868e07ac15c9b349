"""A fit by MCMC: sample the exact posterior, from the best optimum that a search finds."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.sampling.chains import Goal, n_chains_for, sample
from mixzoo.inference.search.labelling import by_falling_share, priors_differ
from mixzoo.inference.settings import Settings
from mixzoo.models.membership.base import SHARES
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, stacked


def check_sampling(model: MixtureModel, patterns: Patterns, settings: Settings) -> None:
    """Refuse before the search what the sampler could not do after it."""
    if patterns.design is not None:
        raise InputError(
            "mcmc draws from the exact posterior, and a sampling design gives only a "
            "pseudo-likelihood, which has none; use em or svi, whose intervals follow the design"
        )
    if model.n_parameters > thresholds.MOST_SAMPLED_PARAMETERS:
        raise InputError(
            f"mcmc is limited to {thresholds.MOST_SAMPLED_PARAMETERS:,} parameters, and the model "
            f"has {model.n_parameters:,}; use svi or em"
        )
    key = "max_steps" if settings.n_steps is None else "n_steps"
    if getattr(settings, key) < thresholds.FEWEST_MCMC_STEPS:
        raise InputError(f"under mcmc, {key} must be at least {thresholds.FEWEST_MCMC_STEPS}")


def fit_mcmc(
    optimum: Fit, data: Dataset, settings: Settings, monitor: Monitor, renumber: bool
) -> Fit:
    model, space = optimum.model, optimum.model.space
    goal = Goal(settings.max_steps, thresholds.GOOD_R_HAT, thresholds.GOOD_ESS)
    n_chains = n_chains_for(model, data) if settings.n_chains == "auto" else settings.n_chains
    chains, mixing = sample(
        model,
        data,
        optimum.parameters,
        n_chains,
        goal if settings.n_steps is None else Goal(settings.n_steps),
        settings.seed,
        monitor,
    )
    draws = space.unflatten(chains.draws.clone())
    parameters = model.project(MeanField(model).estimate_from(draws))
    log_likelihood = data.e_step(data.feature_map.coefficients(stacked(parameters))).log_likelihood
    # The first chain's draws, and then the estimates, at which every method's path ends.
    path = torch.cat([chains.kept[:, 0], space.flatten(stacked(parameters))])
    order = torch.arange(model.n_components, device=model.device)
    if renumber and (not priors_differ(model) or model.membership.leaves_empty):
        order = by_falling_share(model, parameters)

    def ordered(own: Parameters) -> Parameters:
        return space.reorder(own, order)

    return replace(
        optimum,
        method="mcmc",
        parameters=ordered(parameters),
        log_likelihood=float(log_likelihood),
        converged=goal.is_met(mixing),
        records=_records(chains.log_likelihoods),
        path=ordered(space.unflatten(path)),
        path_steps=[*range(0, chains.n_steps, chains.stride), chains.n_steps],
        warnings=(),
        cache={},
        posterior=None,
        elbo=None,
        sizes=tuple((model.shares(parameters)[order] * data.patterns.n_rows).tolist()),
        intervals=ordered(intervals_from(model, draws, parameters)),
        interval_ess=float(mixing.ess.min()),
        draws=ordered(draws),
        covariance=None,
        tables={},
        mixing=ordered(space.unflatten(torch.stack(list(mixing)))),
    )


def intervals_from(model: MixtureModel, draws: Parameters, estimate: Parameters) -> Parameters:
    """Each parameter's SD and central 95% interval [3, ...]."""
    draws, estimate = ({**own, SHARES: model.shares(own)} for own in (draws, estimate))
    return {name: central_interval(own, estimate[name]) for name, own in draws.items()}


def central_interval(draws: Tensor, estimate: Tensor) -> Tensor:
    """[3, ...], from draws [chains, draws, ...]. The interval is made to hold the estimate."""
    pooled = draws.flatten(end_dim=1).cpu().numpy()
    lower, upper = (draws.new_tensor(end) for end in np.quantile(pooled, [0.025, 0.975], axis=0))
    ends = lower.minimum(estimate), upper.maximum(estimate)
    # A component that is empty at times has tails so heavy that an SD would say nothing.
    return torch.stack([draws.std((0, 1)).minimum(upper - lower), *ends])


def _records(log_likelihoods: Tensor) -> dict[str, Tensor]:
    """From the chains' [steps, C]. The last step's draw is not scored."""
    padded = torch.nn.functional.pad(log_likelihoods, (0, 0, 0, 1), value=torch.nan)
    return {"log_likelihood": padded[:, 0].clone(), "mean_log_likelihood": padded.mean(1)}
