"""Scratch folders that a killed process can't leave for good, and writes that are whole or absent.

A scratch folder is locked while its process lives. Whoever finds one unlocked removes it, after
undoing any exchange of files that it had begun.
"""

import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_PREFIX = ".mixzoo-scratch-"


class Scratch:
    def __init__(self, parent: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        lock = FileLock(self.path / "lock", thread_local=False)
        self.remove = weakref.finalize(self, _remove, self.path, lock)
        lock.acquire()
        (self.path / "begun").touch()
        remove_leftovers(self.path.parent, owner=self.path.stat().st_uid)


def remove_leftovers(parent: Path, owner: int | None = None) -> None:
    """Clear up after killed processes. In a folder that users share, give the ``owner``."""
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # a Timeout is one: that process lives
            if (
                (path / "begun").exists()
                and not path.is_symlink()
                and owner in (None, path.stat().st_uid)
            ):
                lock = FileLock(path / "lock")
                lock.acquire(timeout=0)
                _remove(path, lock)


def _remove(path: Path, lock: BaseFileLock) -> None:
    try:
        _undo_exchange(path)
    finally:
        lock.release()
    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file at. On success it takes the place of ``target``."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Scratch(target.parent)
    try:
        draft = scratch.path / f"draft{target.suffix}"
        yield draft
        _move(draft, target)
    finally:
        scratch.remove()


class StagedFolder:
    """Write files under ``draft``. :meth:`commit` then puts all of them into the folder, or none.

    A folder that exists stays where it is: it may be mounted, or hold files of the user's own.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.is_new = not self.folder.exists()
        self._scratch = Scratch(self.folder.parent if self.is_new else self.folder)
        self.draft = self._scratch.path / "new"
        self.draft.mkdir()

    def __enter__(self) -> "StagedFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.remove()

    def commit(self, replaced: Collection[str], last: str) -> None:
        """The ``replaced`` files go. The file ``last`` is there only while the folder is whole."""
        if self.is_new:
            self.draft.rename(self.folder)
            return
        # What is under "undo" is all that it takes to go back, from any moment.
        undo = self._scratch.path / "undo"
        for name in sorted(replaced, key=lambda name: name != last):
            _move(self.folder / name, undo / "old" / name, named=self.folder / name)
        for name in sorted(files_in(self.draft), key=lambda name: name == last):
            (undo / "placed" / name).parent.mkdir(parents=True, exist_ok=True)
            (undo / "placed" / name).touch()
            _move(self.draft / name, self.folder / name)
        undo.rename(undo.with_name("done"))


def _undo_exchange(scratch: Path) -> None:
    folder, undo = scratch.parent, scratch / "undo"
    for name in files_in(undo / "placed"):
        (folder / name).unlink(missing_ok=True)
        (undo / "placed" / name).unlink()
    for name in files_in(undo / "old"):
        _move(undo / "old" / name, folder / name)


def _move(file: Path, target: Path, named: Path | None = None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        file.replace(target)
    except PermissionError:
        raise PermissionError(
            f"{named or target} can't be replaced, so nothing was changed; "
            "if Excel or another program has it open, close it and try again"
        ) from None


def files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
