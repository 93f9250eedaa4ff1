"""The rounds of a redaction: look for the text everywhere, take it out, and look again."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse

from fsstore.archive.find import ProjectName, When, check_ids, select
from fsstore.archive.holds.lost import spare_lost
from fsstore.archive.integrity.purging import Retained
from fsstore.archive.integrity.traces import Trace, Tracer, Traces
from fsstore.archive.naming import Named, Skipped, by_key, name, name_holds
from fsstore.archive.progress import Meter, Progress
from fsstore.archive.redacting.finding import Occurrence, find_in
from fsstore.archive.redacting.secret import Secret
from fsstore.errors import ConfigurationError, InvalidInputError, SessionHeldError, UnsupportedError
from fsstore.formats.names import (
    ASIDE,
    SESSIONS,
    SUMMARIES,
    Key,
    Project,
    folder_of,
    log_of,
    parse_log,
)
from fsstore.formats.redaction import Redaction
from fsstore.store import (
    FsSessionStore,
    LifeEndedError,
    Repository,
    Session,
    Snapshot,
    is_over,
    operate,
    traced,
)
from fsstore.timing import PACK_LANDING, READ_VALIDITY

ROUNDS = 6
"""A replaced object leaves an old version for the next, and a running agent may say it again."""

_CACHED = (
    "a writer on fsstore 0.1.0 may store the text again from its cache. Stop that writer, or wait "
    "an hour, and run this again"
)
_AGAIN = "it is damaged, or is being written again. Run `fsstore repair`, and then this again"


@dataclass(slots=True)
class RedactedSession:
    """A session that held the text. No field has it: where it stood, there is a placeholder."""

    session: Named
    occurrences: list[Occurrence] = field(default_factory=list)
    """In what can still be read."""
    objects: int = 0
    """Those that held it, with summaries and old versions."""
    removed: list[str] = field(default_factory=list)
    """The deleted or expired logs that held it. They cannot be rewritten, and go whole."""
    holds: str = ""
    """What forbids any change to it."""
    untouched: bool = False
    """A hold or a lock keeps it as it is."""
    retained: list[Retained] = field(default_factory=list)
    """What still holds the text, or may."""
    fields: list[str] = field(default_factory=list)
    """Those that hold it and that a resume needs, such as `cwd`. `name` is an object's own."""


@dataclass(slots=True)
class Redacted:
    """What a redaction did or, in a dry run, would do."""

    searched: int = 0
    sessions: list[RedactedSession] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    running: list[Named] = field(default_factory=list)
    """Those that are checked out. Their agents may know the text, and begin sessions with it."""
    other_case: int = 0
    """The sessions that have a literal in another case, which only `ignore_case` takes out."""

    @property
    def ok(self) -> bool:
        """Whether no stored byte of the selection holds the text."""
        return not (self.skipped or any(it.retained or it.fields for it in self.sessions))


@traced
async def redact(
    store: FsSessionStore,
    text: str,
    sessions: Sequence[str] = (),
    *,
    regex: bool = False,
    ignore_case: bool = False,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    dry_run: bool = False,
    confirmed: Redacted | None = None,
    progress: Progress | None = None,
) -> Redacted:
    """Replace a text in the selected sessions, or in all, and remove every object that held it.

    What a hold or a lock keeps is reported, not raised. Given a dry run's report as `confirmed`,
    it changes no other session. Writers may be running, and a second run finishes a first.
    """
    secret, names = Secret(text, regex=regex, ignore_case=ignore_case), check_ids(sessions)

    async def job(repository: Repository) -> Redacted:
        try:
            keys = await select(repository, names, project, since=since, until=until, retained=True)
        except InvalidInputError as error:  # the text, or a word of it, may have passed for an id
            message = secret.hidden(str(error))
            for given in (it for it in names if not re.fullmatch(r"[0-9a-f-]{1,36}", it)):
                message = message.replace(repr(given), "of an id that was given after the text")
            raise InvalidInputError(message) from None
        keys, lost = await spare_lost(repository, keys, project, by_name=bool(names))
        run = _Run(repository, secret, Meter(progress, len(keys)), lost)
        found = await run.survey(keys)
        if confirmed:
            found = run.confine(found, confirmed)
        if not dry_run:
            await run.carry_out(found)
        await run.look_round(keys, is_narrowed=bool(names or project or since or until))
        return run.finish()

    return await operate(store, job, writes=not dry_run)


class _Run:
    def __init__(
        self, repository: Repository, secret: Secret, meter: Meter, skipped: list[Skipped]
    ) -> None:
        self._repository, self._secret, self._meter = repository, secret, meter
        self._tracer = Tracer(repository, secret)
        self._report, self._sessions = Redacted(skipped=skipped), dict[Key, RedactedSession]()
        self._stored, self._other_case = set[Key](), set[Key]()
        self._refused: dict[tuple[str, object], str] = {}

    async def survey(self, keys: Sequence[Key]) -> dict[Key, Traces]:
        """Report where the text is, and what keeps it. Returns the sessions that can be changed."""
        await self._repository.settings(max_age=0)
        found = await self._trace(keys, self._meter)
        if self._secret.is_regex and await self._learn_matches(found):
            found = await self._trace(keys, Meter(None, 0))

        async def describe(session: Session) -> None:
            key, traces, view = session.key, found[session.key], await session.view()
            report = RedactedSession(await name(session, view), fields=sorted(traces.fields))
            self._sessions[key] = report
            report.objects = len(traces.logs + traces.summaries)
            logs = await _live_logs(session, traces)
            for own, log in logs.items():
                in_log = await find_in(log, own, self._secret)
                report.occurrences += in_log.occurrences
                if own == key:
                    report.session = report.session._replace(title=await in_log.title(log))
            if report.session.state != "live":
                report.session = report.session._replace(title="")
            report.removed = sorted(map(self._repository.locate, traces.ended))
            if holds := (await self._repository.settings()).holds_on(key):
                report.holds = await name_holds(self._repository, holds)
                report.retained = [it.retained("held") for it in traces.logs + traces.summaries]
            else:
                report.retained = await self._tracer.locked(traces.logs)
            report.untouched = bool(report.retained)
            if key in logs and not report.untouched and await self._may_return(session, logs[key]):
                self._report.skipped.append(Skipped.of(key, _CACHED))
            report.removed *= not report.untouched
            report.retained += await self._tracer.locked(traces.summaries) + traces.unseen

        await self._repository.walk(found, describe, width=8)
        return {key: it for key, it in found.items() if it and not self._sessions[key].untouched}

    def confine(self, found: dict[Key, Traces], plan: Redacted) -> dict[Key, Traces]:
        named = {it.session.key for it in plan.sessions}
        for key in [it for it in found if self._hidden_key(it) not in named]:
            del found[key], self._sessions[key]
            self._report.skipped.append(
                Skipped.of(key, "it was not among those that you confirmed")
            )
        return found

    async def carry_out(self, found: dict[Key, Traces]) -> None:
        if keys := list(found):
            await self._tracer.check_rights()
        for _ in range(ROUNDS):
            due = [key for key, it in found.items() if self._untried(it.logs + it.summaries)]
            due = list(filterfalse((await self._repository.settings()).holds_on, due))
            if not due:
                break
            await self._repository.walk(due, partial(self._take_out, found), width=8)
            for project, own in _by_project({key: found[key] for key in due}).items():
                # Even if it lacks them: a listing may be about to write what it has read before.
                await self._repository.catalog.unlist(project, own)
            await asyncio.sleep(PACK_LANDING)
            await self._repository.walk(due, Session.keep_out_of_children, width=8)
            found |= {key: Traces() for key in due} | await self._trace(due, Meter(None, 0))
        settings = await self._repository.settings(max_age=0)
        for key in keys:
            report, traces = self._sessions[key], found[key]
            left = traces.logs + traces.summaries
            report.retained = await self._tracer.locked(left)
            locked = {(it.url, it.version) for it in report.retained}
            cause = "held" if settings.holds_on(key) else _AGAIN
            kept = (it.retained(self._refused.get(_id(it), cause)) for it in left)
            report.retained += [it for it in kept if it[:2] not in locked] + traces.unseen

    async def look_round(self, keys: Sequence[Key], *, is_narrowed: bool) -> None:
        """For what may have the text, and is no stored session."""
        repository, selected = self._repository, set(keys)
        leased = (it for it in await repository.leased() if it in selected or not is_narrowed)
        running = map(self._hidden_key, await repository.checked_out(leased))
        self._report.running = [Named(*it[:2], tenant=it.tenant) for it in running]
        with suppress(ConfigurationError):  # as under a tenant's role
            for record in await repository.holds.records() if not is_narrowed else ():
                if self._secret.spans(f"{record.by} {record.reason}"):
                    reason = "it is the record of a hold or a release, which is kept for good"
                    self._report.skipped.append(Skipped("", record.id, reason))

    def finish(self) -> Redacted:
        hidden, report = self._secret.hidden, self._report
        report.searched, report.other_case = len(self._stored), len(self._other_case)
        for key, it in sorted(self._sessions.items(), key=lambda it: by_key(it[1].session)):
            project, session, *_, tenant = self._hidden_key(key)
            it.session = it.session._replace(project=project, session=session, tenant=tenant)
            it.session = it.session._replace(title=hidden(it.session.title))
            it.occurrences = [own._replace(subpath=hidden(own.subpath)) for own in it.occurrences]
            it.retained = [
                own._replace(url=hidden(own.url), reason=hidden(own.reason)) for own in it.retained
            ]
            it.removed, it.fields = [*map(hidden, it.removed)], [*map(hidden, it.fields)]
            it.holds = hidden(it.holds)
            report.sessions.append(it)
        report.skipped = sorted({Skipped._make(map(hidden, it)) for it in report.skipped})
        return report

    async def _learn_matches(self, found: dict[Key, Traces]) -> bool:
        """No expression fits a match that was cut short, as in a title."""
        matches = set[str]()

        async def visit(session: Session) -> None:
            for key, log in (await _live_logs(session, found[session.key])).items():
                matches.update((await find_in(log, key, self._secret)).matches)

        await self._repository.walk(found, visit, width=8)
        return self._secret.learn(matches)

    async def _trace(self, keys: Sequence[Key], meter: Meter) -> dict[Key, Traces]:
        """The sessions that hold the text, or may."""
        found: dict[Key, Traces] = {}

        async def visit(session: Session) -> None:
            try:
                traces = found[session.key] = await self._tracer.of_session(session)
                self._stored.update([session.key] * traces.is_stored)
                self._other_case.update([session.key] * traces.other_case)
            except UnsupportedError as error:
                self._report.skipped.append(Skipped.of(session.key, str(error)))

        await self._repository.walk(keys, visit, width=16, on_done=meter.advance)
        for project, own in _by_project(found).items():
            await self._tracer.add_index(project, own)
        return {key: it for key, it in found.items() if it or it.fields or it.unseen}

    async def _take_out(self, found: dict[Key, Traces], session: Session) -> None:
        traces = found[session.key]
        # The next round finds what a delete has left, or a new hold keeps.
        with suppress(LifeEndedError, SessionHeldError):
            main = (await session.read_main()).head
            if await session.holds(main):
                return
            if is_over(await session.state(main)):
                await session.retire(main)
            await self._redact_logs(session, await _live_logs(session, traces))
            if summarised := await session.read(session.key):
                await session.mend_summary(summarised)
            self._note(await session.remove_ended(traces.ended))
        if (await self._repository.settings(max_age=0)).holds_on(session.key):
            return
        spare = [it for it in traces.logs + traces.summaries if self._is_spare(it)]
        refused = await self._tracer.remove(self._untried(spare))
        self._refused |= {_id(trace): reason for trace, reason in refused.items()}

    async def _redact_logs(self, session: Session, logs: dict[Key, Snapshot]) -> None:
        """The main log keeps the texts out of all of the session's, so it goes first."""
        found = {key: await find_in(log, key, self._secret) for key, log in logs.items()}
        new = {key: Redaction(it.masks) for key, it in found.items() if it.masks}
        if main := await session.read(session.key):
            logs = {**logs, session.key: main}
            own = (self._secret.fingerprints(it.matches) for it in found.values() if it.masks)
            texts = Redaction(texts=frozenset().union(*own))
            if unknown := texts.beyond(main.head.redactions):
                new[session.key] = replace(new.get(session.key, unknown), texts=unknown.texts)
        for key in sorted(logs):
            self._note(await session.redact(key, logs[key], new.get(key)))

    async def _may_return(self, session: Session, main: Snapshot) -> bool:
        """0.1.0 renews a log from its cache, before the create that would meet our record."""
        settings, now = await self._repository.settings(), await self._repository.now()
        is_due = settings.needs_renewal(main.head.renewed, now + READ_VALIDITY)
        is_cached = now - main.head.active < READ_VALIDITY
        return is_due and is_cached and await session.is_written_by_0_1_0()

    def _is_spare(self, trace: Trace) -> bool:
        """Whether no reader uses it: an old version, a released hold's copy, or a stray summary."""
        if trace.version or trace.name.rpartition("/")[2].startswith(ASIDE):
            return True
        if trace.name.startswith(SUMMARIES):
            return trace.storage is not self._repository.roots.summaries
        return not trace.name.startswith(SESSIONS)

    def _untried(self, traces: Sequence[Trace]) -> list[Trace]:
        return [it for it in traces if _id(it) not in self._refused]

    def _note(self, refused: dict[str, str]) -> None:
        self._refused |= {(own, None): reason for own, reason in refused.items()}

    def _hidden_key(self, key: Key) -> Key:
        project, session, tenant = map(self._secret.hidden, (key.project, key.session, key.tenant))
        return Key(project, session, tenant=tenant)


async def _live_logs(session: Session, traces: Traces) -> dict[Key, Snapshot]:
    """Those among the traces whose life counts."""
    folders, logs = _in_place(traces), {}
    for key in dict.fromkeys(it[0] for folder in folders if (it := parse_log(log_of(folder)))):
        if (log := await session.read(key)) and log.head.folder in folders:
            logs[key] = log
    return logs


def _in_place(traces: Traces) -> list[str]:
    """The folders of the lives that have a current object with the text."""
    current = (it.name for it in traces.logs if not it.version)
    return sorted({folder_of(it) for it in current if it.startswith(SESSIONS)})


def _by_project(found: dict[Key, Traces]) -> dict[Project, dict[str, Traces]]:
    projects: dict[Project, dict[str, Traces]] = {}
    for key, traces in found.items():
        projects.setdefault(Project.of(key), {})[key.session] = traces
    return projects


def _id(trace: Trace) -> tuple[str, object]:
    return trace.name, trace.version and trace.version.id
