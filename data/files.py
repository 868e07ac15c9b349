"""Expand a path (a file, a glob, a folder or a zip) into the data files that it stands for."""

import glob
import io
import mmap
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mixzoo.data.errors import InputError, listing
from mixzoo.data.spelling import level_order

MAX_UNPACKED = 4 << 30
TEXT, WORKBOOK, PARQUET = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm"), (".parquet", ".pq")
_TABLES = (*TEXT, *WORKBOOK, *PARQUET, ".npy")


@dataclass(frozen=True)
class File:
    path: Path
    member: str | None = None  # its name inside the zip at ``path``

    @property
    def name(self) -> str:
        return self.member or self.path.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def content(self) -> Path | io.BytesIO:
        if self.member is None:
            return self.path
        with zipfile.ZipFile(self.path) as archive:
            return io.BytesIO(archive.read(self.member))

    def mapped(self) -> bytes | mmap.mmap:
        """The same bytes as :meth:`read`, without copying a file on disk."""
        if self.member is not None or not self.path.stat().st_size:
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


def find_files(path: Path) -> tuple[list[File], list[str]]:
    """The data files in natural order, and a note on any others."""
    if path.is_dir():
        # The results of an earlier run are not data.
        runs = {summary.parent for summary in path.glob("*/**/summary.json")}
        inside = [p for p in path.rglob("*") if p.is_file() and runs.isdisjoint(p.parents)]
        found = [File(p) for p in inside if not _hidden(p.relative_to(path).as_posix())]
    elif path.is_file() and path.suffix.lower() == ".zip":
        found = [File(path, name) for name in checked_members(path, path.name) if not _hidden(name)]
    elif path.is_file():
        return [File(path)], []
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))
        found = [File(match) for match in matches if match.is_file() and not _hidden(match.name)]
        if not found:
            raise FileNotFoundError(f"there is no file at {path}")
    found.sort(key=lambda file: level_order(f"{file.path}/{file.member}"))
    tables = [file for file in found if file.suffix in _TABLES]
    tables = tables or [file for file in found if file.suffix == ".txt"]
    if not tables:
        raise InputError(f"{path} holds no file of a kind that is read ({', '.join(_TABLES)})")
    others = [file.name for file in found if file.suffix not in {t.suffix for t in tables[:50]}]
    return tables, [f"Left out {listing(others)}: not a table."] if others else []


def _hidden(name: str) -> bool:
    """Files that operating systems, Office and Spark leave beside the real ones."""
    return any(part.startswith((".", "~$", "__MACOSX", "_SUCCESS")) for part in name.split("/"))
