"""All that a fit says of change over time, in tables that are saved with it."""

from dataclasses import dataclass, fields, replace

import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.dynamics.chances import chance_tables
from mixzoo.analysis.dynamics.homogeneity import homogeneity_table
from mixzoo.analysis.dynamics.waves import wave_tables
from mixzoo.analysis.naming import named
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.models.markov.chain import Markov


@dataclass(frozen=True)
class Dynamics:
    """A table that doesn't apply to the model is None."""

    initial: pd.DataFrame
    transitions: pd.DataFrame
    stays: pd.DataFrame  # the expected steps in a state, once it is entered
    wave_shares: pd.DataFrame | None = None
    flows: pd.DataFrame | None = None
    transition_test: pd.DataFrame | None = None
    coefficients: pd.DataFrame | None = None
    wald_tests: pd.DataFrame | None = None

    @classmethod
    def of(cls, fit: Fit) -> "Dynamics":
        names = (own.name for own in fields(cls) if own.name in fit.tables)
        return cls(**{name: named(fit.tables[name], fit) for name in names})


def with_dynamics(fit: Fit, settings: Settings | None = None) -> Fit:
    """With ``settings``, it includes the test of the transitions, which takes further fits.

    A saved model has no rows, and keeps the tables that it was saved with.
    """
    if fit.patterns is None or (sequences := fit.patterns.sequences) is None:
        return fit
    tables = dict(fit.tables)
    is_plain = isinstance(fit.model.membership, Markov)
    if "stays" not in tables:
        tables |= wave_tables(fit)
    if is_plain or "stays" not in tables:  # intervals may have been added since
        tables |= chance_tables(fit)
    n_waves = sequences.lengths.max()
    is_panel = len(sequences) > 1 and n_waves <= thresholds.MOST_TESTED_WAVES
    is_panel = is_panel and n_waves - len(sequences.empty_waves) > 2
    can_differ = is_plain and fit.n_components > 1 and (is_panel or "wave" in tables["stays"])
    if settings is not None and can_differ and "transition_test" not in tables:
        tables["transition_test"] = homogeneity_table(fit, settings)
    return replace(fit, tables=tables)
