"""Tables, figures, the HTML page and the workbook. Nothing here computes a statistic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixzoo.report.figures.amounts import animate, plot_histogram
    from mixzoo.report.figures.answers import plot_answers
    from mixzoo.report.figures.convergence import plot_convergence, plot_gradient_norms
    from mixzoo.report.figures.diagnostics import plot_comparison, plot_predictive, plot_selection
    from mixzoo.report.figures.dynamics import plot_flows, plot_series, plot_transitions
    from mixzoo.report.figures.effects import plot_membership, plot_odds_ratios, plot_outcomes
    from mixzoo.report.figures.images import (
        plot_mean_images,
        plot_sample_images,
        plot_typical_images,
    )
    from mixzoo.report.figures.profiles import plot_profiles
    from mixzoo.report.figures.scatter import plot_scatter
    from mixzoo.report.figures.shares import plot_shares

__all__ = [
    "animate",
    "plot_answers",
    "plot_comparison",
    "plot_convergence",
    "plot_flows",
    "plot_gradient_norms",
    "plot_histogram",
    "plot_mean_images",
    "plot_membership",
    "plot_odds_ratios",
    "plot_outcomes",
    "plot_predictive",
    "plot_profiles",
    "plot_sample_images",
    "plot_scatter",
    "plot_selection",
    "plot_series",
    "plot_shares",
    "plot_transitions",
    "plot_typical_images",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that writing a table doesn't wait for matplotlib."""
    homes = (
        "amounts",
        "answers",
        "convergence",
        "diagnostics",
        "dynamics",
        "effects",
        "images",
        "profiles",
        "scatter",
        "shares",
    )
    for home in homes * (name in __all__):
        if hasattr(module := import_module(f"mixzoo.report.figures.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'mixzoo.report' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
