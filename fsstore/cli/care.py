"""`verify`, `repair` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fsstore.cli import output
from fsstore.cli.options import DryRun, Ids, Json, Project, Since, Until, parse_duration, selection
from fsstore.cli.output import plural
from fsstore.cli.runner import Exit, command, confirm
from fsstore.errors import InvalidInputError

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Repaired, Verification

app = Typer()

_MENDING = {
    "restore": "restored",
    "discard": "set aside",
    "mark": "marked",
    "merge": "merged",
    "rebuild": "rebuilt",
}


@command(app, "verify", needs_store=False)
async def verify(
    store: "FsSessionStore",
    sessions: Ids = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save each log's head digest, if all is well.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="FILE", help="Also check against the digests saved here.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="ID", help="This session was changed on purpose. Repeat for more."),
    ] = None,
    accept_ttl: Annotated[
        str | None, Option(metavar="DURATION", help="This shorter TTL was set on purpose.")
    ] = None,
    as_json: Json = False,
) -> Exit:
    """Check every stored object, and change nothing."""
    from fsstore import archive

    heads = archive.load_heads(against) if against else []
    replaced = archive.heads_in(save) if save else []
    with output.progress("Verifying") as progress:
        report = await archive.verify(
            store,
            sessions or (),
            **selection(project, since, until),
            against=heads,
            replacing=replaced,
            accept=accept or (),
            accept_ttl=_whole_days(accept_ttl),
            progress=progress,
        )
    if report.ok and not report.objects:
        await archive.require_store(store, sessions=True)
    if as_json:
        fields = "ok", "sessions", "objects", "size", "flaws", "versions_denied"
        output.print_json({name: getattr(report, name) for name in fields})
    else:
        _print_verification(report, against=bool(heads) and not report.none_found)
    if report.none_found and not report.ok:
        output.warn(
            f"{store.url} has no trace of any session whose heads were checked. Check --store, and "
            f"that {against} is this store's. If both are right, those sessions have been removed."
        )
    if save and report.ok:
        archive.save_heads(save, report.heads)
        for flaw in report.forgiven:
            output.warn(f"{save} now vouches for a change that --against would fail: {flaw}")
    elif save:
        output.warn(f"{save} was not written, since it would vouch for a damaged store.")
    return Exit.OK if report.ok else Exit.ATTENTION


@command(app, "repair")
async def repair(
    store: "FsSessionStore",
    sessions: Ids = None,
    project: Project = None,
    since: Since = None,
    until: Until = None,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Accept, without asking, what cannot be brought back.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Mend sessions and, once confirmed, accept a loss so that they resume."""
    from fsstore import archive

    chosen = selection(project, since, until)
    reports = await archive.repair_sessions(store, sessions or (), **chosen, dry_run=dry_run)
    alone = len(sessions or ()) == len(reports) == 1
    for report in () if as_json else reports:
        if alone or not _is_sound(report):
            _print_repair(report, dry_run)
    for number, report in enumerate(reports):
        if report.losses and not (dry_run or report.refused) and (yes or output.is_interactive()):
            confirm(f"Accept the loss, and go on with {_name(report)} without it?", yes=yes)
            reports[number] = await _accept_losses(store, report, quiet=as_json)
    if any(report.losses for report in reports):
        output.note(
            "Restore what is lost from a backup or by an import, or accept the loss with --yes."
        )
    if as_json:
        output.print_json(reports[0] if alone else {"sessions": reports})
    elif not alone:
        sound = sum(map(_is_sound, reports))
        output.say(f"Checked {plural(len(reports), 'session')}: {sound:,} needed no repair.")
    return Exit.OK if all(report.ok for report in reports) else Exit.ATTENTION


@command(app, "doctor", needs_store=False)
async def doctor(store: "FsSessionStore", as_json: Json = False) -> Exit:
    """Try credentials, permissions and conditional writes, and say what to fix."""
    from fsstore import archive

    checks = await archive.doctor(store)
    ok = all(check.outcome != "error" for check in checks)
    if as_json:
        output.print_json({"ok": ok, "checks": checks})
    else:
        url = None
        for check in checks:
            if url != (url := check.url):
                output.say(url, bold=True)
            line = f"  {check.outcome:8} {check.name:17} {check.message}"
            output.say(line.rstrip(), fg=output.COLOURS.get(check.outcome))
    return Exit.OK if ok else Exit.ATTENTION


async def _accept_losses(store: "FsSessionStore", first: "Repaired", *, quiet: bool) -> "Repaired":
    from fsstore import archive

    report = await archive.repair(store, first.session, project=first.project, accept=first.losses)
    if not quiet:
        _print_repair(report, dry_run=False)
    report.mended[:0], report.set_aside[:0] = first.mended, first.set_aside
    return report


def _whole_days(text: str | None) -> int | None:
    if text is None:
        return None
    if (duration := parse_duration(text)).seconds:
        raise InvalidInputError(f"A TTL is a whole number of days, as in 90d, and not '{text}'.")
    return duration.days


def _name(report: "Repaired") -> str:
    return report.session + output.of_tenant(report.tenant)


def _is_sound(report: "Repaired") -> bool:
    return report.ok and not (report.mended or report.accepted or report.relinked)


def _print_verification(report: "Verification", *, against: bool) -> None:
    for flaw in report.flaws:
        output.say(f"{flaw.status}: {flaw}", fg="red" if flaw.is_failure else None)
    failures = [flaw for flaw in report.flaws if flaw.is_failure]
    extent = f"{plural(report.objects, 'object')}, {output.size(report.size)}"
    verdict = plural(len(failures), "fault") if failures else "no damage"
    output.say(f"Checked {plural(report.sessions, 'session')} ({extent}): {verdict}.")
    if lost := next((flaw for flaw in failures if flaw.remedy == "accept"), None):
        again = lost.command("import --force")
        output.note(
            f"If you have the session's files or a backup, {again} on those first "
            "restores what the lost segments held."
        )
    if mendable := next((flaw for flaw in failures if flaw.remedy not in ("import", "none")), None):
        output.note(f"Run {mendable.repair_command}, and likewise for each damaged session.")
    if short := next((flaw for flaw in report.flaws if flaw.remedy == "import"), None):
        again, repair = short.command("import"), short.repair_command
        output.note(
            f"Run {again} on the session's files: it adds what is missing. If they are "
            f"gone, {repair} accepts the loss."
        )
    if against and any(flaw.status == "damaged" and flaw.remedy == "none" for flaw in failures):
        output.note(
            "If a change since the heads were saved was meant, name it: `--accept ID` for a "
            "session, `--accept-ttl DURATION` for a TTL."
        )


def _print_repair(report: "Repaired", dry_run: bool) -> None:
    for flaw in report.mended:
        output.say(f"{'would be ' * dry_run}{_MENDING[flaw.remedy]}: {flaw}")
    for label, flaws in (
        ("accepted", report.accepted),
        ("lost", report.losses),
        ("left", report.left),
    ):
        for flaw in flaws:
            output.say(f"{label}: {flaw}")
    for name in report.set_aside:
        output.say(f"kept the old bytes as {name}")
    for name, reason in report.refused.items():
        output.warn(f"{name} was not changed: {reason}")
    if report.relinked:
        output.say(f"Joined the conversation up at {plural(report.relinked, 'place')}.")
    if _is_sound(report):
        output.say(f"{_name(report)} needs no repair.")
