"""Carrying a store's erasures to what was copied from it, and to nothing else."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fsstore.archive.find import dated, select
from fsstore.archive.importing.copy import CopiedSession, Erasure, began
from fsstore.archive.importing.provenance import Provenance, standing_record
from fsstore.archive.importing.report import ImportReport, day
from fsstore.archive.importing.soundness import flaws_of_next_life
from fsstore.archive.notice import Notice
from fsstore.archive.period import Period
from fsstore.errors import ConfigurationError, InvalidInputError, SessionHeldError, UnsupportedError
from fsstore.formats.advice import command_for
from fsstore.formats.erasure import (
    erasure_name,
    erasure_names,
    erasures_prefix,
    tenant_erasure_name,
)
from fsstore.formats.names import Key, birth_of, parse_log
from fsstore.runtime import each
from fsstore.store import LifeEndedError, Repository, Session, SessionListing, SessionView, Snapshot


@dataclass
class Carrier:
    repository: Repository
    origin: Repository
    records: Mapping[str, float] | None
    """When each of the origin's records was written. `None` if they may not be listed."""
    report: ImportReport
    dry_run: bool
    _marked: dict[str, float] = field(default_factory=dict)
    """Erasures that only a marker tells of, by the names of the records that they call for."""
    _stored: list[Key] = field(default_factory=list)
    """The sessions that the copy had before this run."""

    async def gone(self, traced: Collection[Key]) -> list[Key]:
        """The copy's sessions of which the origin has only a record left, by their keys there."""
        self._stored = await select(self.repository) if self.records != {} else []
        originals = {key: self._original(key) for key in self._stored}
        keys = [key for key, original in originals.items() if original not in traced]
        if (records := self.records) is not None:
            gone = (originals[key] for key in keys)
            return [it for it in gone if any(name in records for name in erasure_names(it.log()))]

        async def visit(session: Session) -> None:
            sidecar = await session.sidecar()
            provenance = await self._provenance(session.key)
            is_copy = sidecar and provenance.may_be_behind(sidecar.source or {})
            if (
                sidecar
                and is_copy
                and await self.repository.state_of(session.key, sidecar) == "live"
            ):
                message = (
                    f"{self.origin.url} does not hold it, and these credentials may not list the "
                    "erased/ that would tell why. Grant that, or give --keep-erased."
                )
                url = self.repository.locate(session.key.folder)
                self.report.notify(Notice("failed", url, message))

        await self.repository.walk(keys, visit)
        return []

    async def follow(self, session: Session, copied: CopiedSession, period: Period) -> set[Key]:
        """Erase what the origin has erased of a session, and return the keys of that.

        What the origin has only hidden, and still keeps, is only hidden here.
        Raises `InvalidInputError` for what must be left to a person.
        """
        erasure = await copied.erasure(session.key)
        if erasure and erasure.is_named:
            self._marked[erasure_name(session.key.log())] = erasure.time
        for key in [] if erasure and not erasure.birth else copied.marked_subagents:
            if (alone := await copied.erasure(key)) and alone.is_named:
                self._marked[erasure_name(key.log())] = alone.time
        if not (erasure or copied.may_have_erased_subagents):
            return set()
        if not (view := await session.view()):
            if erasure:
                await self._remove_orphans(session, copied, erasure)
            return set()
        if period.bounded and await dated(session, view) not in period:
            dates = await copied.dates()
            if not (dates.began and dates.dated in period):  # else it would join what was erased
                return set()
        if view.state in ("deleted", "retained"):
            is_ended = erasure and await self._finish(session, view, copied, erasure)
            return {session.key} if is_ended else set()
        if erasure and await self._erase(session, view, copied, session.key, view.main, erasure):
            return {session.key}
        erased, listing = set(), await view.listing()
        for key, child in (await view.children(listing)).items():
            erasure = await copied.erasure(key) if key.kind == "sub" else None
            if erasure and await self._erase(
                session, view, copied, key, await child.read(), erasure
            ):
                erased.add(key)
        await self._remove_hidden(session, view, copied, listing)
        return erased

    async def carry_records(self) -> None:
        """So that no import of local files brings into the copy what the origin has erased."""
        if self.dry_run or not (self.records or self._marked):
            return
        recorded = await self.repository.erasures.listed() or {}
        wanted = {it: time for it, time in self._marked.items() if recorded.get(it, 0) + 1 < time}

        def here(name: str) -> str:
            theirs, ours = (
                erasures_prefix(it.scope or "") for it in (self.origin, self.repository)
            )
            return ours + name.removeprefix(theirs)

        async def fetch(name: str) -> None:
            if time := await self.origin.erasures.time(name):
                wanted[here(name)] = max(time, wanted.get(here(name), 0))

        records = dict(self.records or {})
        if self.origin.scope and self.origin.scope != self.repository.scope:
            # It would bind the other tenant's own sessions too.
            records.pop(tenant_erasure_name(self.origin.scope), None)
        newer = [it for it in records if recorded.get(here(it), 0) < records[it]]
        await each(fetch, newer, width=32)
        for name in await self._binding_others(wanted):
            del wanted[name]
        try:
            await self.repository.erasures.write(wanted)
        except ConfigurationError:
            message = (
                "These credentials may not write under erased/, so the copy does not record what "
                "was erased at the source, and an import of local files could bring that in."
            )
            self.report.notify(Notice("ignored", self.repository.url, message))

    async def _binding_others(self, records: Mapping[str, float]) -> set[str]:
        """The records that would call a live session erased, which is not from the origin."""
        found: set[str] = set()

        def names(key: Key) -> list[str]:
            return [name for name in erasure_names(key.log()) if name in records]

        async def visit(session: Session) -> None:
            with suppress(LifeEndedError, UnsupportedError):
                if not (view := await session.view()) or view.state != "live":
                    return
                record = await session.import_record(view.main) or {}
                if not (await self._provenance(session.key)).may_be_behind(record):
                    first = await began(view.main) or 0
                    found.update(name for name in names(session.key) if first <= records[name])

        stored = (self._stored or await select(self.repository)) if records else []
        await self.repository.walk(filter(names, stored), visit)
        return found

    async def _provenance(self, key: Key) -> Provenance:
        return await Provenance.of(self.origin, self._original(key).tenant)

    async def _is_copy(self, session: Session, view: SessionView, erasure: Erasure) -> bool:
        """Whether the session is shown to have come from the origin, and from nowhere else."""
        record, provenance = await standing_record(view), await self._provenance(session.key)
        return provenance.is_behind(record, anywhere=erasure.is_named) and not record.get("mixed")

    async def _may_be_copy(self, session: Session, view: SessionView, erasure: Erasure) -> bool:
        """It has a part of the origin's mark, or the id that was erased and no other tenant."""
        if erasure.is_named and self._original(session.key).tenant in ("", session.key.tenant):
            return True
        record = await session.import_record(view.main) or {}
        return (await self._provenance(session.key)).may_be_behind(record)

    def _original(self, key: Key) -> Key:
        return key if self.origin.scope is None else key._replace(tenant=self.origin.scope)

    async def _erase(
        self,
        session: Session,
        view: SessionView,
        copied: CopiedSession,
        key: Key,
        log: Snapshot,
        erasure: Erasure,
    ) -> bool:
        """Returns whether this log held what was erased, and not a later life of it."""
        header = log.head.header
        record = header and header.source if key.subpath else await session.import_record(log)
        copy_of = record.get("origin") if record else None
        if copy_of and copy_of == erasure.birth:
            return False
        if (copy_of or erasure.birth) and (await began(log) or 0) > erasure.time:
            return False
        if not await self._may_be_copy(session, view, erasure):
            return False
        cause = _cause(key, erasure)
        remedy = "the SDK's `delete`" if key.subpath else command_for("rm", key)
        is_newer = log.head.active > erasure.time
        if is_newer or not (copy_of and await self._is_copy(session, view, erasure)):
            why = (
                "has been written to since" if is_newer else "is not marked as only a copy of that"
            )
            raise InvalidInputError(
                f"{cause}. It is still in this store, where it {why}. Remove it with {remedy}, "
                "or give --keep-erased."
            )
        if flaws := await flaws_of_next_life(copied, key, view):
            raise InvalidInputError(
                f"{cause}, and is back there, but not whole. {flaws} This copy was left as it is. "
                "Restore it from here (docs/backup.md), or give --keep-erased. If it is not "
                f"wanted, remove it with {remedy} and give --force."
            )
        told = f"{await _named(session, view)}. {cause}"
        if not (kept := await _why_kept(copied, key)):
            if await self._remove(key, erasure):
                await self._count(key, told)
            return True
        try:
            if not self.dry_run:
                is_held = bool(await copied.holds())
                await self.repository.hide(key, even_if_held=is_held, as_of=erasure.time)
        except (ConfigurationError, SessionHeldError) as error:
            raise InvalidInputError(f"{cause}, and cannot be hidden here. {error}") from None
        done = "would be" if self.dry_run else "is now"
        message = f"{told}, but {kept}. It {done} hidden here too, and is not erased before then."
        self.report.notify(Notice("hidden", self.repository.locate(key.folder), message))
        return True

    async def _finish(
        self, session: Session, view: SessionView, copied: CopiedSession, erasure: Erasure
    ) -> bool:
        """Erase what an earlier run has only hidden, or storage has kept from that run.

        Returns whether it makes way for a later life at the origin.
        """
        record, cause = await session.import_record(view.main) or {}, _cause(session.key, erasure)
        is_later = erasure.birth and record.get("origin") == erasure.birth
        if is_later or not await self._is_copy(session, view, erasure):
            return False
        # With a later life to copy, a lock or a hold on this one must not stop the import.
        if erasure.birth:
            await self._remove_hidden(session, view, copied, await view.listing())
        elif not await _why_kept(copied, session.key):
            named = await _named(session, view) if view.state == "deleted" else ""
            if await self._remove(session.key, erasure) and named:
                await self._count(session.key, f"{named}. {cause}")
        return bool(erasure.birth)

    async def _remove_orphans(
        self, session: Session, copied: CopiedSession, erasure: Erasure
    ) -> None:
        """A run that stopped may have removed the main log, and not yet its subagents and files.

        Without that run's marker, they are what is left of a session that has lost its main log.
        """
        lives = (await session.listing()).lives
        main = [it for it in lives if not birth_of(it.log)]
        is_removed = main and all(it.marker and not it.content for it in main)
        left = [it for it in lives if it.content]
        if left and is_removed and not await _why_kept(copied, session.key):
            await self._sweep(
                session, session.key, [it.folder for it in left], _cause(session.key, erasure)
            )

    async def _remove_hidden(
        self, session: Session, view: SessionView, copied: CopiedSession, listing: SessionListing
    ) -> None:
        """Erase the lives and subagents that a run has hidden, of a session that goes on."""
        for life in listing.lives:
            parsed = parse_log(life.log) if life.marker and life.content else None
            birth = view.main.head.birth if view.state == "live" else ""
            if not parsed or parsed[1] not in ("", birth):
                continue
            key, erasure = parsed[0], await copied.erasure(parsed[0])
            if not (erasure and erasure.is_named and await self._is_copy(session, view, erasure)):
                continue
            if await _why_kept(copied, key):
                continue
            cause = _cause(key, erasure, "An earlier session of this id")
            await self._sweep(session, key, [life.folder], cause)

    async def _sweep(self, session: Session, key: Key, folders: list[str], cause: str) -> None:
        is_held = await session.holds(await session.head())
        if is_held or (not self.dry_run and await session.remove_ended(folders)):
            keeper = "a hold" if is_held else "storage"
            message = f"{cause}, and {keeper} keeps it here. Run `fsstore prune` after that."
            self.report.notify(Notice("failed", self.repository.locate(key.folder), message))
        else:
            await self._count(key, cause)

    async def _count(self, key: Key, cause: str) -> None:
        message = f"{cause}, and {'would be' if self.dry_run else 'is now'} erased here too."
        if (await self.repository.retention.protection()).versioned:
            message += f" The bucket keeps old versions, until {_purge(key)}."
        self.report.notify(Notice("erased", self.repository.locate(key.folder), message))
        self.report.erased += 1

    async def _remove(self, key: Key, erasure: Erasure) -> bool:
        """`False` if a lock keeps its old versions, which is reported."""
        cause, refused = _cause(key, erasure), dict[str, str]()
        try:
            if not self.dry_run:
                refused = (await self.repository.erase(key, as_of=erasure.time)).refused
        except (ConfigurationError, SessionHeldError) as error:
            raise InvalidInputError(f"{cause}, and cannot be erased here. {error}") from None
        if refused:
            raise InvalidInputError(
                f"{cause}. It is hidden here, but storage kept {len(refused):,} of its objects: "
                f"{next(iter(refused.values()))}. Run {command_for('rm', key)} once it may."
            )
        if lock := await self.repository.retention.lock_on(key):
            until = f" until {lock.until:%Y-%m-%d}" if lock.until else ""
            message = (
                f"{cause}. It {'would be' if self.dry_run else 'is'} hidden here, but {lock.name} "
                f"keeps it{until}. After that it stays until {_purge(key)}. For an archive that is "
                "to outlast its source, give --keep-erased."
            )
            self.report.notify(Notice("failed", self.repository.locate(key.folder), message))
        return lock is None


async def _why_kept(copied: CopiedSession, key: Key) -> str:
    """Why the origin still has the bytes of a log that it has hidden. Empty if it need not."""
    # We read the origin's holds, one is placed, and hours later we come to its session.
    if await copied.holds(max_age=0):
        return "is held there until a release"
    until = copied.kept_until(key)
    return f"is kept there until {day(until)}" if until else ""


async def _named(session: Session, view: SessionView) -> str:
    """Not by its title, which quotes what the source may have erased or redacted."""
    return f"It was last active on {day(await dated(session, view))}"


def _cause(key: Key, erasure: Erasure, session: str = "It") -> str:
    what = f"Its subagent {key.subpath}" if key.subpath else session
    return f"{what} was erased at the source on {day(erasure.time)}"


def _purge(key: Key) -> str:
    whose = "its session is purged" if key.subpath else "it is purged"
    return f"{whose} with {command_for('rm', key.main, '--purge')}"
