"""From data to models, and from a model to its fit."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference import thresholds
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import at_most_threads, choose_device, isolated
from mixzoo.inference.execution.sequence_dataset import dataset_for
from mixzoo.inference.execution.workers import ALONE, Workers
from mixzoo.inference.maximum_likelihood import fit_em
from mixzoo.inference.result import NAMED_ARRAYS, Fit
from mixzoo.inference.sampling.mcmc import check_sampling, fit_mcmc
from mixzoo.inference.search.starts import Starts
from mixzoo.inference.settings import Climber, Settings, Sizes
from mixzoo.inference.variational import fit_svi
from mixzoo.models.catalogue import Catalogue, MembershipChoice, models_for
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


@torch.inference_mode(False)  # the caller's, if any, would bar these tensors from gradients
def prepare(
    schema: Schema,
    patterns: Patterns,
    sizes: Sizes,
    membership: MembershipChoice,
    prior: Mapping[str, Any],
    catalogue: Catalogue,
    settings: Settings,
    workers: Workers = ALONE,
) -> tuple[dict[int, MixtureModel], Dataset]:
    """A model for each number of components, and their data. For "auto" the model has one."""
    device = choose_device(settings.device, patterns.n_patterns * len(schema.columns))
    listed = [1] if sizes == "auto" else sorted(set(sizes))
    models = models_for(schema, patterns, listed, membership, prior, catalogue, device)
    data = dataset_for(models[listed[-1]], patterns, workers, settings.memory)
    for family, n_values in data.feature_map.n_tabulated.items():
        if n_values > thresholds.MOST_TABULATED:
            raise InputError(
                f"the {family.name} columns have {n_values:,} distinct values, past the "
                f"limit of {thresholds.MOST_TABULATED:,}; round them or their exposures"
            )
    if sizes == "auto":
        data.max_components = thresholds.EXPECTED_AUTO_COMPONENTS
    return models, data


@torch.inference_mode(False)
def fit(
    method: Climber,
    model: MixtureModel,
    schema: Schema,
    data: Dataset,
    settings: Settings,
    monitor: Monitor,
    related: Sequence[Parameters] = (),
    only_related: bool = False,
) -> Fit:
    """``related`` are the estimates of other fits to the same data, to build on."""
    began = time.perf_counter()
    with at_most_threads(
        1 + data.n_cells * model.n_components // thresholds.WORK_PER_CLIMBING_THREAD
    ):
        starts = Starts(model, schema, data, settings, method, related, only_related)
        found = (fit_svi if method == "svi" else fit_em)(starts, settings, monitor)
    design = data.patterns.design
    design_df = None if design is None else design.degrees_of_freedom
    return replace(found.on_cpu(), seconds=time.perf_counter() - began, design_df=design_df)


@torch.inference_mode(False)
def sampled(
    optimum: Fit, data: Dataset, settings: Settings, monitor: Monitor, renumber: bool
) -> Fit:
    """A fit by MCMC that sets out from a finished fit, and keeps its order unless ``renumber``."""
    began, scorer = time.perf_counter(), Scorer(optimum)
    on_device = replace(optimum, model=scorer.model, parameters=scorer.parameters)
    found = fit_mcmc(on_device, data, settings, monitor, renumber).on_cpu()
    return replace(found, seconds=optimum.seconds + time.perf_counter() - began)


@torch.inference_mode(False)
def renumbered(fit: Fit, order: Tensor, data: Dataset) -> Fit:
    """A new fit with its components in another order [K]. Under SVI, their priors must be alike."""
    arrays: dict[str, Any] = {
        key: fit.model.space.reorder(own, order)
        for key in set(NAMED_ARRAYS) - {"records", "posterior"}
        if (own := getattr(fit, key))
    }
    if fit.posterior is not None:
        model = Scorer(fit).model
        posterior = {name: own.to(model.device) for name, own in fit.posterior.items()}
        with isolated(device=model.device):
            mean_field = MeanField(model, data.feature_map)
            statistics = data.e_step(mean_field.coefficients(posterior)[None]).statistics[0]
            arrays["posterior"] = mean_field.reorder(posterior, order.to(model.device), statistics)
    return replace(fit, sizes=tuple(fit.sizes[k] for k in order), cache={}, **arrays).on_cpu()


@torch.inference_mode(False)
def posterior_around(fit: Fit, settings: Settings, monitor: Monitor) -> Fit:
    """The exact posterior of a fit by EM or SVI."""
    model, patterns = Scorer(fit).model, fit.training_data()
    check_sampling(model, patterns, settings)
    data = dataset_for(model, patterns, memory=settings.memory)
    return sampled(fit, data, settings, monitor, renumber=False)
