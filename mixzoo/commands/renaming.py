"""The ``rename`` command: write a finished run again with names for its clusters."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mixzoo import saved
from mixzoo.analysis.naming import with_names
from mixzoo.analysis.selection import Sweep
from mixzoo.commands import run_folder
from mixzoo.commands.outputs import write_outputs
from mixzoo.commands.scoring import write_assignments
from mixzoo.config import read_config
from mixzoo.data.errors import InputError
from mixzoo.data.readers.files import run_summary
from mixzoo.data.scratch import StagedFolder
from mixzoo.data.source import Source
from mixzoo.models.catalogue import with_own
from mixzoo.models.families.base import Family
from mixzoo.preparation import as_planned, with_shape
from mixzoo.report import terminal

_OF_THE_FIT = ("device", "rows_per_worker", "data_sha256", "warnings", "fits")  # in the summary


def rename(
    folder: Path,
    names: Sequence[str],
    data: str | None,
    out: Path | None,
    overwrite: bool,
    families: Sequence[type[Family]] = (),
) -> None:
    """The estimates come from the saved models. Figures and assignments need the rows again."""
    if (summary := run_summary(folder)) is None:
        raise InputError(f"{folder} is not the folder of a finished run")
    if "data_sha256" not in summary:
        raise InputError(
            f"the run in {folder} is from an earlier mixzoo; train it again with output.names"
        )
    overrides: list[tuple[str, Any]] = [("output.names", list(names))]
    config = read_config(
        str(folder / "config.yaml"), overrides + [("data.path", data)] * bool(data)
    )
    catalogue, settings = with_own(families), config.inference
    fits = [
        with_names(saved.read_model(folder / name, catalogue)[0], names)
        for name in summary["files"]
        if name.endswith(saved.SUFFIX)
    ]
    try:
        source = Source(options=config.data)
    except InputError as absent:
        raise InputError(f"{absent}; give the run's data with --data") from None
    prepared = as_planned(source, config.model, catalogue, settings)
    digest = run_folder.identity(config, prepared.plan.schema, prepared.patterns)["the data"]
    if digest != summary["data_sha256"]:
        raise InputError("the data has changed since this run; give the run's own with --data")
    if "shapes" in (first := fits[0]).tables:
        chosen = [column.family for column in first.schema.columns]
        prepared = with_shape(prepared, source, settings, chosen, first.model.covariance, {})

    target = folder if out is None else run_folder.choose_folder(out, "", overwrite, resume=False)
    overwrite |= out is None
    inputs = source.inputs
    run_folder.replaceable(target, run_folder.results_of(config), overwrite, inputs)
    table = pd.DataFrame(summary["selection"]).set_index("n_components")
    sweep = Sweep(
        [replace(fit, patterns=prepared.patterns) for fit in fits],
        table.apply(pd.to_numeric),
        summary["criterion"],
        summary["selected_n_components"],
        is_auto=config.model.n_components == "auto",
    )
    facts = {key: summary[key] for key in _OF_THE_FIT}
    with StagedFolder(target) as staged:
        tallies = write_assignments(staged.draft, source, sweep)
        run = write_outputs(
            staged.draft, summary["name"], config, source, prepared.plan, sweep, tallies, facts
        )
        target = run_folder.place_results(staged, target, overwrite, inputs)
    print(terminal.describe_run(run, target, config.output.report))
