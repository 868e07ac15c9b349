"""How much totals over the rows would vary between samples that were drawn by the same design.

It is the variance between the totals of the sampling units within each stratum, as if the units
were drawn with replacement. With the rows' influences as the terms, that is the sandwich.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.data.design import STRATUM, UNIT, Design, design_of
from mixzoo.data.table import Table

Terms = Callable[[Table], Sequence[Tensor]]
"""For some rows, the terms [P, n] of each of several sets of totals."""
_NUMBERS, _HELD = 1 << 21, 1 << 25  # terms at a time; and totals of units
_HELD_BY_PRIOR = 0.02  # its share of the curvature


def design_covariances(design: Design, terms_of: Terms, width: int) -> list[Tensor]:
    """[P, P] for each set of weighted totals. ``width`` is about the numbers that a row needs."""
    sizes, covariances, of_strata = (
        design.n_units.to_numpy(copy=True),
        list[Tensor](),
        list[Tensor](),
    )
    # A stratum's only unit is compared with the mean of all, which is 0.
    inflation = torch.from_numpy(sizes / np.maximum(sizes - 1, 1))
    units = _psu_totals if len(design.units) else _row_totals
    for strata, copies, totals in units(design, terms_of, width):
        place = torch.from_numpy(design.n_units.index.get_indexer(pd.Index(strata)))
        covariances = covariances or [own.new_zeros(len(own), len(own)) for own in totals]
        of_strata = of_strata or [own.new_zeros(len(own), len(sizes)) for own in totals]
        for covariance, of_stratum, own in zip(covariances, of_strata, totals, strict=True):
            covariance.addmm_(own * (inflation[place] * copies), own.T)
            of_stratum.index_add_(1, place, own * copies)
    centring = inflation / torch.from_numpy(sizes) * torch.from_numpy(sizes > 1)
    return [
        covariance - (own * centring) @ own.T
        for covariance, own in zip(covariances, of_strata, strict=True)
    ]


def _weighted_rows(design: Design, width: int) -> Iterator[Table]:
    for table in design.rows.chunks(max(64, _NUMBERS // width)):
        if len(weighted := np.flatnonzero(design.weights(table))):
            yield table if len(weighted) == len(table) else table[weighted]


def _row_totals(
    design: Design, terms_of: Terms, width: int
) -> Iterator[tuple[np.ndarray, Tensor, list[Tensor]]]:
    """Each copy of a row is a unit."""
    for table in _weighted_rows(design, width):
        weights = torch.from_numpy(design.weights(table))
        totals = [own.cpu() * weights for own in terms_of(table)]
        yield design_of(table)[:, STRATUM], torch.from_numpy(table.frequency), totals


def _psu_totals(
    design: Design, terms_of: Terms, width: int
) -> Iterator[tuple[np.ndarray, Tensor, list[Tensor]]]:
    step = max(1, _HELD // width)
    for first in range(0, len(design.units), step):
        units, totals = design.units.iloc[first : first + step], list[Tensor]()
        for chunk in _weighted_rows(design, width):
            place = units.index.get_indexer(pd.Index(design_of(chunk)[:, UNIT]))
            if not len(among := np.flatnonzero(place >= 0)):
                continue
            table = chunk[among]
            weights, terms = (
                torch.from_numpy(design.weights(table) * table.frequency),
                terms_of(table),
            )
            totals = totals or [weights.new_zeros(len(own), len(units)) for own in terms]
            for total, own in zip(totals, terms, strict=True):
                total.index_add_(1, torch.from_numpy(place[among]), own.cpu() * weights)
        if totals:
            yield units.to_numpy(), totals[0].new_ones(len(units)), totals


def where_measured(sandwich: Tensor, of_model: Tensor, prior_precision: float) -> Tensor:
    """The sandwich [P, P], but for directions in which mainly a prior holds the estimate.

    Under separation no row has a score there, and the sandwich would claim to be certain.
    """
    variances, directions = torch.linalg.eigh(of_model)
    lacking = (variances - (sandwich @ directions * directions).sum(0)).clamp(min=0)
    lacking = lacking * (variances * prior_precision > _HELD_BY_PRIOR)
    floored: Tensor = sandwich + (directions * lacking) @ directions.T
    return floored
