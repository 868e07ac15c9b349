"""The estimator for sequences."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.analysis.dynamics.forecast import forecast
from mixzoo.analysis.dynamics.tables import Dynamics, with_dynamics
from mixzoo.assignments import assignment_columns
from mixzoo.data.errors import InputError
from mixzoo.data.options import ROW_ORDER
from mixzoo.data.sequences.assembly import counted
from mixzoo.data.sequences.panels import PERSON
from mixzoo.data.sequences.steps import Sequences
from mixzoo.data.source import Source
from mixzoo.estimator import Mixture, RandomState, seed_from
from mixzoo.inference.assignment import simulate
from mixzoo.inference.decoding import Decoder, simulate_paths
from mixzoo.inference.settings import DEFAULT_COMPONENTS
from mixzoo.models.batch import Batch
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS
from mixzoo.own_families import FamilyChoice
from mixzoo.saved import OF_SEQUENCES


class HiddenMarkov(Mixture):
    """A mixture in which each sequence moves between the clusters, which are then called states.

    Whatever gives a value for each row gives it in the order of the input. A panel with one row
    for each person has a value for each person and wave.

    Parameters
    ----------
    id : the column that says whose each row is. Without it, the rows are one series.
    time : the column of numbers, dates or ordered labels. Without it, rows are taken in order.
    waves : for one row per person: "auto", or the endings of the columns' names in each wave.
    transitions : "same" at all waves, or "by_wave".
    covariates_on : whether the covariates predict the "initial" state, the "transitions" or "both".

    The rest are those of :class:`Mixture`.
    """

    def __init__(
        self,
        family: FamilyChoice = None,
        n_components: int | Literal["auto"] = DEFAULT_COMPONENTS,
        *,
        id: str | None = None,
        time: str | None = None,
        waves: str | Sequence[str] | None = None,
        transitions: str = "same",
        covariates_on: str = "both",
        **settings: Any,
    ) -> None:
        super().__init__(family, n_components, **settings)
        self.id = id
        self.time = time
        self.waves = waves
        self.transitions = transitions
        self.covariates_on = covariates_on

    @property
    def initial_(self) -> NDArray[np.float64]:
        """The chance of each state at the first step [K]. With covariates, it is their mean."""
        return self._chances(INITIAL)

    @property
    def transitions_(self) -> NDArray[np.float64]:
        """[from, to], or [wave, from, to] if they differ by wave. With covariates, their mean."""
        size = self.n_components_
        by_wave = self._chances(TRANSITIONS).reshape(size, -1, size).swapaxes(0, 1)
        return (
            by_wave
            if self._result.parameters.get(TRANSITIONS, by_wave[0]).ndim == 3
            else by_wave[0]
        )

    def _chances(self, name: str) -> NDArray[np.float64]:
        if name in self._result.parameters:
            return self._result.parameters[name].numpy().copy()
        return np.array(getattr(self._dynamics(), name)["estimate"], dtype=np.float64)

    @property
    def dynamics_(self) -> Dynamics:
        """The tables ``initial``, ``transitions`` and ``stays`` with their intervals, and more."""
        self._complete()
        return self._dynamics()

    @property
    def coefficients_(self) -> pd.DataFrame:
        """The log-odds of a first state against state 0, and of a move against staying."""
        return self._of_covariates("coefficients")

    @property
    def wald_tests_(self) -> pd.DataFrame:
        """That a term makes no difference to the first state, or to the moves from a state."""
        return self._of_covariates("wald_tests")

    def _of_covariates(self, name: str) -> pd.DataFrame:
        if self._result.schema.covariates is None:
            raise AttributeError("only a fit with covariates has coefficients")
        table: pd.DataFrame = getattr(self._dynamics(), name)
        return table

    def _dynamics(self) -> Dynamics:
        self.result_ = with_dynamics(self._result)
        return Dynamics.of(self._result)

    def _complete(self) -> None:
        super()._complete()
        self.result_ = with_dynamics(self._result, self.fit_settings())

    def predict(
        self, X: Any, sample: bool = False, random_state: RandomState = None
    ) -> NDArray[Any]:
        """Each row's state on the likeliest path or, with ``sample``, on a drawn one."""
        sequences, steps, _ = self.source(X).people(self._result.schema)
        seed = self._seed_of_draws(random_state) if sample else None
        return self._result.clusters(Decoder(self.scorer()).path(sequences, seed)[steps])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's chance of each state, given its whole sequence."""
        sequences, steps, _ = self.source(X).people(self._result.schema)
        return Decoder(self.scorer()).probabilities(sequences)[steps]

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """The log-likelihood of each row, given the rows before it."""
        sequences, steps, _ = self.source(X).people(self._result.schema)
        return Decoder(self.scorer()).log_likelihoods(sequences)[steps]

    def forecast(self, X: Any, n_steps: int = 1) -> pd.DataFrame:
        """The steps after each sequence of ``X``: the states' chances, and each item's mean."""
        return self.forecast_of(self.source(X), n_steps)

    def forecast_of(self, source: Source, n_steps: int) -> pd.DataFrame:
        fit = self._result
        keys, states, expected = forecast(fit, Decoder(self.scorer()), source, n_steps)
        steps = assignment_columns(keys, {"": states}, fit)
        return steps.merge(expected, left_index=True, right_index=True, suffixes=("_input", ""))

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, n_sequences: int = 1
    ) -> tuple[pd.DataFrame, NDArray[Any]]:
        """New sequences of ``n_samples`` steps, with a row for each step, and their states."""
        if min(n_samples, n_sequences) < 1:
            raise InputError("n_samples and n_sequences must be at least 1")
        fit, rng = self._result, np.random.default_rng(self._seed_of_draws(random_state))
        z = simulate_paths(fit, n_sequences, n_samples, seed_from(rng))
        frame = fit.schema.decode(simulate(fit.overall, len(z), seed_from(rng), z=z)[0].numpy())
        clock, name = fit.schema.clock, self._data_options().id
        assert clock is not None
        times = clock.spelt(clock.earliest + clock.step * np.arange(n_samples))
        frame.insert(0, clock.name, np.tile(times, n_sequences))
        if name or n_sequences > 1:
            frame.insert(0, name or PERSON, np.arange(1, n_sequences + 1).repeat(n_samples))
        return frame, fit.clusters(z.numpy())

    def pyro_rows(self, X: Any, sample_weight: Any = None) -> Batch:
        """The sequences as ``pyro_model_`` takes them, in the order of their first rows."""
        return self._result.model.encode(
            self.source(X, sample_weight).people(self._result.schema).sequences
        )

    def _total(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        sequences = self._sequences(X, sample_weight)
        total = Decoder(self.scorer()).log_likelihoods(sequences) @ sequences.of_steps
        return float(total), float(sequences.counted_rows.frequency.sum())

    def _for_arviz(self, X: Any) -> Sequences:
        fitted = self._result.training_data().sequences if X is None else None
        return (fitted or self.source(X).people(self._result.schema).sequences).copies()

    def _sequences(self, X: Any, sample_weight: Any) -> Sequences:
        source = self.source(X, sample_weight)
        return counted(source.people(self._result.schema, source.options.has_design))[0]

    def _own_keys(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in OF_SEQUENCES if getattr(self, key) is not None}
        return super()._own_keys() | ({} if self.waves else {"time": ROW_ORDER}) | own


def _spell_out_settings() -> None:
    """scikit-learn and help() read an estimator's settings off its signature."""
    own, inherited = (
        dict(inspect.signature(c.__init__).parameters) for c in (HiddenMarkov, Mixture)
    )
    del own["settings"]
    HiddenMarkov.__init__.__signature__ = inspect.Signature(list((own | inherited).values()))  # type: ignore[attr-defined]


_spell_out_settings()


def estimator_with(settings: dict[str, Any]) -> Mixture:
    """The estimator that these arguments are for."""
    options = {**settings, **(settings.get("data_options") or {})}
    has_times = "transitions" in settings or any(
        options.get(key) is not None for key in OF_SEQUENCES[1:]
    )
    return HiddenMarkov(**settings) if has_times else Mixture(**settings)
