"""A store's abandoned checkouts on this host: naming them, and removing deleted sessions."""

import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.checkouts import (
    TEMPORARY,
    LockedFolder,
    Record,
    folders_in,
    read_record,
)
from fsstore.archive.cli_process import stop_cli
from fsstore.errors import ConfigurationError
from fsstore.formats.names import Key
from fsstore.limits import DEFAULTS
from fsstore.store import FsSessionStore, address_of, base_folder, on_own_loop


async def abandoned_folders(store: FsSessionStore) -> list[Path]:
    found = []
    async for folder, _ in _lock_each(store, lambda _: True):
        folder.unlock()
        found.append(folder.path)
    return found


async def discard_abandoned(store: FsSessionStore, is_deleted: Callable[[Key], bool]) -> None:
    async for folder, record in _lock_each(store, is_deleted):
        keys, is_needed = record.sessions(), True
        try:
            await on_own_loop(store, partial(stop_cli, folder.path, DEFAULTS, at_once=True))
            for key in filter(is_deleted, keys):
                _remove_session(folder.path, key, is_running=key == keys[-1])
            # After `/clear`, the folder may have another session's turn too.
            is_needed = any(_place(folder.path, key, layout.TRANSCRIPT).exists() for key in keys)
        except OSError as error:
            raise _stays(folder.path) from error
        finally:
            folder.unlock() if is_needed else folder.remove()
        if not is_needed and folder.path.exists():
            raise _stays(folder.path)


async def _lock_each(
    store: FsSessionStore, wanted: Callable[[Key], bool]
) -> AsyncIterator[tuple[LockedFolder, Record]]:
    paths = []
    with suppress(ConfigurationError):  # no checkout has been put in such a place
        paths = sorted(folders_in(base_folder(None)))
    for path in paths:
        record = read_record(path)
        if not record or store.tenant_name not in (None, record.project.tenant):
            continue
        is_wanted = any(map(wanted, record.sessions())) and record.store == await address_of(store)
        if is_wanted and (folder := LockedFolder.lock(path)):
            yield folder, record


def _remove_session(folder: Path, key: Key, *, is_running: bool) -> None:
    """The folder has one memory and one set of plans. They are the running session's."""
    transcript = _place(folder, key, layout.TRANSCRIPT)
    own = [transcript, transcript.with_suffix(""), _place(folder, key, layout.TASKS)]
    shared = [_place(folder, key, layout.MEMORY), folder / "plans"] if is_running else []
    for path in *own, *shared, folder / TEMPORARY:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _place(folder: Path, key: Key, name: str) -> Path:
    return folder / layout.place(layout.checkout_key(key.session), name, private=True)


def _stays(path: Path) -> ConfigurationError:
    return ConfigurationError(
        f"The session is deleted, but a checkout has left a copy in {path} that cannot be "
        "removed. Remove it by hand."
    )
