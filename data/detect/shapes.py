"""The other families that could suit a column, and the changes of family that are worth a trial."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.detect.families import KINDS
from mixzoo.data.detect.plan import SETTLED, Plan, Plausible
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.errors import InputError
from mixzoo.data.table import CONTINUOUS, Covariance

_COUNTS = ("poisson", "negative_binomial")
_INFLATED = ("zero_inflated_poisson", "zero_inflated_negative_binomial")
_FEWEST_ZEROS = 0.02  # of the cells
_LEAST_MEASURE = 3  # the median, from which whole numbers may be rounded measurements
_LEAST_RANGE = 1.5  # the greatest value over the least; in a narrower range logs change little
_SKEWED = 0.05  # nats a row, by which a column alone is better as a lognormal
_FEWEST_PRICES = 30  # distinct values
_FEWEST_SHARES = 5  # columns; with fewer, a multinomial can pass for unrelated counts


class Change(NamedTuple):
    """Another family for some columns."""

    family: str
    columns: tuple[str, ...]
    unless: str | None = None  # it isn't tried if all of those have this family so far
    most_components: int | None = None


def plausible_families(summary: ColumnSummary, guess: str) -> Plausible:
    if guess not in (*_COUNTS, "gaussian") or not len(summary.histogram[0]):
        return SETTLED
    (numbers, counts), families = summary.histogram, list[str]()
    shares = counts / counts.sum()
    if guess in _COUNTS:
        families += [*_COUNTS, "multinomial"]
        families += _INFLATED * bool(numbers[0] == 0 and shares[0] >= _FEWEST_ZEROS)
        if numbers[np.searchsorted(shares.cumsum(), 0.5)] < _LEAST_MEASURE:
            return Plausible(tuple(families))
    if not 0 < _LEAST_RANGE * numbers[0] < numbers[-1]:
        return Plausible((*families, "gaussian"))
    return Plausible((*families, "gaussian", "lognormal"), _gain_of_logs(numbers, counts) > _SKEWED)


def zeros_hide_prices(summary: ColumnSummary) -> bool:
    """Whether a few zeros are all that keeps a measurement from being lognormal."""
    numbers, counts = summary.histogram
    if len(numbers) < _FEWEST_PRICES or numbers[0] != 0 or counts[0] > counts.sum() / 2:
        return False
    return _gain_of_logs(numbers[1:], counts[1:]) > 2 * _SKEWED


def _gain_of_logs(numbers: NDArray[np.float64], counts: NDArray[np.float64]) -> float:
    """The nats for each row by which a lognormal fits better than a Gaussian."""
    logs, shares = np.log(numbers), counts / counts.sum()
    spread, of_logs = (np.log(shares @ (own - shares @ own) ** 2) / 2 for own in (numbers, logs))
    return float(spread - of_logs - shares @ logs)


def changes_of(plan: Plan) -> Iterator[Change]:
    """In the order in which they are tried."""
    columns, plausible = plan.schema.columns, plan.plausible
    # A density can't be compared with counts that have an exposure, or that were rounded.
    counted = {
        c.name for c in columns if c.exposure or (c.kind == "count" and plan.schema.rounding)
    }

    def open_to(family: str) -> tuple[str, ...]:
        barred = counted if KINDS[family] in CONTINUOUS else ()
        return tuple(
            n for n, own in plausible.items() if family in own.families and n not in barred
        )

    yield from (Change(family, open_to(family)) for family in _COUNTS)
    # Alone, a column can't show which cluster its extra zeros belong to.
    most = 1 if len(columns) == 1 else None
    for family, unless in zip(_INFLATED, (None, "poisson"), strict=True):
        yield Change(family, open_to(family), unless, most)
    yield from (Change(family, open_to(family)) for family in ("gaussian", "lognormal"))
    skewed = tuple(name for name in open_to("lognormal") if plausible[name].is_skewed)
    yield from (Change("gaussian", open_to("gaussian")), Change("lognormal", skewed))
    shares = open_to("multinomial")
    if len(shares) == len(columns) >= _FEWEST_SHARES and not plan.schema.exposures:
        yield Change("multinomial", shares)


def under_covariance(plan: Plan, covariance: Covariance) -> Plan:
    """To name a covariance is to say that the measurements are Gaussian."""
    (measures, *_) = (own.columns for own in changes_of(plan) if own.family == "gaussian")
    plan = plan.with_families(dict.fromkeys(measures, "gaussian"), KINDS, "measurements")
    if covariance != "diag" and not any(own.kind in CONTINUOUS for own in plan.schema.columns):
        raise InputError(
            f"the covariance {covariance} is for gaussian and lognormal columns, and none is; "
            "name the family too"
        )
    return replace(plan, schema=plan.schema.under(covariance))
