"""The ``data`` section of a config."""

from collections.abc import Mapping
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from mixzoo.data.spelling import spell
from mixzoo.data.table import Rounding


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return [value] if isinstance(value, str | int | float | dict) else value


def _text(value: Any) -> Any:
    return spell(value) if isinstance(value, int | float) else value


def _codes(value: Any) -> Any:
    return value if isinstance(value, Mapping) else as_list(value)


def _separator(value: Any) -> Any:
    return (
        {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
        if isinstance(value, str)
        else value
    )


def _names_columns(value: Any) -> Any:
    for own in value.values() if isinstance(value, Mapping) else [value]:
        if isinstance(own, bool) or not isinstance(own, str | Integral | None):
            raise ValueError("it takes the name of a column in the data, and not its values")
    return value


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(as_list)]
Codes = Annotated[tuple[Text, ...] | dict[Text, Texts], BeforeValidator(_codes)]
"""Values for every column, or for each of some columns."""
Separator = Annotated[str, BeforeValidator(_separator), Field(min_length=1, max_length=1)]
Trials = Annotated[int, Field(gt=0, le=10**10)] | str  # their number, or the column that has it
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


ROW_ORDER, FILE_NAME = "row", "file"  # as the time, if the data has no such column
Absent = Literal["zero", "missing"]


class Long(Section):
    """The columns of a log, which has a line for each id and item."""

    item: Text
    value: Text | None = None  # without it, lines are counted
    absent: Absent | None = None  # what it means that an id has no line for an item


class DataOptions(Section):
    path: Path | None = None
    dataset: (
        Literal["mnist", "anes96", "randhie", "earthquakes", "iris", "baskets", "panel"] | None
    ) = None
    source: str | None = None  # where to get the file, told when it is absent
    columns: Annotated[list[Text], BeforeValidator(as_list), Field(min_length=1)] | None = None
    id: Text | None = None
    label: Text | None = None
    frequency: Text | None = None
    long: Long | None = None
    time: Text | None = None
    waves: Literal["auto"] | Annotated[Texts, Field(min_length=2)] | None = None
    start: Literal["auto", "first_wave", "own"] = "auto"
    covariates: Texts = ()
    group: Text | None = None
    outcomes: Texts = ()
    three_step_covariates: Texts = ()
    weight: Text | None = None
    strata: Text | None = None
    psu: Text | None = None
    exposure: Annotated[Text | dict[Text, Text] | None, BeforeValidator(_names_columns)] = None
    trials: Annotated[Trials | dict[Text, Trials] | None, BeforeValidator(_names_columns)] = None
    missing: Codes = ()
    valid: Codes = ()
    levels: dict[Text, Texts] = {}
    tick_boxes: Texts | None = None
    multi_select: dict[Text, Separator] | None = None
    rounding: Rounding | None = None
    scale: Annotated[Positive, BeforeValidator(_fraction)] = 1.0
    sheet: PositiveInt | str | None = None
    encoding: str = "utf-8"
    separator: Separator | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    header_row: NonNegativeInt | None = None
    first_row: PositiveInt | None = None
    last_row: PositiveInt | None = None
    digits: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] | None = None
    labels_path: Path | None = None
    threshold: float | None = None
    image_shape: tuple[PositiveInt, PositiveInt] | None = None

    @property
    def reserved(self) -> list[str]:
        """The columns that are read but not modelled."""
        return [
            name for name in (self.id, self.time, self.label, self.frequency) if name is not None
        ]

    @property
    def beside_items(self) -> list[str]:
        """Those, and the other columns that a key names outright."""
        sizes = [self.exposure, self.trials]
        sizes += [own for key in sizes if isinstance(key, dict) for own in key.values()]
        named = [self.group, *self.outcomes, self.weight, self.strata, self.psu, *sizes]
        return [*self.reserved, *(name for name in named if isinstance(name, str))]

    @property
    def singles_out_items(self) -> bool:
        """Whether some key of a log is about particular items."""
        by_item = isinstance(self.exposure, dict) or isinstance(self.trials, dict)
        return by_item or bool(self.tick_boxes or self.multi_select)

    @property
    def has_times(self) -> bool:
        return self.time is not None or self.waves is not None

    @property
    def has_design(self) -> bool:
        return (self.weight, self.strata, self.psu) != (None, None, None)

    @property
    def described(self) -> list[str]:
        """The columns that some key says how to read."""
        keyed = (self.missing, self.valid, self.levels, self.multi_select)
        return [
            *(self.tick_boxes or ()),
            *(n for own in keyed if isinstance(own, dict) for n in own),
        ]
