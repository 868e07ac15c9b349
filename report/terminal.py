"""What a finished run prints."""

from mixzoo.report import effect_tables, tables
from mixzoo.report.reading import printable
from mixzoo.report.run import Run

_MOST_LINES, _MOST_WITH_INTERVALS = 12, 6  # the second is of columns


def describe_run(run: Run) -> str:
    sweep, parts = run.sweep, []
    if (shapes := tables.shapes_table(run.fit)) is not None:
        lines = shapes.map(printable).to_string(index=False)
        parts.append(f"{lines}\n{tables.shapes_in_words(run.fit)}")
    if len(sweep.table) > 1 or "held_out" in sweep.table:
        verdict = f"\n* selected by {tables.TITLES[sweep.criterion]}" * (len(sweep.table) > 1)
        parts.append(tables.selection_table(sweep).to_string(index=False) + verdict)
    checks = [f"Warning: {text}" for text in run.warnings] + run.skipped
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
    parts += [_as_text(own) for own in effect_tables.effect_tables(run)]
    if run.invariance is not None:
        parts.append(printable(effect_tables.invariance_in_words(run.invariance)))
    return "\n" + "\n\n".join(parts)


def _as_text(titled: effect_tables.Titled) -> str:
    def cell(text: str) -> str:
        value, _, interval = text.partition("\n")
        return printable(value + f" ({interval})" * bool(interval and fits_intervals))

    table, fits_intervals = titled.table, titled.table.shape[1] <= _MOST_WITH_INTERVALS
    rest = f"\n... and {len(table) - _MOST_LINES:,} more lines" * (len(table) > _MOST_LINES)
    return f"{titled.title}:\n{table[:_MOST_LINES].map(cell).to_string(index=False)}{rest}"
