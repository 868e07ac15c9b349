"""The processes that share the reading of a data set. Each takes every n-th part of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain


@dataclass(frozen=True)
class Team:
    """This class is one process alone. A subclass for several tells them how to exchange values."""

    rank: int = 0
    count: int = 1

    def gather[T](self, value: T, for_all: bool = True) -> list[T]:
        """Every member's value, by rank. Without ``for_all``, only the first member gets any."""
        return [value]

    def first[T](self, value: T) -> T:
        """The first member's value, of any type."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def in_turns[T](
        self, parts: Sequence[Callable[[], Iterable[T]]], for_all: bool = True
    ) -> Iterator[T]:
        """What the parts yield, in their order. Every member must go through it equally far."""
        for turn in batched(parts, self.count):
            own = turn[self.rank]() if self.rank < len(turn) else ()
            yield from own if self.count == 1 else chain(*self.gather(list(own), for_all))
