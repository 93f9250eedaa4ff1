"""`import`."""

from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from fsstore.cli import output
from fsstore.cli.notices import exit_for, print_notices
from fsstore.cli.options import Json, Project, Since, Until, parse_options, selection, view_of
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command
from fsstore.errors import InvalidInputError

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import ImportReport

app = Typer()


@command(app, "import", needs_store=False)
async def import_(
    store: "FsSessionStore",
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATH... | URL]",
            help="A config folder (by default Claude's), a projects folder, a project or a "
            "transcript. Or the URL of a store to copy: file:///path for one in a folder.",
        ),
    ] = None,
    qoder: Annotated[
        bool, Option("--qoder", help="Take Qoder's folder, by default to its own store.")
    ] = False,
    session: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Only this session, by its id or a unique prefix. Repeatable."),
    ] = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave out a project, a session or files. Repeatable."),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Merge unchanged files too, and take erased and expired ones.")
    ] = False,
    revise: Annotated[
        bool, Option("--revise", help="Let changed text take the place of the archived text.")
    ] = False,
    keep_erased: Annotated[
        bool, Option("--keep-erased", help="Keep in this copy what the URL's store has erased.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Name what would be done, and write nothing.")
    ] = False,
    passed_over: Annotated[
        bool, Option("--list-passed-over", help="Name each file and folder that is left out.")
    ] = False,
    source_option: Annotated[
        list[str] | None,
        Option("--source-option", "-O", metavar="KEY=VALUE", help="A storage option for the URL."),
    ] = None,
    source_summaries: Annotated[
        str | None, Option(metavar="URL", help="The --summaries-store of the store to copy.")
    ] = None,
    source_tenant: Annotated[
        str | None,
        Option(metavar="NAME", help="Copy this tenant's sessions, to --tenant if given."),
    ] = None,
    source_no_tenant: Annotated[
        bool, Option("--source-no-tenant", help="Copy the sessions that have no tenant.")
    ] = False,
    as_json: Json = False,
) -> Exit:
    """Archive local sessions, or copy another store's.

    Only what is new is written, so it can run from cron, and again after an interruption.
    """
    from fsstore import FsSessionStore, archive

    paths = sources or []
    copying = any("://" in path for path in paths)
    if copying and len(paths) > 1:
        raise InvalidInputError("Import a URL by itself, with no other URL or path.")
    narrowed = source_tenant is not None or source_no_tenant
    if not copying and (source_option or source_summaries or narrowed or keep_erased):
        raise InvalidInputError("The --source-* options and --keep-erased go with a URL to copy.")
    with output.progress("Importing") as progress:
        how: dict[str, Any] = {
            "sessions": session or (),
            **selection(project, since, until),
            "exclude": exclude or (),
            "force": force,
            "revise": revise,
            "dry_run": dry_run,
            "progress": progress,
        }
        if copying:
            options = parse_options(source_option or ())
            other = FsSessionStore(paths[0], options, summaries_url=source_summaries)
            async with aclosing(other):  # entering it would send the source's queue on disk
                source = view_of(other, source_tenant, source_no_tenant)
                moves = narrowed and store.tenant_name not in (None, source.tenant_name)
                source = store if other.url == store.url and not (options or moves) else source
                report = await archive.import_store(store, source, keep_erased=keep_erased, **how)
        else:
            report = await archive.import_paths(
                store, paths, agent="qoder" if qoder else "claude", **how
            )
    if as_json:
        output.print_json(report)
    else:
        print_notices([*(report.passed_over if passed_over else ()), *report.notices])
        where = store.url + (f", for tenant '{store.tenant_name}'" if store.tenant_name else "")
        output.say(_summary(report, where, dry_run=dry_run, listed=passed_over))
    return exit_for(report.notices)


def _summary(report: "ImportReport", url: str, *, dry_run: bool, listed: bool) -> str:
    added = f"{plural(report.entries, 'entry', 'entries')}, {plural(report.files, 'file')}"
    rest = {
        "unchanged": report.unchanged,
        "skipped": report.skipped,
        "failed": report.failed,
        "to erase" if dry_run else "erased": report.erased,
    }
    counts = "".join(f" {count:,} {word}." for word, count in rest.items() if count)
    if report.passed_over:
        hint = "" if listed else " (--list-passed-over)"
        counts += f" {plural(len(report.passed_over), 'path')} passed over{hint}."
    verb = "Would import" if dry_run else "Imported"
    return f"{verb} {plural(report.imported, 'session')} ({added}) into {url}.{counts}"
