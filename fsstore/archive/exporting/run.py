"""Choosing the sessions to export, and where they go."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fsstore.archive.caveats import absence
from fsstore.archive.exporting.folder import Folder
from fsstore.archive.exporting.plans import SharedPlans
from fsstore.archive.exporting.report import ExportReport, Resumable
from fsstore.archive.exporting.session import Job, SessionExport
from fsstore.archive.find import OUTSIDE, Period, ProjectName, When, dated, select
from fsstore.archive.notice import Notice
from fsstore.archive.progress import Meter, Progress
from fsstore.errors import DamagedLogError, InvalidInputError, UnsupportedError
from fsstore.formats.tenants import of_tenant
from fsstore.store import FsSessionStore, LifeEndedError, Repository, Session, operate, traced

EARLIER = "earlier"
"""Holds a config folder for each earlier session of an id that has been used again."""


@traced
async def export_sessions(
    store: FsSessionStore,
    directory: str | os.PathLike[str],
    sessions: Sequence[str] = (),
    *,
    project: ProjectName | None = None,
    since: When | None = None,
    until: When | None = None,
    to_project: str | os.PathLike[str] | None = None,
    hidden: bool = False,
    raw: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write sessions under `directory`, and bring up to date the files there that are behind.

    A transcript with turns that are not archived is left as it is, even with `overwrite`.
    `to_project` is the working directory to resume them from, if that is not their own.
    A deleted or expired session that is still stored is written if it is named, or with `hidden`.
    Unless `store` is a tenant's view, each tenant's sessions go under `tenants/<name>` there.
    """
    if to_project is not None and raw:
        raise InvalidInputError("A raw export cannot be resumed. Drop --raw or --to-project.")
    if to_project is not None and not sessions and project is None:
        raise InvalidInputError("Say which sessions go to that project: by ID, or with --project.")
    base = _folder(directory, "to export to")
    work = None if to_project is None else _folder(to_project, "to resume from")

    async def run(repository: Repository) -> ExportReport:
        job = Job(Folder(base, raw, dry_run), overwrite, work, SharedPlans(repository))
        report, resumable = job.report, list[tuple[float, Resumable]]()
        period = await Period.of(repository, since, until)

        async def export(session: Session) -> None:
            name, view = _name(session), await session.view()
            if view is None and sessions:
                message = f"It {await absence(repository, session.key)}"
                report.notices.append(Notice("failed", name, message))
            for life in await view.earlier() if view and (sessions or hidden) else ():
                folder = Folder(base / EARLIER / life.main.head.birth, raw, dry_run)
                if hidden and await dated(session, life) in period:
                    apart = replace(job, folder=folder)
                    await SessionExport(apart, session, life, repository.clock_error()).run()
                    report.sessions += 1
                    message = f"An earlier session of this id is {life.state}: see {folder.base}."
                    report.notices.append(Notice("hidden", name, message))
                elif not hidden:
                    message = f"An earlier session of this id is {life.state}. --hidden writes it."
                    report.notices.append(Notice("hidden", name, message))
            if view is None or (view.state != "live" and not (sessions or hidden)):
                return
            if period.bounded and await dated(session, view) not in period:
                if sessions:
                    report.notices.append(Notice("ignored", name, f"It {OUTSIDE}"))
                return
            if view.state != "live":
                message = f"It is {view.state}, and was read from what storage still holds."
                report.notices.append(Notice("hidden", name, message))
            report.sessions += 1
            tenant = session.key.tenant if repository.scope is None else ""
            own = replace(job, folder=job.folder.for_tenant(tenant))
            if written := await SessionExport(own, session, view, repository.clock_error()).run():
                resumable.append((view.main.head.dated, written))

        async def visit(session: Session) -> None:
            try:
                await export(session)
            except (DamagedLogError, LifeEndedError, UnsupportedError) as error:
                report.notices.append(Notice.failure(_name(session), error))

        keys = await select(repository, sessions, project, retained=hidden)
        await repository.walk(keys, visit, on_done=Meter(progress, len(keys)).advance)
        report.notices.sort()
        report.resumable = [it for _, it in sorted(resumable, key=lambda pair: -pair[0])]
        return report

    return await operate(store, run)


def _name(session: Session) -> str:
    return session.key.session + of_tenant(session.key.tenant)


def _folder(given: str | os.PathLike[str], purpose: str) -> Path:
    path = Path(given).expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise InvalidInputError(f"{path} is a file. Give a folder {purpose}.")
    return path
