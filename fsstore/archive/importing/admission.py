"""What must stay out of a store: what was erased there, and what its TTL would have expired."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from fsstore.archive.importing.copy import CopiedSession, LogFeed, first_said
from fsstore.archive.importing.destination import Destination, Mode
from fsstore.archive.importing.duplicates import Duplicate, turns_beyond
from fsstore.archive.importing.history import History
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.origin import Dates, Feed, Incoming, Part
from fsstore.archive.importing.provenance import newest_source
from fsstore.archive.importing.relatives import Relatives
from fsstore.archive.importing.report import day
from fsstore.archive.importing.tenants import Across
from fsstore.archive.layout import Notify
from fsstore.archive.notice import Notice, NoticeKind
from fsstore.errors import ConfigurationError
from fsstore.formats.advice import quote
from fsstore.formats.erasure import erasure_name
from fsstore.formats.holds import day_of
from fsstore.formats.names import Key, is_uuid
from fsstore.formats.tenants import of_tenant
from fsstore.store import LogHead, Repository, Session, Snapshot


class Refusal(NamedTuple):
    kind: NoticeKind
    message: str

    def of(self, name: str) -> Notice:
        return Notice(self.kind, name, self.message)


@dataclass
class Admission:
    repository: Repository
    history: History
    session: Session
    incoming: Incoming
    mode: Mode
    across: Across | None
    relatives: Relatives
    notify: Notify
    replaced: set[Key] = field(default_factory=set)
    """The logs that this import has erased, to make way for the origin's next life."""
    _live: list[Key] = field(default_factory=list)
    """The same id under other projects, or under tenants."""
    _others: list[Key] = field(default_factory=list)
    """Those that lift no erasure of it: they are yet to be imported, or lack its tenant or name."""

    async def refuse_session(
        self, head: LogHead, *, live: bool, imported: Snapshot | None = None
    ) -> Refusal | None:
        """`imported` is the live log, if an earlier import has written to it."""
        key, erasures = self.session.key, dict[str, float | None]()
        if not live:
            await self.history.require_records()
            erasures = await self._look_elsewhere()
        if not (live or self.mode.force) and (expired := await self._expired_life(head)):
            horizon = await self.repository.horizon()
            return self._expired(await self.incoming.dates(), horizon, expired)
        if key not in self.replaced:
            erasures = {"": await self.history.erased_at(self.session, key, head), **erasures}
        horizon = 0.0 if live or self.mode.force else await self.repository.horizon()
        if horizon and await self._is_held():
            horizon = 0.0
        if horizon and not any(erasures.values()):
            horizon = (await self.repository.settings()).import_horizon(await self.repository.now())
        if not (horizon or any(erasures.values())):
            return None
        dates = await self.incoming.dates()
        # A stored session's last activity may be no more than its import.
        used = dates.dated if isinstance(self.incoming, CopiedSession) else dates.continued
        binding = (it for it in erasures.items() if _binds(it[1], dates.began))
        where, erased = next(binding, ("", None))
        if erased and imported and await self._was_let_in(imported, dates.began):
            return None
        refusal = self._erased(self.incoming.name, where, erased, used) if erased else None
        if refusal and self._live:
            refusal = await self._refuse_removed_copy(erasures[""] or 0)
        elif refusal and erased and not self.history.is_traced(key):
            refusal = await self._in_spite_of_hold(refusal, erased)
        return self._expired(dates, horizon) or refusal

    async def refuse_subagent(self, part: Part, child: Destination, feed: Feed) -> Refusal | None:
        if part.key in self.replaced:
            return None
        erased = await self.history.erased_at(self.session, part.key, child.head)
        if part.formerly and not erased:
            _, erased = await self.history.fate(part.key.sibling(part.formerly))
        if is_inherited := not (erased or child.head.started):
            erased = await self.relatives.subagent_erased_at(part.key.subpath)
        if not (erased and _binds(erased, began := await self._began(part.key, feed))):
            return None
        if child.source and child.found and await self._was_let_in(child.found, began):
            return None
        where = " in another copy of its session" * is_inherited
        refusal = self._erased(part.name, where, erased, None)
        if refusal and is_inherited and not self.mode.dry_run:
            with suppress(ConfigurationError):  # so that it stays out once that copy has gone
                await self.repository.erasures.write({erasure_name(child.head.log): erased})
        return refusal

    async def duplicates(self, parts: Iterable[Part]) -> list[Duplicate]:
        """The other copies of a session that has been let in, and of its subagents."""
        found = [
            Duplicate(self.incoming.name, self.session.key, it)
            for it in (*self._live, *self._others)
            if not await self.relatives.is_at_source(it)
        ]
        for part in parts:
            former = part.formerly and part.key.sibling(part.formerly)
            if former and self.history.is_traced(former) and (await self.history.fate(former))[0]:
                found.append(Duplicate(part.name, part.key, former))
        return found

    async def _was_let_in(self, log: Snapshot, began: float | None) -> bool:
        """Whether an import has brought the erased life back, and not only a later one.

        The log then begins as early as the origin does.
        """
        first: float | None = await first_said(log)
        if not isinstance(self.incoming, LocalSession):
            return (first or 0) <= (began or 0)
        if first := self.incoming.clock.earliest(first or 0):
            return began is None or first <= began
        return began is None or "origin" not in newest_source(log)

    async def _expired_life(self, head: LogHead) -> LogHead | None:
        """Of a session that is not live. A hold ends one that has expired, and keeps it."""
        if head.started and not head.deleted:
            return head
        is_held = (head.life or head.ended) and await self.session.holds(head)
        view = await self.session.view() if is_held else None
        return view.main.head if view and view.state == "expired" else None

    async def _in_spite_of_hold(self, refusal: Refusal, erased: float) -> Refusal:
        """Another store has erased it while its tenant was held here. A person must decide."""
        holds = (await self.repository.settings()).holds_on(self.session.key)
        earlier = [it for it in holds if day_of(it) <= erased]
        if not (earlier and refusal.kind == "hidden"):
            return refusal
        cause = f"The hold {earlier[0]} would cover it."
        return Refusal("differs", f"{cause} {refusal.message} --exclude leaves it out.")

    async def _began(self, key: Key, feed: Feed) -> float | None:
        if isinstance(self.incoming, CopiedSession) and isinstance(feed, LogFeed):
            return await self.incoming.began(key, feed.log)
        return await feed.began()

    async def _is_held(self) -> bool:
        """Whether a hold will cover it: its whole tenant's, or that of another copy."""
        settings = await self.repository.settings()
        return bool(settings.holds_on(self.session.key) or await self.relatives.holds())

    async def _look_elsewhere(self) -> dict[str, float | None]:
        """When other projects or tenants had this session erased, unless any has it still."""
        key, incoming, erasures = self.session.key, self.incoming, dict[str, float | None]()
        original = key.sibling(await self.relatives.identity())
        if not is_uuid(original.session):
            return {}
        copied = incoming if isinstance(incoming, CopiedSession) else None
        is_renamed, live = original != key, list[Key]()
        alias = f" as {original.session}" * is_renamed
        namesakes = await self.history.namesakes(original, incoming.home)
        for other in [original] * is_renamed + namesakes:
            is_live, erased = await self.history.fate(other)
            if is_live:
                live.append(other)
            elif not erased and self.history.is_incoming(other):
                self._others.append(other)
            elif erased and not (copied and await copied.has_outlived(other)):
                erasures[f"{alias} under {other.project}"] = erased
        # A tenant's session has outlived the copy with no tenant that it was moved from.
        if self.across and not (copied and await copied.knows_its_tenant()):
            theirs, erased = await self.across.fate(original, incoming.home)
            erasures[alias + self.across.where] = None if theirs else erased
            (self._others if key.tenant else live).extend(theirs)
        (self._others if is_renamed else self._live).extend(live)
        return {} if live else erasures

    async def _refuse_removed_copy(self, erased: float) -> Refusal | None:
        """For a session that was erased here, and lives on under another project.

        It returns only with new turns, and only if it brings back none that the erasure took away.
        """
        opened = await self.incoming.open(lambda _: None, self.repository.runtime.limits)
        repository = self.across.repository if self.across else self.repository
        times = await turns_beyond(repository, opened.main, self._live) if opened else []
        if times and min(times) > erased:
            return None
        other = self._live[0]
        where = other.project + of_tenant("" if self.session.key.tenant else other.tenant)
        cause = f"It was deleted from the store on {day(erased)}, and is in {where}"
        if not times:
            advice = f"{self._forcing} imports it again."
            return Refusal("hidden", f"{cause} with all of its turns. {advice}")
        return Refusal(
            "differs",
            f"{cause} without {len(times):,} of its turns. Those were not imported: "
            f"{self._forcing} imports all of it again, and --exclude leaves it out.",
        )

    def _erased(self, name: str, where: str, erased: float, used: float | None) -> Refusal | None:
        cause = f"It was deleted from the store{where}, or expired there, on {day(erased)}"
        if self.mode.force:
            self.notify(Notice("forced", name, f"{cause}. It comes back, as --force was given."))
            return None
        if (used or 0) > erased:
            return Refusal(
                "differs",
                f"{cause}, and has been used since. Its new turns were not imported: "
                f"{self._forcing} imports all of it again, and --exclude leaves it out.",
            )
        return Refusal("hidden", f"{cause}. {self._forcing} imports it again.")

    def _expired(
        self, dates: Dates, horizon: float, stored: LogHead | None = None
    ) -> Refusal | None:
        """`stored` is the session in the store, if it has expired. Only new turns revive it."""
        if dates.active < horizon:
            last = day(dates.active)
            cause = f"It was last active on {last}, which a TTL of the store has passed"
        elif stored and (dates.continued or 0) <= stored.active:
            cause = "It has expired in the store"
        else:
            return None
        return Refusal("hidden", f"{cause}. {self._forcing} imports it.")

    @property
    def _forcing(self) -> str:
        """By itself, `--force` would bring back every other erased session too."""
        return f"--session={quote(self.session.key.session)} --force"


def _binds(erased: float | None, began: float | None) -> bool:
    """An origin that began before an erasure holds what was erased, however new its files are."""
    return erased is not None and (began or 0) <= erased
