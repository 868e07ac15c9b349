"""Which component gets which number."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


def order_by_priors(model: MixtureModel, parameters: Parameters) -> Tensor | None:
    """For each component's prior, the component that suits it. None if all have the same prior."""
    of_shares = model.membership.preference(model.shares(parameters))
    preferences = [] if of_shares is None else [of_shares]  # each [prior, component]
    for family in model.families:
        if any(prior.batch_shape[:-1].numel() > 1 for prior in family.priors.values()):
            scale = family.prior_scale
            free = scale.free(family.own(parameters))[:, None]  # [component, 1, D, W]
            preferences.append(scale.log_prior(free).sum(-1).T)
    if not preferences:
        return None
    total = torch.stack(preferences).sum(0).nan_to_num(-1e100, 1e100, -1e100).cpu().numpy()
    return torch.from_numpy(linear_sum_assignment(total, maximize=True)[1]).to(model.device)


def by_falling_share(model: MixtureModel, parameters: Parameters) -> Tensor:
    return model.shares(parameters).argsort(descending=True, stable=True)
