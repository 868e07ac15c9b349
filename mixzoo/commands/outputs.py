"""Write the files of a finished run."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from mixzoo import __version__, saved
from mixzoo.analysis.checks import UNDER_A_DESIGN, Checks
from mixzoo.analysis.criteria import fit_statistics
from mixzoo.analysis.health import unused_prior
from mixzoo.analysis.naming import named
from mixzoo.analysis.selection import Sweep
from mixzoo.analysis.uncertainty import intervals
from mixzoo.commands import run_folder
from mixzoo.commands.explanations import explained, write_explanations
from mixzoo.commands.scoring import Tallies
from mixzoo.config import Config, config_yaml
from mixzoo.data.detect.plan import Plan
from mixzoo.data.errors import InputError
from mixzoo.data.source import Source
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.report.csv_files import append_csv
from mixzoo.report.methods import methods_text
from mixzoo.report.run import Run


def write_outputs(
    folder: Path,
    name: str,
    config: Config,
    source: Source,
    plan: Plan,
    sweep: Sweep,
    tallies: Tallies,
    facts: dict[str, Any],
) -> Run:
    """``facts`` go into the summary as they are. Their ``warnings``, if any, are the run's."""
    skipped = list(sweep.notes)
    sweep, residuals = _with_intervals(sweep, config, skipped)
    sweep, relations = explained(sweep, config, source, plan.related, skipped)
    chosen = sweep.chosen
    if chosen[0].design_df is not None:
        skipped.append(f"Withheld: {UNDER_A_DESIGN}.")
    skipped += map(str, unused_prior(chosen[0].model, config.model.prior, config.inference.methods))

    by_method = pd.concat({fit.method: fit.parameter_table() for fit in chosen}, names=["method"])
    append_csv(folder / "parameters.csv", named(by_method.reset_index("method"), chosen[0]))
    for fit in chosen:
        saved.write_model(folder / f"{fit.method}{saved.SUFFIX}", fit, _settings(config, fit))
    append_csv(folder / "selection.csv", sweep.table.reset_index())
    if (shapes := chosen[0].tables.get("shapes")) is not None:
        append_csv(folder / "compared_shapes.csv", shapes)
    write_explanations(folder, sweep, relations)
    if residuals is not None and len(residuals):
        append_csv(folder / "residuals.csv", residuals)
    (folder / "config.yaml").write_text(config_yaml(config), encoding="utf-8")

    data, later = config.data, relations.warnings if relations else ()
    warnings = [*map(str, sweep.warnings), *(f"In three steps: {text}" for text in later)]
    run = Run(
        name=name,
        origin=data.path.name if data.path else f"the bundled data set {data.dataset}",
        plan=plan,
        label=source.options.label,
        sweep=sweep,
        checks=Checks(chosen[0]),
        residuals=residuals,
        warnings=facts.get("warnings", warnings),
        skipped=skipped,
        confusions={
            fit: tallies.confusions[fit.method, fit.n_components]
            for fit in sweep.fits
            if tallies.confusions
        },
        comparisons=tallies.comparisons,
        relations=relations,
        version=__version__,
    )
    answers = [" | ".join(own) for own in run.descriptions["answers"]]
    append_csv(folder / "descriptions.csv", run.descriptions.assign(answers=answers))
    if config.output.report:
        from mixzoo.report.page import write_report
        from mixzoo.report.workbook import write_workbook

        write_report(folder, run)
        write_workbook(folder / "results.xlsx", run)
        (folder / "methods.txt").write_text(methods_text(run) + "\n", encoding="utf-8")
    summary = _summary(run) | facts | run_folder.manifest(folder)
    text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / "summary.json").write_text(text + "\n", encoding="utf-8")
    return run


def _with_intervals(
    sweep: Sweep, config: Config, skipped: list[str]
) -> tuple[Sweep, pd.DataFrame | None]:
    """And the bivariate residuals."""
    wanted, first, left, residuals = config.output.intervals, sweep.chosen[0], [], None
    try:
        if wanted is True or (wanted and intervals.is_routine(first)):
            monitor = Monitor(config.inference.progress)
            sweep = sweep.with_chosen(intervals.all_with_intervals(sweep.chosen, monitor))
        elif lacking := [fit.method.upper() for fit in sweep.chosen if fit.intervals is None]:
            whose = f" for {' and '.join(lacking)}" * (len(lacking) < len(sweep.chosen))
            left.append(f"intervals{whose}")
        if wanted is True or (wanted and Checks(first).residuals_are_routine):
            residuals = Checks(first).bivariate_residuals
        elif sum(bool(column.levels) for column in first.schema.columns) > 1:
            left.append("bivariate residuals")
    except InputError as limit:
        skipped.append(f"Not computed: {limit}.")
    if left:
        what, why = " and ".join(left), " for so large a model" * bool(wanted)
        skipped.append(
            f"{what[0].upper()}{what[1:]} were not computed{why}; add --set output.intervals=true."
        )
    return sweep, residuals


def _settings(config: Config, fit: Fit) -> dict[str, Any]:
    """The arguments of the estimator that stands for a config."""
    data = config.data.model_dump(mode="json", exclude_defaults=True)
    of_data, of_model = [*saved.OWN_DATA_KEYS], {"family", "covariance", "membership"}
    if fit.schema.clock is not None:
        of_data, of_model = (
            [*of_data, *saved.OF_SEQUENCES],
            {*of_model, "transitions", "covariates_on"},
        )
    return {
        **{key: data.pop(key) for key in of_data if key in data},
        **config.model.model_dump(include=of_model),
        **config.inference.model_dump(include=set(Settings.model_fields) - {"seed"}),
        "n_components": fit.n_components,
        "method": fit.method,
        "random_state": config.inference.seed,
        "prior": config.model.prior or None,
        "data_options": data,
    }


def _summary(run: Run) -> dict[str, Any]:
    fits = []
    for fit in run.sweep.fits:
        entry = fit_statistics(fit) | {
            "weights": fit.weights.tolist(),
            "converged": fit.converged,
            "n_steps": fit.n_steps,
            "seconds": fit.seconds,
            "warnings": list(map(str, fit.warnings)),
        }
        if fit.posterior is None:
            del entry["elbo"]
        elif (concentration := fit.posterior.get("weights.concentration")) is not None:
            entry["weight_concentration"] = concentration.tolist()
        for name in ("initial", "transitions") if fit.schema.clock else ():
            entry |= {name: fit.parameters[name].tolist()} if name in fit.parameters else {}
        if fit.mixing is not None:
            entry |= {"r_hat": fit.r_hat, "ess": fit.ess}
        if fit.intervals is not None:
            entry["intervals"] = fit.interval_source
        if fit in run.confusions:
            entry["accuracy"] = run.confusions[fit].accuracy
        fits.append(entry)
    summary = {
        "version": run.version,
        "name": run.name,
        "n_rows": run.fit.n_rows,
        "selected_n_components": run.sweep.selected,
        "names": run.fit.cluster_names if run.fit.names else None,
        "criterion": run.sweep.criterion,
        "families": {column.name: column.family for column in run.fit.schema.columns},
        "covariance": run.fit.model.covariance,
        "shapes": _records(run.fit.tables.get("shapes", pd.DataFrame())),
        "plan": run.plan.records,
        "notes": run.plan.notes + run.skipped,
        "warnings": run.warnings,
        "fits": fits,
        "selection": _records(run.sweep.table.reset_index()),
        "goodness_of_fit": asdict(run.checks.goodness),
        "classification": [list(row.values()) for row in _records(run.checks.classification)],
    }
    if run.fit.design_df is not None:
        summary["design_df"] = run.fit.design_df
    if run.relations is not None:
        summary["corrections"] = run.relations.corrections
    comparisons = [
        {
            "methods": own.names,
            f"{own.names[1]}_component_of_each_{own.names[0]}_component": own.matching.tolist(),
            "agreement": own.agreement,
            "adjusted_rand_index": own.adjusted_rand_index,
        }
        for own in run.comparisons
    ]
    if comparisons:
        summary |= {"comparison": comparisons[0], "comparisons": comparisons}
    return summary


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    table = table.replace(math.inf, math.nan)
    return table.astype(object).where(table.notna(), None).to_dict("records")
