"""What was redacted from the stored sessions that a new session's file is a copy or a fork of."""

from collections.abc import AsyncIterator
from contextlib import suppress

from fsstore.archive.importing.history import History
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.tenants import Tenants
from fsstore.errors import DeniedError
from fsstore.formats.features import REDACTING
from fsstore.formats.names import Key, Project
from fsstore.formats.redaction import Redaction, texts_of
from fsstore.store import Repository


class Relatives:
    """For one tenant's sessions. No other tenant's session is their relative."""

    def __init__(self, repository: Repository, history: History, tenants: Tenants | None) -> None:
        self._repository, self._history, self._tenants = repository, history, tenants
        self._tenantless = History(repository.without_tenant(), ())

    async def redacted(self, local: LocalSession) -> Redaction:
        found: list[Redaction] = []
        if (await self._repository.settings()).features.has(REDACTING):
            async for repository, key in self._of(local):
                with repository.session(key) as session:
                    found += (await session.read_main()).head.redactions.values()
        masks = {digest: splices for it in found for digest, splices in it.masks.items()}
        return Redaction(masks, texts_of(found))

    async def _of(self, local: LocalSession) -> AsyncIterator[tuple[Repository, Key]]:
        history, own = self._history, local.key
        for key in map(own.sibling, sorted({own.session, *local.sources()})):
            for other in key, *await history.namesakes(key, local.home):
                if other != own and history.is_traced(other):
                    yield self._repository, other
            if tenants := self._tenants:
                for other in (await tenants.fate(key, local.home))[0]:
                    yield tenants.repository, other
        if own.tenant:  # it may have been imported without its tenant before
            bare = own._replace(tenant="")
            with suppress(DeniedError):
                await self._tenantless.list_projects({Project.of(bare)})
            if self._tenantless.is_traced(bare):
                yield self._repository.without_tenant(), bare
