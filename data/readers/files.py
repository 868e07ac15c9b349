"""Expand a path (a file, a glob, a folder or a zip) into the data files that it stands for."""

import glob
import io
import json
import mmap
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from mixzoo.data.errors import InputError, Note
from mixzoo.data.spelling import level_order

MAX_UNPACKED = 4 << 30
TEXT, PLAIN_TEXT = (".csv", ".tsv", ".tab"), (".txt", ".dat", ".data")
WORKBOOK, PARQUET, LABELLED = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".sav", ".zsav", ".dta")
BINARY = (*WORKBOOK, *PARQUET, *LABELLED, ".npy")
_TABLES = (*TEXT, *BINARY)
SUMMARY = "summary.json"


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # its path within the folder, the zip or the glob that the user gave
    in_zip: bool = False

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that Hive keeps in the names of folders, such as ``wave=2/``."""
        folders = (part.partition("=") for part in PurePosixPath(self.name).parent.parts)
        return {
            unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, equals, value in folders
            if name and equals
        }

    def content(self) -> Path | io.BytesIO:
        if not self.in_zip:
            return self.path
        with zipfile.ZipFile(self.path) as archive:
            return io.BytesIO(archive.read(self.name))

    def mapped(self) -> bytes | mmap.mmap:
        """The same bytes as :meth:`read`, without copying a file on disk."""
        if self.in_zip or not self.path.stat().st_size:
            return self.read()
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(self) -> bytes:
        content = self.content()
        return content.read_bytes() if isinstance(content, Path) else content.getvalue()


def checked_members(content: Path | io.BytesIO, name: str) -> list[str]:
    """The names in a zip, which is refused before any unpacking if it is too large."""
    try:
        with zipfile.ZipFile(content) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile:
        raise InputError(f"{name} is damaged, or is not what its name says") from None
    if sum(member.file_size for member in members) > MAX_UNPACKED:
        raise InputError(
            f"{name} unpacks to more than {MAX_UNPACKED >> 30} GiB, the limit; "
            "unpack it yourself, or save the data as Parquet"
        )
    return [member.filename for member in members]


def find_files(path: Path) -> tuple[list[File], list[Note]]:
    """The data files in natural order, and notes on any others."""
    if path.is_file() and path.suffix.lower() != ".zip":
        return [File(path, path.name)], []
    found = [file for file in _expanded(path) if not _hidden(file.name)]
    found.sort(key=lambda file: level_order(file.name))
    results = {
        folder / name: folder
        for folder in {parent for file in found for parent in file.path.parents[:2]}
        for name in _results_in(folder)
    }
    results |= {
        file.path: file.path
        for file in found
        if file.suffix == ".csv" and not file.in_zip and is_scored_table(file.path)
    }
    notes = [
        Note("Left out the results of an earlier run", repr(results[file.path].name))
        for file in found
        if file.path in results
    ]
    found = [file for file in found if file.path not in results]
    # A .txt beside other tables is a read-me, and so it is beside a .dat.
    for suffixes in (_TABLES, PLAIN_TEXT[1:], PLAIN_TEXT):
        if tables := [file for file in found if file.suffix in suffixes]:
            others = [repr(file.name) for file in found if file.suffix not in suffixes]
            return tables, notes + [Note("Left out what is not a table", name) for name in others]
    raise InputError(f"{path} holds no file of a kind that is read ({', '.join(_TABLES)})")


def _expanded(path: Path) -> list[File]:
    if path.is_file():
        return [File(path, name, in_zip=True) for name in checked_members(path, path.name)]
    pattern = os.path.join(glob.escape(str(path)), "**") if path.is_dir() else str(path)
    matches = [match for match in map(Path, glob.glob(pattern, recursive=True)) if match.is_file()]
    if not (matches or path.is_dir()):
        raise FileNotFoundError(f"there is no file at {path}")
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    return [File(match, match.relative_to(root).as_posix()) for match in matches]


def _hidden(name: str) -> bool:
    """Files that operating systems, Office and Spark leave beside the real ones."""
    return any(part.startswith((".", "~$", "__MACOSX", "_SUCCESS")) for part in name.split("/"))


def run_summary(folder: Path) -> dict[str, Any] | None:
    """The summary of the run that wrote into this folder. Any other summary.json is not one."""
    try:
        summary = dict(json.loads((folder / SUMMARY).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return None
    return summary if {"files", "fits", "selected_n_components"} <= summary.keys() else None


def is_scored_table(path: Path) -> bool:
    """Whether a file begins as the tables of ``mixzoo predict`` do."""
    with path.open("rb") as file:
        header = file.readline(1 << 16)
    return (
        re.fullmatch(
            rb'(("[^"]*")*[^,"]*,){1,4}cluster(,cluster_name)?(,probability_\d+)+(,\"?expected_.*)?\n',
            header,
        )
        is not None
    )


def _results_in(folder: Path) -> list[str]:
    summary = run_summary(folder)
    return [*summary["files"], SUMMARY] if summary else []
