"""One call each for choosing K, comparing and explaining fits, and working with Pyro directly."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyro.infer import ELBO
from sklearn.base import clone

from mixzoo import paper
from mixzoo.analysis.agreement import Comparison
from mixzoo.analysis.explaining.relations import Relations, relate_fit
from mixzoo.analysis.health import FitWarning, NotConverged, unused_prior
from mixzoo.analysis.selection import Sweep, sweep
from mixzoo.analysis.thresholds import MATCHING_ROWS
from mixzoo.assignments import row_keys
from mixzoo.config import InferenceOptions, OutputOptions, default_methods, validated
from mixzoo.data.detect.labels import label_groups
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.patterns import Patterns
from mixzoo.data.readers.arrays import sheet_of
from mixzoo.data.table import concatenate
from mixzoo.estimator import Mixture, RandomState, seed_from
from mixzoo.fitted import warn_of, warn_of_data
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.hidden_markov import estimator_with
from mixzoo.inference.decoding import assigner
from mixzoo.inference.own_pair import PyroFit, fit_pair
from mixzoo.inference.settings import (
    DEFAULT_COMPONENTS,
    Correction,
    Method,
    SelectionOptions,
    Settings,
)
from mixzoo.models.batch import Batch
from mixzoo.models.mixture import MixtureModel
from mixzoo.own_families import FamilyChoice
from mixzoo.report.methods import methods_text


@dataclass(frozen=True)
class Selection:
    sweep: Sweep
    models: dict[tuple[Method, int], Mixture]

    @property
    def table(self) -> pd.DataFrame:
        return self.sweep.table

    @property
    def shapes(self) -> pd.DataFrame:
        """The families and covariances that were compared first. All the K are of the first row."""
        return self.best.shapes_

    @property
    def n_components(self) -> int:
        return self.sweep.selected

    @property
    def best(self) -> Mixture:
        """The model at the selected K: EM's, if EM was among the methods."""
        return self.models[self.sweep.chosen[0].method, self.n_components]

    def to_excel(self, path: str | os.PathLike[str], relations: Relations | None = None) -> None:
        """Write the table of K and the best model's tables, with those of ``relate`` if given."""
        paper.write_workbook(Path(path), self.best.results(relations, self.sweep))

    def methods_text(self, relations: Relations | None = None) -> str:
        """A paragraph for a paper's methods section."""
        return methods_text(self.best.results(relations, self.sweep))

    def __repr__(self) -> str:
        shapes = f"{self.shapes}\n\n" * bool(len(self.shapes))
        return f"{shapes}{self.table}\n\n{self.sweep.criterion} selects K={self.n_components}"

    def _repr_html_(self) -> str:
        tables = "".join(own.to_html() for own in (self.shapes, self.table) if len(own))
        return f"{tables}<p>{self.sweep.criterion} selects K={self.n_components}</p>"


def select(
    X: Any,
    n_components: Iterable[int] | str = "1-6",
    *,
    methods: Sequence[Method] | Method | None = None,
    sample_weight: Any = None,
    **settings: Any,
) -> Selection:
    """Fit each number of components, and choose one.

    ``settings`` are those of :class:`Mixture` or, with a ``time``, of :class:`HiddenMarkov`.
    They also take ``criterion``, ``folds``, ``bootstrap`` and ``n_starts``, from the
    ``selection`` section of a config.
    """
    own = {key: settings.pop(key) for key in SelectionOptions.model_fields if key in settings}
    options = validated(SelectionOptions, own)
    methods = settings.pop("method", methods)
    methods = default_methods(settings.get("membership", "")) if methods is None else methods
    asked = validated(InferenceOptions, {"methods": methods}).methods
    template = estimator_with(settings)
    fitting, source = template.fit_settings(), template.training_source(X, sample_weight)
    fitter = template.fitter(source, n_components, fitting)
    result = sweep(fitter, str(n_components).strip().lower() == "auto", asked, options)
    warn_of([*unused_prior(result.chosen[0].model, template.prior, asked), *result.warnings])
    models = {}
    for fit in result.fits:
        model = clone(template).set_params(method=fit.method, n_components=fit.n_components)
        model.result_ = fit
        models[fit.method, fit.n_components] = model
    return Selection(result, models)


def compare(
    first: Mixture, second: Mixture, X: Any, labels: Any = None, sample_weight: Any = None
) -> Comparison:
    """Compare two fitted models, usually EM's and SVI's, on the rows of ``X``."""
    fits = first.result_on(), second.result_on()
    source = first.source(X, sample_weight)
    sample = Patterns(source.tables(fits[0].schema)).sample(MATCHING_ROWS)
    comparison = Comparison(*fits, sample)
    label, given = source.options.label, None
    if labels is not None:
        given = label_groups(
            sheet_of(pd.DataFrame({"label": _as_column(labels)}), source.options), "label"
        )
        if len(given) != (n_rows := sum(map(len, source.sheets()))):
            raise InputError(f"there are {len(given)} labels for {n_rows} rows")
    passed, both = 0, (first, second)
    sources = source, second.source(X) if fits[1].schema.clock else source
    assigners = list(
        map(assigner, (own.scorer() for own in both), sources, (f.schema for f in fits))
    )
    alike = fits[0].schema.covariates == fits[1].schema.covariates
    for_second = source.tables(fits[1].schema)
    for sheet, table in source.each_encoded(fits[0].schema, lambda *both: both):
        tables = table, table if alike else next(for_second)
        assigned = [assign(own) for assign, own in zip(assigners, tables, strict=True)]
        comparison.add(row_keys(source, sheet), assigned[0], assigned[1], table.frequency)
        groups = None if given is None else given[passed : passed + len(sheet)]
        if groups is None and label is not None:
            groups = label_groups(sheet, label)
        if groups is not None:
            comparison.add_labels(groups, assigned, table.frequency)
        passed += len(sheet)
    return comparison


def relate(
    model: Mixture,
    X: Any,
    covariates: Sequence[str] | str | None = None,
    outcomes: Sequence[str] | str | None = None,
    *,
    correction: Correction = "auto",
    sample_weight: Any = None,
) -> Relations:
    """Relate a fitted model's clusters to other columns of ``X``, without moving them.

    ``covariates`` predict membership, and ``outcomes`` are described by cluster. By default the
    first are corrected for wrong assignments by "ml", and the second by "bch".
    """
    named = {"data.three_step_covariates": covariates, "data.outcomes": outcomes}
    overrides = [(key, names) for key, names in named.items() if names is not None]
    if overrides:  # else those of the model's data_options
        overrides = [(key, () if names is None else names) for key, names in named.items()]
    correction = validated(OutputOptions, {"correction": str(correction).lower()}).correction
    fit, source = model.result_on(), model.source(X, sample_weight, overrides)
    if fit.schema.clock is not None:
        raise InputError("relate takes rows as independent; give HiddenMarkov its covariates")
    related, notes = source.plan_related(fit.schema)
    if not related:
        raise InputError("relate needs covariates, outcomes or both")
    warn_of_data(notes)
    relations = relate_fit(fit, source, related, correction, model.fit_settings().memory)
    warn_of(map(FitWarning, relations.warnings))
    return relations


def _as_column(labels: Any) -> Any:
    """The labels without any index. A pandas category keeps its order."""
    return (
        pd.Categorical(labels)
        if hasattr(getattr(labels, "dtype", None), "ordered")
        else np.asarray(labels)
    )


def pyro_pair(
    X: Any,
    family: FamilyChoice = None,
    n_components: int = DEFAULT_COMPONENTS,
    *,
    sample_weight: Any = None,
    fast: bool = False,
    **settings: Any,
) -> tuple[MixtureModel, MixtureGuide, Batch]:
    """The Pyro model and guide for this data, and the rows that they take.

    With ``fast``, the kernel computes the likelihood, as it does in ``Mixture.fit``.
    """
    if isinstance(n_components, str):
        raise InputError("pyro_pair needs a number of components")
    template = estimator_with(settings | {"family": family})
    source = template.training_source(X, sample_weight)
    fitter = template.fitter(source, [n_components], template.fit_settings(), choose_shape=False)
    model = fitter.models[n_components].to(fast=fast)
    if fitter.data.patterns.sequences is not None:
        return model, MixtureGuide(model), model.encode(fitter.data.patterns.sequences)
    table = concatenate(list(source.counted_tables(fitter.schema)))
    return model, MixtureGuide(model), model.encode(table[np.flatnonzero(table.frequency)])


def fit_pyro(
    model: Callable[..., Any],
    guide: Callable[..., Any],
    *arguments: Any,
    elbo: ELBO | None = None,
    random_state: RandomState = None,
    **settings: Any,
) -> PyroFit:
    """Train any Pyro model and guide by SVI with Adam, until the ELBO stops rising.

    ``arguments`` are theirs. ``settings`` are ``device``, ``learning_rate``, ``betas``,
    ``n_steps``, ``max_steps``, ``tol`` and ``progress``, as in :class:`Mixture`.
    """
    taken = ("device", "learning_rate", "betas", "n_steps", "max_steps", "tol", "progress")
    for key in settings.keys() - set(taken):
        raise InputError(f"fit_pyro has no setting {key!r}; {suggestion(key, taken)}")
    settings |= {"seed": seed_from(random_state), "device": str(settings.get("device", "auto"))}
    fit = fit_pair(model, guide, arguments, elbo, validated(Settings, settings))
    if not fit.converged and settings.get("n_steps") is None:
        warn_of([NotConverged.after(len(fit.history) - 1)])
    return fit
