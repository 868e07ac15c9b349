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
from mixzoo.analysis.criteria import information_criteria, separation
from mixzoo.data.errors import merged
from mixzoo.inference.result import Fit
from mixzoo.report import dynamics_tables, effect_tables, reading, tables
from mixzoo.report.descriptions import describe, size_in_words
from mixzoo.report.figures.files import write_figures
from mixzoo.report.figures.style import cluster_colours, japanese_font
from mixzoo.report.methods import methods_text
from mixzoo.report.run import Run

_MOST_CELLS, _MOST_GROUPS, _MOST_COLUMNS, _MOST_DESCRIBED = 2000, 40, 300, 60
_MOST_NAMED_ACROSS = 5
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
    fit, names = run.fit, run.fit.cluster_names[: run.fit.n_clusters]
    most_rows = 0 if fit.schema.image_shape else _MOST_CELLS // fit.n_components
    assigned = "rows assigned" if fit.design_df is None else "rows assigned, weighted"
    sizes = {assigned: [f"{size:,.0f}" for size in separation(fit).sizes[: len(names)]]}
    classification = _square(run.checks.classification, names, "assigned to", ".3f")
    context: dict[str, Any] = {
        "run": run,
        "fit": fit,
        "lead": tables.choice_in_words(run),
        "clusters": [
            {"name": name, "size": size_in_words(fit, k), "findings": run.findings(k)}
            for k, name in enumerate(names[:_MOST_DESCRIBED])
        ],
        "stems": list(dict.fromkeys(own.stem for own in fit.schema.titles.values() if own.stem)),
        "figures": write_figures(folder / "figures", run),
        "colours": [to_hex(colour) for colour in cluster_colours(fit.n_components)],
        "families": reading.families_in_words(fit.schema, fit.model.covariance),
        "inputs": reading.inputs_in_words(run.plan),
        "missing": reading.gaps_in_words(run.plan),
        "notes": merged(run.plan.remarks, width=300),
        "columns": None if fit.schema.image_shape else reading.plan_table(run.plan)[:_MOST_COLUMNS],
        "criterion": tables.TITLES[run.sweep.criterion],
        "weights": tables.weights_table(run),
        "methods": tables.methods_table(run),
        "methods_text": methods_text(run),
        "selection": tables.selection_table(run.sweep),
        "shapes": (shapes := tables.shapes_table(fit)),
        "about_shapes": "" if shapes is None else tables.shapes_in_words(fit),
        "goodness": tables.goodness_in_words(run.checks.goodness),
        "classification": tables.beside(classification, sizes),
        "residuals": None,
        "label": None,
        "parameters": {
            one.method: tables.parameter_table(one, most_rows)
            for one in run.sweep.chosen
            if most_rows
        },
        "all_parameters": sum(fit.model.space.sizes) <= most_rows * fit.n_components,
    }
    if run.label is not None and len(run.confusions[fit].counts) and len(names) > 1:
        context["label"] = {
            "verdict": tables.label_in_words(run),
            "table": tables.label_table(run, _MOST_GROUPS),
            "is_amount": run.confusions[fit].is_amount,
            "is_whole": len(run.confusions[fit].counts) <= _MOST_GROUPS,
        }
    if run.residuals is not None and len(run.residuals):
        top = run.residuals[:8]
        pairs = top[["first", "second"]].map(lambda name: fit.schema.title_of(name))
        context["residuals"] = pairs.assign(residual=[f"{value:.2f}" for value in top.residual])
    context |= _explanations(run) | {"dynamics": _dynamics(run)}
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


def _dynamics(run: Run) -> dict[str, Any] | None:
    if (dynamics := run.dynamics) is None or run.fit.n_components == 1:
        return None
    makers = {
        "chances": dynamics_tables.chances_table,
        "stays": dynamics_tables.stays_table,
        "shares": dynamics_tables.shares_table,
        "odds": dynamics_tables.odds_table,
        "tests": dynamics_tables.tests_table,
    }
    found = {name: make(dynamics, run.fit) for name, make in makers.items()}
    return found | {"words": list(dynamics_tables.dynamics_in_words(run))}


def summary_html(fit: Fit | None, title: str) -> str:
    context: dict[str, Any] = {"fit": fit, "title": title}
    if fit is not None:
        context |= information_criteria(fit.log_likelihood, fit.n_parameters, fit.n_rows)
        context["families"] = reading.families_in_words(fit.schema, fit.model.covariance)
        findings = describe(fit, 0 if fit.schema.image_shape else 3)
        context["findings"] = {
            name: list(findings["description"][findings["component"] == k])
            for k, name in enumerate(fit.cluster_names[:12])
        }
        context["parameters"] = tables.parameter_table(fit, 25 if fit.schema.named else 4)
    return _templates().get_template("summary.html").render(context)


def _square(table: pd.DataFrame, names: list[str], corner: str, spec: str) -> pd.DataFrame:
    cells = table.iloc[: len(names), : len(names)].map(lambda value: tables.shown(value, spec))
    across = names
    if len(names) > _MOST_NAMED_ACROSS:
        across = list(map(str, range(len(names))))
        names = [name if name == f"cluster {k}" else f"{k} {name}" for k, name in enumerate(names)]
    return tables.beside({corner: names}, cells.set_axis(across, axis="columns"))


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
        "cross_table": _square(
            comparison.cross_table,
            comparison.fits[0].cluster_names,
            f"{down} down, {across} across",
            ",",
        ),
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
