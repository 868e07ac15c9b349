"""What a run prints."""

import sys
import unicodedata

from mixzoo.data.schema import Schema
from mixzoo.report import tables
from mixzoo.report.run import Run

_MOST_NOTES = 16


def printable(text: str) -> str:
    """One line with no control characters, in what the terminal can encode."""
    line = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def describe_data(schema: Schema, n_rows: int, notes: list[str]) -> str:
    size = len(schema.columns)
    lines = [f"Read {n_rows:,} rows of {size:,} column{'s' * (size > 1)}."]
    lines += [f"  {line}" for line in tables.families_in_words(schema)]
    # What was left out of the model matters more than how each file was laid out.
    notes = sorted(notes, key=lambda note: not note.startswith("Left out column"))
    lines += [f"  {note}" for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(f"  {len(notes) - _MOST_NOTES} more notes are in summary.json and the report.")
    return "\n".join(map(printable, lines))


def describe_run(run: Run) -> str:
    sweep, parts = run.sweep, []
    if len(sweep.table) > 1 or "held_out" in sweep.table:
        verdict = f"\n* selected by {tables.TITLES[sweep.criterion]}" * (len(sweep.table) > 1)
        parts.append(tables.selection_table(sweep).to_string(index=False) + verdict)
    checks = [f"Warning: {text}" for text in sweep.all_warnings] + run.skipped
    if all(column.levels for column in run.fit.schema.columns) and not run.fit.schema.image_shape:
        checks.append(tables.goodness_in_words(run.checks.goodness))
    if run.residuals is not None and len(run.residuals):
        first, second, size = run.residuals.iloc[0]
        checks.append(f"The largest bivariate residual is {size:.2f}, of {first!r} and {second!r}.")
    if checks:
        parts.append("\n".join(map(printable, checks)))
    parts.append(tables.weights_table(run).to_string(index=False))
    parts.append(tables.methods_table(run).to_string(index=False))
    if (comparison := run.comparison) is not None:
        parts.append(
            f"EM and SVI {tables.agreement_in_words(comparison)} "
            f"(adjusted Rand index {comparison.adjusted_rand_index:.3f})."
        )
    return "\n" + "\n\n".join(parts)
