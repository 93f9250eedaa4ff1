"""What the subcommands that destroy have in common: how they ask, and name sessions and locks."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Protocol, TypeVar

from fsstore.cli import output
from fsstore.cli.runner import confirm

if TYPE_CHECKING:
    from fsstore.archive import Deleted, Named, Retained
    from fsstore.archive.naming import Skipped

R = TypeVar("R")
R_contra = TypeVar("R_contra", contravariant=True)


class Show(Protocol[R_contra]):
    def __call__(self, report: R_contra, /, *, dry_run: bool, err: bool = False) -> None: ...


async def carry_out(
    operation: Callable[..., Awaitable[R]],
    doing: str,
    *,
    question: Callable[[R], str | None],
    show: Show[R],
    yes: bool,
    dry_run: bool,
    as_json: bool,
    heading: str = "",
    print_json: Callable[[R], None] = output.print_json,
) -> R:
    """Make a plan and ask about it, then run an archive function and print its report.

    A plan that changes nothing has no `question`. A run that nobody has confirmed names its
    sessions under `heading`.
    """

    async def run(dry_run: bool, plan: R | None = None) -> R:
        naming = {"announce": announcer(heading)} if heading and not plan else {}
        with output.progress("Looking" if dry_run else doing) as progress:
            return await operation(dry_run=dry_run, confirmed=plan, progress=progress, **naming)

    plan = None if yes or dry_run else await run(dry_run=True)
    if plan and (asked := question(plan)):
        show(plan, dry_run=True, err=True)
        confirm(asked, yes=yes)
    report = await run(dry_run, plan)
    if as_json:
        print_json(report)
    else:
        show(report, dry_run=dry_run)
    return report


def line(named: "Named | Deleted") -> str:
    """Its two dates are the same, unless it was imported."""
    dates = {"active": named.active, "written": named.written}
    part = getattr(named, "subpath", "")
    words = (
        named.session + (f" ({part})" if part else ""),
        named.project + output.of_tenant(named.tenant),
        *(f"{label} {output.when(date)}" for label, date in dates.items() if date),
        named.title or "(no title)",
    )
    return "  " + "  ".join(words)


def show(heading: str, sessions: Iterable["Named | Deleted"], *, err: bool = False) -> None:
    """Every one of them. The most recent come last, where a person who is asked will look."""
    output.say(heading, err=err)
    for named in sorted(sessions, key=lambda it: it.written.timestamp() if it.written else 0):
        output.say(line(named), err=err)


def announcer(heading: str) -> Callable[["Named"], None]:
    """Names each session on stderr as its turn comes, so that a job's log has it even if killed."""
    headings = [heading]

    def announce(named: "Named") -> None:
        while headings:
            output.note(headings.pop())
        output.note(line(named))

    return announce


def by_cause(retained: Iterable["Retained"]) -> dict[str, list["Retained"]]:
    causes: dict[str, list[Retained]] = {}
    for kept in retained:
        causes.setdefault(kept.lock or kept.reason, []).append(kept)
    return causes


def lock_ends(until: datetime | None, held: bool) -> str:
    if held:
        return "until that is lifted"
    return f"until {output.when(until)}" if until else "until a date that storage does not tell"


def warn_of_skipped(skipped: Sequence["Skipped"], advice: str) -> None:
    for it in skipped:
        name = it.session + output.of_tenant(it.tenant)
        output.warn(f"{name} was left as it is: {it.reason}. {advice}")
