"""Carrying holds to a session's copies. A release is not carried: that takes a person."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from fsstore.archive.holds.placing import place, with_reason
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.relatives import Relatives
from fsstore.archive.importing.report import ImportReport, Result
from fsstore.archive.notice import Notice
from fsstore.errors import ConfigurationError
from fsstore.formats.advice import command_for
from fsstore.formats.holds import HoldHistory, day_of, tenant_digest
from fsstore.formats.names import Key
from fsstore.formats.tenants import of_tenant
from fsstore.store import Repository

_BY = "fsstore import"


async def carry_holds(
    repository: Repository,
    origin: Repository,
    keys: Sequence[Key],
    report: ImportReport,
    *,
    dry_run: bool,
) -> None:
    """Or the copy's TTL, or that of a store restored from it, would end what is held."""
    theirs, ours = await origin.settings(), await repository.settings()
    by_hold: dict[str, list[Key]] = {}
    for key in keys:
        for hold in theirs.holds_on(key):
            by_hold.setdefault(hold, []).append(key)
    for hold, originals in by_hold.items():
        reason, by = await _grounds(origin, hold, f"The hold {hold} of the source")
        scope = repository.scope
        own = {it: it if scope is None else it._replace(tenant=scope) for it in originals}
        whole = {own[it].tenant for it in own if tenant_digest(it.tenant) in theirs.holds[hold]}
        try:
            same = await with_reason(repository, ours.holds, reason)
            due = [key for key in own.values() if same not in ours.holds_on(key)]
            if due and dry_run:
                message = f"What is copied of its hold {hold} would be held here too."
                report.notify(Notice("pending", origin.url, message))
            elif due:
                await _place(repository, due, whole, reason, by, report)
        except ConfigurationError as error:
            message = f"{len(own):,} sessions are under the hold {hold} there, and not here."
            report.notify(Notice("failed", origin.url, f"{message} {error}"))


class Continued:
    """Held sessions that go on under another project or tenant, as after a move."""

    def __init__(self, repository: Repository, *, dry_run: bool) -> None:
        self._repository, self._dry_run = repository, dry_run
        self._by_hold: dict[str, dict[Key, str]] = {}
        """The sessions that are not held, with the names of their files."""

    async def note(self, local: LocalSession, relatives: Relatives, result: Result) -> None:
        settings = await self._repository.settings()
        is_stored = result == "imported" or relatives.history.is_traced(local.key)
        if is_stored and settings.holds and not settings.holds_on(local.key):
            for other in await relatives.of(local, local.identity):
                for hold in settings.holds_on(other):
                    self._by_hold.setdefault(hold, {})[local.key] = local.name

    async def hold(self, report: ImportReport) -> None:
        repository = self._repository
        history = await repository.holds.history() if self._by_hold else None
        for hold, names in self._by_hold.items():
            reason, _ = await _grounds(repository, hold, f"The hold {hold}")
            due = [it for it in sorted(names) if not await self._was_released(history, hold, it)]
            cause = f"Another copy of this session is under the hold {hold}"
            try:
                if not self._dry_run:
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


async def _grounds(repository: Repository, hold: str, otherwise: str) -> tuple[str, str]:
    """A hold's reason and author."""
    with suppress(ConfigurationError):  # a role that may not read the records
        if record := await repository.holds.record(hold):
            return record.reason, record.by
    return otherwise, _BY


async def _place(
    repository: Repository,
    keys: Sequence[Key],
    tenants: Collection[str],
    reason: str,
    by: str,
    report: ImportReport,
) -> None:
    held = await place(repository, keys, sorted(filter(None, tenants)), reason, by)
    for it in held.incomplete:
        name = it.session + of_tenant(it.tenant)
        report.notify(Notice("damaged", name, f"It is held here, but {it.reason}."))
