"""`rm`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fsstore.cli import destroying, output
from fsstore.cli.options import DryRun, Ids, Json, Project, Since, Until, Yes, selection
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command
from fsstore.timing import DAY, RECOVERY_TIME

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Deleted, Deletions, Retained


app = Typer()


@command(app, "rm", needs_store=False)
async def rm(
    store: "FsSessionStore",
    ids: Ids = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    whole_project: Annotated[
        bool, Option("--whole-project", help="Every session of --project.")
    ] = False,
    whole_tenant: Annotated[bool, Option("--all", help="Everything of --tenant.")] = False,
    even_if_empty: Annotated[
        bool, Option("--even-if-empty", help="With --all, erase a tenant that has nothing stored.")
    ] = False,
    purge: Annotated[
        bool, Option("--purge", help="Also remove the old versions that the bucket keeps.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Delete sessions, with their subagents and files."""
    from fsstore import archive

    if not whole_tenant:  # which has a check of its own
        await archive.require_store(store)
    chosen = selection(project, since, until, destroys=True)

    def question(plan: "Deletions") -> str | None:
        extent = plural(len(plan.sessions), "session") + (", with old versions" if purge else "")
        whose = f"everything{output.of_tenant(store.tenant_name)}: " * whole_tenant
        return f"Delete {whose}{extent}?" if plan.sessions or whole_tenant else None

    def show(report: "Deletions", *, dry_run: bool, err: bool = False) -> None:
        _show(report, purge, dry_run=dry_run, err=err)
        if err:  # it is the plan, and the question follows
            _warn_of_copies(report)
            destroying.warn_of_skipped(report.held, "It will stay.")

    report = await destroying.carry_out(
        partial(
            archive.delete_sessions,
            store,
            ids or (),
            **chosen,
            whole_project=whole_project,
            whole_tenant=whole_tenant,
            even_if_empty=even_if_empty,
            purge=purge,
        ),
        "Deleting",
        question=question,
        show=show,
        heading="Deleting:",
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
        print_json=_print_json,
    )
    _warn_of_copies(report)
    if report.tenant_erasure == "record" and not (report.sessions or as_json):
        output.say(f"The erasure{output.of_tenant(store.tenant_name)} is recorded.")
    if whole_tenant and report.held:
        output.warn(
            "While any of its sessions is held, the tenant's erasure is not recorded: a session "
            "that is only queued, or on a laptop, can arrive. Run this again after the release."
        )
    elif (report.sessions or whole_tenant) and not dry_run:
        _note_reach(report, purge)
    destroying.warn_of_skipped(report.skipped, "Run this again to see what is selected now.")
    destroying.warn_of_skipped(report.held, "Only `fsstore release` lifts that.")
    undone = any(it.retained or it.erasure == "none" for it in report.sessions)
    undone |= report.tenant_erasure == "none"
    undone |= bool(report.tenantless)
    return Exit.ATTENTION if undone or report.skipped or report.held else Exit.OK


def _print_json(report: "Deletions") -> None:
    """A single session's fields also stand at the top."""
    chosen = [it for it in report.sessions if not it.parent]
    only = chosen[0] if len(chosen) == 1 else None
    top = output.fields_of(only) if only else {}
    top |= {"tenant_erasure": report.tenant_erasure} if report.tenant_erasure else {}
    top |= {"tenantless": report.tenantless} if report.tenantless else {}
    top |= {"renamed": report.renamed} if report.renamed else {}
    output.print_json(
        {**top, "sessions": report.sessions, "skipped": report.skipped, "held": report.held}
    )


def _show(report: "Deletions", purge: bool, *, dry_run: bool, err: bool = False) -> None:
    """A real run has named its sessions already, and names only those again that are not gone."""
    if not report.sessions:
        output.say(f"{'' if report.held else 'No session fits. '}Nothing was deleted.", err=err)
    if gone := [it for it in report.sessions if not it.retained]:
        extent = plural(sum(it.objects for it in gone), "object")
        extent += f" and {plural(sum(it.purged for it in gone), 'old version')}" if purge else ""
        verb = "Would delete" if dry_run else "Deleted"
        heading = f"{verb} {plural(len(gone), 'session')}: {extent}."
        destroying.show(heading, gone if dry_run else (), err=err)
        for text in _copies_left(gone):
            output.say(text, err=err)
    for deleted in (it for it in report.sessions if it.retained):
        heading = "Would hide, but storage retains:" if dry_run else "Hidden, but retained:"
        destroying.show(heading, [deleted], err=err)
        for text in _what_stays(deleted, purge):
            output.say(f"  {text}", err=err)
    for it in report.sessions:
        if it.parent:
            output.say(f"{it.session} is a subagent of {it.parent}, and goes with it.", err=err)


def _copies_left(gone: "list[Deleted]") -> list[str]:
    lines = []
    if any(it.versions_left is None for it in gone):
        lines.append("If the bucket keeps old versions, they remain: they could not be listed.")
    elif left := sum(it.versions_left or 0 for it in gone):
        count = plural(left, "old version remains", "old versions remain")
        lines.append(f"The bucket is versioned, and {count}. --purge removes them.")
    if soft := sum(it.soft_deleted for it in gone):
        count = plural(soft, "soft-deleted copy", "soft-deleted copies")
        lines.append(f"The provider retains {count} until the bucket's period for them ends.")
    return lines


def _what_stays(deleted: "Deleted", purge: bool) -> list[str]:
    causes = destroying.by_cause(deleted.retained)
    lines = [_describe(cause, kept) for cause, kept in causes.items()]
    if purge and deleted.versions_left and not deleted.purged:
        lines.append("Nothing of it is purged until all of it can be. Run this again then.")
    return lines + _copies_left([replace(deleted, versions_left=0)])


def _describe(cause: str, kept: "list[Retained]") -> str:
    some = f"{plural(len(kept), 'object')}, such as {kept[0].url}"
    until = max((it.until for it in kept if it.until), default=None)
    if kept[0].lock or until:
        return f"Retained by {cause} {destroying.lock_ends(until, kept[0].held)}: {some}."
    return (
        f"Storage kept {some}: {cause}. With the right to delete, `fsstore rm` removes them at "
        f"once, and `fsstore prune` after {RECOVERY_TIME // DAY} days."
    )


def _warn_of_copies(report: "Deletions") -> None:
    for it in *report.tenantless, *report.renamed:
        output.warn(f"{it.session} {it.reason}.")
    for deleted in report.sessions:
        if deleted.running:
            output.warn(
                f"{deleted.session} is still checked out. A frozen worker may yet store "
                "a turn, hidden. Run this again once that has ended."
            )
        for project in deleted.copies:
            output.warn(
                f"{deleted.session} is also stored in {project}, and that copy stays. "
                "Delete it with that --project."
            )


def _note_reach(report: "Deletions", purge: bool) -> None:
    if purge and any(it.state == "live" for it in report.sessions):
        output.note(
            "Batches queued on other hosts stay there until next sent, and are then dropped. If "
            "an agent is still running under a role that may not delete, run this again after it."
        )
    erasures = {report.tenant_erasure, *(it.erasure for it in report.sessions)}
    denied = "These credentials may not write erasure records"
    advice = "Run this again under the policy of `fsstore lifecycle render janitor`."
    if "none" in erasures:
        output.warn(f"{denied}, and no marker will last: an import could undo this. {advice}")
    elif "marker" in erasures:
        output.note(f"{denied}, so the deletion marker stays in their place.")
