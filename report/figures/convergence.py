"""Figures of how a fit climbed."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import INK, Fitted, add_legend, canvas, finish, fit_of

# Greys and dashes, for colours mean clusters.
_GREYS, _DASHES = (INK, "#888888", "#bbbbbb"), ("-", "--", ":", "-.")


def plot_convergence(model: Fitted | Fit, ax: Axes | None = None) -> Axes:
    """SVI's loss, EM's log-likelihood and Q, or the chains' log-likelihood, at each step."""
    fit, ax = fit_of(model), canvas(ax, 2.8)
    history = fit.history()
    if fit.method == "em":
        curves = {"log-likelihood": history["log_likelihood"], "Q": history["q"]}
    elif fit.method == "mcmc":
        curves = {"mean of the chains": history["mean_log_likelihood"]}
        curves["one chain"] = history["log_likelihood"]
    else:
        curves = {"−ELBO, exact": -history["elbo"].dropna(), "loss at one draw": history["loss"]}
    (label, curve), (other_label, other) = curves.items()
    ax.plot(curve, color=INK, lw=1.2, marker="." * (len(history) < 60), label=label, zorder=3)
    # Wide and pale, for it often lies right under the first.
    ax.plot(
        other,
        color=_GREYS[2],
        lw=5 if len(history) < 300 and not fit.draws else 1,
        label=other_label,
    )
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    ax.set_ylabel({"em": "EM", "svi": "SVI loss", "mcmc": "MCMC log-likelihood"}[fit.method])
    return _by_step(ax)


def plot_gradient_norms(model: Fitted | Fit, ax: Axes | None = None) -> Axes:
    """The norm of each variational parameter's gradient at each step of SVI."""
    fit = fit_of(model)
    if fit.method != "svi":
        raise InputError("only a fit by SVI has gradients")
    ax, norms = canvas(ax, 2.8), fit.history().filter(like="gradient_norm:")
    for index, (name, curve) in enumerate(norms.items()):
        colour, dashes = _GREYS[index // 4 % 3], _DASHES[index % 4]
        label = str(name).partition(":")[2]
        ax.plot(curve.clip(lower=1e-12), label=label, color=colour, ls=dashes, lw=1.2)
    ax.set(yscale="log", ylabel="gradient norm")
    return _by_step(ax)


def _by_step(ax: Axes) -> Axes:
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    add_legend(ax)
    return finish(ax)
