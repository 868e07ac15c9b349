"""Draw the figures that suit a run, each to its own file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from matplotlib.axes import Axes
from PIL import Image

from mixzoo.analysis.marginals import has_values, most_telling
from mixzoo.inference.result import Fit
from mixzoo.report import (
    amounts,
    convergence,
    diagnostics,
    effects,
    images,
    profiles,
    scatter,
    shares,
)
from mixzoo.report.run import Run
from mixzoo.report.style import OwnFigure

DPI = 144
_MOST_HISTOGRAMS, _MOST_VARIABLES = 4, 12
_MANY_COUNTS = 13  # columns, from which their shares say more than a few histograms


@dataclass(frozen=True)
class FigureFile:
    section: str
    path: Path
    caption: str
    width: int  # in CSS pixels


def write_figures(folder: Path, run: Run) -> list[FigureFile]:
    folder.mkdir()
    fit, written = run.fit, []

    def keep(section: str, path: Path, caption: str, dpi: int = DPI) -> None:
        with Image.open(path) as image:
            written.append(FigureFile(section, path, caption, image.width * 104 // dpi))

    def draw(section: str, name: str, plot: Callable[[Axes], Axes], caption: str) -> None:
        figure = OwnFigure(layout="constrained")
        plot(figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=DPI, pil_kwargs={"compress_level": 3})
        keep(section, folder / f"{name}.png", caption)

    if fit.schema.image_shape:
        draw(
            "data", "sample_images", partial(images.plot_sample_images, fit), "Some of the inputs."
        )
        draw(
            "clusters",
            "mean_images",
            partial(images.plot_mean_images, fit),
            "Each cluster's mean image.",
        )
        caption = "The members that each cluster explains best and worst, in a sample of the rows."
        draw("clusters", "typical_images", partial(images.plot_typical_images, fit), caption)
    else:
        names = _worth_a_histogram(fit)
        for name, plot, caption in _cluster_figures(fit, names):
            draw("clusters", name, plot, caption)
        if names and fit.has_whole_path and fit.method != "mcmc":
            amounts.animate(fit, column=names[0]).save(folder / "animation.gif")
            keep("steps", folder / "animation.gif", f"{fit.method.upper()}, step by step.", 100)

    for figure in _effect_figures(run):
        draw(*figure)
    if len(run.sweep.table) > 1:
        caption = "Each criterion for each number of clusters. The band marks the one selected."
        draw("selection", "selection", partial(diagnostics.plot_selection, run.sweep), caption)
    if fit.design_df is None and len(run.checks.predictive):
        caption = (
            "Dots are the real data, and the band holds 95% of the data sets drawn from the model. "
            f"The most surprising of {len(run.checks.predictive)} statistics come first."
        )
        draw(
            "checks", "predictive_check", partial(diagnostics.plot_predictive, run.checks), caption
        )
    for comparison in run.comparisons:
        caption = "Each dot is a parameter, in its cluster's colour. On the line the methods agree."
        draw(
            "comparison",
            "_against_".join(comparison.names),
            partial(diagnostics.plot_comparison, comparison),
            caption,
        )
    for one in run.sweep.chosen:
        plot = partial(convergence.plot_convergence, one)
        if one.method == "em":
            caption = (
                "EM's log-likelihood, and Q: the same with each row's cluster counted as data."
            )
            draw("steps", "em_log_likelihood", plot, caption)
        elif one.method == "mcmc":
            caption = "The log-likelihood of the sampler's draws. It should wander, but not drift."
            draw("steps", "mcmc_log_likelihood", plot, caption)
        else:
            draw("steps", "svi_loss", plot, "SVI's loss, which is the negative ELBO.")
            plot = partial(convergence.plot_gradient_norms, one)
            draw(
                "steps", "svi_gradient_norms", plot, "The size of each parameter's gradient in SVI."
            )
    return written


def _worth_a_histogram(fit: Fit) -> list[str]:
    """Not the columns of a basket, each of which says little alone."""
    is_wide = sum(column.kind == "count" for column in fit.schema.columns) > shares.MOST_LINES
    names = (
        column.name
        for column in most_telling(fit)
        if not (column.levels or (is_wide and column.kind == "count"))
        and not fit.model.families[fit.place(column.name)[0]].shares_a_total
        and has_values(fit, column.name)
    )
    return list(islice(names, _MOST_HISTOGRAMS))


def _cluster_figures(
    fit: Fit, histograms: list[str]
) -> Iterator[tuple[str, Callable[[Axes], Axes], str]]:
    if n_items := sum(bool(column.levels) for column in fit.schema.columns):
        caption = "The chance of each answer in each cluster."
        if n_items > profiles.MOST_ITEMS:
            caption += f" These are the {profiles.MOST_ITEMS} items that separate them best."
        yield "profiles", partial(profiles.plot_profiles, fit), caption
    n_counts = sum(column.kind == "count" for column in fit.schema.columns)
    if n_counts >= _MANY_COUNTS or any(family.shares_a_total for family in fit.model.families):
        caption = "What each cluster's counts consist of."
        if n_counts > shares.MOST_LINES:
            caption += (
                f" Of {n_counts:,} columns, these most set the clusters apart, in their order."
            )
        if fit.n_clusters > shares.MOST_CLUSTERS:
            caption += f" Only the first {shares.MOST_CLUSTERS} clusters are drawn."
        yield "shares", partial(shares.plot_shares, fit), caption
    if len(scatter.telling_pair(fit)) == 2:
        caption = "Each dot is a row in its cluster's colour, and a line holds 95% of a cluster."
        yield "scatter", partial(scatter.plot_scatter, fit), caption
    for index, name in enumerate(histograms):
        caption = f"{name}: bars are the data, coloured by the clusters that claim them."
        yield f"histogram_{index}", partial(amounts.plot_histogram, fit, column=name), caption


def _effect_figures(run: Run) -> Iterator[tuple[str, str, Callable[[Axes], Axes], str]]:
    def shown(names: list[str]) -> Iterator[tuple[int, str, str]]:
        """The first of these, each with what its caption adds."""
        rest = f" Only the first {_MOST_VARIABLES} of {len(names)} are drawn."
        for index, name in enumerate(names[:_MOST_VARIABLES]):
            yield index, name, rest * (index + 1 == _MOST_VARIABLES < len(names))

    for own in run.effects:
        caption = "Right of 1, the term makes that cluster likelier than cluster 0."
        if own.coefficients["term"].nunique() - 1 > effects.MOST_LINES:
            caption += f" These are the {effects.MOST_LINES} clearest terms."
        plot = partial(effects.plot_odds_ratios, own.coefficients)
        yield own.section, f"{own.section}_odds_ratios", plot, caption
        names = [] if own.membership is None else list(own.membership["covariate"].unique())
        for index, name, rest in shown(names):
            others = ", with the other covariates as they are" * (len(names) > 1)
            plot = partial(effects.plot_membership, own.membership, covariate=name)
            caption = f"Each cluster's chance at each value of {name}{others}.{rest}"
            yield own.section, f"{own.section}_membership_{index}", plot, caption
    if run.relations is not None:
        for index, name, rest in shown(list(run.relations.outcomes["outcome"].unique())):
            plot = partial(effects.plot_outcomes, run.relations, outcome=name)
            yield "outcomes", f"outcome_{index}", plot, f"{name} in each cluster.{rest}"
