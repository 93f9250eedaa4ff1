"""The checkouts' folders on this host: who holds each, and their removal.

A holder keeps its folder locked. The lock ends with the process, so a folder that can be locked is
abandoned: its process was killed, or could neither store nor queue what is in it.
"""

import json
import logging
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from fsstore.errors import ConfigurationError
from fsstore.formats.lease import Fence
from fsstore.formats.names import Key, Project
from fsstore.store import CHECKOUT_DIR

logger = logging.getLogger("fsstore")

ADVICE = f"Name another folder with checkout_dir or {CHECKOUT_DIR}."

NAME = r"[0-9a-f]{24}(?:-\d+)?"

TEMPORARY = "tmp"
"""In a checkout's folder: the CLI's temporary files and logs, none of which is ever stored."""

RECORD = "fsstore.json"


class Record(NamedTuple):
    """What another process needs, to store what is in the folder."""

    store: str
    project: Project
    fences: Mapping[str, Fence]
    """By session id. After `/clear` there are several, and the running one is last."""
    homes: Mapping[str, str]
    """The projects of those that are stored in another, as when `project` is a worktree."""

    def sessions(self) -> list[Key]:
        return [
            self.project.key(it)._replace(project=self.homes.get(it, self.project.name))
            for it in self.fences
        ]


class LockedFolder:
    """One that this process has locked."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, descriptor

    @classmethod
    def lock(cls, path: Path) -> Self | None:
        """`None` if it is in use, or has just been removed."""
        import fcntl

        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), path.lstat()):
                    return cls(path, descriptor)
            os.close(descriptor)
        return None

    def write_record(self, record: Record) -> None:
        draft = self.path / f"{RECORD}.draft"
        store, project, *more = record
        draft.write_text(json.dumps([store, project if project.tenant else project.name, *more]))
        draft.replace(self.path / RECORD)

    def remove(self) -> None:
        """The record goes first. With it, half a folder would pass for files that were deleted."""
        try:
            (self.path / RECORD).unlink(missing_ok=True)
            _remove_tree(self.path)
        except OSError as error:
            logger.warning("%s is left for the next checkout to remove: %s", self.path, error)
        finally:
            self.unlock()

    def unlock(self) -> None:
        import fcntl

        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child shares the descriptor
        os.close(self._descriptor)


def read_record(path: Path) -> Record | None:
    """`None` for a folder that holds nothing new: it was not ready yet, or was being removed."""
    with suppress(FileNotFoundError, NotADirectoryError, AttributeError, TypeError, ValueError):
        store, project, fences, *homes = json.loads((path / RECORD).read_bytes())
        fences = {session: Fence(*it) for session, it in fences.items()}
        project = Project(project, "") if isinstance(project, str) else Project(*project)
        return Record(store, project, fences, dict(*homes))
    return None


def folders_in(base: Path) -> Iterator[Path]:
    if os.path.lexists(base):
        check_private(base)
        yield from (path for path in base.iterdir() if re.fullmatch(NAME, path.name))


def check_private(base: Path) -> None:
    """Whoever controls it can read a session, and give its agent hooks to run as this user."""
    own, user = base.lstat(), os.geteuid()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != user or own.st_mode & 0o077:
        raise ConfigurationError(
            f"{base} is not a folder that only this user can open, so no session is put there. "
            f"{ADVICE}"
        )
    above = base.parent.stat()
    if above.st_mode & stat.S_IWOTH and not above.st_mode & stat.S_ISVTX:
        raise ConfigurationError(
            f"Any user could replace {base}, since all may rename what is in {base.parent}. "
            f"Run `chmod +t` on that. {ADVICE}"
        )
    if above.st_uid not in (0, user):
        raise ConfigurationError(f"The owner of {base.parent} could replace {base}. {ADVICE}")


def _remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except PermissionError:  # some tools leave folders that cannot be written to
        for parent, names, _ in os.walk(path):
            for folder in (Path(parent, name) for name in names):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)
