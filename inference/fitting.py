"""From data to models, and from a model to its fit."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import choose_device
from mixzoo.inference.execution.workers import ALONE, Workers
from mixzoo.inference.maximum_likelihood import fit_em
from mixzoo.inference.result import Fit
from mixzoo.inference.search.starts import Starts
from mixzoo.inference.settings import Method, Settings
from mixzoo.inference.variational import fit_svi
from mixzoo.models.catalogue import Catalogue, models_for
from mixzoo.models.mixture import MixtureModel


@torch.inference_mode(False)  # the caller's, if any, would bar these tensors from gradients
def prepare(
    schema: Schema,
    patterns: Patterns,
    sizes: Sequence[int],
    prior: Mapping[str, Any],
    catalogue: Catalogue,
    settings: Settings,
    workers: Workers = ALONE,
) -> tuple[dict[int, MixtureModel], Dataset]:
    """A model for each number of components, and the data that all of them share."""
    device = choose_device(settings.device, patterns.n_patterns * len(schema.columns))
    models = models_for(schema, patterns, sorted(set(sizes)), prior, catalogue, device)
    feature_map = models[max(sizes)].feature_map(patterns)
    for family, n_values in feature_map.n_tabulated.items():
        if n_values > thresholds.MOST_TABULATED:
            raise InputError(
                f"the {family.name} columns have {n_values:,} distinct values, past the "
                f"limit of {thresholds.MOST_TABULATED:,}; round them, or give it closed forms"
            )
    return models, Dataset(feature_map, patterns, workers, settings.memory_mb << 20, max(sizes))


@torch.inference_mode(False)
def fit(
    method: Method,
    model: MixtureModel,
    schema: Schema,
    data: Dataset,
    settings: Settings,
    monitor: Monitor,
) -> Fit:
    began = time.perf_counter()
    starts = Starts(model, schema, data, settings)
    found = (fit_svi if method == "svi" else fit_em)(starts, settings, monitor)
    return replace(found.on_cpu(), seconds=time.perf_counter() - began)
