"""The one way in: any input becomes sheets that can be read again and again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mixzoo.data import sparse_input
from mixzoo.data.covariates import are_complete
from mixzoo.data.design import Design, read_design, weighted_patterns, within
from mixzoo.data.detect import sparse
from mixzoo.data.detect.families import KINDS
from mixzoo.data.detect.inputs import covariates_of, notes_on_rows, notes_on_sequences
from mixzoo.data.detect.logs import refuse_a_log
from mixzoo.data.detect.plan import Entry, Plan, Related
from mixzoo.data.detect.planner import Planner
from mixzoo.data.detect.requests import Families, Requests
from mixzoo.data.detect.shapes import under_covariance
from mixzoo.data.encoding import Encoder, check_frequency, read_frequency, read_values
from mixzoo.data.errors import InputError, Note, listing, merged
from mixzoo.data.exposures import with_exposures
from mixzoo.data.options import ROW_ORDER, DataOptions
from mixzoo.data.patterns import Patterns
from mixzoo.data.readers.logs import Log
from mixzoo.data.readers.opening import Opened
from mixzoo.data.readers.sparse import Matrix
from mixzoo.data.schema import Schema
from mixzoo.data.sequences.assembly import Assembled, assembled, counted, patterns_of
from mixzoo.data.sequences.clock import Clock
from mixzoo.data.sequences.panels import WAVE, with_times
from mixzoo.data.sequences.timeline import Timeline
from mixzoo.data.sheet import Frequency, Sheet, Stream
from mixzoo.data.table import (
    COVARIATES,
    DESIGN,
    OUTCOMES,
    Column,
    Covariance,
    Kind,
    Table,
    concatenate,
)
from mixzoo.data.team import Team
from mixzoo.data.unseen import Unseen


class Source:
    """``data`` is a table in memory or a path. Without it, ``options`` says where the data is.

    How a log or a sparse matrix becomes sheets is settled by the plan, or by the fitted model.
    The members of a ``team`` each read their share, and so must all make the same calls.
    """

    def __init__(
        self,
        data: Any = None,
        options: DataOptions | None = None,
        weights: Any = None,
        team: Team | None = None,
    ) -> None:
        options = options or DataOptions()
        # A person's lines may stand in any file, so each member reads all of those.
        self.team = Team() if team is None or options.has_times else team
        opened = Opened(data, options, self.team)
        self.options, self.image_shape = opened.options, opened.image_shape
        self.notes, self.paths = opened.notes, opened.paths
        self.several_files = len(opened.paths) > 1
        self._parts = opened.parts
        self._matrix = opened.matrix
        self._reading: sparse_input.Reading | None = None
        self._given_weights = weights.cpu() if hasattr(weights, "cpu") else weights
        self._tell_of_unseen: Callable[[list[Note]], None] | None = None
        self._timeline: Timeline | None = None
        if options.has_times:
            self._add_times()

    def _add_times(self) -> None:
        if self._matrix is not None or self.options.long is not None:
            raise InputError("sequences need a row for each step, and no log or sparse matrix")
        sheets, self.options, notes, n_lines = with_times(
            list(self.sheets()) or [self.first], self.options
        )
        self._parts, self.notes = [partial(iter, sheets)], self.notes + notes
        if self._given_weights is not None and n_lines > 1:
            self._given_weights = np.repeat(self._given_weights, n_lines, axis=0)

    @property
    def inputs(self) -> list[Path]:
        """Every file that it reads."""
        return [*self.paths, *filter(None, [self.options.labels_path])]

    @cached_property
    def _weights(self) -> Any:
        given = self._given_weights
        return None if given is None else check_frequency(given, sum(map(len, self.sheets())))

    def _sparse_input(self) -> Log | Matrix | None:
        if self._matrix is not None or self.options.long is None:
            return self._matrix
        lines, self._parts = self.sheets(), []  # so that the lines can be freed
        vars(self).pop("first", None)
        return Log(lines, self.options)

    def _read_as(self, reading: sparse_input.Reading) -> None:
        self._reading, self._parts, self.several_files = reading, [reading.sheets], False
        vars(self).pop("first", None)

    def sheets(self) -> Iterator[Sheet]:
        return self.team.in_turns(self._parts)

    def each[T](self, work: Callable[[Sheet, Frequency], T], for_all: bool = True) -> Iterator[T]:
        """The work on each sheet, in order. Without ``for_all``, only a team's first gets it."""
        if self._weights is not None and self.options.frequency is not None:
            raise InputError("both sample_weight and data.frequency count the rows; give only one")
        row = 0

        def on_part(part: Stream) -> Iterator[T]:
            nonlocal row
            for sheet in part():
                if self._weights is not None:
                    yield work(sheet, self._weights[row : row + len(sheet)])
                else:
                    name = self.options.frequency
                    yield work(sheet, None if name is None else read_frequency(sheet, name))
                row += len(sheet)

        return self.team.in_turns([partial(on_part, part) for part in self._parts], for_all)

    @classmethod
    def for_scoring(
        cls,
        data: Any,
        options: DataOptions,
        schema: Schema,
        tell: Callable[[list[Note]], None],
        weights: Any = None,
    ) -> "Source":
        """New data for a fitted model. It may lack the id, the label and the frequency.

        After each pass over the rows, ``tell`` hears of the answers that the model never saw.
        """
        names = list(schema.origins) if schema.named else None
        if options.time == ROW_ORDER and schema.clock and schema.clock.name == WAVE:
            options = options.model_copy(update={"time": None, "waves": "auto"})  # as was found
        source = cls(data, options.model_copy(update={"columns": names}), weights)
        if options.long is not None and source._is_wide(options.long.item, schema):
            source.options = source.options.model_copy(update={"long": None})
        if (given := source._sparse_input()) is not None:
            source._read_as(sparse_input.for_scoring(given, source.options, schema))
        first, options = source.first, source.options
        roles = {"id": options.id, "label": options.label, "frequency": options.frequency}
        absent = [role for role, name in roles.items() if name and not first.has(name)]
        source.options = options.model_copy(update=dict.fromkeys(absent))
        source._tell_of_unseen = tell
        return source

    def _is_wide(self, item: str, schema: Schema) -> bool:
        """Whether new data for the model of a log has a column for each item."""
        if self._matrix is not None or not self.first.named:
            return True
        return not self.first.has(item) and self.first.has(schema.columns[0].name)

    @cached_property
    def first(self) -> Sheet:
        for part in self._parts:
            sheet = self.team.first(next(part(), None) if self.team.rank == 0 else None)
            if sheet is not None:
                return sheet
        raise InputError("the data has no rows")

    def plan(
        self,
        family: Families = None,
        count_all: bool = False,
        kinds: Mapping[str, Kind] = KINDS,
        covariance: Covariance | None = None,
    ) -> Plan:
        """Find the items and their levels. ``count_all`` counts other columns' missing values too.

        ``kinds`` says what each family that may be named models.
        """
        if self._reading is None and (given := self._sparse_input()) is not None:
            self._read_as(sparse_input.for_fitting(given, self.options, family, kinds))
            del given
            pa.default_memory_pool().release_unused()  # which held the text of a log's lines
        options, first, reading = self.options, self.first, self._reading
        is_open = not (options.columns or options.has_times or isinstance(family, Mapping))
        if reading is None and first.named and is_open:
            refuse_a_log(first)
        if reading is not None and (reading.absent or reading.items):
            options = options.model_copy(update={"columns": reading.names})
            family = reading.family if reading.family or reading.items else family
        planner = Planner(self, first, options, Requests(first, options, family, kinds))
        listed = {}
        if reading is not None and reading.items is not None:
            entry = sparse.entry_of(reading.items, reading.family, kinds, options)
            listed[entry.name] = entry
            counts = {own.name: own.family for own in entry.columns if own.kind == "count"}
            planner.asked.exposures.settle_by_family(counts)
        entries = planner.entries(count_all) | listed
        items = [*planner.asked.candidates, *listed]
        columns = tuple(own for name in items for own in entries[name].columns)
        if not columns:
            raise InputError(
                " ".join(["No column is left to model.", *merged(planner.notes, width=60)])
            )
        if clash := [own.name for own in columns if own.multi_select and own.name in entries]:
            raise InputError(f"{listing(clash)} is both a column and an option; rename the column")
        shape = self.image_shape
        if shape is not None and shape[0] * shape[1] != len(columns):
            if options.image_shape is not None:
                raise InputError(f"image_shape {shape} doesn't fit the {len(columns)} columns")
            shape = None
        n_inputs = len(first.names) - (0 if first.named else len(options.reserved))
        n_inputs = len(columns) if listed else n_inputs
        asked, read = planner.asked, _inputs_in(entries)
        covariates = covariates_of(asked.terms, read, asked.group)
        columns = asked.exposures.attached(columns, read, self, planner.notes)
        exposures = {column.name: column.exposure for column in columns}
        for name, entry in entries.items():
            if entry.columns and (exposure := exposures[entry.columns[0].name]):
                entries[name] = replace(entry, why=f"{entry.why}; {exposure}")
        absent = reading.absent if reading else None
        timeline = self.timeline() if options.has_times else None
        if timeline is not None:
            entry = entries[name := timeline.clock.name]
            entries[name] = replace(entry, why=timeline.in_words)
        schema = Schema(
            columns,
            first.named,
            options.rounding,
            options.scale,
            shape,
            n_inputs,
            covariates,
            absent,
            counts_lines=reading is not None and reading.counts_lines,
            clock=timeline.clock if timeline else None,
        )
        related = _related(asked, read)
        if related:  # so that a bad cell costs no fit
            list(self.each(lambda *rows: len(read_values(related.columns, *rows))))
        if timeline is not None:
            left_out = notes_on_sequences(timeline, options, entries.values())
        else:
            left_out = notes_on_rows(self, covariates) if covariates or options.has_design else []
            left_out += _notes_on_waves(columns)
        remarks = (*left_out, *planner.notes, *(reading.notes if reading else ()), *self.notes)
        plan = Plan(schema, tuple(entries.values()), planner.n_rows, remarks, related)
        return plan if covariance is None else under_covariance(plan, covariance)

    def plan_related(self, schema: Schema) -> tuple[Related, list[Note]]:
        """Only what a finished fit is related to, and what was guessed of that."""
        only = {
            "columns": list(schema.origins) if schema.named and not self.first.items else None,
            "covariates": (),
            **dict.fromkeys(("group", "exposure", "trials")),
        }
        asked = Requests(self.first, self.options.model_copy(update=only), None, KINDS)
        planner = Planner(self, self.first, self.options, asked)
        return _related(asked, _inputs_in(planner.inputs())), planner.notes

    def patterns(self, schema: Schema, memory: int | None = None) -> Patterns:
        """The rows that a fit uses, each as often as its frequency and its weight say."""
        if schema.clock is not None:
            return patterns_of(*counted(self.people(schema, self.options.has_design)))
        rows = Patterns(self._complete_rows(schema), memory)
        return weighted_patterns(rows, memory) if self.options.has_design else rows

    def timeline(self, known: Clock | None = None) -> Timeline:
        if self._timeline is None:
            self._timeline = Timeline(self.sheets(), self.options, known)
        return self._timeline

    def people(self, schema: Schema, with_design: bool = False) -> Assembled:
        """Every line, as a step in its person's sequence."""
        lines = concatenate(list(self.tables(schema, with_design=with_design)))
        return assembled(lines, self.timeline(schema.clock))

    def counted_tables(self, schema: Schema) -> Iterator[Table]:
        """The rows of ``patterns`` in the order of the input."""
        if not self.options.has_design:
            return self._complete_rows(schema)
        return map(
            Design(Patterns(self._complete_rows(schema))).weighted, self._complete_rows(schema)
        )

    def _complete_rows(self, schema: Schema) -> Iterator[Table]:
        for table in self.tables(schema, with_design=self.options.has_design):
            covariates = table.inputs.get(COVARIATES)
            yield table if covariates is None else within(table, are_complete(covariates))

    def tables(
        self, schema: Schema, outcomes: Sequence[Column] = (), with_design: bool = False
    ) -> Iterator[Table]:
        def with_inputs(sheet: Sheet, table: Table) -> Table:
            inputs = dict(table.inputs)
            if outcomes:
                inputs[OUTCOMES] = read_values(outcomes, sheet, table.frequency)
            if with_design:
                inputs[DESIGN] = read_design(sheet)
            return table.with_inputs(inputs)

        return self.each_encoded(schema, with_inputs)

    def each_encoded[T](
        self, schema: Schema, work: Callable[[Sheet, Table], T], for_all: bool = True
    ) -> Iterator[T]:
        """As :meth:`each`, with every row's items, exposures and covariates."""
        schema = replace(schema, rounding=self.options.rounding, scale=self.options.scale)
        covariates = schema.covariates.columns if schema.covariates else ()
        tell = self._tell_of_unseen
        inputs = Schema((*covariates, *schema.exposure_columns))
        unseen, new_levels = (Unseen(own) if tell else None for own in (schema, inputs))

        def encoded(sheet: Sheet, frequency: Frequency) -> T:
            if sheet.items is None:
                items = self._aligned(sheet, schema)
                table = Encoder(schema, items, frequency, unseen).table()
            else:
                items, table = sheet, sparse_input.listed_table(schema, sheet, frequency)
            if unseen is not None:
                unseen.add_table(table)
            if schema.exposures:
                table = with_exposures(table, schema, sheet, items, new_levels)
            if covariates:
                values = read_values(covariates, sheet, frequency, new_levels)
                table = table.with_inputs({COVARIATES: values})
            return work(sheet, table)

        yield from self.each(encoded, for_all)
        if tell and unseen and new_levels:
            tell(
                [
                    *(self._reading.notes if self._reading else ()),
                    *unseen.check(),
                    *new_levels.notes(),
                ]
            )

    def _aligned(self, sheet: Sheet, schema: Schema) -> Sheet:
        """Columns are matched by name; where one side has no names, by position."""
        names = list(schema.origins)
        if sheet.named and (schema.named or all(map(sheet.has, names))):
            return sheet
        frame = sheet.frame
        if reserved := [sheet.find(name) for name in self.options.reserved]:
            frame = frame.drop(columns=reserved)
        if not (schema.named or sheet.named) and frame.shape[1] == schema.n_inputs:
            return sheet
        if schema.exposure_columns:
            wanted = listing([*names, *(own.name for own in schema.exposure_columns)])
            shape = f"a table with {wanted}" if schema.named else f"{schema.n_inputs} columns"
            raise InputError(f"the model needs its counts and their exposures, so pass {shape}")
        if frame.shape[1] != len(names):
            raise InputError(f"the data has {frame.shape[1]} columns; the model has {len(names)}")
        return Sheet(frame.set_axis(names, axis=1), sheet.options, sheet.source, named=False)


def _inputs_in(entries: Mapping[str, Entry]) -> dict[str, Column]:
    return {name: entry.read_as for name, entry in entries.items() if entry.read_as}


def _related(asked: Requests, columns: Mapping[str, Column]) -> Related:
    outcomes = tuple(columns[name] for name in asked.outcomes)
    return Related(covariates_of(asked.three_step_terms, columns), outcomes)


def _notes_on_waves(columns: Sequence[Column]) -> list[Note]:
    way_out = "To follow people over the waves, set data.id and data.time."
    names = (own.name for own in columns if own.name.lower() == WAVE)
    return [Note("Modelled as an item, in unrelated rows", repr(name), way_out) for name in names]
