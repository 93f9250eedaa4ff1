"""Carrying a store's holds to its copy. A release is not carried: that takes a person."""

from collections.abc import Sequence
from contextlib import suppress

from fsstore.archive.holds.placing import place, with_reason
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.notice import Notice
from fsstore.errors import ConfigurationError
from fsstore.formats.holds import tenant_digest
from fsstore.formats.names import Key
from fsstore.formats.tenants import of_tenant
from fsstore.store import Repository


async def carry_holds(
    repository: Repository, origin: Repository, keys: Sequence[Key], report: ImportReport
) -> None:
    """Or the copy's TTL, or that of a store restored from it, would end what is held."""
    theirs, ours = await origin.settings(), await repository.settings()
    by_hold: dict[str, list[Key]] = {}
    for key in keys:
        for hold in theirs.holds_on(key):
            by_hold.setdefault(hold, []).append(key)
    for hold, originals in by_hold.items():
        reason, by = f"The hold {hold} of the source", "fsstore import"
        with suppress(ConfigurationError):  # a role that may not read the records
            record = await origin.holds.record(hold)
            reason, by = (record.reason, record.by) if record else (reason, by)
        scope = repository.scope
        own = {it: it if scope is None else it._replace(tenant=scope) for it in originals}
        whole = {own[it].tenant for it in own if tenant_digest(it.tenant) in theirs.holds[hold]}
        try:
            same = await with_reason(repository, ours.holds, reason)
            if due := [key for key in own.values() if same not in ours.holds_on(key)]:
                held = await place(repository, due, sorted(filter(None, whole)), reason, by)
                for it in held.incomplete:
                    name = it.session + of_tenant(it.tenant)
                    report.notify(Notice("damaged", name, f"It is held here, but {it.reason}."))
        except ConfigurationError as error:
            message = f"{len(own):,} sessions are under the hold {hold} there, and not here."
            report.notify(Notice("failed", origin.url, f"{message} {error}"))
