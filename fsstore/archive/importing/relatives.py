"""The stored sessions that a file is a copy or a fork of, and what was redacted from them."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from fsstore.archive.importing.history import History
from fsstore.archive.importing.local import LocalSession, sessions_named
from fsstore.archive.importing.tenants import Across, session_across
from fsstore.formats.features import REDACTING
from fsstore.formats.names import Key
from fsstore.formats.redaction import Redaction, texts_of
from fsstore.runtime import each
from fsstore.store import Repository, Session


@dataclass(frozen=True)
class Relatives:
    """For one tenant's sessions. No other tenant's session is their relative."""

    repository: Repository
    history: History
    across: Across | None
    incoming: Mapping[str, LocalSession]
    """By id. A fork's original may be a fork too, and not be stored yet."""

    async def of(self, local: LocalSession, session: str) -> list[Key]:
        """The others that have this id."""
        key = local.key.sibling(session)
        keys = [key, *await self.history.namesakes(key, local.home)]
        keys = [it for it in keys if it != local.key and self.history.is_traced(it)]
        return keys + ((await self.across.fate(key, local.home))[0] if self.across else [])

    async def redacted(self, local: LocalSession) -> Redaction:
        found: list[Redaction] = []
        repository = self.across.repository if self.across else self.repository
        if (await repository.settings()).features.has(REDACTING):
            for name in sorted(await asyncio.to_thread(self._forebears, local)):
                for key in await self.of(local, name):
                    with session_across(repository, key) as session:
                        found += await _redactions(session)
        masks = {digest: splices for it in found for digest, splices in it.masks.items()}
        return Redaction(masks, texts_of(found))

    def _forebears(self, local: LocalSession) -> set[str]:
        names, waiting = {local.key.session}, [local]
        while waiting:
            new = sessions_named(waiting.pop().transcript) - names
            waiting += (self.incoming[it] for it in new if it in self.incoming)
            names |= new
        return names


async def _redactions(session: Session) -> list[Redaction]:
    """Those of its transcripts. The main log has the texts of all, and only its own masks."""
    found = list((await session.read_main()).head.redactions.values())

    async def add(key: Key) -> None:
        if log := await session.read(key):
            found.extend(log.head.redactions.values())

    await each(add, await session.children("sub") if found else [], width=8)
    return found
