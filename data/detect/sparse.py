"""The items of a log or a sparse matrix, which hold one kind of thing and so get one family."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixzoo.data.blocks import column_ranges, listed, zero_filled
from mixzoo.data.detect.items import NAMED_FAMILY
from mixzoo.data.detect.plan import SETTLED, Entry, Plausible
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import ListedItems
from mixzoo.data.table import Column, Kind

ALL_COLUMNS = "all columns"
_NARROW, _FILLED = 40, 0.25  # a matrix with so few columns or zeros is read as any table is
_WITH_A_ZERO: set[Kind] = {"binary", "count", "real"}


def is_worth_listing(matrix: Any, options: DataOptions) -> bool:
    """A key that is about particular columns or values needs them written out."""
    keys = {key for key, value in options if value != DataOptions.model_fields[key].default}
    keys -= {"trials"} if isinstance(options.trials, int) else set()
    is_sparse = matrix.shape[1] > _NARROW and matrix.nnz < _FILLED * np.prod(matrix.shape)
    return bool(is_sparse) and keys <= {"rounding", "scale", "image_shape", "long", "id"}


def can_hold(kind: Kind | None, items: ListedItems) -> bool:
    """Whether a sparse block can hold these items. In a log, any amount is a yes."""
    if kind == "binary" and items.title is None:
        return _are_ones(items)
    return kind is None or kind in _WITH_A_ZERO


def suits(schema: Schema, items: ListedItems) -> bool:
    """Whether a fitted model takes these items as one sparse block."""
    first = schema.columns[0]
    return (
        len(schema.groups) == 1
        and len(items.names) == len(schema.columns)
        and len(schema.exposures) <= 1
        and can_hold(first.kind, items)
        and not any(own.missing or own.tick for own in schema.columns)
        and all(own.levels in ((), ("0", "1"), ("False", "True")) for own in schema.columns)
    )


def entry_of(
    items: ListedItems, family: str | None, kinds: Mapping[str, Kind], options: DataOptions
) -> Entry:
    why, plausible = NAMED_FAMILY, SETTLED
    if family is None:
        family, why, plausible = _guess(items, options)
    kind, (low, high) = kinds[family], column_ranges(items.values)
    spans = zip(items.names, low.tolist(), high.tolist(), strict=True)
    columns = tuple(
        Column(name, family, kind, ("0", "1"))
        if kind == "binary"
        else Column(name, family, kind, span=(a, b))
        for name, a, b in spans
    )
    n_missing = int(np.count_nonzero(np.isnan(items.values.data)))
    return Entry(items.title or ALL_COLUMNS, "item", why, n_missing, columns, plausible=plausible)


def _guess(items: ListedItems, options: DataOptions) -> tuple[str, str, Plausible]:
    is_log, values = items.title is not None, listed(zero_filled(items.values))
    if options.trials is not None:
        return "binomial", "successes", SETTLED
    if options.exposure is not None:
        return "poisson", "counts", SETTLED
    if _are_ones(items):
        return "bernoulli", "there or not", Plausible(("multinomial",) * is_log)
    if values.min() >= 0 and (options.rounding or not (values % 1).any()):
        return "poisson", "counts", Plausible(("poisson", "multinomial"))
    if not is_log and values.min() >= 0:  # in which a Gaussian's clusters would shrink onto zeros
        raise InputError(
            "the sparse matrix holds weights such as TF-IDF, which suit no family; pass the counts "
            "themselves or X > 0, or name the family gaussian if they are measurements"
        )
    return "gaussian", "measurements", SETTLED


def _are_ones(items: ListedItems) -> bool:
    return bool(((items.values.data == 1) | np.isnan(items.values.data)).all())
