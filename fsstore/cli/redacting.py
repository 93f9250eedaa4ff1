"""`redact`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option, Typer
from typer.core import TyperCommand

from fsstore.cli import destroying, output
from fsstore.cli.options import DryRun, Ids, Json, Project, Since, Until, Yes, selection
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command, confirm
from fsstore.errors import InvalidInputError

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Redacted, RedactedSession

app = Typer()

MOST_SHOWN = 10
"""Occurrences in one session. JSON has all."""


class _Discreet(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A text that starts with `-`, as a PEM key does, would be printed as an unknown option."""
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if hasattr(error, "possibilities"):  # typer does not export this error's class
                ctx.fail("An option is unknown. Put -- before a TEXT that starts with -.")
            raise


@command(app, "redact", cls=_Discreet)
async def redact(
    store: "FsSessionStore",
    text: Annotated[
        str,
        Argument(metavar="TEXT", help="With -, from standard input, and so in no shell's history."),
    ],
    ids: Ids = None,
    regex: Annotated[bool, Option("--regex", help="TEXT is a regular expression.")] = False,
    ignore_case: Annotated[bool, Option("--ignore-case", "-i", help="In any case.")] = False,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Replace a text, such as a leaked key, in all that is stored of the selected sessions."""
    from fsstore import archive

    secret = _read_text() if text == "-" else text

    async def run(dry_run: bool, confirmed: "Redacted | None" = None) -> "Redacted":
        with output.progress("Looking" if dry_run else "Redacting") as progress:
            return await archive.redact(
                store,
                secret,
                ids or (),
                regex=regex,
                ignore_case=ignore_case,
                **selection(project, since, until, destroys=True),
                dry_run=dry_run,
                confirmed=confirmed,
                progress=progress,
            )

    report = plan = None if yes or dry_run else await run(dry_run=True)
    if plan and (count := len(_changed(plan))):
        _show(plan, dry_run=True, err=True)
        confirm(f"Redact {plural(count, 'session')}? That cannot be undone.", yes=yes)
        report = None
    if not (report or dry_run):
        output.note("If this stops before its report, the text may stay. Run it again then.")
    report = report or await run(dry_run, plan)
    if as_json:
        output.print_json({"ok": report.ok, **output.fields_of(report)})
    else:
        _show(report, dry_run=dry_run, places=plan is None)
    for it in report.running:
        output.warn(
            f"{it.session}{output.of_tenant(it.tenant)} is checked out. Its agent may know the "
            "text, and take it into a fork or a new session. Run this again once it has ended."
        )
    if not dry_run:
        output.note(
            "Local files, copies of this store, and the queues of other hosts are out of this "
            "command's reach."
        )
    for skipped in report.skipped:
        name = skipped.session + output.of_tenant(skipped.tenant)
        output.warn(f"{name} may keep the text: {skipped.reason.removesuffix('.')}.")
    return Exit.OK if report.ok else Exit.ATTENTION


def _read_text() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Text to redact", hide_input=True, err=True)).strip()
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidInputError("Standard input is not UTF-8. Save the text as that.") from None


def _changed(report: "Redacted") -> "list[RedactedSession]":
    return [it for it in report.sessions if it.objects and not it.untouched]


def _show(report: "Redacted", *, dry_run: bool, err: bool = False, places: bool = True) -> None:
    for it in report.sessions:
        if lines := (_places(it) if places else []) + _what_stays(it, dry_run):
            output.say(destroying.line(it.session).lstrip(), err=err, bold=True)
            for line in lines:
                output.say(f"  {line}", err=err)
    searched, changed = plural(report.searched, "session"), _changed(report)
    if changed:
        verb, objects = "Would redact" if dry_run else "Redacted", sum(it.objects for it in changed)
        output.say(f"{verb} {len(changed):,} of {searched}: {plural(objects, 'object')}.", err=err)
    if stay := [it for it in report.sessions if it.retained or it.fields]:
        output.say(f"The text stays, or may, in {len(stay):,} of {searched}.", err=err)
    elif not report.searched:
        output.say("No session fits the selection, so nothing was searched.", err=err)
    elif not changed:
        output.say(f"Nothing stored of {searched} holds the text.", err=err)
    if report.other_case:
        other = plural(report.other_case, "session has", "sessions have")
        output.say(
            f"{other} it in another case, which stays. --ignore-case takes that too.", err=err
        )


def _places(session: "RedactedSession") -> list[str]:
    lines = []
    for subpath, kind, time, count, excerpt in session.occurrences[:MOST_SHOWN]:
        where = " ".join(filter(None, (output.when(time) if time else "", subpath, kind)))
        lines.append(f"{where}{f' ({count:,} times)' * (count > 1)}: {excerpt}")
    if (more := len(session.occurrences) - MOST_SHOWN) > 0:
        lines.append(f"and {more:,} more")
    if session.objects and not (lines or session.removed):
        lines.append(
            "No live log shows it. It is in what was deleted, in summaries, in old versions, or in "
            "objects that an earlier redaction has yet to replace."
        )
    return lines


def _what_stays(session: "RedactedSession", dry_run: bool) -> list[str]:
    goes = "would be" if dry_run else "was"
    lines = [f"Deleted or expired, and so {goes} removed whole: {it}" for it in session.removed]
    if session.holds:
        lines.append(f"Left as it is, under {session.holds}.")
    elif session.untouched:
        lines.append("Left as it is, until all of it can be changed.")
    for cause, kept in destroying.by_cause(session.retained).items():
        until = max((it.until for it in kept if it.until), default=None)
        ends = f" {destroying.lock_ends(until, kept[0].held)}" if kept[0].lock or until else ""
        lines.append(f"Retained ({cause}{ends}): {plural(len(kept), 'object')}")
        lines += (f"  {it.url}{f' version {it.version}' if it.version else ''}" for it in kept)
    if session.fields:
        lines.append(
            f"It is also in what a resume needs: {', '.join(session.fields)}. Only `fsstore rm "
            "--purge` removes that."
        )
    return lines
