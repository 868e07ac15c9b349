"""From a source and the ``model`` section to the models that are fitted, for every interface."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from mixzoo.analysis.fitter import Fitter
from mixzoo.analysis.shapes import Shape, ShapeSearch
from mixzoo.analysis.thresholds import STARTS_IN_TIME
from mixzoo.config import ModelOptions
from mixzoo.data.detect.families import KINDS
from mixzoo.data.detect.plan import Plan
from mixzoo.data.detect.shapes import changes_of
from mixzoo.data.errors import Note
from mixzoo.data.patterns import Patterns
from mixzoo.data.source import Source
from mixzoo.data.table import Covariance
from mixzoo.inference import fitting
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.workers import ALONE, Workers
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import MAX_COMPONENTS, Settings
from mixzoo.models.catalogue import FAMILIES, Catalogue, MembershipChoice, with_covariance
from mixzoo.own_families import kinds_of


@dataclass(frozen=True)
class Prepared:
    """The data as it will be modelled."""

    plan: Plan
    patterns: Patterns
    options: ModelOptions
    catalogue: Catalogue
    covariance: Covariance | None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # that every fit carries

    def fitter(self, settings: Settings, monitor: Monitor, workers: Workers = ALONE) -> Fitter:
        options, schema = self.options, self.plan.schema
        models, data = fitting.prepare(
            schema,
            self.patterns,
            options.n_components,
            MembershipChoice(options.membership, options.transitions, options.covariates_on),
            options.prior,
            with_covariance(self.catalogue, self.covariance),
            settings,
            workers,
        )
        return Fitter(models, schema, data, settings, monitor, self.tables)


def as_planned(
    source: Source,
    options: ModelOptions,
    catalogue: Catalogue,
    settings: Settings,
    tell: Callable[[Iterable[Note]], None] = lambda _: None,
) -> Prepared:
    """With the families that were named or guessed. The notes may explain an error in the rows."""
    plan = source.plan(
        options.family, kinds=kinds_of(catalogue), covariance=options.named_covariance
    )
    tell(plan.remarks)
    patterns = source.patterns(plan.schema, settings.memory)
    return Prepared(plan, patterns, options, catalogue, options.named_covariance)


def with_best_shape(
    planned: Prepared, source: Source, settings: Settings, workers: Workers = ALONE
) -> Prepared:
    """Initial values, a number of steps and a family's prior are meant for the planned shape."""
    plan, patterns, options = planned.plan, planned.patterns, planned.options
    sizes, schema = options.n_components, plan.schema
    if settings.init or settings.n_steps is not None or options.prior.keys() & FAMILIES.keys():
        return planned
    least, most = (1, MAX_COMPONENTS) if sizes == "auto" else (min(sizes), max(sizes))
    least = 1 if options.membership == "stick_breaking" else least
    changes = [change for change in changes_of(plan) if change.columns]
    is_open = planned.covariance is None and any(
        planned.catalogue[group[0].family].covariance for group in schema.groups
    )
    if not (changes or is_open) or least > patterns.n_rows:
        return planned
    search = ShapeSearch(
        schema, patterns, (least, most), planned.covariance, planned.catalogue, settings.seed
    )
    shape = search.best(changes)
    if workers.first(len(search.trials) < 2):
        return planned
    if schema.clock is not None:
        shape = search.best_in_time(partial(_in_time, planned, source, settings))
    (families, covariance), table = workers.first((shape, search.table()))
    return with_shape(planned, source, settings, families, covariance, {"shapes": table})


def _in_time(
    planned: Prepared, source: Source, settings: Settings, shape: Shape, sizes: list[int]
) -> Fit:
    """A brief fit by EM, at the best of these K."""
    planned = replace(planned, options=planned.options.model_copy(update={"n_components": sizes}))
    brief = settings.model_copy(update={"n_init": STARTS_IN_TIME})
    fitter = with_shape(planned, source, settings, *shape, {}).fitter(brief, Monitor())
    statistics = fitter.statistics("em")
    return fitter.fit("em", min(sizes, key=lambda size: statistics[size][fitter.criterion()]))


def with_shape(
    planned: Prepared,
    source: Source,
    settings: Settings,
    families: Iterable[str],
    covariance: Covariance | None,
    tables: Mapping[str, pd.DataFrame],
) -> Prepared:
    """With the family that BIC chose for each column."""
    plan, patterns, schema = planned.plan, planned.patterns, planned.plan.schema
    pairs = zip(schema.columns, families, strict=True)
    changed = {column.name: own for column, own in pairs if own != column.family}
    plan = plan.with_families(changed, KINDS, "chosen by BIC")
    plan = replace(plan, schema=plan.schema.under(covariance or "diag"))
    if not plan.schema.has_blocks_of(schema):
        patterns = source.patterns(plan.schema, settings.memory)
    return Prepared(plan, patterns, planned.options, planned.catalogue, covariance, tables)
