import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from nbclient import NotebookClient
from PIL import Image
from planted import mixed, planted
from playwright.sync_api import sync_playwright
from scipy import stats

from mixzoo import InputError, Mixture, load, report
from mixzoo.report.figures.style import cluster_colours
from mixzoo.report.parallel import in_parallel

ROOT = Path(__file__).resolve().parents[1]
NAMES = {
    "b0": "喫煙しますか",
    "c0": "<b>bold</b>",
    "p0": "$5 or $6_{",
    "g0": "<script>x()</script>",
}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def counts():
    data = planted("poisson")
    return data, Mixture("poisson", method="em", random_state=0).fit(data)


@pytest.mark.parametrize("step", [0.2, 1 / 3, 1e-7, 25.0])
def test_bars_follow_the_grid_of_rounded_measurements(step):
    points = np.random.default_rng(0).normal(20, 4, (5000, 2)).round()
    model = Mixture("gaussian", 1, method="em", covariance="diag").fit(points * step + 7 * step)
    ax = report.plot_histogram(model, pyplot.subplots()[1], column="0")
    heights, widths = np.transpose([(bar.get_height(), bar.get_width()) for bar in ax.patches])
    np.testing.assert_allclose(widths, step)
    assert heights.max() == pytest.approx(ax.lines[0].get_ydata().max(), rel=0.1)
    assert heights @ widths == pytest.approx(1)


def test_bars_follow_the_grid_on_a_log_scale_too():
    ages = np.random.default_rng(0).lognormal(3, 0.4, 20_000).round()
    ax = report.plot_histogram(Mixture("lognormal", 1, method="em").fit(ages))
    lefts, heights = np.transpose([(bar.get_x(), bar.get_height()) for bar in ax.patches])
    np.testing.assert_allclose(lefts % 1, 0.5)
    assert heights.max() == pytest.approx(ax.lines[0].get_ydata().max(), rel=0.1)


@pytest.mark.parametrize("step", [0, None])
def test_the_histogram_shows_weighted_components_and_blended_bars(counts, step):
    data, model = counts
    ax = pyplot.subplots()[1]
    assert report.plot_histogram(model, ax, column="p0", step=step) is ax
    table = model.parameters_at(-1 if step is None else step).estimate.to_numpy().reshape(2, 4)
    x = ax.lines[0].get_xdata()
    curves = table[:, :1] * stats.poisson.pmf(x, table[:, 1:2])
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [*curves, curves.sum(0)])
    assert ax.patches[4].get_height() == pytest.approx((data.p0 == 4).mean())
    if step is None:
        blend = model.predict_proba(data[data.p0 == 4]).mean(axis=0) @ cluster_colours(2)
        np.testing.assert_allclose(ax.patches[4].get_facecolor()[:3], 0.45 + 0.55 * blend)


def test_the_animation_is_a_gif_that_moves(counts):
    animation = report.animate(counts[1], n_frames=5)
    assert Image.open(io.BytesIO(animation.gif)).n_frames == 5
    assert "data:image/gif" in animation._repr_html_()


def test_a_saved_model_needs_rows_for_figures(counts, tmp_path):
    counts[1].save(tmp_path / "model")
    with pytest.raises(InputError, match="pass the data"):
        report.plot_histogram(load(tmp_path / "model"))
    assert len(report.plot_histogram(load(tmp_path / "model"), X=counts[0]).lines) == 3


def test_mean_images_keep_their_shape():
    images = np.zeros((40, 2, 3), bool)
    images[:30, 0], images[30:, 1, 2] = True, True
    model = Mixture(method="em", random_state=0).fit(images)
    ink = report.plot_mean_images(model).images[0].get_array().min(axis=-1) < 0.5
    assert ink[1:].astype(int).tolist() == [[0, 1, 1, 1, 0, 0, 0, 0, 0, 0], [0] * 8 + [1, 0]]
    for plot in (report.plot_sample_images, report.plot_typical_images):
        assert plot(model).images


def test_the_notebook_summary_escapes_names():
    model = Mixture(n_init=1).fit(planted("categorical").rename(columns=NAMES))
    page = model._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;bold" in page and f"{model.weights_[0]:.3f}" in page


def test_importing_and_drawing_change_no_matplotlib_setting():
    script = (
        "import matplotlib; before = dict(dict.items(matplotlib.rcParams))\n"
        "from mixzoo.report import page; from mixzoo.report.figures import style\n"
        "ax = style.OwnFigure().subplots(); ax.set_title('猫'); style.finish(ax)\n"
        "assert before == dict(dict.items(matplotlib.rcParams))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_the_page_in_a_browser(train):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    data = mixed()[0].rename(columns=NAMES)
    data["group"] = np.where(data.b1 == 1, "<i>はい</i>", "$no$")
    data.to_csv("data.csv", index=False)
    # A missing glyph would warn, and warnings are errors here.
    train(
        "--data",
        "data.csv",
        "-k",
        "1-3",
        "--set",
        "data.label=group",
        "--set",
        "inference.n_init=3",
        report=True,
    )
    with sync_playwright() as playwright:
        page, trouble = playwright.chromium.launch(executable_path=chromium).new_page(), []
        address = Path("out/report.html").resolve().as_uri()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda r: r.url.startswith(("data:", address)) or trouble.append(r.url))
        page.set_viewport_size({"width": 380, "height": 800})
        page.goto(address)
        assert all(name in page.inner_text("body") for name in [*NAMES.values(), "<i>はい</i>"])
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert page.evaluate("document.fonts.load('1em packaged', '喫').then(f => f.length)") == 1
        shown = page.evaluate("[...document.images].filter(i => i.naturalWidth).length")
    assert shown == len(list(Path("out/figures").iterdir())) == 16
    assert trouble == []


@pytest.mark.parametrize("name", ["mnist", "counts", "survey"])
def test_a_notebook_runs_from_top_to_bottom(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


def test_figures_that_are_drawn_in_parallel_are_the_same(train, monkeypatch):
    arguments = "--config=poisson_visits", "-k=2", "--set=inference.n_init=1"
    in_turns = train(*arguments, out="one", report=True)["sha256"]
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    at_once = train(*arguments, out="two", report=True)["sha256"]
    figures = [name for name in in_turns if name.startswith("figures/")]
    assert len(figures) > 5 and all(at_once[name] == in_turns[name] for name in figures)
    with pytest.raises(ZeroDivisionError):
        in_parallel([lambda: 1, lambda: 1 / 0])
    assert (os.getpid() in in_parallel([os.getpid] * 2)) == (
        sys.platform != "linux" or torch.accelerator.is_available()
    )
    parent = os.getpid()  # a job that kills any other process is then done in this one
    assert in_parallel([lambda: os.getpid() == parent or os._exit(1)] * 2) == [True, True]
