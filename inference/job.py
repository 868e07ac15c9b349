"""One data set made ready for any number of fits."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Never

import numpy as np
import torch
from tqdm import tqdm

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.inference.ascent import Rule
from mixzoo.inference.checkpoint import Checkpoint
from mixzoo.inference.dataset import Dataset
from mixzoo.inference.runtime import choose_device
from mixzoo.inference.settings import MAX_PARAMETERS, Settings
from mixzoo.inference.workers import ALONE, Workers
from mixzoo.models.layout import Layout, Prior
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.seeding import Seeder

SEARCH_ROWS = 200_000  # starts are compared on a sample this large, when the data is far larger
MANY_PATTERNS = 10_000
# On small data, starts cross long plateaus and steps are cheap, so only the hopeless are dropped.
PATIENCE, PATIENCE_IF_MANY = 1000, 100
EXACT_CELLS = 300_000  # up to here the winner is taken to the last digit, for that costs little


@dataclass(eq=False)
class Job:
    schema: Schema
    patterns: Patterns
    prior: Prior
    settings: Settings
    seed: int
    max_components: int = 1
    workers: Workers = ALONE
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @torch.inference_mode(False)  # the caller's, if any, would bar these tensors from gradients
    def __post_init__(self) -> None:
        n_cells = self.patterns.n_patterns * len(self.schema.columns)
        self.device = choose_device(self.settings.device, n_cells)
        self.layout = Layout.for_schema(self.schema, self.patterns, self.prior).to(self.device)
        if (size := self.layout.n_parameters(self.max_components)) > MAX_PARAMETERS:
            raise InputError(
                f"the model would have {size:,} parameters, past the limit of {MAX_PARAMETERS:,}; "
                "use fewer components or columns"
            )
        if self.max_components > self.patterns.n_rows:
            raise InputError(
                f"{self.max_components} components need at least as many rows, "
                f"and the data has {self.patterns.n_rows}"
            )
        memory = self.settings.memory_mb << 20
        layout = self.layout.for_rows(self.patterns)
        self.data = Dataset(layout, self.patterns, self.workers, memory, self.max_components)

    def model(self, n_components: int) -> MixtureModel:
        try:
            concentration = float(self.prior.get("weights", 1.0))
        except (TypeError, ValueError):
            concentration = math.nan
        if not 0 < concentration < math.inf:
            raise InputError("model.prior.weights must be one positive number")
        return MixtureModel(self.layout.families, n_components, concentration)

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream of its own for each purpose, so that one fit doesn't depend on another."""
        return np.random.default_rng([self.seed, *purpose])

    @cached_property
    def seeder(self) -> Seeder:
        return Seeder(self.layout, self.patterns.draw(Seeder.PILOT_ROWS, self.rng(0)))

    @cached_property
    def search_data(self) -> Dataset:
        return self.data.stand_in(SEARCH_ROWS)

    def search_precision(self, n_scores: int) -> torch.dtype:
        """Single precision only where it pays. The winner always finishes in double."""
        work = self.search_data.n_cells * n_scores
        large = n_scores >= 4 and work > (2e6 if n_scores >= 8 else 1e7)
        narrow = large and all(family.suits_float32 for family in self.layout.families)
        return torch.float32 if narrow else torch.float64

    def rule(self, final: bool, screening: bool = False) -> Rule:
        """When to stop a search among starts, or the final climb of its winner.

        ``n_steps`` doesn't bind the screening of starts for SVI.
        """
        settings = self.settings
        if settings.n_steps is not None and not screening:
            return Rule(None, settings.n_steps, settings.accelerate)
        n_rows, n_patterns = self.patterns.n_rows, self.patterns.n_patterns
        many = n_patterns > MANY_PATTERNS
        tolerance = min(max(1e-4, (2e-5 if many else 2e-6) * n_patterns, 1e-8 * n_rows), 0.5)
        if final and self.data.n_cells <= EXACT_CELLS:
            tolerance = min(tolerance, max(1e-9, 1e-15 * n_rows**2))
        if settings.tol is not None:
            tolerance = settings.tol * self.patterns.n_rows
        patience = PATIENCE_IF_MANY if many else PATIENCE
        return Rule(tolerance, settings.max_steps, settings.accelerate, None if final else patience)

    def bar(self, label: str, total: int | None = None, delay: float = 1.0) -> "tqdm[Never]":
        """By default a bar appears after ``delay`` seconds, and goes when its loop ends."""
        progress = self.settings.progress
        return tqdm(
            desc=label,
            total=total,
            unit=" steps",
            disable=progress is False or self.workers.rank > 0,
            delay=delay if progress == "auto" else 0.0,
            leave=progress is True,
            mininterval=0.25,
        )
