"""`hold`, `release` and `holds`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fsstore.cli import destroying, output
from fsstore.cli.options import DryRun, Ids, Json, Project, Since, Until, Yes, selection
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Held, HoldEvent, Released

app = Typer()

By = Annotated[
    str | None, Option(metavar="NAME", help="For the record. The default is this user and host.")
]
WholeTenant = Annotated[bool, Option("--all", help="All of --tenant, with its future sessions.")]


@command(app, "hold")
async def hold(
    store: "FsSessionStore",
    reason: Annotated[
        str, Option(metavar="TEXT", help="Why. The same reason adds to the same hold.")
    ],
    ids: Ids = None,
    by: By = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    whole_tenant: WholeTenant = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Keep sessions from every delete, redaction and expiry until they are released."""
    from fsstore import archive

    with output.progress("Holding") as progress:
        report = await archive.hold_sessions(
            store,
            ids or (),
            reason=reason,
            by=by,
            **selection(project, since, until),
            whole_tenant=whole_tenant,
            dry_run=dry_run,
            progress=progress,
        )
    for it in report.incomplete:
        output.warn(f"{it.session}{output.of_tenant(it.tenant)} is held, but {it.reason}.")
    if as_json:
        output.print_json(report)
    else:
        _show_held(report, store.tenant_name if whole_tenant else None, dry_run=dry_run)
    return Exit(bool(report.incomplete))


def _show_held(report: "Held", tenant: str | None, *, dry_run: bool) -> None:
    extent = plural(len(report.sessions), "session")
    extent += f", and all later ones{output.of_tenant(tenant)}" * bool(tenant)
    heading = f"Would hold {extent}." if dry_run else f"The hold {report.hold} covers {extent}."
    destroying.show(heading, report.sessions)
    for named in report.sessions:
        if named.state != "live":
            output.note(
                f"{named.session} is {named.state}. What is left is held, and stays hidden."
            )


@command(app, "release")
async def release(
    store: "FsSessionStore",
    ids: Ids = None,
    hold: Annotated[
        str | None, Option(metavar="ID", help="Only this hold. Alone, all that it covers.")
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why, for the record.")] = None,
    by: By = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    whole_tenant: WholeTenant = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Lift holds. The usual retention then applies, so a session past the TTL ends at once."""
    from fsstore import archive

    chosen = selection(project, since, until, destroys=True)
    report = await destroying.carry_out(
        partial(
            archive.release_sessions,
            store,
            ids or (),
            hold=hold,
            reason=reason,
            by=by,
            **chosen,
            whole_tenant=whole_tenant,
        ),
        "Releasing",
        question=lambda plan: "Release these?" if plan.holds else None,
        show=_show_released,
        heading="Past the TTL, and ending:",
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
    )
    for cause, kept in destroying.by_cause(report.retained).items():
        some = f"{plural(len(kept), 'held copy', 'held copies')}, such as {kept[0].url}"
        if kept[0].lock:
            latest = max((it.until for it in kept if it.until), default=None)
            ends = destroying.lock_ends(latest, kept[0].held)
            output.warn(f"Retained by {cause} {ends}: {some}. Run this again then.")
        else:
            output.warn(f"Storage kept {some}: {cause}. Run this again once it may remove them.")
    return Exit(bool(report.retained or (report.still_held and hold is None and not whole_tenant)))


@command(app, "holds")
async def holds(store: "FsSessionStore", as_json: Json = False) -> None:
    """Print who held and released what, when and why. `ls --held` lists what is held now."""
    from fsstore import archive

    events = await archive.list_holds(store)
    if as_json:
        output.print_json({"events": events})
        return
    for event in events:
        _print_event(event)
    if not events:
        output.note(f"Nothing{output.of_tenant(store.tenant_name)} has been held in {store.url}.")


def _print_event(event: "HoldEvent") -> None:
    state = " (in force)" * event.in_force
    heading = f"{output.when(event.time)}  {event.action} {' '.join(event.holds)}{state}"
    output.say(f"{heading}  by {event.by or '?'}  {event.reason}".rstrip(), bold=True)
    for tenant in event.tenants:
        output.say(f"  all{output.of_tenant(tenant)}")
    for project, session, tenant in event.sessions:
        output.say(f"  {session}  {project}{output.of_tenant(tenant)}")


def _show_released(report: "Released", *, dry_run: bool, err: bool = False) -> None:
    if report.holds:
        verb = "Would lift" if dry_run else "Lifted"
        freed = plural(len(report.sessions), "session")
        heading = f"{verb} {report.reasons}. That frees {freed}."
        destroying.show(heading, report.sessions, err=err)
    else:
        output.say("The selection has no such hold of its own. Nothing was released.", err=err)
    if report.expired:
        ends = "would end at once" if dry_run else "ended"
        destroying.show(f"Past the TTL, and so {ends}:", report.expired, err=err)
    if report.still_held:
        heading = "Still held, by another hold or by their tenant's:"
        destroying.show(heading, report.still_held, err=err)
