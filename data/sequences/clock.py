"""What one step of a sequence is, in the user's own times."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.errors import counted
from mixzoo.data.spelling import spell

Unit = Literal["number", "label", "school year", "second", "day", "month"]
Period = Literal["day", "week", "month", "quarter"]
_CALENDAR = {"second": "s", "day": "D", "month": "M"}


@dataclass(frozen=True)
class Clock:
    """A time is a number of units: since 1970 for dates, and its place for a label."""

    name: str
    unit: Unit = "number"
    labels: tuple[str, ...] = ()
    around: tuple[str, ...] = ()  # the text before and after a number, as in "wave 3"
    step: float = 1.0
    first_wave: float | None = None  # where all sequences begin, unless each has its own start
    earliest: float = 0.0
    n_waves: int = 1  # the steps of the longest sequence
    has_zone: bool = False  # so that its seconds are in UTC
    day_first: bool | None = None
    period: Period | None = None  # what follows the year in a number such as 202403

    @property
    def is_calendar(self) -> bool:
        return self.unit in _CALENDAR

    def spelt(self, times: NDArray[np.float64]) -> NDArray[Any]:
        """As the user would write them."""
        if self.unit == "school year":
            return np.array([f"{year}/{(year + 1) % 100:02}" for year in map(int, times)])
        if self.is_calendar:
            instants = times.round().astype(np.int64).astype(f"M8[{_CALENDAR[self.unit]}]")
            return instants.astype("M8[s]")
        if self.unit == "label":
            last = len(self.labels) - 1
            return np.array(
                [self.labels[min(n, last)] + f" +{n - last}" * (n > last) for n in map(int, times)]
            )
        times = times.round(9)
        if self.around:
            return np.array([spell(own).join(self.around) for own in times])
        return times if (times % 1).any() else times.astype(np.int64)

    def waves(self, count: int) -> list[str]:
        """The first steps by their times or, if sequences start apart, by their numbers."""
        if self.first_wave is None:
            return [str(number + 1) for number in range(count)]
        times = self.spelt(self.first_wave + self.step * np.arange(count))
        if self.is_calendar:
            times = times.astype(f"M8[{_CALENDAR[self.unit]}]")
        return list(map(str, times))

    @property
    def step_in_words(self) -> str:
        if self.is_calendar or self.unit == "school year":
            return counted(self.step, self.unit)
        return "one wave" if self.unit == "label" else f"{self.step:g} in {self.name!r}"
