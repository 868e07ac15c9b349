"""Read SPSS and Stata files, with their value labels, question texts and missing codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import sheet_of
from mixzoo.data.readers.files import File
from mixzoo.data.sheet import Declared, Sheet
from mixzoo.data.spelling import level_key, spell


def read_labelled(file: File, options: DataOptions) -> Sheet:
    import pyreadstat

    # These files name their own encoding.
    encoding = None if options.encoding == "utf-8" else options.encoding
    try:
        if file.suffix == ".dta":  # Stata's missing codes, .a to .z, arrive as NaN
            frame, about = pyreadstat.read_dta(file.content(), encoding=encoding)
        else:
            frame, about = pyreadstat.read_sav(file.content(), encoding=encoding, user_missing=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        hint = "; set data.encoding, such as cp1252" * ("encoding" in str(error))
        raise InputError(f"{file.name} can't be read: {error}{hint}") from None
    sheet = sheet_of(frame.infer_objects(), options, file.name, first_row=1)
    declarations = {
        name: Declared(
            question=spell(about.column_names_to_labels[stored] or ""),
            labels=_distinct_labels(about.variable_value_labels.get(stored, {})),
            missing=_codes_within(frame[stored], about.missing_ranges.get(stored, [])),
        )
        for name, stored in zip(sheet.names, about.column_names, strict=True)
    }
    return replace(sheet, declarations=declarations)


def _distinct_labels(labels: Mapping[Any, str]) -> dict[str, str]:
    """Each code's label. Codes that share a label are still different answers."""
    spelt = {level_key(spell(code)): spell(text) for code, text in labels.items() if spell(text)}
    times = Counter(map(level_key, spelt.values()))
    return {
        code: label if times[level_key(label)] == 1 else f"{label} ({code})"
        for code, label in spelt.items()
    }


def _codes_within(column: "pd.Series[Any]", ranges: Sequence[Any]) -> tuple[str, ...]:
    """The codes that SPSS declares missing: single ones, and those of a range that occur."""
    codes = [own["lo"] for own in ranges if own["lo"] == own["hi"]]
    for own in ranges:
        codes += sorted(column[column.between(own["lo"], own["hi"])].unique())
    return tuple(dict.fromkeys(map(spell, codes)))
