"""What a finished run prints. It fits one screen, and the report has the rest."""

import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mixzoo.data.errors import counted, first_few
from mixzoo.report import effect_tables, tables
from mixzoo.report.descriptions import size_in_words
from mixzoo.report.dynamics_tables import dynamics_in_words
from mixzoo.report.reading import printable
from mixzoo.report.run import Run

_LINES, _FEWEST_FOR_CLUSTERS, _MOST_FINDINGS = 24, 6, 3
_WIDTH, _NARROWEST = 120, 60  # the first is for a pipe
_MOST_SIZES, _MOST_VARIABLES = 7, 4


def describe_run(run: Run, folder: Path, has_report: bool) -> str:
    ending = f"Results are in {folder}" + f"; open {folder / 'report.html'}" * has_report
    width = max(_NARROWEST, shutil.get_terminal_size((_WIDTH, _LINES)).columns - 1)
    opening = _wrapped(tables.choice_in_words(run), width)
    doubts = [*(f"Warning: {text}" for text in run.caveats), *run.skipped]
    closing = [line for text in (*_facts(run), *doubts) for line in _wrapped(text, width)]
    room = max(_FEWEST_FOR_CLUSTERS, _LINES - len(opening) - len(closing) - 3)
    return "\n".join(["", *opening, *_clusters(run, room, width), "", *closing, printable(ending)])


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent + "  "
    )


def _clusters(run: Run, room: int, width: int) -> list[str]:
    """With as many findings for each as there is room for."""
    fit, sizes, findings = run.fit, [], []
    for k, name in enumerate(fit.cluster_names[: min(fit.n_clusters, room)]):
        sizes.append(f"{f'{k} ' * bool(fit.names)}{name}: {size_in_words(fit, k)}")
        of_label = [f"{run.label_findings[k]} (not fitted)"] if k in run.label_findings else []
        findings.append(run.findings(k) or of_label)
    for count in range(_MOST_FINDINGS, 0, -1):
        lines = []
        for size, own in zip(sizes, findings, strict=True):
            lines += _wrapped(size, width)
            lines += [line for text in own[:count] for line in _wrapped(text, width, "  ")]
        if len(lines) <= room and len(sizes) == fit.n_clusters:
            return lines
    lines = [
        textwrap.shorten(
            printable(". ".join([f"{name}: {weight:.1%}", *own[:1]])), width, placeholder="..."
        )
        for name, weight, own in zip(fit.cluster_names, fit.weights, findings, strict=False)
    ]
    if fit.n_clusters > room:
        lines[-1] = f"... and {counted(fit.n_clusters - room + 1, 'more cluster')}"
    return lines


def _facts(run: Run) -> Iterator[str]:
    fit, sweep = run.fit, run.sweep
    if len(sweep.table) > 1:
        values = sweep.table[sweep.criterion]
        near = values[
            sorted(sorted(values.index, key=lambda k: abs(k - sweep.selected))[:_MOST_SIZES])
        ]
        pairs = (f"{k}: {value:,.1f}{' *' * (k == sweep.selected)}" for k, value in near.items())
        yield f"{tables.TITLES[sweep.criterion]} by K:  " + "   ".join(pairs)
    if (shapes := fit.tables.get("shapes")) is not None:
        covariance = f" (covariance: {fit.model.covariance})" * bool(fit.model.covariance)
        yield f"BIC chose {shapes['families'][0]}{covariance} among {len(shapes)} distributions."
    entropy = sweep.table["relative_entropy"][sweep.selected]
    figures = f"Log-likelihood {fit.log_likelihood:,.2f} by {fit.method.upper()}"
    agreements = (f" {tables.agreement_in_words(own)}." for own in run.comparisons)
    yield figures + (
        f", entropy {entropy:.2f}." + "".join(agreements) if pd.notna(entropy) else "."
    )
    for own in sweep.chosen:
        if own.mixing is not None:
            yield f"MCMC's largest R-hat is {own.r_hat:.3f}, and its least ESS {own.ess:,.0f}."
    if run.checks.goodness.g2_p is not None:
        yield tables.goodness_in_words(run.checks.goodness)
    if run.label is not None and fit.n_clusters > 1:
        yield tables.label_in_words(run)
    yield from dynamics_in_words(run)
    for effects in run.effects:
        yield from _tests(
            "Covariates" + " in three steps" * bool(effects.correction), effects.tests
        )
    if run.relations is not None:
        yield from _tests("Outcomes", run.relations.tests[run.relations.tests["role"] == "outcome"])
    if run.invariance is not None:
        yield effect_tables.invariance_in_words(run.invariance)


def _tests(what: str, tests: pd.DataFrame) -> Iterator[str]:
    overall = (
        tests[tests["comparison"] == "overall"].dropna(subset="p_value").sort_values("p_value")
    )
    pairs = zip(overall["variable"], overall["p_value"], strict=True)
    if found := [f"{name} ({effect_tables.p_in_words(p)})" for name, p in pairs]:
        yield f"{what}, by Wald tests: {first_few(found, _MOST_VARIABLES)}."
