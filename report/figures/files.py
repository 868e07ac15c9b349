"""Draw the figures that suit a run, each to its own file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from mixzoo.analysis.describing.marginals import has_values, most_telling
from mixzoo.analysis.describing.profile import points_of
from mixzoo.analysis.thresholds import REPLICATED_ROWS
from mixzoo.data.detect.scales import scale_scores
from mixzoo.data.errors import first_few
from mixzoo.inference.result import Fit
from mixzoo.report.figures import (
    amounts,
    answers,
    convergence,
    diagnostics,
    dynamics,
    effects,
    images,
    profiles,
    scatter,
    shares,
)
from mixzoo.report.figures.style import OwnFigure
from mixzoo.report.parallel import in_parallel
from mixzoo.report.run import Run

DPI = 144
_MOST_HISTOGRAMS, _MOST_VARIABLES = 6, 12
_MANY_COUNTS = 13  # columns, from which their shares say more than a few histograms


@dataclass(frozen=True)
class FigureFile:
    section: str
    path: Path
    caption: str
    width: int  # in CSS pixels


def write_figures(folder: Path, run: Run) -> list[FigureFile]:
    folder.mkdir()
    return [own for own in in_parallel(_jobs(folder, run)) if own is not None]


def _kept(section: str, path: Path, caption: str, dpi: int = DPI) -> FigureFile:
    with Image.open(path) as image:
        return FigureFile(section, path, caption, image.width * 104 // dpi)


def _drawn(
    folder: Path, section: str, name: str, plot: Callable[[Axes], Axes], caption: str
) -> FigureFile:
    figure = OwnFigure(dpi=DPI)
    screen = FigureCanvasAgg(figure)
    plot(figure.subplots())
    ConstrainedLayoutEngine().execute(figure)  # savefig would draw everything twice for this
    screen.print_png(folder / f"{name}.png", pil_kwargs={"compress_level": 3})
    return _kept(section, folder / f"{name}.png", caption)


def _animated(folder: Path, fit: Fit, column: str) -> FigureFile:
    amounts.animate(fit, column=column).save(folder / "animation.gif")
    return _kept("steps", folder / "animation.gif", f"{fit.method.upper()}, step by step.", 100)


def _checked(folder: Path, run: Run) -> FigureFile | None:
    if not (n_statistics := len(run.checks.predictive)):
        return None
    sampled = f"{REPLICATED_ROWS:,} random rows of " * (run.fit.n_rows > REPLICATED_ROWS)
    caption = (
        f"Dots are {sampled}the real data, and the band holds 95% of the data sets of that size "
        "that were drawn from the model. "
        f"The most surprising of {n_statistics} statistics come first."
    )
    plot = partial(diagnostics.plot_predictive, run.checks)
    return _drawn(folder, "checks", "predictive_check", plot, caption)


def _jobs(folder: Path, run: Run) -> list[Callable[[], FigureFile | None]]:
    """In the order of each section of the page. The two slowest come first."""
    fit, jobs = run.fit, list[Callable[[], FigureFile | None]]()

    def draw(section: str, name: str, plot: Callable[[Axes], Axes], caption: str) -> None:
        jobs.append(partial(_drawn, folder, section, name, plot, caption))

    if fit.design_df is None and fit.schema.clock is None:
        jobs.append(partial(_checked, folder, run))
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
        columns = _single_columns(fit)
        for figure in _cluster_figures(fit, columns):
            draw("clusters", *figure)
        of_amounts = [name for name in columns if not fit.column(name).levels]
        names = list(islice((n for n in of_amounts if has_values(fit, n)), _MOST_HISTOGRAMS))
        for figure in _histograms(fit, names, of_amounts):
            draw("clusters" if len(columns) == 1 else "histograms", *figure)
        if names and fit.has_whole_path and fit.method != "mcmc":
            jobs.insert(0, partial(_animated, folder, fit, names[0]))

    for in_section in (*_dynamics_figures(run), *_effect_figures(run)):
        draw(*in_section)
    if len(run.sweep.table) > 1:
        caption = "Each criterion for each number of clusters. The band marks the one selected."
        draw("selection", "selection", partial(diagnostics.plot_selection, run.sweep), caption)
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
    return jobs


def _single_columns(fit: Fit) -> list[str]:
    """The most telling first. Not the columns of a basket, each of which says little alone."""
    is_wide = sum(column.kind == "count" for column in fit.schema.columns) > shares.MOST_LINES
    return [
        column.name
        for column in most_telling(fit)
        if not (is_wide and column.kind == "count")
        and not fit.model.families[fit.place(column.name)[0]].shares_a_total
    ]


def _cluster_figures(
    fit: Fit, single: list[str]
) -> Iterator[tuple[str, Callable[[Axes], Axes], str]]:
    """A figure that has no room for some columns says so itself."""
    names = set(single)
    columns = [column for column in fit.schema.columns if column.name in names]
    if len(points_of(columns[:2])) > 1:
        caption = "The profile of each cluster. Lines that lie far apart mark what separates them."
        if any(map(scale_scores, columns)):
            caption += " A rating scale is drawn by its mean answer"
            has_others = any(0 < len(scale_scores(own)) < len(own.levels) for own in columns)
            caption += ", without answers such as “Don't know”." if has_others else "."
        yield "profiles", partial(profiles.draw_profiles, fit, columns), caption
    if any(len(column.levels) > 2 for column in columns):
        caption = "The probability of each answer in each cluster."
        if any(map(scale_scores, columns)):
            caption += (
                " The figures beside a scale's bar add up the answers on each side of its middle."
            )
        yield "answers", partial(answers.plot_answers, fit), caption
    n_counts = sum(column.kind == "count" for column in fit.schema.columns)
    if n_counts >= _MANY_COUNTS or any(family.shares_a_total for family in fit.model.families):
        yield "shares", partial(shares.plot_shares, fit), "What each cluster's counts consist of."
    if len(scatter.telling_pair(fit)) == 2:
        caption = (
            "The two measurements that separate the clusters best. Each dot is a row in its "
            "cluster's colour, and a line holds 95% of a cluster."
        )
        yield "scatter", partial(scatter.plot_scatter, fit), caption


def _histograms(
    fit: Fit, names: list[str], every: list[str]
) -> Iterator[tuple[str, Callable[[Axes], Axes], str]]:
    rest = [fit.schema.title_of(name) for name in every if name not in names]
    for index, name in enumerate(names):
        title = fit.schema.title_of(name)
        caption = f"{title}: bars are the data, coloured by the clusters that claim them."
        if rest and name == names[-1]:
            caption += f" These columns have no histogram here: {first_few(rest, 12)}."
        yield f"histogram_{index}", partial(amounts.plot_histogram, fit, column=name), caption


def _dynamics_figures(run: Run) -> Iterator[tuple[str, str, Callable[[Axes], Axes], str]]:
    if run.dynamics is None or run.fit.n_components == 1:
        return
    caption = "The series, with each step in the colour of its state on the likeliest path."
    if len(run.fit.training_data().sequences or ()) > 1:
        caption = "The likeliest paths of a sample of the sequences, one in each line."
    yield "series", "series", partial(dynamics.plot_series, run.fit), caption
    caption = "The transition matrix" + ", averaged over the waves" * ("wave" in run.dynamics.stays)
    yield "transitions", "transitions", partial(dynamics.plot_transitions, run.fit), f"{caption}."
    if run.dynamics.flows is not None:
        caption = "Bars are the states' shares of each wave. A band has the colour of its origin."
        if run.dynamics.flows["wave"].nunique() >= dynamics.MOST_WAVES:
            caption += f" These are the first {dynamics.MOST_WAVES} waves."
        yield "flows", "flows", partial(dynamics.plot_flows, run.fit), caption


def _effect_figures(run: Run) -> Iterator[tuple[str, str, Callable[[Axes], Axes], str]]:
    def shown(names: list[str]) -> Iterator[tuple[int, str, str]]:
        """The first of these, each with what its caption adds."""
        rest = f" Only the first {_MOST_VARIABLES} of {len(names)} are drawn."
        for index, name in enumerate(names[:_MOST_VARIABLES]):
            yield index, name, rest * (index + 1 == _MOST_VARIABLES < len(names))

    for own in run.effects:
        caption = (
            f"Right of 1, the term makes that cluster likelier than {run.fit.cluster_names[0]}."
        )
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
            yield (
                "outcomes",
                f"outcome_{index}",
                plot,
                f"The outcome “{name}” in each cluster.{rest}",
            )
