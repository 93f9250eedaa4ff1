"""The stored sessions that an incoming one is a copy or a fork of, and what it inherits."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from fsstore.archive.importing.copy import CopiedSession
from fsstore.archive.importing.history import History
from fsstore.archive.importing.origin import Incoming
from fsstore.archive.importing.tenants import Across, session_across
from fsstore.archive.projects import first_text
from fsstore.formats.features import REDACTING
from fsstore.formats.names import Key, is_uuid
from fsstore.formats.redaction import Redaction, texts_of
from fsstore.runtime import each
from fsstore.store import Child, LifeEndedError, Repository, Session

T = TypeVar("T")


@dataclass
class Relatives:
    """Of one session. No other tenant's session is its relative.

    One from another store inherits only what that store does not know. Where the source itself has
    treated two relatives differently, a backup of it must do so too.
    """

    incoming: Incoming
    repository: Repository
    history: History
    across: Across | None
    others: Mapping[str, Incoming]
    """All that are incoming, by id. A fork's original may be a fork that is not stored yet."""
    _identity: str | None = None

    async def identity(self) -> str:
        """Its id. For a copy with a name such as `<id> copy`, the one that its entries have."""
        if self._identity is None:
            own = self.incoming.key.session
            named = None if is_uuid(own) else await self.incoming.first_text("sessionId")
            self._identity = named if named and is_uuid(named) else own
        return self._identity

    async def holds(self) -> set[str]:
        """Those on its other copies."""
        settings, found = await self.repository.settings(), set[str]()
        for key in await self._named(await self.identity()) if settings.holds else ():
            ours, theirs = settings.holds_on(key), list[str]()
            if isinstance(self.incoming, CopiedSession) and (it := self.incoming.counterpart(key)):
                theirs = (await self.incoming.repository.settings()).holds_on(it)
            if len(ours) > len(theirs):  # each store has its own id for a hold
                found.update(ours)
        return found

    async def redacted(self) -> Redaction | None:
        """What was taken out of its last life, its other copies, and what it is a fork of."""
        found: list[Redaction] = []
        if (await self.repository.settings()).features.has(REDACTING):
            if self.history.is_traced(self.incoming.key):
                found += await self._here(self.incoming.key, _redactions)
            for name in sorted(await self._forebears()):
                for key in await self._named(name):
                    ours = await self._here(key, _redactions)
                    theirs = await self._at_source(key, _redactions) if ours else None
                    found += filter(None, (it.beyond(dict(enumerate(theirs or ()))) for it in ours))
        masks = {digest: splices for it in found for digest, splices in it.masks.items()}
        return Redaction(masks, texts_of(found)) if found else None

    async def subagent_erased_at(self, subpath: str) -> float | None:
        """When another copy had this subagent deleted, unless any has it still."""
        identity, ask, times = await self.identity(), partial(_subagent_fate, subpath), [0.0]
        for key in await self._named(identity) if is_uuid(identity) else ():
            is_live, erased = await self._here(key, ask)
            if is_live:
                return None
            if erased and not ((theirs := await self._at_source(key, ask)) and theirs[1]):
                times.append(erased)
        return max(times) or None

    async def is_at_source(self, relative: Key) -> bool:
        return bool(await self._at_source(relative, Session.view))

    async def _named(self, session: str) -> list[Key]:
        """The stored sessions with this id, but for itself."""
        own, home = self.incoming.key, self.incoming.home
        key = own.sibling(session)
        keys = [key, *await self.history.namesakes(key, home)]
        keys = [it for it in keys if it != own and self.history.is_traced(it)]
        keys += (await self.across.fate(key, home))[0] if self.across else []
        if is_uuid(session) or not keys:
            return keys
        first = await self.incoming.first_text("uuid")
        return [it for it in keys if first and await self._here(it, _first_uuid) == first]

    async def _forebears(self) -> set[str]:
        names, waiting = {self.incoming.key.session}, [self.incoming]
        while waiting:
            new = await waiting.pop().sessions_named() - names
            waiting += (self.others[it] for it in new if it in self.others)
            names |= new
        return names

    async def _here(self, key: Key, ask: Callable[[Session], Awaitable[T]]) -> T:
        repository = self.across.repository if self.across else self.repository
        with session_across(repository, key) as session:
            return await ask(session)

    async def _at_source(self, key: Key, ask: Callable[[Session], Awaitable[T]]) -> T | None:
        if isinstance(self.incoming, CopiedSession) and (theirs := self.incoming.counterpart(key)):
            with self.incoming.repository.session(theirs) as session:
                return await ask(session)
        return None


async def _first_uuid(session: Session) -> str | None:
    view = await session.view()
    return await first_text(view.main, "uuid") if view else None


async def _subagent_fate(subpath: str, session: Session) -> tuple[bool, float | None]:
    """Whether it is live, and when it was last deleted from a session that lives on."""
    log = await session.read(session.key._replace(subpath=subpath))
    if log is None:
        return False, None
    return log.head.started and not log.head.ended, await session.child_erased_at(log.head.log)


async def _redactions(session: Session) -> list[Redaction]:
    """Those of its transcripts. The main log has the texts of all, and only its own masks."""
    view = await session.view()
    found = list(view.main.head.redactions.values()) if view else []

    async def add(child: Child) -> None:
        with suppress(LifeEndedError):
            found.extend((await child.read()).head.redactions.values())

    children = await view.children() if view and found else {}
    await each(add, [children[it] for it in children if it.kind == "sub"], width=8)
    return found
