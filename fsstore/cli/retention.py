"""`lifecycle`."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fsstore.cli import destroying, output
from fsstore.cli.options import DryRun, Json, Yes, parse_duration, parse_options
from fsstore.cli.runner import Exit, command
from fsstore.errors import InvalidInputError

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Finding, TtlChange

app = Typer()
lifecycle = Typer(no_args_is_help=True, help="Set a TTL, check it, and print bucket policies.")
app.add_typer(lifecycle, name="lifecycle")


@command(lifecycle, "render", needs_store=False)
async def render(
    store: "FsSessionStore",
    kind: Annotated[
        str, Argument(metavar="KIND", help="ttl, cold, lock, guard, reader, writer or janitor.")
    ],
    ttl: Annotated[str | None, Option(metavar="AGE", help="For ttl and cold, as in 30d.")] = None,
    period: Annotated[
        str | None,
        Option(metavar="AGE", help="How long lock keeps an object, or when cold moves it (30d)."),
    ] = None,
    storage_class: Annotated[
        str | None, Option(metavar="CLASS", help="For cold: STANDARD_IA or NEARLINE by default.")
    ] = None,
    terraform: Annotated[bool, Option("--terraform", help="For Terraform or OpenTofu.")] = False,
    for_summaries: Annotated[
        bool, Option("--for-summaries", help="For the bucket of --summaries-store.")
    ] = False,
    as_json: Json = False,
    option: list[str] | None = None,
    tenant: str | None = None,
    no_tenant: bool = False,
) -> None:
    """Print a bucket policy for this store. Nothing is sent to storage."""
    from fsstore import templates

    if no_tenant:
        raise InvalidInputError("A role is for the whole store or for one --tenant.")
    template = templates.render(
        kind,
        store.url,
        summaries_url=store.summaries_url,
        for_summaries=for_summaries,
        tenant=tenant,
        ttl_days=_days(ttl),
        days=_days(period),
        storage_class=storage_class,
        storage_options=parse_options(option or ()),
    )
    if as_json:
        forms = {"script": template.script, "terraform": template.terraform}
        output.print_json({"kind": kind, "document": template.document, **forms})
        return
    _print(template.terraform if terraform else template.native)
    if template.document and not terraform:
        _print(f"\n# Save that as {kind}.json, and then:\n{template.script}", err=True)


@command(lifecycle, "apply", needs_store=False)
async def apply(
    store: "FsSessionStore",
    ttl: Annotated[
        str, Option(metavar="AGE", help="How long an idle session lasts, as in 30d, or none.")
    ],
    skip_rules: Annotated[
        bool,
        Option(
            "--skip-rules",
            help="You install the bucket's rules: after this for a first or shorter TTL, before "
            "it for a longer one.",
        ),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Exit:
    """Set, change or remove the TTL, and install the bucket's rules for it."""
    from fsstore import archive

    days = None if ttl.lower() == "none" else _days(ttl)
    announce = destroying.announcer("Expiring:")  # more may reach the TTL than were confirmed
    question = "Apply this? What expires cannot be brought back."
    change = await destroying.carry_out(
        partial(archive.apply_ttl, store, days, skip_rules=skip_rules, announce=announce),
        "Applying",
        question=lambda plan: question if plan.changes else None,
        show=_show_change,
        yes=yes,
        dry_run=dry_run,
        as_json=as_json,
    )
    if not (as_json or dry_run):
        _show_next_step(change)
    undone = bool(change.commands) and not dry_run
    return Exit.ATTENTION if undone or _has(change.findings, "error") else Exit.OK


@command(lifecycle, "check")
async def check(store: "FsSessionStore", as_json: Json = False) -> Exit:
    """Find rules that would cut sessions short, and a TTL that no rule enforces."""
    from fsstore import archive

    report = await archive.check_lifecycle(store)
    if as_json:
        output.print_json(report)
    else:
        output.say(f"TTL: {_ttl(report.ttl_days)}")
        _show_findings(report.findings)
        if not report.findings:
            output.say("No rule is at odds with that.")
    return Exit.ATTENTION if _has(report.findings, "error", "warning") else Exit.OK


def _days(text: str | None) -> int | None:
    if text is None:
        return None
    days, rest = divmod(parse_duration(text), timedelta(days=1))
    if rest or not days:
        raise InvalidInputError(f"Buckets count in whole days, and '{text}' is none. Try 30d.")
    return days


def _ttl(days: int | None) -> str:
    return output.plural(days, "day") if days else "none"


def _has(findings: Sequence["Finding"], *levels: str) -> bool:
    return any(finding.level in levels for finding in findings)


def _print(text: str, *, err: bool = False) -> None:
    for line in text.splitlines():
        output.say(line, err=err)


def _show_change(change: "TtlChange", *, dry_run: bool, err: bool = False) -> None:
    old, new = _ttl(change.old_days), _ttl(change.new_days)
    if change.waiting or not change.changes:
        output.say(f"The TTL stays as it is: {old}.", err=err)
    else:
        output.say(f"TTL: {old} -> {new}", err=err)
        count = output.plural(len(change.expired), "session")
        heading = f"{'Would expire' if dry_run else 'Expired'} {count}, by the date 'written'."
        destroying.show(heading, change.expired, err=err)
        renewed = output.plural(change.renewed, "live session")
        output.say(f"{'Would renew' if dry_run else 'Renewed'} {renewed}.", err=err)
    for url in change.installed:
        rule = f"delete objects after {change.rule_days} days" if change.rule_days else "go"
        output.say(f"The store's rules for {url} {'would' if dry_run else 'now'} {rule}.", err=err)
    _show_findings(change.findings, err=err)


def _show_next_step(change: "TtlChange") -> None:
    if change.commands:
        output.say("Azure takes its rules from an administrator. With az and jq, run:")
    for script in change.commands:
        _print(f"\n{script}")
    if change.waiting:
        output.say()
        output.say("Then run this command again with --skip-rules.")


def _show_findings(findings: Sequence["Finding"], *, err: bool = False) -> None:
    for level, message in findings:
        output.say(f"{level}: {message}", err=err, fg=output.COLOURS.get(level))
