"""``--overwrite`` replaces only what mixzoo wrote as that output, and never an input."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mixzoo.data.errors import InputError


def refuse_input(out: Path, inputs: Sequence[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is the input, and is never replaced; choose another --out")


def check_output_file(
    out: Path, overwrite: bool, inputs: Sequence[Path], what: str, is_ours: Callable[[Path], bool]
) -> None:
    """Refuse ``out`` unless it is new, or ``is_ours`` knows it for ``what`` the command writes."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; --out names a file")
    refuse_input(out, inputs)
    # An empty file holds nothing to lose.
    if out.exists() and not (out.is_file() and (not out.stat().st_size or is_ours(out))):
        raise InputError(
            f"{out} already exists, and is not {what}; move it, or choose another --out"
        )
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists; choose another --out, or add --overwrite")
