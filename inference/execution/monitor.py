"""What watches a fit without changing it: its checkpoint and its progress bars."""

import sys
from dataclasses import dataclass, field
from typing import Literal, Never

from tqdm import tqdm

from mixzoo.inference.execution.checkpoint import Checkpoint


@dataclass(frozen=True)
class Monitor:
    progress: bool | Literal["auto"] = False
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def bar(self, label: str, total: int | None = None, delay: float = 1.0) -> "tqdm[Never]":
        """By default a bar appears after ``delay`` seconds, and goes when its loop ends."""
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return tqdm(
            desc=label,
            total=total,
            unit=" steps",
            disable=not (is_watched if self.progress == "auto" else self.progress),
            delay=delay if self.progress == "auto" else 0.0,
            leave=self.progress is True,
            mininterval=0.25,
        )
