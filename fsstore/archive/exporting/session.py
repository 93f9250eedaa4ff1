"""Exporting one session: its main transcript, then its subagents, then its other files."""

import asyncio
import hashlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from fsstore.archive import layout
from fsstore.archive.attachments import Attachment, is_superseded, newest_version, versions_of
from fsstore.archive.caveats import losses_beside, losses_in
from fsstore.archive.exporting.folder import Folder
from fsstore.archive.exporting.plans import SharedPlans, digest_of
from fsstore.archive.exporting.relocation import OutOfCheckout, Relocation, home_of
from fsstore.archive.exporting.report import ExportReport, Resumable
from fsstore.archive.exporting.updating import Updater
from fsstore.archive.importing import peek
from fsstore.archive.lanes import LOGS_AT_ONCE, Lanes
from fsstore.archive.manifest import find_shortfall
from fsstore.archive.notice import Notice
from fsstore.archive.subagents import Mentions
from fsstore.errors import DamagedLogError, InvalidInputError, UnsupportedError
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.names import Key
from fsstore.formats.tenants import of_tenant
from fsstore.runtime import each
from fsstore.store import Child, LifeEndedError, Session, SessionListing, SessionView, Snapshot

Update = Callable[[Path, Path], Awaitable[None]]
"""Brings a target up to date with a draft."""

_MEND = "Importing the session's files again mends that."


@dataclass(frozen=True)
class Job:
    """What all sessions of an export share."""

    folder: Folder
    overwrite: bool
    to_project: Path | None
    plans: SharedPlans
    report: ExportReport = field(default_factory=ExportReport)
    lanes: Lanes = field(default_factory=Lanes)


class SessionExport:
    def __init__(self, job: Job, session: Session, view: SessionView, clock_error: float) -> None:
        self._job, self._folder = job, job.folder
        self._session, self._view = session, view
        self._local = session.key
        """The key that its files go by."""
        if job.to_project:
            project = layout.project_key(str(job.to_project), "claude")
            self._local = session.key._replace(project=project)
        self._home = str(job.to_project) if job.to_project else None
        main = job.folder.base / layout.place(self._local, layout.TRANSCRIPT)
        moved = self._local != session.key
        self._updater = Updater(
            job.folder, job.overwrite, job.report, main, moved, session.key.tenant
        )
        self._children: dict[Key, Child] = {}
        self._mentions = Mentions()
        self._taken: set[str] = set()
        self._clock_error = clock_error
        self._qoder_home: PurePosixPath | None = None
        self._turn = 0.0
        """The last timestamp in the transcript that was there."""

    async def run(self) -> Resumable | None:
        key, listing = self._session.key, await self._session.listing()
        self._children = await self._view.children(listing)
        if not any(part.subpath == layout.QODER_SECOND for part in self._children):
            self._qoder_home = self._folder.home_of(self._local)
        if self._qoder_home:
            self._updater.main = self._folder.base / self._qoder_home / self._updater.main.name
        if self._children and os.path.isfile(self._updater.main):  # noqa: PTH113 (no raise)
            self._turn = await asyncio.to_thread(peek.last_time, self._updater.main)
        await self._export(key)
        resumable = layout.TRANSCRIPT in self._taken and not self._folder.raw
        # Transcripts first: a file that once stood in for one's metadata must not take its place.
        for kind in "sub", "files":
            parts = [part for part in self._children if part.kind == kind]
            await each(self._export, parts, width=LOGS_AT_ONCE)
        if self._view.state == "live" and not self._view.main.faults:
            await self._report_missing(listing)
        losses = await losses_beside(self._session, self._view)
        self._report_losses(key.session + of_tenant(key.tenant), losses)
        config = str(self._folder.base)
        return Resumable(key.session, self._home, key.tenant, config) if resumable else None

    async def _export(self, key: Key) -> None:
        notices = self._job.report.notices
        name = "/".join(filter(None, key[:3])) + of_tenant(key.tenant)
        try:
            log = await self._children[key].read() if key.subpath else self._view.main
            self._report_losses(name, losses_in(log))
            async with self._job.lanes.admit(log.size):
                await (self._file(log) if key.kind == "files" else self._transcript(key, log))
        except OSError as error:
            message = f"Cannot write it under {self._folder.base}: {error.strerror}."
            notices.append(Notice("failed", name, message))
        except (InvalidInputError, DamagedLogError, LifeEndedError, UnsupportedError) as error:
            notices.append(Notice.failure(name, error))

    def _report_losses(self, name: str, losses: list[str]) -> None:
        self._job.report.notices += (Notice("incomplete", name, it) for it in losses)

    async def _report_missing(self, listing: SessionListing) -> None:
        key = self._session.key
        notices, name = self._job.report.notices, key.session + of_tenant(key.tenant)
        if shortfall := await find_shortfall(self._session, self._view.main, listing):
            notices += (Notice("damaged", name, f"{it} {_MEND}") for it in shortfall.problems)
        else:
            unstored = self._mentions.unstored(self._children)
            notices += (Notice("incomplete", name, f"{it} {_MEND}") for it in unstored)

    # Transcripts

    async def _transcript(self, key: Key, log: Snapshot) -> None:
        name, dated = layout.name_of(key), log.head.dated
        if self._folder.raw:
            segments = (segment.data async for segment in log.segments())
            await self._write(name, segments, dated, self._update_growing)
            return
        metadata: list[Entry] = []
        # Each side has its own relocation, or the file's would know a path before it is given.
        update = partial(self._updater.transcript, adapt=self._relocation().entry, dated=dated)
        await self._write(name, self._lines(key, log, metadata), dated, update)
        if metadata:
            newest = _once(freeze(metadata[-1:]).lines[0].rstrip())
            update_file = partial(self._update_metadata, versions=metadata)
            await self._write(key.subpath + layout.METADATA_SUFFIX, newest, dated, update_file)

    async def _lines(self, key: Key, log: Snapshot, metadata: list[Entry]) -> AsyncIterator[bytes]:
        """A subagent's metadata is set aside, since it has a file of its own."""
        relocation = self._relocation()
        async for lines, _ in log.lines():
            kept = []
            for line in lines:
                entry = json.loads(line) if key.subpath and b'"agent_metadata"' in line else {}
                if entry.pop("type", None) == "agent_metadata":
                    metadata.append(entry)
                    continue
                if not key.subpath:
                    self._take_note(line)
                kept.append(relocation.line(line))
            if kept:
                yield b"\n".join([*kept, b""])

    def _take_note(self, line: bytes) -> None:
        if Mentions.may_be_in(line):
            self._mentions.add([json.loads(line)])
        if not self._home and b'"cwd"' in line:
            self._home = home_of(json.loads(line), self._local.project)

    def _relocation(self) -> Relocation:
        """Under its own key other paths stay as they are, or importing them would be a revision."""
        stored, local, base = self._session.key, self._local, self._folder.base
        kind = OutOfCheckout if local == stored else Relocation
        files = [key.subpath for key in self._children]
        return kind(stored, self._job.to_project or Path(), base, local, files)

    # Other files

    async def _file(self, log: Snapshot) -> None:
        if (found := await newest_version(log)) is None:
            return
        is_plan = layout.place(self._local, found.path).parts[0] == "plans"
        await (self._plan if is_plan and not self._folder.raw else self._place)(log, found)

    async def _plan(self, log: Snapshot, plan: Attachment) -> None:
        plans, shared = self._job.plans, self._folder.target(self._local, plan.path)
        own = self._folder.target(self._local, plan.path, self._qoder_home, apart=True)
        async with plans.locks[shared]:
            if not (os.path.lexists(own) or await plans.is_taken(shared, self._session.key, plan)):
                await self._place(log, plan, shared=True)
                is_there = self._folder.dry_run and (self._job.overwrite or not shared.exists())
                if not plan.removed and (is_there or await digest_of(shared) == plan.sha256):
                    plans.claim(shared, plan)
                return
        await self._place(log, plan, apart=True)
        if not plan.removed:
            message = (
                f"Another session has a plan named {shared}, so this one is kept here. The agent "
                "reads only that file: before you resume this session, export it to another folder."
            )
            self._job.report.notices.append(Notice("duplicate", str(own), message))

    async def _place(
        self, log: Snapshot, found: Attachment, *, shared: bool = False, apart: bool = False
    ) -> None:
        async def is_earlier(path: Path) -> bool:
            digest, stat = (
                await asyncio.to_thread(_digest, path),
                await asyncio.to_thread(path.stat),
            )
            written, grows = stat.st_mtime + self._clock_error, layout.only_grows(found.path)
            if grows and await found.extends(found._replace(sha256=digest, size=stat.st_size)):
                return True
            # A raw export is nobody's work, and neither is a change to a tool's result.
            written = 0.0 if grows or self._folder.raw else written
            return is_superseded(await versions_of(log), digest, written, self._turn)

        name, dated = found.path, log.head.dated
        if found.removed:
            # Only these are the agent's to remove. No stored name may take a transcript away.
            if (
                name.startswith((layout.TASKS, layout.PLANS, layout.MEMORY))
                and not self._folder.raw
            ):
                target = self._folder.target(self._local, name, self._qoder_home, apart=apart)
                await self._updater.removed(target, is_earlier)
            return
        if name == layout.STUB and not self._folder.raw:
            name = layout.TRANSCRIPT
        update: Update = partial(self._updater.file, is_earlier=is_earlier, shared=shared)
        if not self._folder.raw and (
            not name or (name.startswith(layout.SUBAGENTS) and layout.only_grows(name))
        ):
            update = partial(self._updater.transcript, adapt=_unchanged, dated=dated)
        await self._write(
            name, found.pieces() if found.size else _once(b""), dated, update, apart=apart
        )
        for number, it in enumerate((await versions_of(log))[:-1] if self._folder.raw else (), 1):
            pieces = it.pieces() if it.size else _once(b"")
            try:
                await self._write(f"@versions/{name}/{number}", pieces, dated, self._update_growing)
            except DamagedLogError:
                if not log.head.lost:  # else a repair has accepted that
                    raise

    async def _update_metadata(self, target: Path, draft: Path, versions: list[Entry]) -> None:
        async def is_earlier(path: Path) -> bool:
            with suppress(ValueError, RecursionError):
                return json.loads(await asyncio.to_thread(path.read_bytes)) in versions
            return False

        await self._updater.file(target, draft, is_earlier)

    async def _update_growing(self, target: Path, draft: Path) -> None:
        await self._updater.file(
            target, draft, lambda path: asyncio.to_thread(_starts, draft, path)
        )

    async def _write(
        self,
        name: str,
        pieces: AsyncIterator[bytes],
        dated: float,
        update: Update,
        *,
        apart: bool = False,
    ) -> None:
        target = self._folder.target(self._local, name, self._qoder_home, apart=apart)
        if name not in self._taken and (first := await anext(pieces, None)) is not None:
            async with self._folder.draft(target, first, pieces, dated) as draft:
                await update(target, draft)
            self._taken.add(name)


def _unchanged(entry: Entry) -> Entry:
    return entry


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _starts(whole: Path, part: Path) -> bool:
    with whole.open("rb") as longer, part.open("rb") as shorter:
        return all(longer.read(len(line)) == line for line in shorter)
