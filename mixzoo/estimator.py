"""The scikit-learn estimator."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, DensityMixin

from mixzoo import __version__, paper, saved
from mixzoo.analysis.criteria import information_criteria
from mixzoo.analysis.explaining.relations import Relations
from mixzoo.analysis.fitter import Fitter
from mixzoo.analysis.health import NotConverged, unused_prior
from mixzoo.analysis.inference_data import arviz_module, inference_data
from mixzoo.analysis.selection import Sweep
from mixzoo.analysis.thresholds import MOST_ARVIZ_ROWS
from mixzoo.config import ModelOptions, set_key, validated
from mixzoo.data.errors import InputError, Note
from mixzoo.data.options import DataOptions
from mixzoo.data.patterns import Patterns
from mixzoo.data.sequences.steps import Sequences
from mixzoo.data.source import Source
from mixzoo.data.table import Rounding, Table, concatenate
from mixzoo.fitted import Fitted, warn_of, warn_of_data
from mixzoo.inference import fitting
from mixzoo.inference.assignment import Scorer, simulate
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import DEFAULT_COMPONENTS, DEFAULTS, METHODS, Method, Settings
from mixzoo.models.batch import Batch
from mixzoo.own_families import FamilyChoice, by_name
from mixzoo.preparation import as_planned, with_best_shape
from mixzoo.report.methods import methods_text
from mixzoo.report.run import Results

RandomState = int | np.random.Generator | np.random.RandomState | None


class Mixture(Fitted, DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A finite mixture, fitted by Pyro SVI, by EM or by MCMC.

    Data is a DataFrame, an array, a sparse matrix, a tensor or the path of a file.
    ``sample_weight`` holds frequencies. Components are numbered from 0 by falling weight.

    Parameters
    ----------
    family : a name in ``mixzoo.models.FAMILIES``, such as "bernoulli", "categorical", "poisson" or
        "gaussian", or a subclass of ``Family``; or a mapping from columns to these. Where none is
        given, BIC chooses among those that suit the values.
    n_components : the number of clusters, K, or "auto" to have BIC find it.
    method : "svi", "em" or "mcmc".
    covariance : of the continuous columns: "diag", "tied_diag", "tied" or "full". With "auto", BIC
        chooses.
    membership : "dirichlet", or "stick_breaking" for a Dirichlet process with at most K clusters.
    random_state : a seed. Without one, each fit has other starts.
    prior : such as ``{"weights": 2.0, "bernoulli": {"alpha": 0.5, "beta": 0.5}}``. A Pyro
        distribution may stand under a parameter's name.
    covariates : columns that predict membership, or formulas such as "age * party".
    group : a column whose levels each have their own cluster weights.
    weight, strata, psu : the columns of a survey's sampling design.
    exposure : the column that holds the counts' hours, people or the like; or one for each count.
    trials : for binomial columns, the same or a number.
    columns, missing, rounding : as in the ``data`` section of a config; ``data_options`` takes
        any of its other keys.

    The rest are the keys of the ``inference`` section; see docs/configuration.md.
    """

    def __init__(
        self,
        family: FamilyChoice = None,
        n_components: int | Literal["auto"] = DEFAULT_COMPONENTS,
        *,
        method: Method = "svi",
        covariance: str = "auto",
        membership: str = "dirichlet",
        n_init: int | str = DEFAULTS.n_init,
        random_state: RandomState = None,
        device: str = DEFAULTS.device,
        prior: Mapping[str, Any] | None = None,
        init: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = DEFAULTS.init,
        n_steps: int | None = DEFAULTS.n_steps,
        max_steps: int = DEFAULTS.max_steps,
        tol: float | None = DEFAULTS.tol,
        accelerate: bool = DEFAULTS.accelerate,
        optimizer: str = DEFAULTS.optimizer,
        learning_rate: float | None = DEFAULTS.learning_rate,
        betas: tuple[float, float] = DEFAULTS.betas,
        guide_start: str = DEFAULTS.guide_start,
        batch_size: int | str = DEFAULTS.batch_size,
        n_chains: int | str = DEFAULTS.n_chains,
        memory_mb: int | str = DEFAULTS.memory_mb,
        progress: bool | str = DEFAULTS.progress,
        covariates: Sequence[str] | str = (),
        group: str | None = None,
        weight: str | None = None,
        strata: str | None = None,
        psu: str | None = None,
        exposure: str | Mapping[str, str] | None = None,
        trials: int | str | Mapping[str, int | str] | None = None,
        columns: Sequence[str] | None = None,
        missing: Sequence[Any] | Mapping[str, Any] = (),
        rounding: Rounding | None = None,
        data_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.method = method
        self.covariance = covariance
        self.membership = membership
        self.n_init = n_init
        self.random_state = random_state
        self.device = device
        self.prior = prior
        self.init = init
        self.n_steps = n_steps
        self.max_steps = max_steps
        self.tol = tol
        self.accelerate = accelerate
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.betas = betas
        self.guide_start = guide_start
        self.batch_size = batch_size
        self.n_chains = n_chains
        self.memory_mb = memory_mb
        self.progress = progress
        self.covariates = covariates
        self.group = group
        self.weight = weight
        self.strata = strata
        self.psu = psu
        self.exposure = exposure
        self.trials = trials
        self.columns = columns
        self.missing = missing
        self.rounding = rounding
        self.data_options = data_options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if self.method not in METHODS:
            raise InputError(f"method can't be {self.method!r}: it is 'svi', 'em' or 'mcmc'")
        size = self.n_components
        if not (auto := isinstance(size, str) and size == "auto") and not isinstance(
            size, Integral
        ):
            raise InputError(
                "n_components must be one whole number or 'auto'; mixzoo.select tries several"
            )
        settings, source = self.fit_settings(), self.training_source(X, sample_weight)
        fitter = self.fitter(source, size if auto else [size], settings)
        size = fitter.find_size(fitter.criterion()) if auto else int(size)
        self.result_ = fitter.fit(self.method, size)
        model = self.result_.model
        warn_of([*unused_prior(model, self.prior, [self.method]), *self.result_.warnings])
        return self

    def fit_settings(self) -> Settings:
        given = {name: getattr(self, name) for name in Settings.model_fields.keys() - {"seed"}}
        return validated(
            Settings, given | {"device": str(self.device), "seed": seed_from(self.random_state)}
        )

    def training_source(self, X: Any, sample_weight: Any = None) -> Source:
        return Source(X, self._data_options(), sample_weight)

    def fitter(
        self, source: Source, sizes: Any, settings: Settings, choose_shape: bool = True
    ) -> Fitter:
        """Read the data, and build a model for each of these numbers of components."""
        family, catalogue = by_name(self.family)
        model = {"family": family, "n_components": sizes, "prior": self.prior or {}}
        settings_of_model = self.get_params().keys() & ModelOptions.model_fields.keys()
        model |= {key: getattr(self, key) for key in settings_of_model - model.keys()}
        options = validated(ModelOptions, model)
        prepared = as_planned(source, options, catalogue, settings, warn_of_data)
        if choose_shape:
            prepared = with_best_shape(prepared, source, settings)
        return prepared.fitter(settings, Monitor(settings.progress))

    def predict(
        self, X: Any, sample: bool = False, random_state: RandomState = None
    ) -> NDArray[Any]:
        """Each row's likeliest cluster or, with ``sample``, a draw from its probabilities.

        A cluster is given by its number or, once ``names_`` is set, by its name.
        """
        scorer = self.scorer()
        rng = np.random.default_rng(self._seed_of_draws(random_state)) if sample else None
        return self._result.clusters(
            self._scored(X, scorer, lambda own: scorer.assign(own, seed_from(rng) if rng else None))
        )

    def ids(self, X: Any) -> NDArray[Any]:
        """The id of each row that ``predict`` gives. In a log, those are not its lines."""
        source = self.source(X)
        if (name := source.options.id) is None:
            raise InputError("the data has no id; set it in data_options")
        return np.concatenate([own.frame[own.find(name)].to_numpy() for own in source.sheets()])

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray[np.int64]:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scorer = self.scorer()
        return self._scored(X, scorer, scorer.probabilities)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """The log-likelihood of each row."""
        scorer = self.scorer()
        return self._scored(X, scorer, scorer.log_likelihoods)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        total, n_rows = self._total(X, sample_weight)
        return total / n_rows

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        return self._criteria(X, sample_weight)["aic"]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[pd.DataFrame | NDArray[Any], NDArray[Any]]:
        """New rows in the form of the training data, and the component of each."""
        if n_samples < 1:
            raise InputError("n_samples must be at least 1")
        schema = self._result.schema
        values, z = simulate(self._result, n_samples, self._seed_of_draws(random_state))
        frame = schema.decode(values.numpy())
        return (frame if schema.named else frame.to_numpy()), self._result.clusters(z.numpy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, with its intervals unless it is large."""
        saved.refuse_to_replace(Path(path))
        self._complete()
        saved.write_model(Path(path), self._result, self._settings_to_save())

    def to_excel(self, path: str | os.PathLike[str], relations: Relations | None = None) -> None:
        """Write the tables for a paper, with those of ``relate`` if its result is given."""
        paper.write_workbook(Path(path), self.results(relations))

    def methods_text(self, relations: Relations | None = None) -> str:
        """A paragraph for a paper's methods section."""
        return methods_text(self.results(relations))

    def results(self, relations: Relations | None = None, sweep: Sweep | None = None) -> Results:
        """What a paper reports. ``sweep`` is the comparison of K that chose this model."""
        if not isinstance(relations, Relations | None):
            raise InputError("relations must be what mixzoo.relate returned")
        self._complete()
        fit = self._result
        sweep = sweep or paper.sweep_of(fit, is_auto=self.n_components == "auto")
        return Results(replace(sweep, fits=[fit]), relations, __version__)

    def _settings_to_save(self) -> dict[str, Any]:
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        changed = {
            "family": by_name(self.family)[0],
            "random_state": seed,
            "device": str(self.device),
        }
        settings: dict[str, Any] = self.get_params() | changed
        return settings

    def pyro_rows(self, X: Any, sample_weight: Any = None) -> Batch:
        """The rows as ``pyro_model_`` and ``pyro_guide_`` take them."""
        return self._result.model.encode(concatenate(list(self._counted(X, sample_weight))))

    def to_arviz(self, X: Any = None, log_likelihood: bool = True) -> Any:
        """Draws from the exact posterior for ArviZ, with the log-likelihood of each row.

        The rows are those of ``X``, or else the training rows. After SVI or EM it runs the sampler.
        """
        arviz_module()
        fit, rows = self._result, self._for_arviz(X) if log_likelihood else None
        if fit.draws is None and "sampled" not in fit.cache:
            fit.cache["sampled"] = self._sampled()
        return inference_data(fit if fit.draws else fit.cache["sampled"], rows)

    def _for_arviz(self, X: Any) -> Table | Sequences:
        scored = self._result.training_data() if X is None else Patterns(self._counted(X))
        if scored.n_rows > MOST_ARVIZ_ROWS:
            raise InputError(
                f"log-likelihoods are limited to {MOST_ARVIZ_ROWS:,} rows; pass fewer as X, or "
                "log_likelihood=False"
            )
        return scored.in_input_order()

    def _sampled(self) -> Fit:
        """The exact posterior around a fit by SVI or EM, in that fit's numbering."""
        if self._result.patterns is None:
            raise InputError("a saved model has draws only if it was fitted by mcmc")
        settings = self.fit_settings().model_copy(update={"n_steps": None})
        fit = fitting.posterior_around(self._result, settings, Monitor(settings.progress))
        warn_of([] if fit.converged else [NotConverged.of(fit)])
        return fit

    def source(
        self,
        X: Any,
        sample_weight: Any = None,
        overrides: Sequence[tuple[str, Any]] = (),
        tell: Callable[[list[Note]], None] | None = None,
    ) -> Source:
        """New data, read as the training data was. ``tell`` hears of answers that are new."""
        tree = {"data": self._data_options().model_dump(exclude=set(saved.NOT_FOR_NEW_DATA))}
        for key, value in overrides:
            set_key(tree, key, value)
        reading, schema = validated(DataOptions, tree["data"]), self._result.schema
        return Source.for_scoring(X, reading, schema, tell or warn_of_data, sample_weight)

    def scorer(self) -> Scorer:
        limit = validated(Settings, {"memory_mb": self.memory_mb}).memory
        return Scorer(self._result, str(self.device), limit)

    def result_on(self, X: Any = None, with_intervals: bool = False) -> Fit:
        """The fit with these rows in place of the training data, for figures."""
        if with_intervals:
            self._add_routine_intervals()
        if X is None:
            return self._result
        return self._result.with_rows(self.source(X).patterns(self._result.schema))

    def _data_options(self) -> DataOptions:
        own = self._own_keys()
        options = validated(DataOptions, {**own, **(self.data_options or {})})
        if options.has_times and not own.keys() & {"time", "waves"}:
            raise InputError("a Mixture takes rows as unrelated; for times, use HiddenMarkov")
        return options

    def _own_keys(self) -> dict[str, Any]:
        """The data keys that are arguments of their own."""
        given = {key: getattr(self, key) for key in saved.OWN_DATA_KEYS}
        return {key: value for key, value in given.items() if value is not None}

    def _scored(
        self, X: Any, scorer: Scorer, work: Callable[[Batch], NDArray[Any]]
    ) -> NDArray[Any]:
        return np.concatenate(list(scorer.each(work, self.source(X).tables(self._result.schema))))

    def _counted(self, X: Any, sample_weight: Any = None) -> Iterator[Table]:
        """The rows that a fit would use, with their weights."""
        return self.source(X, sample_weight).counted_tables(self._result.schema)

    def _total(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The log-likelihood, and the number of rows."""
        return self.scorer().total(self._counted(X, sample_weight))

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        total, n_rows = self._total(X, sample_weight)
        return information_criteria(total, self.n_parameters_, n_rows)

    def _seed_of_draws(self, random_state: RandomState) -> int:
        return seed_from(self.random_state if random_state is None else random_state)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        from mixzoo.report.page import summary_html

        return summary_html(vars(self).get("result_"), repr(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def seed_from(state: RandomState) -> int:
    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**31))
    if state is None or isinstance(state, np.random.Generator):
        return int(np.random.default_rng(state).integers(2**31))
    if not isinstance(state, int | np.integer) or not 0 <= state < 2**62:
        raise InputError(f"random_state can't be {state!r}: give a whole number, 0 or more")
    return int(state)
