"""Which component gets which number."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from mixzoo.models.families.base import Family
from mixzoo.models.markov.chain import TRANSITIONS, Markov
from mixzoo.models.membership.base import Membership
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


def priors_differ(model: MixtureModel) -> bool:
    """Whether it matters to the prior which cluster has which number."""
    pull = _pull_of_prior(model.membership)
    alike = torch.allclose(pull, pull[0], rtol=1e-9) and not _favours_some_moves(model)
    return not alike or any(map(_differs_by_component, model.families))


def order_by_priors(model: MixtureModel, parameters: Parameters) -> Tensor:
    """For each component's prior, the component that suits it."""
    total = _log_priors(model, parameters).cpu().numpy()
    return torch.from_numpy(linear_sum_assignment(total, maximize=True)[1]).to(model.device)


def exchangeable(model: MixtureModel, parameters: Parameters) -> Tensor:
    """[K, K]: which components have the same prior. A broken stick's order means nothing."""
    own = _log_priors(model, parameters, of_weights=not model.membership.leaves_empty)
    alike = torch.isclose(own[:, None], own, rtol=1e-7).all(-1)
    return alike.diag().diag() if _favours_some_moves(model) else alike


def _favours_some_moves(model: MixtureModel) -> bool:
    """A prior for a cycle treats all states alike, but other numbers could reverse the cycle."""
    if not isinstance(chain := model.membership, Markov):
        return False
    given = chain.concentration(TRANSITIONS, (chain.n_components,) * 2)
    return len(given[torch.eye(len(given), device=given.device) == 0].unique()) > 1


def _log_priors(model: MixtureModel, parameters: Parameters, of_weights: bool = True) -> Tensor:
    """[prior, component], but for a constant in each row and column."""
    log_shares = model.shares(parameters).clamp(min=1e-300).log()
    log_prior = of_weights * _pull_of_prior(model.membership).outer(log_shares)
    for family in filter(_differs_by_component, model.families):
        unconstrained = family.prior_unconstrained
        free = unconstrained.free(family.own(parameters))[:, None]  # [component, 1, D, W]
        log_prior = (
            log_prior + unconstrained.log_prior(free).reshape(*log_prior.shape, -1).sum(-1).T
        )
    return log_prior.nan_to_num(-1e100, 1e100, -1e100)


def by_falling_share(model: MixtureModel, parameters: Parameters) -> Tensor:
    return model.shares(parameters).argsort(descending=True, stable=True)


def _differs_by_component(family: Family) -> bool:
    shapes, rank = (own.batch_shape for own in family.priors.values()), len(family.batch_shape(1))
    return any(len(shape) == rank and shape[0] > 1 for shape in shapes)


def _pull_of_prior(membership: Membership) -> Tensor:
    """The log-prior [K] when each component in turn is e times as large as the others.

    Under a Dirichlet, that is the concentration plus a constant.
    """
    one_larger = torch.eye(membership.n_components, dtype=torch.float64, device=membership.device)
    own = membership.with_shares(one_larger.softmax(-1))
    return torch.stack([prior.log_prob(own[n]) for n, prior in membership.priors.items()]).sum(0)
