"""Setting, changing and removing a TTL, with every session whole at every step.

A rule may delete at an age only while every live session rests on younger objects. So:

    shorter, or the first   declare it, prepare the sessions, install the rule
    longer, or none         install the rule, renew what the old one could still reach, declare it

The settings say when a preparation is unfinished. Any later run finishes that first, so a run
may stop anywhere.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fsstore.archive.bucket_rules import Finding, Share
from fsstore.archive.find import select
from fsstore.archive.lifecycle import judge_lock, targets
from fsstore.archive.naming import Announce, Named, by_key, name
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.root import check_start
from fsstore.errors import ConfigurationError, InvalidInputError, UnavailableError
from fsstore.formats.holds import LOST
from fsstore.formats.names import Project
from fsstore.formats.settings import Settings
from fsstore.store import (
    FsSessionStore,
    LifeEndedError,
    LogHead,
    Repository,
    Session,
    is_over,
    operate,
    state_of,
    traced,
)
from fsstore.templates import azure, check_days
from fsstore.timing import DAY, OLD_RULE_LIFETIME, SETTINGS_VALIDITY

_BY_HAND = "Use credentials that may, or install the rules yourself and pass --skip-rules."


@dataclass(slots=True)
class TtlChange:
    """What was done or, in a dry run, would be."""

    old_days: int | None
    new_days: int | None
    rule_days: int | None
    """The age at which the bucket deletes an object."""
    changes: bool = False
    expired: list[Named] = field(default_factory=list)
    renewed: int = 0
    """Live sessions that were copied into new packs."""
    installed: list[str] = field(default_factory=list)
    """The URLs whose buckets' rules were changed."""
    commands: list[str] = field(default_factory=list)
    """Shell scripts that install the rules which these credentials cannot."""
    waiting: bool = False
    """The longer TTL is not declared: run `commands`, then apply it again with `skip_rules`."""
    findings: list[Finding] = field(default_factory=list)


@traced
async def apply_ttl(
    store: FsSessionStore,
    days: int | None,
    *,
    skip_rules: bool = False,
    dry_run: bool = False,
    confirmed: TtlChange | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> TtlChange:
    """Make sessions expire whole after `days` without activity, or never. Expiry is final.

    `skip_rules` leaves the buckets' rules to you. Install a shorter rule after this call, and a
    longer one before it. Given a dry run's report as `confirmed`, it changes nothing if a session
    would expire that this does not name.
    """

    async def job(repository: Repository) -> TtlChange:
        await check_start(repository, strict=False)
        return await apply_repository(
            repository,
            days,
            skip_rules=skip_rules,
            dry_run=dry_run,
            confirmed=confirmed,
            announce=announce,
            progress=progress,
        )

    return await operate(store, job, writes=not dry_run)


async def apply_repository(
    repository: Repository,
    days: int | None,
    *,
    skip_rules: bool = False,
    dry_run: bool = False,
    confirmed: TtlChange | None = None,
    announce: Announce | None = None,
    progress: Progress | None = None,
) -> TtlChange:
    check_days("The TTL", days)
    if repository.scope is not None:
        raise InvalidInputError(
            "One TTL serves all of a store's tenants. Apply it to the whole store, without "
            "--tenant or --no-tenant."
        )
    if days and (lost := await repository.holds.lost("")):
        raise ConfigurationError(
            f"The TTL was not applied, as it could end {min(lost).session}: {LOST}."
        )
    old, version = await repository.read_settings()
    misdated = old.is_misdated(await repository.now())
    mended = old._replace(expired_before=0.0) if misdated else old
    new = mended._replace(ttl_days=days, prepared=True)
    report = TtlChange(old.ttl_days, days, new.rule_days)
    longer = (days or math.inf) > (old.ttl_days or math.inf)
    shares = await _plan_rules(repository, new, report, longer=longer, skip=skip_rules, dry=dry_run)
    report.waiting = longer and bool(report.commands)
    report.changes = bool(shares or misdated or not old.prepared or days != old.ttl_days)

    shorter = days != old.ttl_days and not longer
    if (confirmed or announce) and not dry_run and (shorter or not old.prepared):
        # Declaring a TTL hides its sessions at once, so they are named before that.
        plan = replace(report, expired=[])
        await _Run(repository, new if shorter else mended, version, plan, True, progress).prepare()
        announce = _name_first(plan.expired, confirmed, announce)

    run = _Run(repository, old, version, report, dry_run, progress, announce)
    if misdated:
        await run.declare(mended)
    if shorter:
        now = await repository.now()
        untraced = _untraced(repository, old, now)
        await run.declare(new._replace(prepared=False, ttl_since=now, untraced_before=untraced))
    if not run.settings.prepared:
        await run.prepare()
    if not dry_run:
        for share in shares:
            await run.confirm_settings()
            try:
                await share.install(new.rule_days)
            except ConfigurationError as error:
                raise ConfigurationError(f"{error} {_BY_HAND}") from None
    if longer and not report.waiting:
        await run.lengthen(days)
    report.expired.sort(key=by_key)
    return report


def _untraced(repository: Repository, old: Settings, now: float) -> float:
    return old.untraced(now, by_rule=any(target for _, target in targets(repository)))


def _name_first(
    expiring: list[Named], confirmed: TtlChange | None, announce: Announce | None
) -> Announce:
    """Returns what announces the sessions that reach the TTL while it is being applied."""
    told = {it.key for it in confirmed.expired} if confirmed else set()
    if confirmed and (more := [it for it in expiring if it.key not in told]):
        raise UnavailableError(
            f"Nothing was changed, since {more[0].session} would now expire too, and was not "
            "among the sessions that you confirmed. Run this again."
        )

    def once(named: Named) -> None:
        if announce and named.key not in told:
            told.add(named.key)
            announce(named)

    for named in sorted(expiring, key=by_key):
        once(named)
    return once


async def _plan_rules(
    repository: Repository, new: Settings, report: TtlChange, *, longer: bool, skip: bool, dry: bool
) -> list[Share]:
    """The buckets whose rules must change. Refuses a TTL that another rule would not let be."""
    shares = []
    for bucket, target in targets(repository):
        report.findings += await judge_lock(bucket, new)
        if target is None:
            continue
        if target.provider == "azure":
            if not skip and (new.ttl_days or longer):
                report.commands.append(azure.install(target, new.rule_days))
            continue
        share = Share(bucket, target)
        try:
            rules = (await share.read(settled=not dry and (longer or not skip))).rules
        except ConfigurationError as error:
            if skip:
                continue
            raise ConfigurationError(f"{error} {_BY_HAND}") from None
        if not (skip or share.is_installed(rules, new.rule_days)):
            shares.append(share)
            report.installed.append(share.url)
            rules = share.merged(rules, new.rule_days)
        report.findings += share.judge(rules, new)
    for finding in report.findings:
        if longer and finding.level == "error":
            raise ConfigurationError(f"The TTL was left as it is. {finding.message}")
    return shares


class _Run:
    def __init__(
        self,
        repository: Repository,
        settings: Settings,
        version: str | None,
        report: TtlChange,
        dry_run: bool,
        progress: Progress | None,
        announce: Announce | None = None,
    ) -> None:
        self.settings = settings
        self._version = version
        self._repository = repository
        self._report = report
        self._dry_run = dry_run
        self._progress = progress
        self._announce = announce

    async def declare(self, settings: Settings) -> None:
        self.settings = settings
        if not self._dry_run:
            await self._repository.write_settings(settings, self._version)
            await self.confirm_settings()  # a write whose reply was lost looks like a conflict

    async def confirm_settings(self) -> None:
        found, self._version = await self._repository.read_settings()
        if found != self.settings:
            raise UnavailableError(
                "Someone else is changing the TTL or a hold. Try again when they are done."
            )

    async def prepare(self) -> None:
        """Fit the sessions to a shorter TTL, which a running writer may not know for an hour.

        It would write to an expired session, so those are ended. It would not renew the others.
        """
        await self._visit(
            lambda main, now: self.settings.needs_renewal(main.renewed, now + SETTINGS_VALIDITY),
            end=True,
        )
        await self.declare(self.settings._replace(prepared=True))

    async def lengthen(self, days: int | None) -> None:
        old = self.settings
        age = (old.rule_days or 0) * DAY
        await self._visit(lambda main, now: main.renewed + age < now + OLD_RULE_LIFETIME, end=False)
        now = await self._repository.now()
        new = old._replace(ttl_days=days, expired_before=old.horizon(now))
        await self.declare(new._replace(untraced_before=_untraced(self._repository, old, now)))

    async def _visit(self, is_due: Callable[[LogHead, float], bool], *, end: bool) -> None:
        keys = await select(self._repository)
        meter, ended = Meter(self._progress, len(keys)), len(self._report.expired)

        async def visit(session: Session) -> None:
            for _ in range(self._repository.runtime.limits.passes):
                with suppress(LifeEndedError):
                    if await self._settle(session, is_due, end=end):
                        return
            raise UnavailableError(f"{session.key.session} changed under every look. Try again.")

        await self._repository.walk(keys, visit, width=8, on_done=meter.advance)
        projects: dict[Project, set[str]] = {}
        for named in self._report.expired[ended:]:
            projects.setdefault(Project.of(named.key), set()).add(named.session)
        for project, sessions in () if self._dry_run else projects.items():
            await self._repository.catalog.unlist(project, sessions)

    async def _settle(
        self, session: Session, is_due: Callable[[LogHead, float], bool], *, end: bool
    ) -> bool:
        """End or renew one session, if it needs that. `False` if a writer got in between."""
        log = await session.read_main()
        main = log.head
        now = await self._repository.now(main.checked)
        state = state_of(main, self.settings.horizon(now, session.key))
        if state == "live" and is_due(main, now):
            if not self._dry_run:
                await session.renew(main)
            self._report.renewed += 1
        elif end and is_over(state):
            named = await name(session, session.view_of(log, state))
            if self._announce and not self._dry_run:
                self._announce(named)
            if not (self._dry_run or await session.retire(main)):
                return False
            self._report.expired.append(named)
        return True
