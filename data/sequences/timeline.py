"""Whose each line is, and at which step of that person's sequence it stands."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.detect.times import Times, read_times
from mixzoo.data.errors import InputError, Note, counted, first_few
from mixzoo.data.options import ROW_ORDER, DataOptions
from mixzoo.data.readers.joined import joined, numbered_ids
from mixzoo.data.sequences.clock import Clock
from mixzoo.data.sheet import Sheet

MAX_STEPS = 30_000_000
_MOST_STEPS_PER_LINE, _FEW_STEPS = 20, 1000  # past both, the times are no grid at all
_OFF_THE_GRID = 0.05  # of a step, which rounding can explain


class Timeline:
    """``person`` and ``step`` are [lines], and ``start`` is each person's time at step 0.

    With the ``known`` clock of a fitted model, the times must lie on its grid.
    """

    def __init__(self, sheets: Iterable[Sheet], options: DataOptions, known: Clock | None) -> None:
        assert options.time is not None
        names = [name for name in (options.id, options.time) if name is not None]
        plain = options.model_copy(update={"missing": ()})  # those codes are for answers
        self.lines = lines = joined(
            sheets, plain, lambda first: [*dict.fromkeys(map(first.find, names))]
        )
        if len(lines.names) < len(names):
            raise InputError("data.id and data.time must be different columns")
        self._time, self.person = lines.names[-1], np.zeros(len(lines), np.int32)
        if options.id is not None:
            self.person = numbered_ids(lines.cells(options.id))
            problem = "is no id, and every row needs one; fill it in, or remove the row"
            lines.refuse(self.person[:, None] < 0, lines.names[:1], problem)
        times, clock = read_times(lines, self._time, known)
        self._notes_on_ids = [] if options.id is None else self._merge_letter_cases(times)
        order = np.lexsort([times, self.person])
        is_first = np.diff(self.person[order], prepend=-1) > 0
        self.first_lines, self.start = order[is_first], times[order[is_first]]
        self._refuse_repeats(order, ~is_first[1:] & (np.diff(times[order]) == 0))

        clock = known or self._with_grid(clock, times)
        if clock.first_wave is not None:
            self.start = np.full(len(self.start), clock.first_wave)
        self.step = self._on_grid(times - self.start[self.person], clock)
        self.lengths = 1 + np.maximum.reduceat(self.step[order], np.flatnonzero(is_first))
        self.clock = known or replace(clock, n_waves=int(self.lengths.max()))
        self._refuse_too_many_steps(is_new=known is not None)

    def _merge_letter_cases(self, times: Times) -> list[Note]:
        """P1 and p1 are one person, unless some such pair is seen at the same time."""
        name = self.lines.names[0]
        if (cells := self.lines.cells(name)).numeric:
            return []
        firsts = np.unique(self.person, return_index=True)[1]
        ids = pd.Series(cells.texts.take(cells.codes[firsts]).to_pandas(), dtype="string")
        if not (twins := (folded := ids.str.lower()).duplicated(keep=False)).any():
            return []
        merged = folded.factorize()[0].astype(np.int32)[self.person]
        pair = " and ".join(map(repr, ids[folded == folded[twins].iloc[0]]))
        where = f"{pair} in {name!r}, and any like them"
        if pd.DataFrame({"person": merged, "time": times}).duplicated().any():
            return [Note("Read as different people, as some have rows at the same time", where)]
        self.person = merged
        return [Note("Read as one person", where)]

    def _refuse_repeats(self, order: NDArray[np.intp], repeats: NDArray[np.bool_]) -> None:
        if repeats.any():
            lines, (one, other) = self.lines, order[repeats.argmax() :][:2]
            whose = "the same id and" if len(lines.names) > 1 else "the same"
            way_out = "keep one" if len(lines.names) > 1 else "for several sequences, set data.id"
            raise InputError(
                f"{lines.row_address(one)} and {lines.row_address(other)} have {whose} "
                f"{self._time!r} ({counted(int(repeats.sum()), 'such repeat')} in all); {way_out}"
            )

    def _with_grid(self, clock: Clock, times: Times) -> Clock:
        """If most people are there at the first time, those who join later have missed waves."""
        start, first = self.lines.options.start, float(times.min())
        is_panel = len(self.start) > 1 and (self.start == first).mean() >= 0.5
        is_shared = start == "first_wave" or (start == "auto" and is_panel)
        since = times - (first if is_shared else self.start[self.person])
        step = 1.0 if clock.unit == "label" else _common_step(np.unique(since))
        return replace(clock, step=step, earliest=first, first_wave=first if is_shared else None)

    def _on_grid(self, since: Times, clock: Clock) -> NDArray[np.int64]:
        steps, lines, names = since / clock.step, self.lines, [self._time]
        lines.refuse(steps[:, None] < -_OFF_THE_GRID, names, "is before the model's first wave")
        problem = f"lies between two steps, which are {clock.step_in_words} apart; round the times"
        lines.refuse(abs(steps - steps.round())[:, None] > _OFF_THE_GRID, names, problem)
        return steps.round().clip(max=2**50).astype(np.int64)

    def _refuse_too_many_steps(self, is_new: bool) -> None:
        n_steps, n_lines = self.lengths.sum(dtype=np.float64), len(self.step)
        is_sparse = not is_new and n_steps > max(_MOST_STEPS_PER_LINE * n_lines, _FEW_STEPS)
        if is_sparse or n_steps > max(MAX_STEPS, n_lines):
            raise InputError(
                f"with a step of {self.clock.step_in_words}, the {n_lines:,} rows would be spread "
                f"over {n_steps:,.0f} steps; look for a mistyped time, or number the waves"
            )
        if n_steps > MAX_STEPS:
            raise InputError(f"sequences are limited to {MAX_STEPS:,} steps in all")

    @property
    def in_words(self) -> str:
        clock, n_skipped = self.clock, int(self.lengths.sum()) - len(self.step)
        step = "one row" if clock.name == ROW_ORDER else clock.step_in_words
        skipped = f", and {counted(n_skipped, 'step')} without a row" * bool(n_skipped)
        if len(self.start) == 1:
            return f"One series, with a step of {step}{skipped}."
        where = "their own first times" if clock.first_wave is None else f"time {clock.waves(1)[0]}"
        return (
            f"{len(self.start):,} sequences that begin at {where}, with a step of {step}{skipped}."
        )

    @property
    def notes(self) -> list[Note]:
        clock, notes = self.clock, list(self._notes_on_ids)
        way_out = "Look for a mistyped time. To make waves neighbours, list them in data.levels."
        empty = np.flatnonzero(np.bincount(self.step) == 0)
        if clock.first_wave is not None and len(empty):
            what = f"Counted as waves, though no row has this {self._time!r}"
            waves = np.array(clock.waves(int(self.lengths.max())))[empty]
            notes.append(Note(what, first_few(waves, 8), way_out))
        elif self.lengths.sum() > 2 * len(self.step):
            notes.append(Note("Most steps have no row", f"each is {clock.step_in_words}", way_out))
        return notes

    def of_people(self, values: NDArray[Any], what: str) -> NDArray[Any]:
        """From values [lines, ...] that must be the same on all of a person's lines."""
        own = values[self.first_lines]
        expected = own[self.person]
        differ = (values != expected) & ((values == values) | (expected == expected))
        if (lines := np.flatnonzero(differ.reshape(len(values), -1).any(axis=1))).size:
            pair = int(self.first_lines[self.person[lines[0]]]), int(lines[0])
            raise InputError(
                f"{' and '.join(map(self.lines.row_address, pair))} are in one sequence, and "
                f"differ in {what}; give the same on all of a person's rows, and no blank"
            )
        return np.asarray(own)


def _common_step(times: Times) -> float:
    """The longest of which all these rising times are multiples. The first is 0."""
    if len(times) == 1:
        return 1.0
    for scale in 10.0 ** np.arange(3):
        scaled = scale * times
        if scaled[-1] < 2**53 and np.allclose(scaled, scaled.round(), rtol=0, atol=1e-6):
            step = float(np.gcd.reduce(scaled.round().astype(np.int64)) / scale)
            if scale == 1 or step >= 0.2 * np.diff(times).min():  # or they are rounded fractions
                return step
    gaps = np.diff(times)
    return float(times[-1] / (gaps / gaps.min()).round().sum())
