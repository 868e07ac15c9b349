"""What the text of a cell means: a gap, a number, a yes or a no, or an answer."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# "None" is absent on purpose: people give it as an answer.
GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "."})
YES = frozenset({"1", "yes", "y", "true", "t", "oui", "ja", "si", "sí", "sim", "はい", "checked"})
NO = frozenset({"0", "no", "n", "false", "f", "non", "nein", "nee", "não", "いいえ", "unchecked"})

FORMULA_ERRORS = frozenset({"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"})

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
DATE = re.compile(
    r"^(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}"
    r"|\d{4}年\d{1,2}月\d{1,2}日|\d{1,2}-(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})(?:$|[ T,])"
)


def fold(text: str) -> str:
    """Remove the differences that typing makes: letter case, spacing and character width."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return re.match(_NUMBER, text.strip().replace(",", ".")) is not None


def spell(value: object) -> str:
    """Write a cell as its owner would: 3.0 is "3"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return " ".join(str(value).split())


@lru_cache(maxsize=4096)
def level_key(text: str) -> str:
    """The key under which all spellings of one answer meet."""
    key = fold(text).replace("−", "-")
    key = key.rstrip(".。") or key
    if re.fullmatch(r"[+-]?[0-9]{1,15}([.,]0{0,2})?|[+-]?[0-9]+\.[0-9]+", key):
        return spell(float(key.replace(",", ".")))
    return key.replace(",", ".") if re.fullmatch(r"-?[0-9]+,[0-9]{1,2}", key) else key


def level_order(key: str) -> tuple[float, list[str]]:
    """Sort numbers by value, then text with its digits by value ("2 days" before "10 days")."""
    number = float(key) if re.match(_NUMBER, key) else np.inf
    return number, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", key)]


def doubtful_number(texts: "pd.Series[str]", usual_mark: str | None) -> tuple[str, str | None]:
    """Find a column's decimal mark, and a cell such as "1,234" if nothing settles its meaning.

    ``usual_mark`` is the mark that goes with the file's separator, where there is one.
    """
    marked = texts[texts.str.fullmatch(r"[+-]?[0-9 ]*[.,][0-9., ]*[0-9]([eE][+-]?[0-9]+)?")]
    if marked.empty:
        return ".", None
    lists = marked.str.fullmatch(r"(1,)?(2,)?(3,)?(4,)?(5,)?(6,)?(7,)?(8,)?[1-9]")
    if usual_mark == "." and (lists & (marked.str[-1] > marked.str[-3])).all():
        return ".", None  # "1,3" lists the boxes that were ticked
    doubtful = marked.str.fullmatch(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
    if not doubtful.all():
        plain = marked[~doubtful]
        last = plain.str.replace(r"^.*([.,])[^.,]*$", r"\1", regex=True)
        repeated = plain.str.contains(r",.*,|\..*\.") & ~plain.str.contains(r",.*\.|\..*,")
        return ("," if ((last == ",") != repeated).mean() > 0.5 else "."), None
    example = str(marked.iloc[0])
    if "," in example:
        return usual_mark or ".", None if usual_mark else example
    return ".", example if usual_mark == "," else None


def parse_numbers(texts: "pd.Series[str]", mark: str) -> NDArray[np.float64]:
    """Read numbers with the given decimal mark and any grouping of thousands; others are NaN."""
    group = "[,' ]" if mark == "." else "[.' ]"
    grouped = texts.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}][0-9]*)?")
    if grouped.any():
        texts = texts.mask(grouped, texts.str.replace(group, "", regex=True))
    plain = pc.utf8_normalize(pa.array(texts, pa.string()), "NFKC")  # full-width digits
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "−", "-")
    numbers = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None)
    return np.array(pc.cast(numbers, pa.float64()), dtype=np.float64)
