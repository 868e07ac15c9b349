"""Every setting of a fit with its default, for YAML and Python alike."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from mixzoo.data.options import Positive, Section, as_list

Method = Literal["svi", "em", "mcmc"]
Climber = Literal["svi", "em"]  # the methods that end at an optimum
METHODS: tuple[Method, ...] = ("em", "svi", "mcmc")  # the first that ran describes the clusters
Sizes = Sequence[int] | Literal["auto"]  # the numbers of components to fit
Beta = Annotated[float, Field(ge=0, lt=1)]
MAX_COMPONENTS = 1000
Components = Annotated[int, Field(ge=1, le=MAX_COMPONENTS)]
DEFAULT_COMPONENTS = 2


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**62)] = 0
    n_init: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = "auto"
    init: Annotated[list[dict[str, Any]], BeforeValidator(as_list)] | None = None
    n_steps: NonNegativeInt | None = None
    max_steps: PositiveInt = 10_000
    tol: Positive | None = None
    accelerate: bool = True
    optimizer: Literal["natural", "adam"] = "natural"
    learning_rate: Positive | None = None
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    guide_start: Literal["random", "prior"] = "random"
    batch_size: PositiveInt | Literal["auto", "full"] = "auto"
    n_chains: Annotated[int, Field(ge=2, le=256)] | Literal["auto"] = "auto"
    device: str = "auto"
    memory_mb: PositiveInt | Literal["auto"] = "auto"
    progress: bool | Literal["auto"] = "auto"

    @property
    def memory(self) -> int | None:
        """The limit in bytes, if there is one."""
        return None if self.memory_mb == "auto" else self.memory_mb << 20


DEFAULTS = Settings()
Criterion = Literal["bic", "aic", "sabic", "caic", "icl", "dbic", "daic", "elbo", "held_out"]


Correction = Literal["auto", "bch", "ml", "none"]  # for the errors of assignment, in three steps


class SelectionOptions(Section):
    criterion: Criterion | Literal["auto"] = "auto"
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    bootstrap: Annotated[int, Field(ge=1, le=100_000)] | None = None
    n_starts: PositiveInt = 20
