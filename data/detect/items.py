"""From the summary of a column that is to be modelled to its entry in the plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from mixzoo.data import spelling
from mixzoo.data.detect import levels, ticks
from mixzoo.data.detect.families import Choice, choose_family
from mixzoo.data.detect.plan import Entry
from mixzoo.data.detect.scales import scale_order
from mixzoo.data.detect.shapes import plausible_families, zeros_hide_prices
from mixzoo.data.detect.summary import MAX_LEVELS, ColumnSummary
from mixzoo.data.errors import InputError, Note
from mixzoo.data.table import Column, Kind

NAMED_FAMILY = "the family was named"
_NO_AND_YES = ("no", "yes")


@dataclass(frozen=True)
class ItemMaker:
    """``family`` is the user's, if any. What is guessed is added to ``notes``."""

    summary: ColumnSummary
    family: str | None
    kinds: Mapping[str, Kind]
    notes: list[Note]

    def item(
        self,
        given_levels: tuple[str, ...] | None,
        rounded: bool,
        choose: Callable[[ColumnSummary, bool], Choice] = choose_family,
    ) -> Entry:
        summary = self.summary.without(levels.strays(self.summary))
        if self.family is not None:
            choice = Choice(self.family, NAMED_FAMILY)
        elif given_levels:
            choice = Choice("bernoulli" if len(given_levels) == 2 else "categorical", "data.levels")
        elif not summary.n_filled:
            choice = Choice("gaussian", "formulas without a value")
        else:
            choice = choose(summary, rounded)
        column = self._column(choice.family, self.summary.codes)
        if column.kind in ("binary", "choice"):
            own = self._levels(summary, column.kind == "binary", given_levels)
            column = replace(column, levels=own.names, ordered=own.ordered, codes=own.codes)
        elif len(numbers := summary.histogram[0]):
            column = replace(column, span=(float(numbers[0]), float(numbers[-1])))
            if summary.matching("%").any():
                self._note("Read percentages as fractions, so that 45% is 0.45")
        why = choice.why + ", in order" * column.ordered
        entry = Entry(summary.name, "item", why, self.summary.n_missing, (column,))
        if self.family is not None:
            return entry
        if choice.family == "gaussian" and zeros_hide_prices(summary):
            self._note(
                "Its zeros rule out the lognormal, so the long tail may be cut into clusters",
                "If a 0 is no amount, add it to data.missing; else model its log(1 + x).",
            )
        return replace(entry, plausible=plausible_families(summary, choice.family))

    def tick_box(self, guessed: bool) -> Entry:
        if guessed:
            self._note("Read as tick boxes, in which a blank is a no", "data.tick_boxes chooses.")
        answers = self.summary.answers
        tick = next(
            (texts[0] for key, texts in answers.items() if key not in spelling.UNTICKED), "yes"
        )
        column = replace(self._yes_or_no(), tick=tick)
        return Entry(column.name, "item", "a tick box", self.summary.n_coded, (column,))

    def multi_select(self, separator: str, guessed: bool) -> Entry:
        name = self.summary.name
        listed, written_in = ticks.options(self.summary, separator)
        if not 0 < len(listed) <= MAX_LEVELS:
            raise InputError(
                f"column {name!r} lists {len(listed):,} options that recur, and may list 1 to "
                f"{MAX_LEVELS:,}; check its separator in data.multi_select"
            )
        if guessed:
            self._note(
                "Read as multi-select, with an item for each option",
                "data.multi_select overrides this.",
            )
        what = "Left out the options that only one row gives"
        self.notes.extend(Note(what, f"{option[:40]!r} in {name!r}") for option in written_in)
        shared = replace(self._yes_or_no(), multi_select=(name, separator), question="")
        columns = tuple(replace(shared, name=f"{name}: {own}", tick=own) for own in listed)
        why = f"options separated by {separator!r}"
        return Entry(name, "item", why, self.summary.n_coded, columns)

    def _note(self, what: str, way_out: str = "") -> None:
        self.notes.append(Note(what, repr(self.summary.name), way_out))

    def _column(self, family: str, codes: dict[str, int]) -> Column:
        """The column, in which ``codes`` and whatever its file declares are missing."""
        summary, declared = self.summary, self.summary.declared
        doubtful = dict(codes)
        # Among words that form no scale, such as regions, NA may well be one of them.
        if (
            summary.missing_words["NA"]
            and not summary.mostly_numbers
            and summary.n_levels <= MAX_LEVELS
        ):
            keys = list(summary.answers)
            if len(keys) > 1 and not (levels.yes_or_no(set(keys)) or scale_order(keys)):
                doubtful["NA"] = summary.missing_words["NA"]
        for code, count in doubtful.items():
            where, way_out = f"{count:,} in {summary.name!r}", "If it is an answer, set data.valid."
            self.notes.append(Note(f"Read {code!r} as missing", where, way_out))
        if any(summary.missing_words[code] for code in declared.missing):
            self._note("Read as missing the codes that the file declares missing")
        missing = (*codes, *declared.missing)
        return Column(
            summary.name, family, self.kinds[family], missing=missing, question=declared.question
        )

    def _yes_or_no(self) -> Column:
        """A column in which a blank or a dash is a no."""
        codes = {code: n for code, n in self.summary.codes.items() if spelling.is_number(code)}
        column = self._column(self.family or "bernoulli", codes)
        if column.kind not in ("binary", "choice"):
            raise InputError(f"column {column.name!r} holds ticks, so it can't be {column.family}")
        return replace(column, levels=_NO_AND_YES)

    def _levels(
        self, summary: ColumnSummary, binary: bool, given: tuple[str, ...] | None
    ) -> levels.Levels:
        if given is not None:
            return levels.given_levels(summary, given, binary)
        if summary.n_levels > MAX_LEVELS and not binary:
            raise InputError(
                f"column {summary.name!r} has more than {MAX_LEVELS:,} levels, the limit; "
                "leave it out of data.columns or give it a family for numbers"
            )
        if not summary.n_filled:  # of failed formulas alone, which are refused at their address
            return levels.Levels(_NO_AND_YES)
        for texts in summary.answers.values():
            if len(texts) > 1:
                where = f"{' and '.join(map(repr, texts[:3]))} in {summary.name!r}"
                self.notes.append(Note("Read as one answer", where))
        return levels.binary_levels(summary) if binary else levels.choice_levels(summary)
