"""Sessions that a store holds twice, and whether removing one of the copies would lose anything."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from fsstore.archive.attachments import versions_of
from fsstore.archive.importing.origin import Feed
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.importing.tenants import session_across
from fsstore.archive.notice import Notice
from fsstore.errors import DamagedLogError, UnsupportedError
from fsstore.formats.advice import command, command_for
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import Key
from fsstore.formats.revisions import wording
from fsstore.formats.tenants import of_tenant
from fsstore.redelivery import meta_of
from fsstore.runtime import each
from fsstore.store import LifeEndedError, Repository, Snapshot

_UNREADABLE = DamagedLogError, LifeEndedError, UnsupportedError
_MOVED_PATH = re.compile(r'(?<![^\s"])[^\s"]*[/\\](tool-results|plans)(/|\\\\)')
"""What `export --to-project` rewrites."""


class Duplicate(NamedTuple):
    name: str
    own: Key
    """The session that was imported, or its subagent."""
    other: Key

    @property
    def lacks_tenant(self) -> bool:
        """Then it is the new copy that should go, since no tenant's erasure reaches it."""
        return bool(self.other.tenant and not self.own.tenant)

    @property
    def is_renamed(self) -> bool:
        """Then too, since no `rm` of the session's id reaches it."""
        return not self.own.subpath and self.own.session != self.other.session


@dataclass
class Duplicates:
    found: list[Duplicate] = field(default_factory=list)

    async def name(self, repository: Repository, report: ImportReport, *, dry_run: bool) -> None:
        """Once all is stored, since only that can make a copy needless."""
        contained: set[Duplicate] = set()
        needless: set[Key] = set()

        async def compare(it: Duplicate) -> None:
            with suppress(*_UNREADABLE):
                is_spare = it.lacks_tenant or it.is_renamed
                spare, kept = (it.own, it.other) if is_spare else (it.other, it.own)
                contents = await _contents(repository, spare)
                if contents and contents <= await _contents(repository, kept):
                    contained.add(it)

        await each(compare, [] if dry_run else self.found, width=4)
        settings = await repository.settings()
        for it in sorted(set(self.found)):
            if it.lacks_tenant or it.is_renamed:
                may_go = it in contained and not settings.holds_on(it.own)
                describe = _renamed if it.is_renamed else _of_a_tenant
                report.notify(Notice("duplicate", it.name, describe(it, may_go)))
                continue
            message = _where_else(it)
            if settings.holds_on(it.other):
                message += " That copy is under a hold."
            elif it not in contained:
                message += "" if dry_run else " Keep both: that copy may hold what this one lacks."
            elif it.own not in needless:  # of two that are alike, one must stay
                needless.add(it.other)
                remove = command_for("rm", it.other, f"--project={it.other.project}")
                message += f" This copy holds all of that one, which {remove} removes."
            report.notify(Notice("duplicate", it.name, message))


def _where_else(it: Duplicate) -> str:
    also = f"The same session is also in {it.other.project}"
    if it.own.subpath:
        return "An earlier version stored this subagent as a session of its own."
    if it.own.tenant != it.other.tenant:
        return f"{also} with no tenant, where it would outlast this tenant's erasure."
    return f"{also}, as when a project is moved or linked."


def _renamed(it: Duplicate, may_go: bool) -> str:
    message = (
        f"It is a renamed copy of {it.other.session} in {it.other.project}"
        f"{of_tenant(it.other.tenant)}, and is stored as a session of its own."
    )
    remove = command_for("rm", it.own, f"--project={it.own.project}")
    return message + f" That one holds all of this copy, which {remove} removes." * may_go


def _of_a_tenant(it: Duplicate, may_go: bool) -> str:
    message = (
        f"The same session is also in {it.other.project}{of_tenant(it.other.tenant)}. This copy "
        "has no tenant, so it would outlast that tenant's erasure. If that is a slip, run "
        f"{command('import', it.other.tenant)}"
    )
    if not may_go:
        return f"{message}, and then remove this copy."
    remove = command_for("rm", it.own, f"--project={it.own.project}")
    return f"{message} from now on. That copy holds all of this one, which {remove} removes."


async def turns_beyond(repository: Repository, feed: Feed, others: Iterable[Key]) -> list[float]:
    """The times of a transcript's turns that none of these sessions has."""
    stored: set[str | None] = {None}
    for key in others:
        with repository.session(key) as session:
            async for segment in (await session.read_main()).scan():
                stored.update(meta_of(entry).uuid for entry in segment.entries())
    metas = (meta_of(entry) async for chunk in feed.whole() for entry in chunk.batch.entries)
    return [meta.time async for meta in metas if meta.uuid not in stored]


async def _contents(repository: Repository, key: Key) -> set[int]:
    """A hash of each thing that a live session holds, or one subagent, revised text included."""
    with session_across(repository, key) as session:
        if key.subpath:
            log = await session.read(key)
            return await _of_log(key.main, log) if log else set()
        if (view := await session.view()) is None or view.state != "live":
            return set()
        found = await _of_log(key, view.main)
        for part, child in (await view.children()).items():
            found |= await _of_log(part, await child.read())
        return found


async def _of_log(key: Key, log: Snapshot) -> set[int]:
    if key.kind == "files":
        return {hash((key.subpath, it.sha256)) for it in await versions_of(log)}
    return {
        hash((key.subpath, _gist(entry)))
        async for segment in log.segments()
        for entry in segment.entries()
    }


def _gist(entry: Entry) -> str:
    uuid = meta_of(entry).uuid
    text = uuid + wording(entry) if uuid else json.dumps(entry | {"cwd": None}, sort_keys=True)
    return _MOVED_PATH.sub("", text)
