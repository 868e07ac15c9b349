"""The self-contained HTML report, and the summary that a notebook shows."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.colors import to_hex

from mixzoo.analysis.agreement import Comparison
from mixzoo.analysis.criteria import fit_statistics, information_criteria, separation
from mixzoo.data.errors import merged
from mixzoo.inference.result import Fit
from mixzoo.report import effect_tables, reading, tables
from mixzoo.report.figure_files import write_figures
from mixzoo.report.run import Run
from mixzoo.report.style import cluster_colours, japanese_font

_MOST_CELLS, _MOST_GROUPS, _MOST_COLUMNS = 2000, 40, 300
_CJK_FROM = 0x2E80


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embedded"] = lambda path: _data_url(
        f"image/{path.suffix[1:]}", path.read_bytes()
    )
    return environment


def write_report(folder: Path, run: Run) -> None:
    fit = run.fit
    most_rows = 0 if fit.schema.image_shape else _MOST_CELLS // fit.n_components
    weights = tables.weights_table(run)
    assigned = "rows assigned" if fit.design_df is None else "rows assigned, weighted"
    weights[assigned] = [f"{size:,.0f}" for size in separation(fit).sizes[: fit.n_clusters]]
    classification = run.checks.classification.iloc[: fit.n_clusters, : fit.n_clusters]
    context: dict[str, Any] = {
        "run": run,
        "fit": fit,
        "statistics": fit_statistics(fit),
        "figures": write_figures(folder / "figures", run),
        "colours": [to_hex(colour) for colour in cluster_colours(fit.n_components)],
        "families": reading.families_in_words(fit.schema, fit.model.covariance),
        "inputs": reading.inputs_in_words(run.plan),
        "missing": reading.gaps_in_words(run.plan),
        "notes": merged(run.plan.remarks, width=300),
        "columns": None if fit.schema.image_shape else reading.plan_table(run.plan)[:_MOST_COLUMNS],
        "criterion": tables.TITLES[run.sweep.criterion],
        "weights": weights,
        "methods": tables.methods_table(run),
        "selection": tables.selection_table(run.sweep),
        "shapes": (shapes := tables.shapes_table(fit)),
        "about_shapes": "" if shapes is None else tables.shapes_in_words(fit),
        "goodness": tables.goodness_in_words(run.checks.goodness),
        "classification": _square(classification, "assigned to", "cluster", ".3f"),
        "residuals": None,
        "by_weekday": any(confusion.by_weekday for confusion in run.confusions.values()),
        "parameters": {
            one.method: tables.parameter_table(one, most_rows)
            for one in run.sweep.chosen
            if most_rows
        },
        "all_parameters": sum(fit.model.space.sizes) <= most_rows * fit.n_components,
        "confusions": [
            (one.method, run.confusions[one].accuracy, _confusion(run, one))
            for one in run.sweep.chosen
            if one in run.confusions and run.confusions[one].accuracy is not None
        ],
    }
    if run.residuals is not None and len(run.residuals):
        top = run.residuals[:8]
        context["residuals"] = top.assign(residual=[f"{value:.2f}" for value in top.residual])
    context |= _explanations(run)
    context["pairs"] = [_pair(own) for own in run.comparisons]
    context["side_by_side"] = tables.side_by_side(run) if run.comparisons else None
    template = _templates().get_template("report.html")
    page = template.render(context, font=None)
    if glyphs := {ord(letter) for letter in set(page) if ord(letter) >= _CJK_FROM}:
        page = template.render(context, font=_font_for(glyphs))
    (folder / "report.html").write_text(page, encoding="utf-8")


def _explanations(run: Run) -> dict[str, Any]:
    tests, invariance = {own.section: own.tests for own in run.effects}, run.invariance
    if run.relations is not None:
        tests["outcomes"] = run.relations.tests[run.relations.tests["role"] == "outcome"]
    return {
        "effects": {own.section: own for own in effect_tables.effect_tables(run)},
        "wald_tests": {section: effect_tables.wald_table(own) for section, own in tests.items()},
        "invariance": invariance
        and {
            "verdict": effect_tables.invariance_in_words(invariance),
            "table": effect_tables.invariance_table(invariance),
            "differing": effect_tables.differing_items(invariance),
        },
    }


def summary_html(fit: Fit | None, title: str) -> str:
    context: dict[str, Any] = {"fit": fit, "title": title}
    if fit is not None:
        context |= information_criteria(fit.log_likelihood, fit.n_parameters, fit.n_rows)
        context["families"] = reading.families_in_words(fit.schema, fit.model.covariance)
        context["parameters"] = tables.parameter_table(fit, 25 if fit.schema.named else 4)
    return _templates().get_template("summary.html").render(context)


def _square(table: pd.DataFrame, down: str, across: str, spec: str) -> pd.DataFrame:
    cells = table.map(lambda value: tables.shown(value, spec)).add_prefix(f"{across} ")
    return cells.rename_axis(index=down, columns=None).reset_index().astype(str)


def _confusion(run: Run, fit: Fit) -> pd.DataFrame:
    table = run.confusions[fit].table
    table = table[run.matching(fit)].set_axis(table.columns, axis="columns")
    if len(table) > _MOST_GROUPS:
        table = table.loc[table.sum(axis="columns").nlargest(_MOST_GROUPS).index]
    return _square(table, f"{run.label} ", "cluster", ",")


def _pair(comparison: Comparison) -> dict[str, Any]:
    down, across = map(str.upper, comparison.names)
    disputed = comparison.disagreements.apply(
        lambda c: c.map(
            lambda v: tables.shown(v, ".3f" if str(c.name).endswith("_probability") else "")
        )
    )
    return {
        "comparison": comparison,
        "title": f"{down} and {across}",
        "agreement": tables.agreement_in_words(comparison),
        "cross_table": _square(comparison.cross_table, down, across, ","),
        "disputed": disputed,
    }


def _font_for(glyphs: set[int]) -> str:
    """Just these characters of the packaged font, for a reader who has no Japanese one."""
    from fontTools import subset
    from fontTools.ttLib import TTFont

    with TTFont(japanese_font()) as font:
        cutter = subset.Subsetter(subset.Options(hinting=False, layout_features=[]))
        cutter.populate(unicodes=glyphs)
        cutter.subset(font)
        file = io.BytesIO()
        font.save(file)
    return _data_url("font/ttf", file.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
