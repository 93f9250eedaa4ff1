"""Carrying holds to a session's copies. A release is not carried: that takes a person."""

from collections.abc import Sequence
from contextlib import suppress

from fsstore.archive.holds.placing import Held, place, with_reason
from fsstore.archive.importing.copy import CopiedSession
from fsstore.archive.importing.relatives import Relatives
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.notice import Notice
from fsstore.errors import ConfigurationError, DeniedError
from fsstore.formats.advice import command_for
from fsstore.formats.holds import HoldHistory, day_of, tenant_digest
from fsstore.formats.names import Key
from fsstore.formats.tenants import of_tenant
from fsstore.store import Repository, Session

_BY = "fsstore import"


async def carry_holds(
    repository: Repository,
    copied: Sequence[CopiedSession],
    report: ImportReport,
    *,
    whole_tenants: bool,
    dry_run: bool,
) -> None:
    """Or the copy's TTL, or that of a store restored from it, would end what is held.

    Without `whole_tenants`, a tenant's hold is placed on these sessions alone.
    """
    origin, by_hold = copied[0].repository, dict[str, list[CopiedSession]]()
    theirs, ours = await origin.settings(), await repository.settings()
    for it in copied:
        for hold in theirs.holds_on(it.original):
            by_hold.setdefault(hold, []).append(it)
    for hold, held in by_hold.items():
        reason, by = await _grounds(origin, hold, f"The hold {hold} of the source")
        whole = {
            it.tenant for it in held if tenant_digest(it.original.tenant) in theirs.holds[hold]
        }
        try:
            same = await with_reason(repository, ours.holds, reason) or ""
            tenants = sorted(filter(None, whole)) if whole_tenants else []
            due = await _lacking(repository, same, [it.key for it in held])
            are_held = all(tenant_digest(it) in ours.holds.get(same, ()) for it in tenants)
            if are_held and not due:
                continue
            extent = "".join(f", as is all{of_tenant(it)}" for it in tenants)
            if dry_run:
                message = f"What is copied of its hold {hold} would be held here too{extent}."
                report.notify(Notice("pending", origin.url, message))
            elif (placed := await _place(repository, due, tenants, reason, by, report)).sessions:
                message = f"What is copied of its hold {hold} is held here{extent}: {placed.hold}."
                report.notify(Notice("held", origin.url, message))
        except ConfigurationError as error:
            message = f"{len(held):,} sessions are under the hold {hold} there, and not here."
            report.notify(Notice("failed", origin.url, f"{message} {error}"))


class Continued:
    """Held sessions that go on under another project or tenant, as after a move."""

    def __init__(self, repository: Repository, *, dry_run: bool) -> None:
        self._repository, self._dry_run = repository, dry_run
        self._by_hold: dict[str, dict[Key, str]] = {}
        """The sessions of which another copy is under each hold, with the names of their files."""

    async def note(self, session: Session, relatives: Relatives) -> None:
        """Of a session that is stored, or in a dry run would be."""
        for hold in await relatives.holds():
            self._by_hold.setdefault(hold, {})[session.key] = relatives.incoming.name

    async def hold(self, report: ImportReport) -> None:
        repository = self._repository
        history = await repository.holds.history() if self._by_hold else None
        for hold, names in self._by_hold.items():
            reason, _ = await _grounds(repository, hold, f"The hold {hold}")
            lacking = await _lacking(repository, hold, list(names))
            due = [it for it in lacking if not await self._was_released(history, hold, it)]
            cause = f"Another copy of this session is under the hold {hold}"
            try:
                if due and not self._dry_run:
                    await _place(repository, due, (), reason, _BY, report)
            except ConfigurationError:
                for key in due:
                    advice = command_for("hold", key, f"--project={key.project}", "--reason=...")
                    message = f"{cause}, and this one is not. Have a janitor run {advice}."
                    report.notify(Notice("failed", names[key], message))
            else:
                outcome = "This one would be too" if self._dry_run else "So is this one now"
                for key in due:
                    report.notify(Notice("duplicate", names[key], f"{cause}. {outcome}."))

    async def _was_released(self, history: HoldHistory | None, hold: str, key: Key) -> bool:
        if history:
            return history.was_lifted(hold, key)
        # A tenant's role cannot read the records, but the log tells when its holds last changed.
        with self._repository.session(key) as session:
            return (await session.read_main()).head.hold_changed > day_of(hold)


async def _lacking(repository: Repository, hold: str, keys: Sequence[Key]) -> list[Key]:
    """Those that are not under a hold, or that a run which stopped has left with no copy."""
    settings = await repository.settings()
    found = {it for it in keys if hold not in settings.holds_on(it)}

    async def visit(session: Session) -> None:
        with suppress(DeniedError):
            if await session.unpreserved():
                found.add(session.key)

    await repository.walk([it for it in keys if it not in found], visit)
    return sorted(found)


async def _grounds(repository: Repository, hold: str, otherwise: str) -> tuple[str, str]:
    """A hold's reason and author."""
    with suppress(ConfigurationError):  # a role that may not read the records
        if record := await repository.holds.record(hold):
            return record.reason, record.by
    return otherwise, _BY


async def _place(
    repository: Repository,
    keys: Sequence[Key],
    tenants: Sequence[str],
    reason: str,
    by: str,
    report: ImportReport,
) -> Held:
    held = await place(repository, keys, tenants, reason, by)
    for it in held.incomplete:
        name = it.session + of_tenant(it.tenant)
        report.notify(Notice("damaged", name, f"It is held here, but {it.reason}."))
    return held
