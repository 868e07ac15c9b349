"""What a finished run prints."""

from mixzoo.report import tables
from mixzoo.report.reading import printable
from mixzoo.report.run import Run


def describe_run(run: Run) -> str:
    sweep, parts = run.sweep, []
    if len(sweep.table) > 1 or "held_out" in sweep.table:
        verdict = f"\n* selected by {tables.TITLES[sweep.criterion]}" * (len(sweep.table) > 1)
        parts.append(tables.selection_table(sweep).to_string(index=False) + verdict)
    checks = [f"Warning: {text}" for text in sweep.warnings] + run.skipped
    if all(column.levels for column in run.fit.schema.columns) and not run.fit.schema.image_shape:
        checks.append(tables.goodness_in_words(run.checks.goodness))
    if run.residuals is not None and len(run.residuals):
        first, second, size = run.residuals.iloc[0]
        checks.append(f"The largest bivariate residual is {size:.2f}, of {first!r} and {second!r}.")
    if checks:
        parts.append("\n".join(map(printable, checks)))
    parts.append(tables.weights_table(run).to_string(index=False))
    parts.append(tables.methods_table(run).to_string(index=False))
    agreements = [
        f"{tables.agreement_in_words(own)} (adjusted Rand index {own.adjusted_rand_index:.3f})."
        for own in run.comparisons
    ]
    parts += ["\n".join(agreements)] if agreements else []
    return "\n" + "\n\n".join(parts)
