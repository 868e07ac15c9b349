"""What one column holds, tallied over every sheet: the evidence for its kind and its levels."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.cells import Cells
from mixzoo.data.table import Kind

MAX_LEVELS = 1000
MAX_CODED_LEVELS = 11  # a 0-10 scale; whole numbers with more values are amounts
_ID_NAME = re.compile(
    r"(^|[^a-z])(id|uuid|key|serial|index|row)$|^(id|no|nr|#)([^a-z]*$)|^id[^a-z]|番号$"
    r"|^(resp|response|respondent|participant|subject|case|record|person|patient|user|customer)"
    r"[^a-z]*(id|no|nr|num|number|code)?\.?$|[ _](no|nr|number)\.?$|^n[°o] |^matricule"
)


def _yes_or_no(keys: set[str]) -> bool:
    """F alone is as likely a sex or a grade, so it needs its T."""
    paired = "f" not in keys or not keys.isdisjoint({"t", "true"})
    return paired and keys <= spelling.YES | spelling.NO


@dataclass
class Census:
    name: str
    spellings: Counter[str] = field(default_factory=Counter)  # empty past MAX_LEVELS
    too_many: bool = False
    n_rows: float = 0.0
    filled: float = 0.0
    distinct: int = 0  # summed over sheets, so it equals ``filled`` if no sheet repeats a value
    numeric: float = 0.0
    dates: float = 0.0
    sentences: float = 0.0
    whole: bool = True
    rising: bool = True
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0
    squares: float = 0.0

    def add(self, cells: Cells, frequency: NDArray[np.float64] | None) -> None:
        counts = cells.counts(frequency)
        seen = counts > 0
        self.n_rows += len(cells.codes) if frequency is None else frequency.sum()
        self.filled += counts.sum()
        self.distinct += int(seen.sum())
        self.too_many |= bool(seen.sum() > 4 * MAX_LEVELS or len(self.spellings) > 4 * MAX_LEVELS)
        if not self.too_many:
            for text, count in zip(cells.spellings, counts.tolist(), strict=True):
                if count:
                    self.spellings[text] += int(count)
        if not cells.numeric:
            self.dates += counts[cells.dates].sum()
            long = cells.texts.str.contains(" .* |[\u3000-\u9fff]{8}")
            self.sentences += counts[long.to_numpy(bool)].sum()
        is_number = seen & np.isfinite(cells.numbers)
        numbers, weights = cells.numbers[is_number].clip(-1e100, 1e100), counts[is_number]
        self.numeric += weights.sum()
        self.whole &= bool((np.floor(numbers) == numbers).all())
        self.rising = (
            self.rising
            and self.distinct == self.filled
            and bool((np.diff(cells.per_row(cells.numbers, np.nan)) > 0).all())
        )
        self.low, self.high = numbers.min(initial=self.low), numbers.max(initial=self.high)
        self.total += (weights * numbers).sum()
        self.squares += (weights * numbers**2).sum()

    def answers(self) -> dict[str, list[str]]:
        """The spellings of each distinct answer, commonest first, with the answers in order."""
        answers: dict[str, list[str]] = {}
        for text in sorted(self.spellings, key=lambda text: (-self.spellings[text], text)):
            answers.setdefault(spelling.level_key(text), []).append(text)
        # A failed formula is no answer. Encoding refuses it, at its address.
        keys = sorted(answers.keys() - spelling.FORMULA_ERRORS, key=spelling.level_order)
        return {key: answers[key] for key in keys}

    @property
    def n_levels(self) -> int:
        return MAX_LEVELS + 1 if self.too_many else len(self.answers())

    @property
    def dispersion(self) -> float:
        """Variance over mean."""
        mean = self.total / self.numeric
        return (self.squares / self.numeric - mean**2) / mean if mean else 1.0

    def not_an_item(self, as_levels: bool) -> str | None:
        """Why the column should not be modelled unasked, if it shouldn't."""
        if not (self.filled and self.n_levels):
            return "it is empty"
        if self.dates > 0.9 * self.filled:
            return "it holds dates"
        if self.filled < 0.9 * self.n_rows and self.n_levels == 1:
            return "it holds one answer and gaps; if a gap means no, write no in those cells"
        levels = self.distinct if self.too_many else self.n_levels
        numbers = self.numeric > 0.9 * self.filled
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name)
        if _ID_NAME.search(spelling.fold(words)) and levels > min(0.9 * self.filled, 20):
            return "it looks like an identifier"
        unique = levels == self.filled
        serial = (self.rising and levels >= 20) or as_levels or self.high - self.low < 1.5 * levels
        if numbers and self.whole and unique and levels >= 10 and serial:
            return "it looks like an identifier"
        fewest = (2 if unique else 4) if self.sentences > 0.5 * self.filled else 5 if unique else 9
        varied = levels > max(fewest, 0.5 * self.filled) or levels > max(50, 0.1 * self.filled)
        if not numbers and (varied or levels > MAX_LEVELS):
            return "it looks like free text or an identifier"
        return None

    def kind(self, rounded: bool) -> Kind:
        """The kind that the values suggest."""
        few = not self.too_many
        keys = set(self.answers())
        if few and self.whole and (len(keys) == 2 or _yes_or_no(keys)):
            return "binary"
        coded = few and self.whole and len(keys) <= MAX_CODED_LEVELS
        if coded or self.numeric <= 0.5 * self.filled:
            return "choice"
        # Counts vary at least as much as a Poisson; heights and years vary far less.
        counts = (self.whole or rounded) and self.low >= 0 and self.dispersion > 0.8
        return "count" if counts else "real"

    def binary_levels(self) -> tuple[str, str]:
        """The (no, yes) of a yes/no column. A third value is refused later, at its address."""
        answers = self.answers()
        count = {key: sum(self.spellings[text] for text in answers[key]) for key in answers}
        common = sorted(answers, key=lambda key: -count[key])
        known = [key for key in common if key not in ("f", "t") or _yes_or_no(set(common))]
        no, yes = ([k for k in known if k in words] for words in (spelling.NO, spelling.YES))
        if (no and yes) or len(no) + len(yes) == len(common):
            default = ("0", "1") if set(common) <= {"0", "1"} else ("no", "yes")
            return (
                answers[no[0]][0] if no else default[0],
                answers[yes[0]][0] if yes else default[1],
            )
        if not self.whole or (self.numeric and "0" in answers and len(common) > 2):
            return "0", "1"
        if "2" in answers and (len(common) == 1 or "1" in answers):
            return "1", "2"
        pair = [answers[key][0] for key in answers if key in common[:2]]
        return (pair[0], pair[1]) if len(pair) == 2 else (f"not {pair[0]}", pair[0])
