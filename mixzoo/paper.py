"""The tables for a paper, from a model in Python."""

from pathlib import Path

import pandas as pd

from mixzoo.analysis.criteria import fit_statistics, information_criteria
from mixzoo.analysis.selection import Sweep
from mixzoo.data.errors import InputError
from mixzoo.data.scratch import staged
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Criterion
from mixzoo.report.run import Results


def sweep_of(fit: Fit, is_auto: bool) -> Sweep:
    """Of this one fit. Without its rows, a saved model has no entropy."""
    row = {"log_likelihood": fit.log_likelihood, "n_parameters": fit.n_parameters}
    row |= information_criteria(fit.log_likelihood, fit.n_parameters, fit.n_rows)
    table = pd.DataFrame([row if fit.patterns is None else fit_statistics(fit)], [fit.n_components])
    criterion: Criterion = "dbic" if is_auto and fit.design_df is not None else "bic"
    return Sweep([fit], table, criterion, fit.n_components, is_auto)


def write_workbook(path: Path, results: Results) -> None:
    """It replaces a workbook that is as mixzoo wrote it, and no other file."""
    from mixzoo.report import workbook

    if path.suffix.lower() != ".xlsx":
        raise InputError(f"a workbook's name must end in .xlsx, and {path.name} doesn't")
    if path.exists() and path.stat().st_size and not workbook.is_untouched(path):
        raise InputError(f"{path} exists, and is not as mixzoo wrote it; choose another name")
    with staged(path) as draft:
        workbook.write_workbook(draft, results)
