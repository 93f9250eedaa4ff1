"""The folder that is exported to, in which an agent may be at work."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from fsstore.archive import layout
from fsstore.archive.importing.discovery import DRAFT_PREFIX, DRAFT_SUFFIX, flat_key
from fsstore.errors import InvalidInputError
from fsstore.formats.names import Key
from fsstore.formats.tenants import spelt

AGE_SCALE = 1000
"""Files are dated this many times younger than their sessions. That keeps their order, and keeps
the agent from clearing a restored session away as over 30 days old."""

REPLACED = "fsstore-replaced"

State = tuple[int, int, int] | None
"""What changes whenever a file does. `None` if there is none."""


class FileChangedError(Exception):
    """Someone wrote to a file after it was compared, so it was left as it is."""


@dataclass(frozen=True)
class Folder:
    base: Path
    raw: bool
    dry_run: bool
    _started: str = field(default_factory=lambda: time.strftime("%Y%m%d-%H%M%S-"))

    def for_tenant(self, tenant: str) -> "Folder":
        """A config folder of its own, so that no agent is shown another tenant's sessions."""
        return replace(self, base=self.base / layout.TENANTS / spelt(tenant)) if tenant else self

    def home_of(self, session: Key) -> PurePosixPath | None:
        """The folder in which Qoder has this transcript, if that is not the usual one."""
        name, project = f"{session.session}.jsonl", PurePosixPath("projects", session.project)
        if self.raw or os.path.lexists(self.base / project / name):
            return None
        if os.path.lexists(self.base / layout.place(session, layout.QODER_SECOND)):
            return layout.place(session, layout.QODER_SECOND).parent
        flat = self.base / project.parent / name
        is_flat = os.path.isfile(flat) and flat_key(flat) == session.project  # noqa: PTH113
        return project.parent if is_flat else None

    def target(
        self, session: Key, name: str, home: PurePosixPath | None = None, *, apart: bool = False
    ) -> Path:
        """`apart` is in the session's own folder, for a file whose usual place is taken."""
        if not layout.is_safe(session, name):
            raise InvalidInputError("Its name is not safe as a path. Read it with `fsstore show`.")
        if self.raw:
            parts = [session.project, session.session, *(name.split("/") if name else ())]
            place = PurePosixPath("raw", *parts[:-1], parts[-1] + ("" if name else ".jsonl"))
        elif apart:
            place = layout.place(session, layout.TRANSCRIPT).with_suffix("") / name
        else:
            place = layout.place(session, name)
        if place.parts[0] == "projects" and place.parts[2].casefold() == "memory":
            raise InvalidInputError("It would land in the project's own memory. Export it --raw.")
        if home and place.parts[0] == "projects":
            # Beside `transcript/`, Qoder may keep the session's other files in either folder.
            there = home.joinpath(*place.parts[2:])
            place = there if len(home.parts) == 1 or (self.base / there).exists() else place
        target = self.base / place
        try:
            inside = Path(os.path.realpath(target.parent)).is_relative_to(self.base)
            os.fsencode(target)
        except UnicodeError:
            raise InvalidInputError("This system cannot spell its name as a path.") from None
        if not inside:
            raise InvalidInputError(f"A link leads {target.parent} out of {self.base}.")
        return target

    @asynccontextmanager
    async def draft(
        self, target: Path, first: bytes, rest: AsyncIterator[bytes], dated: float
    ) -> AsyncIterator[Path]:
        """The archive's copy, whole, in a temporary file that can take the target's place."""
        if not self.dry_run:
            _make_private(target.parent)
        handle, name = tempfile.mkstemp(
            DRAFT_SUFFIX, DRAFT_PREFIX, None if self.dry_run else target.parent
        )
        draft = Path(name)
        try:
            with os.fdopen(handle, "wb") as file:
                await asyncio.to_thread(file.write, first)
                async for piece in rest:
                    await asyncio.to_thread(file.write, piece)
            _date(draft, dated)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def replace(self, target: Path, compared: State, draft: Path) -> None:
        _confirm(target, compared)
        if not self.dry_run:
            draft.replace(target)

    def replace_and_keep(self, target: Path, compared: State, draft: Path) -> Path:
        """Returns where the old file is now.

        An agent can append after our last look, or hold the file open and append for hours. A copy
        would miss those turns, so the file itself is kept, under a second name.
        """
        _confirm(target, compared)
        if self.dry_run:
            return self.base / REPLACED
        os.link(target, kept := self._place_to_keep(target))
        draft.replace(target)
        return kept

    def set_aside(self, target: Path, compared: State) -> Path:
        """Returns where the file is now."""
        _confirm(target, compared)
        if self.dry_run:
            return self.base / REPLACED
        return target.rename(self._place_to_keep(target))

    def _place_to_keep(self, target: Path) -> Path:
        _make_private(self.base / REPLACED)
        return Path(tempfile.mkdtemp(prefix=self._started, dir=self.base / REPLACED), target.name)

    def extend(self, target: Path, compared: State, lines: Iterable[bytes], dated: float) -> None:
        """Each line is one appending write, so whatever an agent appends meanwhile stays whole."""
        _confirm(target, compared)
        if self.dry_run:
            return
        with target.open("ab") as file:
            for line in lines:
                file.write(line)
                file.flush()
        _date(target, dated)


def state_of(path: Path) -> State:
    try:
        stat = path.lstat()
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _confirm(target: Path, compared: State) -> None:
    if state_of(target) != compared:
        raise FileChangedError


def _date(path: Path, dated: float) -> None:
    now = time.time()
    os.utime(path, (now, now - max(now - dated, 0) / AGE_SCALE))


def _make_private(folder: Path) -> None:
    if not folder.is_dir():
        _make_private(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
