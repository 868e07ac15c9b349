"""What a fitted estimator holds, some of which is computed on first use."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from torch import Tensor

from mixzoo.analysis.checks import Checks
from mixzoo.analysis.explaining.invariance import Invariance, with_invariance
from mixzoo.analysis.explaining.one_step import coefficients_of, with_covariance
from mixzoo.analysis.health import FitWarning, NotConverged
from mixzoo.analysis.naming import named, with_names
from mixzoo.analysis.predictive import posterior_of
from mixzoo.analysis.uncertainty import intervals
from mixzoo.data.errors import DataWarning, InputError, Note, merged
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.models.mixture import MixtureModel
from mixzoo.report.descriptions import N_FINDINGS, describe


class Fitted(ABC):
    result_: Fit

    @abstractmethod
    def fit_settings(self) -> Settings: ...

    @property
    def weights_(self) -> NDArray[np.float64]:
        return self._result.weights

    @property
    def names_(self) -> list[str] | None:
        """Set these to have them in every table and figure, in ``predict`` and when saving."""
        return self._result.cluster_names if self._result.names else None

    @names_.setter
    def names_(self, names: Sequence[str] | None) -> None:
        self.result_ = with_names(self._result, () if names is None else names)

    def describe(self, n: int = N_FINDINGS) -> pd.DataFrame:
        """The ``n`` columns that most set each cluster apart from all the others together."""
        if not isinstance(n, Integral) or n < 1:
            raise InputError(f"n can't be {n!r}: it is the number of columns for each cluster")
        return describe(self._result, n)

    @property
    def n_components_(self) -> int:
        """K, which "auto" finds. Under stick-breaking, some of them may be empty."""
        return self._result.n_components

    @property
    def log_likelihood_(self) -> float:
        """The total, at the maximum (EM) or at the posterior mean (SVI and MCMC)."""
        return self._result.log_likelihood

    @property
    def elbo_(self) -> float | None:
        return self._result.elbo

    @property
    def n_parameters_(self) -> int:
        return self._result.n_parameters

    @property
    def converged_(self) -> bool:
        return self._result.converged

    @property
    def n_iter_(self) -> int:
        return self._result.n_steps

    @property
    def r_hat_(self) -> float | None:
        """The worst R-hat of any parameter, after MCMC. ``parameters_`` has each one's."""
        return self._result.r_hat

    @property
    def ess_(self) -> float | None:
        """The least effective sample size of any parameter, after MCMC."""
        return self._result.ess

    @property
    def n_features_in_(self) -> int:
        return self._result.schema.n_inputs

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self._result.schema.named:
            raise AttributeError("the training data had no column names")
        return np.array(list(self._result.schema.origins), dtype=object)

    @property
    def families_(self) -> dict[str, str]:
        """The modelled columns, each with its family."""
        return {column.name: column.family for column in self._result.schema.columns}

    @property
    def covariance_(self) -> str | None:
        """Its name, such as "full", if there are continuous columns."""
        return self._result.model.covariance

    @property
    def shapes_(self) -> pd.DataFrame:
        """The families and covariances that BIC compared, if any, with the chosen one first."""
        return self._result.tables.get("shapes", pd.DataFrame()).copy()

    @property
    def parameters_(self) -> pd.DataFrame:
        """Every estimate with its SD and 95% interval, which are computed on first use."""
        if self._result.patterns is not None:
            try:
                self._add_intervals()
            except InputError as limit:
                warnings.warn(f"{limit}, so they are left empty", FitWarning, stacklevel=2)
        return named(self._result.parameter_table(), self._result)

    @property
    def coefficients_(self) -> pd.DataFrame:
        """The log-odds of each component against component 0, for each term of the covariates."""
        return named(coefficients_of(self._with_covariance()).table, self._result)

    @property
    def wald_tests_(self) -> pd.DataFrame:
        """That a term makes no difference to membership: overall, and for pairs of components."""
        return named(coefficients_of(self._with_covariance()).tests, self._result)

    @property
    def membership_(self) -> pd.DataFrame:
        """Each component's chance along each covariate, with the others as they are."""
        return self._table("membership", self._with_covariance())

    @property
    def group_weights_(self) -> pd.DataFrame:
        """Each component's share of each group."""
        self._need_group()
        return self._table("group_weights", self._with_covariance())

    @property
    def invariance_(self) -> Invariance:
        """Whether the clusters mean the same in every group. It is computed on first use."""
        self._need_group()
        if self._result.patterns is not None:
            self.result_ = with_invariance(self._result, self.fit_settings())
        self._table("invariance", self._result)
        return Invariance.of(self.result_)

    def parameters_at(self, step: int = -1) -> pd.DataFrame:
        """The estimates after a step, without intervals. Step 0 is the start."""
        table = self._result.parameter_table(step).drop(columns=["sd", "lower", "upper"])
        return named(table, self._result)

    @property
    def posterior_(self) -> dict[str, Tensor]:
        """The guide's parameters, under their names in Pyro's store."""
        if self._result.posterior is None:
            raise AttributeError("only a fit by SVI has a posterior_")
        return {name: value.clone() for name, value in self._result.posterior.items()}

    @property
    def pyro_model_(self) -> MixtureModel:
        """The plain Pyro model, with the priors of this fit. It takes :meth:`pyro_rows`."""
        return copy.deepcopy(self._result.model.to(fast=False))

    @property
    def pyro_guide_(self) -> MixtureGuide:
        """A new guide at the fitted posterior or, after EM, at what its responsibilities imply."""
        return MixtureGuide(self.pyro_model_, posterior_of(self._result))

    @property
    def history_(self) -> pd.DataFrame:
        return self._result.history()

    @property
    def checks_(self) -> Checks:
        """``goodness``, ``bivariate_residuals``, ``classification`` and ``predictive``."""
        checks: Checks = self._result.cache.setdefault("checks", Checks(self._result))
        return checks

    @property
    def _result(self) -> Fit:
        if "result_" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.result_

    def _with_covariance(self) -> Fit:
        if self._result.model.logit is None:
            raise AttributeError("only a fit with covariates or a group has coefficients")
        if self._result.patterns is not None:
            try:
                self.result_ = with_covariance(self._result)
            except InputError as limit:
                warnings.warn(f"{limit}, so they are left empty", FitWarning, stacklevel=3)
        return self._result

    @staticmethod
    def _table(name: str, fit: Fit) -> pd.DataFrame:
        if name not in fit.tables:
            raise InputError(f"{name}_ was not computed, and that takes the fit with its rows")
        return named(fit.tables[name], fit)

    def _complete(self) -> None:
        """Compute what needs the rows, so that it can be saved without them."""
        if self._result.patterns is None:
            return
        self._add_routine_intervals()
        with suppress(InputError):  # the model is too large, or the groups too small
            self.result_ = with_covariance(self._result)
            self.result_ = with_invariance(self._result, self.fit_settings())

    def _need_group(self) -> None:
        if getattr(self._result.schema.covariates, "group", None) is None:
            raise AttributeError("the fit has no group")

    def _add_routine_intervals(self) -> None:
        if self._result.patterns is not None and intervals.is_routine(self._result):
            self._add_intervals()

    def _add_intervals(self) -> None:
        n_said = len(self._result.warnings)
        self.result_ = intervals.with_intervals(self._result, Monitor(self.fit_settings().progress))
        warn_of(self.result_.warnings[n_said:])


def warn_of_data(notes: Iterable[Note]) -> None:
    for note in merged(notes, width=300):
        warnings.warn(note, DataWarning, stacklevel=4)


def warn_of(problems: Iterable[Warning]) -> None:
    for problem in problems:
        own = ConvergenceWarning(*problem.args) if isinstance(problem, NotConverged) else problem
        warnings.warn(own, stacklevel=3)
