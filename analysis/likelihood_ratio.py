"""The likelihood-ratio test of a model against a wider one, as a table with a row for each."""

import math

import pandas as pd
from scipy.special import chdtrc

from mixzoo.analysis.criteria import information_criteria
from mixzoo.inference.result import Fit


def ratio_test(
    what: str, names: tuple[str, str], narrow: Fit, wider: float, df: int, effect: float = 1.0
) -> pd.DataFrame:
    """``wider`` is a log-likelihood. A design's mean ``effect`` scales the statistic."""
    ratio = max(0.0, 2 * (wider - narrow.log_likelihood)) / effect  # Rao and Scott, 1984
    fits = (narrow.log_likelihood, narrow.n_parameters), (wider, narrow.n_parameters + df)
    return pd.DataFrame(
        {
            what: list(names),
            "log_likelihood": [own[0] for own in fits],
            "n_parameters": [own[1] for own in fits],
            "bic": [information_criteria(*own, narrow.n_rows)["bic"] for own in fits],
            "statistic": [math.nan, ratio],
            "df": [math.nan, df],
            "p_value": [math.nan, chdtrc(df, ratio) if df else math.nan],
        }
    )
