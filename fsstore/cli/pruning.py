"""`prune` and `compact`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fsstore.cli import destroying, output
from fsstore.cli.options import (
    DryRun,
    Ids,
    Json,
    Project,
    Since,
    Until,
    Yes,
    parse_duration,
    selection,
)
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Compacted, Pruned
    from fsstore.archive.naming import Skipped

app = Typer()


@command(app, "prune")
async def prune(
    store: "FsSessionStore",
    ids: Ids = None,
    idle: Annotated[
        str | None,
        Option(metavar="AGE", help="Also sessions not written to for this long, as in 90d."),
    ] = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Remove expired or idle sessions whole, and old deletion markers."""
    from fsstore import archive

    age = None if idle is None else parse_duration(idle)
    chosen = selection(project, since, until, destroys=True)
    report = await destroying.carry_out(
        partial(archive.prune, store, ids or (), idle=age, **chosen),
        "Pruning",
        question=lambda plan: "Remove these for good?" if plan.sessions or plan.deleted else None,
        show=_show_pruned,
        heading="Removing:",
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
    )
    _note_held(report.held)
    if idle or since or until:
        output.note(
            "prune goes by the date 'written': the store's last write, such as an import. To "
            "remove by the conversation's own date, 'active', use `fsstore rm --until`."
        )
    return max(_warn_of(report.skipped, report.refused), Exit(bool(report.retained)))


@command(app, "compact")
async def compact(
    store: "FsSessionStore",
    ids: Ids = None,
    idle: Annotated[
        str, Option(metavar="AGE", help="Only sessions not written to for this long.")
    ] = "1d",
    project: Project = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Fold idle sessions into a few compressed objects. Every transcript stays as it is."""
    from fsstore import archive

    with output.progress("Compacting") as progress:
        report = await archive.compact(
            store,
            ids or (),
            idle=parse_duration(idle),
            **selection(project, since, until),
            dry_run=dry_run,
            progress=progress,
        )
    if as_json:
        output.print_json(report)
    else:
        output.say(_describe_compaction(report, dry_run=dry_run))
    _note_held(report.held)
    return _warn_of(report.skipped, report.refused)


def _show_pruned(report: "Pruned", *, dry_run: bool, err: bool = False) -> None:
    verb = "Would remove" if dry_run else "Removed"
    retained = {it.session for it in report.retained}
    sessions = [it for it in report.sessions if it not in retained]
    deleted = [it for it in report.deleted if it not in retained]
    if sessions or not retained:
        destroying.show(f"{verb} {plural(len(sessions), 'session')}.", sessions, err=err)
    if deleted:
        count = plural(len({it.key for it in deleted}), "deleted session")
        destroying.show(f"{verb} what was left of {count}.", deleted, err=err)
    if (sessions or deleted) and report.versioned is not False:
        lead = "The bucket is versioned, so" if report.versioned else "If the bucket is versioned,"
        output.say(f"{lead} old versions remain. `fsstore rm --purge` removes them.", err=err)
    for named, lock, until, held in report.retained:
        lead = "Would hide, but retained" if dry_run else "Hidden, but retained"
        cause = f"{lock} {destroying.lock_ends(until, held)}" if lock else "storage"
        destroying.show(f"{lead} by {cause}:", [named], err=err)
    for named, until in report.kept:
        heading = f"Kept until {output.when(until)}, since a delete has only hidden it:"
        destroying.show(heading, [named], err=err)
    if report.kept:
        output.say("`fsstore export` recovers one, and `fsstore rm` removes it now.", err=err)
    if report.markers:
        output.say(f"{verb} {plural(report.markers, 'old marker')}.", err=err)


def _describe_compaction(report: "Compacted", *, dry_run: bool) -> str:
    if not report.sessions:
        return "Nothing to compact."
    sessions = plural(report.sessions, "session")
    before = f"{output.size(report.bytes_before)} in {plural(report.objects_before, 'object')}"
    if dry_run:
        return f"Would compact {sessions}: {before}."
    after = f"{output.size(report.bytes_after)} in {report.objects_after:,}"
    return f"Compacted {sessions}: {before} became {after}."


def _note_held(held: Sequence["Skipped"]) -> None:
    """No failure: a nightly job meets them for as long as the hold lasts."""
    for reason, count in Counter(it.reason for it in held).items():
        output.note(f"{plural(count, 'session')} stayed {reason.removeprefix('it is ')}.")


def _warn_of(skipped: Sequence["Skipped"], refused: Mapping[str, str]) -> Exit:
    destroying.warn_of_skipped(skipped, "Run `fsstore verify`.")
    for name, reason in list(refused.items())[:1]:
        output.warn(
            f"Storage kept {plural(len(refused), 'object')}, such as {name}: {reason}. "
            "Run this again with the right to delete, or once the lock has run out."
        )
    return Exit.ATTENTION if skipped or refused else Exit.OK
