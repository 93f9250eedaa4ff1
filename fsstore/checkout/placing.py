"""Writing a stored session into its folder."""

import errno
import json
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fsstore.archive import layout
from fsstore.archive.exporting.relocation import SIGN_OF_CHECKOUT, Relocation
from fsstore.checkout.folder import Folder
from fsstore.checkout.reminders import without_plan_reminders
from fsstore.checkout.stored import Stored
from fsstore.formats.jsonl import Entry, freeze
from fsstore.runtime import each

logger = logging.getLogger("fsstore")

FILES_AT_ONCE = 16

_NAME_FAULTS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)
_SIGNS_OF_PATHS = (b"tool-results", b"projects", b"plans", SIGN_OF_CHECKOUT.encode())
_MEMORY = re.compile(r"`([^`]{1,1024}[/\\]projects[/\\]+[A-Za-z]?-[\w-]*[/\\]+memory[/\\]+)`")


async def place(stored: Stored, folder: Folder, session: str, directory: Path) -> Stored:
    """Returns what has been placed, which is all but what has an impossible name.

    For a fork, `session` is the new id. The original's transcript is what the CLI forks, and the
    rest is the fork's from the start.
    """
    placed, relocation = Stored(stored.key), _Relocation(stored, folder, session, directory)
    for subpath, entries in stored.transcripts.items():
        owner = session if subpath else stored.key.session
        written = entries if owner == session else without_plan_reminders(entries)
        if _write_transcript(folder, owner, subpath, written, relocation):
            placed.transcripts[subpath] = entries

    async def write(name: str) -> None:
        if file := _create(folder, session, name):
            with file:
                async for piece in stored.files[name].pieces():
                    file.write(piece)
            placed.files[name] = stored.files[name]

    names = [name for name in stored.files if name not in (layout.TRANSCRIPT, layout.STUB)]
    await each(write, names, width=FILES_AT_ONCE)
    return placed


def _write_transcript(
    folder: Folder, session: str, subpath: str, entries: list[Entry], relocation: Relocation
) -> bool:
    key = layout.checkout_key(session)._replace(subpath=subpath)
    if (file := _create(folder, session, layout.name_of(key))) is None:
        return False
    metadata = None
    with file:
        for entry in entries:
            if subpath and entry.get("type") == "agent_metadata":
                metadata = {name: value for name, value in entry.items() if name != "type"}
                continue
            (line,) = freeze([entry]).lines
            if any(sign in line for sign in _SIGNS_OF_PATHS):
                line = relocation.line(line).rstrip() + b"\n"
            file.write(line)
    if metadata is not None and (
        file := _create(folder, session, subpath + layout.METADATA_SUFFIX)
    ):
        with file:
            file.write(json.dumps(metadata).encode())
    return True


def _create(folder: Folder, session: str, name: str) -> BinaryIO | None:
    """Anyone who can append chooses these names. No link is in the folder."""
    try:
        if layout.is_safe(layout.checkout_key(session), name):
            path = folder.place(session, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.open("xb")
    except UnicodeError:
        pass
    except OSError as error:
        if error.errno not in _NAME_FAULTS:
            raise
    logger.warning("Session %s is checked out without %r, which is no safe path.", session, name)
    return None


class _Relocation(Relocation):
    """For a session that last ran in another folder: a laptop's, another host's, its original's."""

    is_private = True

    def __init__(self, stored: Stored, folder: Folder, session: str, directory: Path) -> None:
        local = layout.checkout_key(session)
        super().__init__(stored.key, directory, folder.path, local, stored.files)

    def _learn(self, text: str) -> None:
        """The agent is told where its memory is, too."""
        super()._learn(text)
        # A session keeps the system prompt that it began with. If that was outside a checkout, the
        # agent would go on using the memory that all of a host's sessions share.
        for spelt in _MEMORY.findall(text) if '"type":"prompt_snapshot"' in text else ():
            with suppress(ValueError):  # the backticks were in two strings
                self._moves[json.loads(f'"{spelt}"')] = self._memory
