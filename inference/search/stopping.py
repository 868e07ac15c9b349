"""When to stop, for data of a given size."""

from dataclasses import replace

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Stopping
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.settings import Settings


def stopping_for(settings: Settings, data: Dataset, polish: bool = False) -> Stopping:
    """The rule for a search among starts or, with ``polish``, for the last climb of its winner."""
    if settings.n_steps is not None:
        return Stopping(None, settings.n_steps, settings.accelerate)
    n_rows, n_patterns = data.patterns.n_rows, data.n_patterns
    many = n_patterns > thresholds.MANY_PATTERNS
    each = thresholds.TOLERANCE_PER_PATTERN_IF_MANY if many else thresholds.TOLERANCE_PER_PATTERN
    tolerance = max(each * n_patterns, thresholds.TOLERANCE_PER_ROW * n_rows)
    tolerance = min(max(tolerance, thresholds.LEAST_TOLERANCE), thresholds.MOST_TOLERANCE)
    lift = 0.0
    if polish and data.n_cells <= thresholds.POLISHED_CELLS:
        lift = thresholds.LIFTED_ROWS / n_rows
        rounding = 1e-15 * n_rows**2
        tolerance = min(tolerance, max(thresholds.POLISHED_TOLERANCE, rounding))
    if settings.tol is not None:
        tolerance = settings.tol * n_rows
    small = data.n_cells <= thresholds.SMALL_CELLS and not many
    patience = None if polish else thresholds.PATIENCE_IF_SMALL if small else thresholds.PATIENCE
    return Stopping(tolerance, settings.max_steps, settings.accelerate, patience, lift=lift)


def until_converged(settings: Settings, data: Dataset) -> Stopping:
    """The rule for refits, which ``n_steps`` doesn't bind."""
    return stopping_for(settings.model_copy(update={"n_steps": None}), data)


def for_screening(settings: Settings, data: Dataset) -> Stopping:
    """Near enough to the top to tell SVI's starts apart. Pyro takes the winner from there."""
    rule = until_converged(settings, data)
    assert rule.tolerance is not None
    return replace(rule, tolerance=thresholds.SCREENING_SLACK * rule.tolerance, record_moves=True)


def same_optimum(data: Dataset, n_parameters: int, best: float) -> float:
    """Objectives this close to the best count as the same optimum."""
    is_wide = n_parameters > thresholds.MANY_PARAMETERS
    overfitted = thresholds.SAME_PER_PARAMETER * n_parameters * is_wide
    if data.n_patterns > thresholds.MANY_PATTERNS:
        return max(thresholds.SAME_SHARE_IF_MANY * abs(best), overfitted)
    by_size = (
        thresholds.SAME_PER_PATTERN * data.n_patterns,
        thresholds.SAME_PER_ROW * data.patterns.n_rows,
    )
    return max(thresholds.SAME_OPTIMUM, overfitted, *by_size)
