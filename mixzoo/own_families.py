"""The user's own families, as classes in Python or as a file on the command line."""

import inspect
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mixzoo.data.errors import InputError
from mixzoo.data.table import Kind
from mixzoo.models.catalogue import FAMILIES, Catalogue, with_own
from mixzoo.models.families.base import Family

FamilyChoice = str | type[Family] | Mapping[Any, str | type[Family]] | None


def by_name(choice: FamilyChoice) -> tuple[str | dict[Any, str] | None, Catalogue]:
    """The choice with names in place of classes, and the families that those names stand for."""
    chosen = choice.values() if isinstance(choice, Mapping) else [choice]
    catalogue = with_own(own for own in chosen if own is not None and not isinstance(own, str))
    return _mapped(choice, lambda own: getattr(own, "name", own)), catalogue


def by_class(choice: str | Mapping[str, str] | None, catalogue: Catalogue) -> FamilyChoice:
    """The inverse of :func:`by_name`."""
    found: FamilyChoice = _mapped(
        choice, lambda name: name if name in FAMILIES else catalogue.get(name, name)
    )
    return found


def _mapped(choice: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(choice, Mapping):
        return {column: change(own) for column, own in choice.items()}
    return change(choice)


def kinds_of(catalogue: Catalogue) -> dict[str, Kind]:
    return {name: family.kind_of_values() for name, family in catalogue.items()}


def families_in(files: Sequence[Path]) -> list[type[Family]]:
    """Run these Python files, and take the families that they define."""
    found = []
    for file in files:
        names = runpy.run_path(str(file), run_name=(module := f"families of {file.name}"))
        classes = [c for c in names.values() if inspect.isclass(c) and issubclass(c, Family)]
        own = [cls for cls in classes if cls.__module__ == module and not inspect.isabstract(cls)]
        if not own:
            raise InputError(
                f"{file} defines no subclass of Family with a prior and a distribution"
            )
        found += own
    return found
