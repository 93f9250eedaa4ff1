"""A folder on a POSIX file system, safe for many processes.

fsspec's local filesystem checks and then writes, and never syncs, so this uses the system's calls:

- Bytes are written and synced in a staging folder, so no reader sees half a file.
- A create is a hard link, which fails if the name is taken.
- A replace or a delete holds the old file's `flock`. Readers take no lock.
- Some space is held in reserve, for what a delete must write before it frees any.
"""

import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from fsstore.backends import posix
from fsstore.backends.base import Backend, Blob, Page, Stat, exchange
from fsstore.backends.posix import STAGING
from fsstore.errors import (
    ConfigurationError,
    DeniedError,
    FsStoreError,
    TooLargeError,
    UnavailableError,
)
from fsstore.runtime import in_thread

T = TypeVar("T")

RESERVE = "reserve"
RESERVE_BYTES = 2**20
BLOCK = 4096
PUT_ATTEMPTS = 20

_ACCESS = "Check its owner and mode: fsstore makes files that only their owner can use."
_FILE_SYSTEM = "The store must lie on one file system that has hard links and flock."
_NOT_A_FOLDER = "Give a path that is a folder, or that can be made one."
_FULL = (errno.ENOSPC, errno.EDQUOT)
_LASTING = {
    errno.EACCES: _ACCESS,
    errno.EPERM: f"{_ACCESS} {_FILE_SYSTEM}",
    errno.EROFS: "Give a folder that can be written to.",
    errno.EXDEV: _FILE_SYSTEM,
    errno.ENOSYS: _FILE_SYSTEM,
    errno.ENOTSUP: _FILE_SYSTEM,
    errno.ENOTDIR: _NOT_A_FOLDER,
    errno.ELOOP: _NOT_A_FOLDER,
    errno.EISDIR: "Move that folder away: an object belongs there.",
    errno.ENAMETOOLONG: "Use a shorter path.",
    errno.EFBIG: "Raise the limit on the size of files.",
}


async def connect(url: str, options: Mapping[str, Any]) -> Backend:
    return LocalBackend(url)


class LocalBackend:
    """Every call runs in a worker thread, and none keeps anything open."""

    ordered = True
    trusted = True
    delete_limit = 1000
    versions = rules = None
    account = ""

    def __init__(self, root: str) -> None:
        self.url = root
        self._root = Path(root)
        self._staging = self._root / STAGING
        self._reserve = self._staging / RESERVE
        self._device: int | None = None

    async def get(self, name: str) -> Blob | None:
        return await self._run("read", name, lambda: posix.read(self._root / name))

    async def put(self, name: str, data: bytes, expect: str | None) -> str | None:
        return await self._run("write", name, lambda: self._put(self._root / name, data, expect))

    async def page(
        self, prefix: str, *, after: str, delimited: bool, limit: int, cursor: str | None
    ) -> Page:
        start = cursor or after
        return await self._run("list", prefix, lambda: self._page(prefix, start, delimited, limit))

    async def delete(self, names: Sequence[str]) -> dict[str, str]:
        return await self._run("delete from", "", lambda: self._delete(names))

    async def close(self) -> None:
        """There is nothing to release."""

    async def _run(self, verb: str, name: str, job: Callable[[], T]) -> T:
        attempt = exchange()

        def work() -> T:
            self._check_mounted()
            result = job()
            if attempt.wants_date and (date := self._date()) is not None:
                attempt.dated(date)
            return result

        try:
            return await in_thread(work)
        except OSError as error:
            raise _explain(error, f"Cannot {verb} {self._root / name}") from error

    def _check_mounted(self) -> None:
        """The store's volume is unmounted. Writes into the bare mount point would be acknowledged,
        and be hidden once it is back."""
        found = map(posix.stat_of, chain([self._root], self._root.parents))
        if (device := next(filter(None, found)).st_dev) != self._device:
            if any(posix.scan(self._root)):
                self._device = device
            elif self._device is not None:
                raise OSError(errno.ENODEV, "the store's volume is no longer mounted")

    def _date(self) -> float | None:
        """The time that the file system gives a new file. Over NFS that is the server's."""
        # Where the store's folder is yet to be made, the nearest above it stands in.
        with suppress(OSError):
            folder = next(
                it for it in (self._staging, self._root, *self._root.parents) if it.exists()
            )
            with tempfile.TemporaryFile(dir=folder, prefix=STAGING) as file:
                return os.fstat(file.fileno()).st_mtime
        return None

    def _put(self, path: Path, data: bytes, expect: str | None) -> str | None:
        # A replace frees about what it takes. A marker, a tombstone or a closing segment is a
        # header alone. Entries, which are further lines, would use the reserve up.
        if expect is None and (len(data) > BLOCK or data.count(b"\n") > 1):
            if not path.exists():
                self._fill_reserve()
            return self._write(path, data, expect)
        for _ in range(PUT_ATTEMPTS):  # another writer may take the space first
            try:
                return self._write(path, data, expect)
            except OSError as error:
                if error.errno not in _FULL or not self._draw_on_reserve(len(data) + 4 * BLOCK):
                    raise
        return self._write(path, data, expect)

    def _fill_reserve(self) -> None:
        """Raises only if the disk is full. A write can do without it for any other cause."""
        if (stat := posix.stat_of(self._reserve)) and stat.st_size >= RESERVE_BYTES:
            return
        try:
            self._make_folder(self._staging)
            with (
                posix.opened(self._reserve, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd,
                posix.flock(fd),
            ):
                while (missing := RESERVE_BYTES - os.fstat(fd).st_size) > 0:
                    os.write(fd, os.urandom(missing))  # zeros take no space where files compress
        except OSError as error:
            if error.errno in _FULL:
                raise

    def _draw_on_reserve(self, size: int) -> bool:
        with suppress(FileNotFoundError), posix.locked(self._reserve) as stat:
            os.truncate(self._reserve, max(stat.st_size - size, 0))
            return stat.st_size > 0
        return False

    def _write(self, path: Path, data: bytes, expect: str | None) -> str | None:
        for _ in range(PUT_ATTEMPTS):
            # A racing delete may take away a folder that is still empty, or the staged file.
            with suppress(FileNotFoundError):
                old = posix.stat_of(path)
                if expect != (posix.version_of(old) if old else None):
                    return None
                if old is None:
                    return self._create(path, data)
                return self._replace(path, data, old)
        raise OSError(errno.ENOENT, "its folder keeps vanishing, or is a broken link")

    def _create(self, path: Path, data: bytes) -> str | None:
        # Whoever finds no file in a folder syncs the way to it, even if another process made it.
        # So a folder that holds a file is known to be durable.
        if not any(entry.is_file() for entry in posix.scan(path.parent)):
            self._make_folder(path.parent)
        with self._stage(data, newer_than=0) as (staged, version):
            exchange().refuse_if_stale()
            try:
                os.link(staged, path)
            except FileExistsError:
                return None
        posix.sync_folder(path.parent)
        return version

    def _replace(self, path: Path, data: bytes, old: os.stat_result) -> str | None:
        self._sweep()
        with self._stage(data, old.st_mtime_ns) as (staged, version), posix.locked(path) as current:
            if posix.version_of(current) != posix.version_of(old):
                return None
            exchange().refuse_if_stale()
            staged.replace(path)
        posix.sync_folder(path.parent)
        return version

    @contextmanager
    def _stage(self, data: bytes, newer_than: int) -> Iterator[tuple[Path, str]]:
        """Write a durable file that no listing shows. It stays locked while its writer lives."""
        if not self._staging.is_dir():
            self._make_folder(self._staging)
        staged = self._staging / secrets.token_hex(12)
        with posix.opened(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd, posix.flock(fd):
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(fd, rest) :]
                version = posix.stamp(fd, newer_than)
                os.fsync(fd)
                yield staged, version
            finally:
                staged.unlink(missing_ok=True)

    def _sweep(self) -> None:
        """Remove what killed writers staged, since it holds transcript text."""
        for staged in {Path(entry) for entry in posix.scan(self._staging)} - {self._reserve}:
            with (
                suppress(FileNotFoundError, BlockingIOError),
                posix.opened(staged, os.O_RDWR) as fd,
                posix.flock(fd, patience=0),
            ):
                staged.unlink()

    def _make_folder(self, folder: Path) -> None:
        if self._root in folder.parents or not folder.exists():
            self._make_folder(folder.parent)
            with suppress(FileExistsError):
                folder.mkdir(0o700)
            posix.sync_folder(folder.parent)

    def _page(self, prefix: str, start: str, delimited: bool, limit: int) -> Page:
        names = list(islice(self._walk(prefix, start, delimited), limit + 1))
        page = Page([], [], names[limit - 1] if len(names) > limit else None)
        for name in names[:limit]:
            if name.endswith("/"):
                page.folders.append(name)
            elif stat := posix.stat_of(f"{self.url}/{name}"):
                page.objects.append(Stat(name, stat.st_size, posix.version_of(stat), stat.st_mtime))
        return page

    def _walk(self, prefix: str, start: str, delimited: bool) -> Iterator[str]:
        """Names after `start`, in the order of a bucket. A folder is read only when reached."""
        entries = posix.scan(f"{self.url}/{prefix}")
        for part in sorted(f"{it.name}/" if it.is_dir() else it.name for it in entries):
            name = prefix + part
            if not part.endswith("/"):
                if name > start:
                    yield name
            elif delimited:
                if name > start and posix.holds_a_file(f"{self.url}/{name}"):
                    yield name
            elif name > start or start.startswith(name):
                yield from self._walk(name, start, delimited)

    def _delete(self, names: Sequence[str]) -> dict[str, str]:
        refused = {}
        folders = set()
        for name in names:
            path = self._root / name
            folders.add(path.parent)
            try:
                with suppress(FileNotFoundError), posix.locked(path):
                    exchange().refuse_if_stale()
                    path.unlink()
            except OSError as error:
                if error.errno not in _LASTING:
                    raise
                refused[name] = os.strerror(error.errno)
        if len(refused) < len(names):
            self._sweep()
            kept = {self._prune(folder) for folder in folders}
            with suppress(OSError):
                if not any(posix.scan(self._root)):
                    self._reserve.unlink()
                elif self._reserve.exists():
                    self._fill_reserve()
            for folder in kept | {self._prune(self._staging)}:
                posix.sync_folder(folder)
        return refused

    def _prune(self, folder: Path) -> Path:
        """Remove a folder and its parents while they are empty. Returns the first that stays."""
        with suppress(OSError):
            while folder != self._root:
                with suppress(FileNotFoundError):
                    folder.rmdir()
                folder = folder.parent
        return folder


def _explain(error: OSError, failure: str) -> FsStoreError:
    message = f"{failure}: {error.strerror}."
    if error.errno in _LASTING:
        kinds = {errno.EFBIG: TooLargeError, errno.EACCES: DeniedError, errno.EPERM: DeniedError}
        kind = kinds.get(error.errno, ConfigurationError)
        return kind(f"{message} {_LASTING[error.errno]}")
    if error.errno in _FULL:
        return UnavailableError(f"{message} Free some space, and writes will go on.")
    return UnavailableError(message)
