"""The ``train`` command: read, fit, and write the results."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mixzoo.analysis.naming import tidy_names, with_names
from mixzoo.analysis.selection import Sweep, sweep
from mixzoo.commands import run_folder
from mixzoo.commands.outputs import write_outputs
from mixzoo.commands.scoring import check_keys, write_assignments
from mixzoo.config import Config, config_yaml
from mixzoo.data.errors import InputError, counted, first_few
from mixzoo.data.scratch import StagedFolder
from mixzoo.data.source import Source
from mixzoo.inference.execution.checkpoint import Checkpoint, is_checkpoint, read_states
from mixzoo.inference.execution.memory import plain_memory_errors
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import choose_device
from mixzoo.inference.execution.workers import ALONE, join_workers
from mixzoo.models.catalogue import with_own
from mixzoo.models.families.base import Family
from mixzoo.preparation import as_planned, with_best_shape
from mixzoo.report import reading, terminal


@plain_memory_errors()
def train(
    config: Config,
    config_file: Path | None,
    name: str,
    out: Path | None,
    overwrite: bool,
    resume: bool,
    families: Sequence[type[Family]] = (),
) -> None:
    catalogue = with_own(families)
    inference, sizes = config.inference, config.model.n_components
    choose_device(inference.device)
    _check_names(config)
    with ExitStack() as drafting, ExitStack() as together:
        workers = together.enter_context(join_workers(inference.device))
        leading = workers.rank == 0
        folder = run_folder.choose_folder(out, name, overwrite, resume) if leading else Path()
        source = Source(options=config.data, team=workers)
        inputs = source.inputs
        # A run's own config.yaml may be run again in place: it would be written back as it is.
        if (
            config_file
            and config_file.read_bytes().splitlines() != config_yaml(config).encode().splitlines()
        ):
            inputs.append(config_file)
        if leading:
            run_folder.replaceable(folder, run_folder.results_of(config), overwrite, inputs)
        prepared = as_planned(source, config.model, catalogue, inference)
        check_keys(source)
        identity = run_folder.identity(config, prepared.plan.schema, prepared.patterns)
        workers.check_alike(identity)
        prepared = with_best_shape(prepared, source, inference, workers)
        plan = prepared.plan

        path, states = None, []
        if leading:
            print(reading.short_plan(plan, prepared.covariance), flush=True)
            path = run_folder.checkpoint_of(folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()  # fail now if it can't be written to
            if resume:
                states = read_states(path, identity) if path.exists() else []
                print("Resuming." if states else f"There is no {path.name}, so this starts afresh.")
        states = workers.first(states)
        checkpoint = Checkpoint(path, identity, inference.checkpoint_seconds, states)
        monitor = Monitor(inference.progress if leading else False, checkpoint)
        fitter = prepared.fitter(inference, monitor, workers)
        data = fitter.data
        try:
            result = sweep(fitter, sizes == "auto", inference.methods, config.selection)
        except KeyboardInterrupt:
            if path is not None and path.exists():
                checkpoint.write()
                print("\nThe same command with --resume goes on from here.", file=sys.stderr)
            raise
        facts: dict[str, Any] = {
            "device": str(data.feature_map.device),
            "rows_per_worker": data.rows_per_worker(),
        }
        facts["data_sha256"] = identity["the data"]
        if path is not None and path.exists():  # a long run: its last steps are worth keeping too
            checkpoint.write()
        del fitter, data, monitor, checkpoint

        result = _named(result, config)
        if path is None:
            if source.team is workers:  # else the first has read all the rows itself
                write_assignments(folder, source, result)
            return
        staged = drafting.enter_context(StagedFolder(folder))
        tallies = write_assignments(staged.draft, source, result)
        together.close()
        source.team = ALONE
        run = write_outputs(staged.draft, name, config, source, plan, result, tallies, facts)
        folder = run_folder.place_results(staged, folder, overwrite, inputs)
    if is_checkpoint(path):
        path.unlink()
    print(terminal.describe_run(run, folder, config.output.report))


def _check_names(config: Config) -> None:
    n_names, sizes = len(tidy_names(config.output.names)), config.model.n_components
    if n_names and sizes != "auto":
        has_spare = config.model.membership == "stick_breaking" and n_names < max(sizes)
        if n_names not in sizes and not has_spare:
            asked = first_few(map(str, sizes), 8)
            raise InputError(f"output.names has {counted(n_names, 'name')}, and K is {asked}")


def _named(result: Sweep, config: Config) -> Sweep:
    """Names for another K than was selected must not cost the fit."""
    try:
        first = with_names(result.chosen[0], config.output.names)
    except InputError as mismatch:
        note = f"output.names were not used: {mismatch}. mixzoo rename sets others."
        return replace(result, notes=(note,))
    return result.with_chosen([replace(fit, names=first.names) for fit in result.chosen])
