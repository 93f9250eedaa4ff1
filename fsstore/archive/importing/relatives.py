"""The stored sessions that a file is a copy or a fork of. Their redactions and holds bind it."""

from dataclasses import dataclass

from fsstore.archive.importing.history import History
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.tenants import Across, session_across
from fsstore.formats.features import REDACTING
from fsstore.formats.names import Key
from fsstore.formats.redaction import Redaction, texts_of
from fsstore.store import Repository


@dataclass(frozen=True)
class Relatives:
    """For one tenant's sessions. No other tenant's session is their relative."""

    repository: Repository
    history: History
    across: Across | None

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
            for name in sorted({local.key.session, *local.sources()}):
                for key in await self.of(local, name):
                    with session_across(repository, key) as session:
                        found += (await session.read_main()).head.redactions.values()
        masks = {digest: splices for it in found for digest, splices in it.masks.items()}
        return Redaction(masks, texts_of(found))
