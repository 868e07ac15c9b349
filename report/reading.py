"""How the data was read, in words and as a table. Nothing here imports PyTorch."""

import sys
import unicodedata

import pandas as pd

from mixzoo.data.detect.plan import Entry, Plan
from mixzoo.data.errors import counted, first_few, listing, merged
from mixzoo.data.schema import Schema
from mixzoo.data.titles import width_of

_MOST_NOTES = 16


def printable(text: str) -> str:
    """One line with no control characters, in what the terminal can encode."""
    line = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def families_in_words(schema: Schema, covariance: str | None, most: int = 30) -> list[str]:
    names: dict[str, list[str]] = {}
    for column in schema.columns:
        family = f"{column.family} {column.exposure}" if column.exposure else column.family
        if covariance and column.family in ("gaussian", "lognormal"):
            family += f", with the covariance {covariance}"
        short = schema.titles[column.name].text if not column.question else column.name
        names.setdefault(family, []).append(cut(short, 40))
    if not schema.named and len(names) == 1:
        return [f"{family}: all {len(own):,} columns" for family, own in names.items()]
    most = most if schema.absent is None else 5
    return [f"{family}: {listing(own, most)}" for family, own in names.items()]


def inputs_in_words(plan: Plan) -> list[str]:
    """The columns that are no items, but that the run uses."""
    titles = {"covariate": "Covariates", "group": "Group", "outcome": "Outcomes"}
    titles |= {"weight": "Sampling weight", "strata": "Strata", "psu": "Sampling units"}
    names: dict[str, list[str]] = {}
    for entry in plan.entries:
        read = f" ({counted(len(entry.levels), 'level') if entry.levels else 'an amount'})"
        names.setdefault(entry.role, []).append(repr(entry.name) + read * bool(entry.read_as))
    return [entry.why for entry in plan.entries if entry.role == "time"] + [
        f"{title}: {first_few(names[role], 30)}." for role, title in titles.items() if role in names
    ]


def gaps_in_words(plan: Plan, most: int = 12) -> str:
    """The items with missing cells, worst first. Empty if there are none."""
    items = [entry for entry in plan.entries if entry.columns and entry.n_missing]
    items.sort(key=lambda entry: -(entry.n_missing or 0))
    names = {e.name: e.name for e in items} | {
        name: title.text
        for name, title in plan.schema.titles.items()
        if title.stem and len(name) > 40
    }
    counts = first_few((f"{own.n_missing:,} in {names[own.name]!r}" for own in items), most)
    return f"Missing cells: {counts}." if items else ""


def short_plan(plan: Plan, covariance: str | None) -> str:
    """What ``train`` prints before it fits."""
    notes = merged(plan.remarks)
    lines = families_in_words(plan.schema, covariance, most=6)
    lines += [*inputs_in_words(plan), gaps_in_words(plan, most=3)]
    lines += notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        lines.append(f"{len(notes) - _MOST_NOTES} more notes are in summary.json and the report.")
    first = f"Read {counted(plan.n_rows, 'row')} of {counted(len(plan.schema.columns), 'column')}."
    return "\n".join(map(printable, [first, *(f"  {line}" for line in lines if line)]))


def plan_table(plan: Plan) -> pd.DataFrame:
    """A row of text for each column of the input."""
    rows = [
        {
            "column": entry.name,
            "role": entry.role,
            "family": entry.family or "",
            "missing": "" if entry.n_missing is None else f"{entry.n_missing:,}",
            "why": entry.why,
            "levels": _levels_in_words(entry),
            "question": entry.question,
        }
        for entry in plan.entries
    ]
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def _levels_in_words(entry: Entry) -> str:
    column = entry.columns[0] if entry.columns else entry.read_as
    if len(entry.columns) > 1 and not entry.columns[0].multi_select:  # of a log or a matrix
        names = first_few((cut(own.name, 30) for own in entry.columns), 3)
        return f"{len(entry.columns):,} items: {names}"
    if column and (span := column.span) is not None:
        return f"{span[0]:g} to {span[1]:g}"
    levels = [cut(level, 30) for level in entry.levels]
    if len(levels) > 11:
        return f"{', '.join(levels[:3])} ... {levels[-1]} ({len(levels):,} in all)"
    return (" < " if column and column.ordered else ", ").join(levels)


def full_plan(plan: Plan) -> str:
    """What ``inspect`` prints: a line for each column, and then the notes."""
    table = plan_table(plan)
    table["column"] = [cut(name, 40) for name in table["column"]]
    if "question" in table:  # only the last column may be of any length
        questions = [f'  "{cut(text, 70)}"' if text else "" for text in table.pop("question")]
        table["levels"] = [
            (a + b).strip()
            for a, b in zip(table.get("levels", [""] * len(table)), questions, strict=True)
        ]
    rows = [list(table.columns), *table.map(printable).to_numpy().tolist()]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    n_items = sum(entry.role == "item" for entry in plan.entries)
    size = f"{counted(plan.n_rows, 'row')} and {counted(len(plan.entries), 'column')}"
    notes = [printable(note) for note in merged(plan.remarks, width=120)]
    if names := [entry.name for entry in plan.entries if entry.plausible.families]:
        notes.append(printable(f"A fit compares other families by BIC for {listing(names, 5)}."))
    return "\n".join(
        [
            f"{size}, of which {n_items:,} would be modelled.",
            "",
            *lines,
            *[""] * bool(notes),
            *notes,
        ]
    )


def cut(text: str, width: int) -> str:
    """Without the middle, for long titles tend to differ at their ends."""
    half = (width - 3) // 2
    return text if len(text) <= width else f"{text[:half]}...{text[-half:]}"
