"""How a family runs on the kernel, and the form that any family can take."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.blocks import Block, is_missing, is_sparse
from mixzoo.data.errors import InputError
from mixzoo.data.table import CONTINUOUS
from mixzoo.models import newton
from mixzoo.models.families import checks, exposure_grid
from mixzoo.models.gaps import Gaps
from mixzoo.models.kernel import Matrix, Shifted
from mixzoo.models.lookups import indicators
from mixzoo.models.part import EMPTY, KernelForm, Natural, Statistics
from mixzoo.models.spaces import Parameters

if TYPE_CHECKING:
    from mixzoo.models.families.base import Family

_LEAST_LOG_PROBABILITY = -1e30
_FIRST_STEPS, _POOLED_STEPS = 4, 200
_LONGEST_RUN = 256
_NO_VALUES = np.empty(0, np.intp), np.empty(0)
_JUDGED_ROWS = 20_000  # which show whether a grid of exposures pays
_NEARLY = 0.02  # nats below the ceiling
_LEAST_INFORMATION = 1e-11  # of one value about the log of a parameter


class FittedBlock(NamedTuple):
    values: Block  # [N, D]
    exposure: Block | None  # [N, D]
    responsibilities: Tensor  # [K, N], times each row's count
    parameters: Parameters  # the family's own
    is_alone: bool  # whether the model has no other column


class FamilyForm(KernelForm):
    """Features are laid out column by column."""

    one_hot: ClassVar[bool] = False  # T(x) indicates the value, so a missing cell needs no feature
    takes_sparse: ClassVar[bool] = False  # whether ``features`` and ``log_base`` do

    @abstractmethod
    def features(self, values: Block) -> Matrix:
        """``T(x)`` [N, F], zero where a cell is missing."""

    def log_base(self, values: Block) -> NDArray[np.float64] | float:
        """``h(x)`` [N]."""
        return 0.0

    def log_base_under(self, values: Block, exposure: Block) -> NDArray[np.float64] | float:
        """The same for cells with exposures [N, D]."""
        return self.log_base(values)

    def gaps(self, values: Block) -> Gaps:
        """Of a block that has some. Only a joint family needs this."""
        raise NotImplementedError

    def column_of_features(self, n_columns: int) -> NDArray[np.intp]:
        """[F]"""
        return np.arange(n_columns).repeat(self.n_features // n_columns)

    @property
    def suits_float32(self) -> bool:
        """Whether single precision scores rows well enough to compare starts."""
        return False

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        """What is plainly wrong with a fit, by column."""
        return {}


class Tabulated(FamilyForm):
    """Any distribution has a sufficient statistic: the histogram.

    ``T(x)`` indicates which of its column's distinct values a cell holds, and ``eta`` is the
    log-probability of that value. So the distribution is evaluated once for each distinct value,
    and the M-step is Newton's method on that table. A count and its exposure are one value, as
    :func:`paired` makes it. Where that gives a long table, the exposures go on a grid.
    """

    one_hot = True

    def __init__(self, family: "Family", blocks: Iterable[Block]) -> None:
        self.family = family
        self._column, self._values = _NO_VALUES
        self._on_grid = False
        for number, block in enumerate(blocks):
            if not number and family.may_grid_exposures:
                self._on_grid = _grid_pays(block[:_JUDGED_ROWS])
            own = exposure_grid.first_knots(block) if self._on_grid else block
            self._column, self._values = _with_values_of(own, self._column, self._values)
        exposure = self._values.imag
        if self._on_grid:
            self._column, self._values = _with_all_knots(self._column, self._values)
            exposure = exposure_grid.exposure_at(self._values.imag)
        self._sizes = np.bincount(self._column, minlength=family.n_columns)
        self._first = (self._sizes.cumsum() - self._sizes).astype(np.int32)
        with torch.inference_mode(False):  # they take part in gradients
            self.values = family.tensor(self._values.real)  # [F]
            self.exposure = family.tensor(exposure)  # [F], if it has any
            self.column = family.tensor(self._column).long()  # [F]
        if len(self.values) and not (family.has_closed_forms or family.has_exposure):
            self._refuse_impossible_values()

    def _refuse_impossible_values(self) -> None:
        family = self.family
        if (wrong := checks.impossible(family, self.values)).any():
            place = int(wrong.int().argmax())
            name, value = family.columns[self._column[place]], self.values[place]
            raise InputError(
                f"column {name!r} holds {value:g}, which the {family.name} family can't give; "
                "correct it or add it to data.missing"
            )

    @property
    def n_features(self) -> int:
        return len(self._column)

    def column_of_features(self, n_columns: int) -> NDArray[np.intp]:
        return self._column

    @cached_property
    def _seen(self) -> "list[pd.Index[Any]]":
        """Each column's values."""
        return [pd.Index(own) for own in np.split(self._values, self._first[1:])]

    def features(self, values: Block) -> Matrix:
        if is_sparse(values):
            return self._sparse_features(values)
        keys = exposure_grid.first_knots(values) if self._on_grid else values
        places = [seen.get_indexer(new) for seen, new in zip(self._seen, keys.T, strict=True)]
        index = np.stack(places, axis=1, dtype=np.int32)
        if self._on_grid:
            first = np.where(index < 0, index, index + self._first)
            return exposure_grid.interpolation(values.imag, first, self.n_features)
        return indicators(index + self._first, index >= 0, self.n_features)

    def _sparse_features(self, values: Any) -> Shifted:
        """Every row begins with a zero in each column, which a listed cell takes back."""
        cells = pd.Index(paired(self._column, self._values))
        places = cells.get_indexer(pd.Index(paired(values.indices, np.nan_to_num(values.data))))
        is_zero = self._values == 0
        zeros = np.flatnonzero(is_zero)[values.indices]
        signs = np.stack([~np.isnan(values.data), np.full(values.nnz, -1.0)], axis=1)
        lists = signs.ravel(), np.stack([places, zeros], axis=1).ravel(), 2 * values.indptr
        return Shifted(scipy.sparse.csr_array(lists, (values.shape[0], self.n_features)), is_zero)

    def total(self, of_features: Tensor) -> Tensor:
        totals = of_features.new_zeros((*of_features.shape[:-1], self.family.n_columns))
        return totals.index_add(-1, self.column, of_features)

    @cached_property
    @torch.inference_mode(False)
    def _runs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Values and exposures in runs [R, V], each run's column [R], and each value's place [F].

        A run shares its parameters, so what depends on them alone is computed only once for it.
        """
        sizes = self._sizes
        width = int(np.clip(np.median(sizes), 1, _LONGEST_RUN))
        n_runs = -(-sizes // width)
        shift = width * (n_runs.cumsum() - n_runs) - self._first  # [D]
        places = np.arange(self.n_features) + shift.repeat(sizes)
        padded = np.searchsorted(places, np.arange(width * n_runs.sum()), side="right") - 1
        runs = self.family.tensor(padded).long().view(-1, width)
        column = np.arange(len(sizes)).repeat(n_runs)
        of_runs, of_values = self.family.tensor(column).long(), self.family.tensor(places).long()
        return self.values[runs], self.exposure[runs], of_runs, of_values

    def natural(self, *args: Any, **parameters: Any) -> Natural:
        values, exposure, column, places = self._runs
        by_run = {}
        for name, value in parameters.items():
            axis = -1 - len(self.family.priors[name].event_shape)
            by_run[name] = value.index_select(axis, column).unsqueeze(axis)  # [..., R, 1]
        log_probability = self.family.cells(by_run, exposure).log_prob(values).flatten(-2)
        log_probability = log_probability.index_select(-1, places)
        least = _LEAST_LOG_PROBABILITY
        return Natural(log_probability.nan_to_num(least, -least, least).clamp(min=least))

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        unconstrained = self.family.unconstrained
        with torch.inference_mode(False), torch.enable_grad():
            sums = statistics.sums.detach().clone()
            sums = sums / (self.total(sums) + 1e-300)[..., self.column]
            if previous is not None:
                free = self._improved(unconstrained.free(previous).clone(), sums)
                return unconstrained.constrained(free)
            free = self._pooled(sums.flatten(end_dim=-2).mean(0)).expand(*sums.shape[:-1], -1, -1)
            for _ in range(_FIRST_STEPS):
                free = self._improved(free, sums)
        return unconstrained.constrained(free)

    def _pooled(self, sums: Tensor) -> Tensor:
        """The fit [D, W] of one component to everything, from which all others set out."""
        free = sums.new_zeros(self.family.n_columns, self.family.unconstrained.width)
        for _ in range(_POOLED_STEPS):
            free, before = self._improved(free, sums), free
            if torch.allclose(free, before, rtol=1e-3, atol=1e-9):
                break
        return free

    def _improved(self, free: Tensor, sums: Tensor) -> Tensor:
        """The best of a few steps from ``free`` [..., D, W], and never a worse point."""
        unconstrained, at = self.family.unconstrained, free.detach().requires_grad_()
        table = self._capped_table(at)
        gradient = newton.gradient(table * sums, at)
        scores = newton.jacobian(table, at)  # [W, ..., F]
        # The scores' squares stand in for the Hessian where that says nothing, as at a kink.
        squares = self.total(sums * scores[:, None] * scores[None]).movedim((0, 1), (-2, -1))
        steps = [
            newton.shortened(newton.uphill(gradient.detach(), curvature), unconstrained.is_log)
            for curvature in (newton.hessian(gradient, at), squares)
        ]
        # A parameter whose best value is infinite stops before rounding errors pass for gains.
        spent = unconstrained.is_unbounded_log & (squares.diagonal(0, -2, -1) < _LEAST_INFORMATION)
        steps = [step.masked_fill(spent & (step * free > 0), 0.0) for step in steps]

        def fit_at(points: Tensor) -> Tensor:
            return self.total(self._capped_table(unconstrained.within_reach(points)) * sums)

        found = newton.line_search(free, self.total(table * sums), steps, fit_at)
        return unconstrained.within_reach(found)

    def _capped_table(self, free: Tensor) -> Tensor:
        table = self.natural(**self.family.unconstrained.constrained(free)).eta
        return table if self._ceiling is None else table.minimum(self._ceiling)

    @cached_property
    def _ceiling(self) -> Tensor | None:
        """The log-density [F] at which a value has all the probability up to its neighbour.

        More is worth nothing, or a component would gain for ever by shrinking onto one value.
        """
        if self.family.kind_of_values() not in CONTINUOUS:
            return None
        steps = [np.diff(seen, prepend=-np.inf, append=np.inf) for seen in self._seen if len(seen)]
        nearest = np.concatenate([np.empty(0), *(np.fmin(own[:-1], own[1:]) for own in steps)])
        with torch.inference_mode(False):
            return self.family.tensor(-np.log(np.where(np.isfinite(nearest), nearest, 1.0)))

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        if self._ceiling is None:
            return {}
        at_ceiling = self.natural(**fitted.parameters).eta > self._ceiling - _NEARLY
        return too_narrow(self.total(at_ceiling.double()) > 0, fitted)


def _with_values_of(
    block: Any, columns: NDArray[np.intp], values: NDArray[Any]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The distinct pairs of a column and a value, in order: these, and those of the block."""
    each = np.arange(block.shape[1])
    if is_sparse(block):
        cells = pd.unique(paired(block.indices, np.nan_to_num(block.data)))
        columns = np.concatenate([columns, each, cells.real.astype(np.intp)])
        values = np.concatenate([values, 0.0 * each, cells.imag])
    else:
        fresh = [pd.unique(own[~is_missing(own)]) for own in block.T]
        columns = np.append(columns, each.repeat([len(own) for own in fresh]))
        values = np.concatenate([values, *fresh])
    return _distinct(columns, values)


def _with_all_knots(
    columns: NDArray[np.intp], firsts: NDArray[Any]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    return _distinct(columns.repeat(exposure_grid.N_KNOTS), exposure_grid.all_knots(firsts))


def _grid_pays(pairs: Block) -> bool:
    """Whether it at least halves the table."""
    knots = _with_all_knots(*_with_values_of(exposure_grid.first_knots(pairs), *_NO_VALUES))[0]
    return 2 * len(knots) < len(_with_values_of(pairs, *_NO_VALUES)[0])


def _distinct(
    columns: NDArray[np.intp], values: NDArray[Any]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    order = np.lexsort([values, columns])
    columns, values = columns[order], values[order]
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (columns[1:] != columns[:-1]) | (values[1:] != values[:-1])
    return columns[is_new], values[is_new]


def paired(values: Block, exposure: Block) -> Block:
    """As complex numbers, which can be hashed and sorted like single ones."""
    return np.asarray(values + 1j * exposure)


def too_narrow(held: Tensor, fitted: FittedBlock) -> dict[int, str]:
    """Advice for the columns that vary, and in which a component with rows is ``held`` [K, D]."""
    has_rows = fitted.responsibilities.sum(1, keepdim=True) > EMPTY
    varied = np.fmax.reduce(fitted.values) > np.fmin.reduce(fitted.values)
    return dict.fromkeys(
        np.flatnonzero((held & has_rows).any(0).numpy() & varied).tolist(),
        "has a cluster too narrow to measure, such as one on a single value, so its spread "
        "is held at the floor; check for stray codes, or try fewer components",
    )
