"""What the text of a cell means wherever it stands: missing, a number, a yes or a no, or an answer.

Python and Arrow both run these patterns, so they keep to the syntax that the two share.
"""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# "None" is absent on purpose: people give it as an answer.
MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>", ".", "#null!"})
YES = frozenset({"1", "yes", "y", "true", "t", "oui", "ja", "si", "sí", "sim", "はい", "checked"})
NO = frozenset({"0", "no", "n", "false", "f", "non", "nein", "nee", "não", "いいえ", "unchecked"})
TICKED = YES | {"x", "✓", "✔", "✔️", "☑", "☒", "√", "○", "on", "selected", "ticked"}
UNTICKED = NO | {"off", "not selected", "unselected", "unticked", "☐"}

UNCALCULATED = "#UNCALCULATED"  # stands for a workbook's formula that has no stored value
FORMULA_ERROR = rf"^(#div/0!|#value!|#ref!|#name\?|#num!|#spill!|#calc!|{UNCALCULATED})$"
MARK = r"^(\?{1,3}|\*{1,3}|[-–—_]{1,3}|\.{2,3}|…)$"
NO_ANSWER = (
    r"refus|declin|(don.?t|do not) know|can.?t (say|choose)|skip|(prefer|rather) not|unknown"
    r"|no (answer|response|reply|opinion|data)|does.?n.?t apply|keine angabe|weiß nicht"
    r"|not (applicable|answered|ascertained|asked|available|known|stated|sure)"
    r"|^(missing|blank|unsure|inapplicable|n/?a|dk|d/k|dk/na|iap)$"
)

UNIT = "[$€£¥₹₩₽₺円%]|EUR|USD|GBP|CHF"
PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_DIGITS = r"[.,]?[0-9]+([.,'][0-9]+|[ ][0-9]{3})*\.?"
# As people write it. In Excel's accounting format, "$ -" is zero.
NUMBER = (
    rf"^\(?[-+−]?(({UNIT}) ?)?[-(]?{_DIGITS}([eE][+-]?[0-9]+)?\)?( ?({UNIT}))?\)?$"
    r"|^[$€£¥] ?- ?\?*$|^- ?[€£]$"
)
DATE = (
    r"^(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}"
    r"|\d{4}年\d{1,2}月\d{1,2}日|\d{1,2}-(Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})($|[ T,])"
)


def fold(text: str) -> str:
    """Remove the differences that typing makes: letter case, spacing and character width."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def is_number(text: str) -> bool:
    """Whether the text is a plain number with either decimal mark."""
    return re.match(PLAIN_NUMBER, text.strip().replace(",", ".")) is not None


def as_number(text: str) -> float:
    """Of a text that :func:`is_number`."""
    return float(text.replace(",", "."))


def fits(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def matching(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """:func:`fits`, for each of many texts."""
    return np.array(pc.match_substring_regex(texts, pattern, ignore_case=True), dtype=bool)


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
    number = float(key) if re.match(PLAIN_NUMBER, key) else np.inf
    return number, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", key)]


def split_options(text: str, separator: str) -> list[str]:
    """The options that a multi-select cell lists. A separator in brackets separates nothing."""
    if re.fullmatch(r"\[(['\"].*['\"])?\]", text):  # a list, as Python and JSON write it
        return [option for _, option in re.findall(r"(['\"])(.+?)\1", text)]
    parts = re.split(rf"{re.escape(separator)}(?![^()\[\]]*[)\]])", text)
    return [part.strip() for part in parts if part.strip()]


def without_units(texts: pa.Array) -> pa.Array:
    """Numbers without a currency or a percent sign, and with a minus in place of brackets."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")  # full-width digits
    if not (dressed := matching(texts, rf"{UNIT}|\(")).any():
        return texts
    bare = pc.replace_substring_regex(texts, f"(?i) ?({UNIT}) ?", "")
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$", r"-\1")
    bare = pc.replace_substring_regex(bare, r"^-\?*$", "0")
    return pc.if_else(dressed & matching(texts, NUMBER), bare, texts)


def parse_numbers(texts: pa.Array, mark: str) -> NDArray[np.float64]:
    """Read numbers with the given decimal mark, as people write them. Other texts are NaN."""
    bare, group = without_units(texts), "[,' ]" if mark == "." else "[.' ]"
    grouped = matching(bare, rf"^[+-]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}][0-9]*)?$")
    if grouped.any():
        bare = pc.if_else(grouped, pc.replace_substring_regex(bare, group, ""), bare)
    plain = pc.replace_substring(bare, mark, ".")
    numbers = pc.cast(pc.if_else(matching(plain, PLAIN_NUMBER), plain, None), pa.float64())
    # 45% is 0.45, which is what a workbook stores for it.
    return np.array(numbers, dtype=np.float64) / np.where(matching(texts, "[%％]"), 100, 1)
