"""Exposures as weights on a grid, for tabulated families whose rows all have their own.

A count's log-probability is smooth in the log of its exposure. So the polynomial through six
neighbouring knots gives it to about nine digits, and the table needs only the knots.
"""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

N_KNOTS, _SPACING = 6, 0.08
_COARSEST = 0.25  # spacing, where exposures are only rounded
_BELOW = N_KNOTS // 2 - 1  # the knots before the one that an exposure follows


def first_knots(pairs: NDArray[Any]) -> NDArray[Any]:
    """Counts paired with exposures, as counts paired with the number of their first knot."""
    return np.asarray(pairs.real + 1j * (np.floor(np.log(pairs.imag) / _SPACING) - _BELOW))


def all_knots(firsts: NDArray[Any]) -> NDArray[Any]:
    """[n] to [n * knots]"""
    return np.ravel(firsts[:, None] + 1j * np.arange(N_KNOTS))


def exposure_at(knots: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(_SPACING * knots)


def interpolation(exposure: NDArray[Any], first: NDArray[Any], width: int) -> Any:
    """Lagrange's weights [N, width], for cells [N, D] whose first knots have these places or -1."""
    present, knots = first >= 0, np.arange(N_KNOTS, dtype=np.int32)
    position = np.log(exposure[present]) / _SPACING
    powers = np.vander(position - np.floor(position), N_KNOTS)
    weights = powers @ np.linalg.inv(np.vander(knots - _BELOW))  # [cells, knots]
    starts = np.append(0, N_KNOTS * present.sum(axis=1).cumsum())
    places = first[present][:, None] + knots
    return scipy.sparse.csr_array((weights.ravel(), places.ravel(), starts), (len(first), width))


def coarsened(counts: NDArray[Any], exposure: NDArray[Any]) -> NDArray[np.float64]:
    """Exposures [N, D], rounded so that they add at most a twelfth to a Poisson's variance."""
    mean = np.nan_to_num(counts).mean(axis=0)
    spacing = np.fmax(mean, _COARSEST**-2) ** -0.5
    return np.asarray(np.exp(spacing * np.round(np.log(exposure) / spacing)))
