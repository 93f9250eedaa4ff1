"""`search`."""

import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from functools import wraps
from os import environ
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option, Typer

from fsstore.cli import output
from fsstore.cli.notices import print_notices
from fsstore.cli.options import Hidden, Ids, Project, selection
from fsstore.cli.runner import Exit, command
from fsstore.errors import InvalidInputError

if TYPE_CHECKING:
    from fsstore import FsSessionStore
    from fsstore.archive import Hit, Notice

app = Typer()

NO_HIT, FAILED = 1, 2
STATUS_SECONDS = 0.1


class _NoHitError(Exception):
    """The search was whole, and found nothing."""


@command(app, "search")
async def search(
    store: "FsSessionStore",
    pattern: Annotated[
        str, Argument(metavar="PATTERN", help="The text to find, or - to read it from stdin.")
    ],
    ids: Ids = None,
    regex: Annotated[
        bool, Option("--regex", "-E", help="PATTERN is a regular expression, as in Python.")
    ] = False,
    case_sensitive: Annotated[
        bool, Option("--case-sensitive", "-s", help="Tell capitals from small letters.")
    ] = False,
    role: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Only this speaker, such as user, assistant or tool. Repeatable."
        ),
    ] = None,
    tool: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this tool's calls and results, as in Bash. Repeatable."),
    ] = None,
    project: Project = None,
    since: Annotated[
        str | None,
        Option(metavar="WHEN", help="Only what was said then or later, as in 7d or 2026-03-01."),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="WHEN", help="Only what was said before then.")
    ] = None,
    hidden: Hidden = False,
    revisions: Annotated[
        bool, Option("--revisions", help="Include what entries and files held before a change.")
    ] = False,
    all_fields: Annotated[
        bool, Option("--all-fields", help="Include what `show` leaves out, such as titles and ids.")
    ] = False,
    only_ids: Annotated[
        bool, Option("--ids", "-l", help="Print only the id of each session that has a hit.")
    ] = False,
    limit: Annotated[
        int | None, Option("--limit", "-n", min=1, metavar="N", help="Stop after N hits.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print each hit as a line of JSON.")] = False,
) -> Exit:
    """Find text in conversations, subagents and files, newest session first.

    Exits with 0 if there is a hit, 1 if there is none, and 2 if anything could not be searched.
    """
    from fsstore import archive

    status, unread, count = _Status(), 0, 0
    print_hit = _print_json if as_json else _print_id if only_ids else _Printer().print

    def on_notice(notice: "Notice") -> None:
        nonlocal unread
        unread += notice.needs_attention
        with status.aside():
            print_notices([notice])

    hits = archive.search(
        store,
        _from_stdin() if pattern == "-" else pattern,
        ids or (),
        regex=regex,
        case_sensitive=case_sensitive,
        roles=[name for names in role or () for name in names.split(",")],
        tools=[name for names in tool or () for name in names.split(",")],
        **selection(project, since, until),
        hidden=hidden,
        revisions=revisions,
        all_fields=all_fields,
        per_session=1 if only_ids else None,
        on_notice=on_notice,
        progress=status.show,
    )
    last = None
    with status, _advice_on_words(ids), _killed_by_interrupt() if regex else nullcontext():
        async with aclosing(hits):
            async for hit in hits:
                if only_ids and last == hit.key:  # an earlier life of the id
                    continue
                with status.aside():
                    print_hit(hit)
                last, count = hit.key, count + 1
                if count == limit:
                    break
    if unread:
        output.error(f"Hits may be missing: {output.plural(unread, 'part')} could not be read.")
        return Exit.ATTENTION
    if not count:
        if sys.stderr.isatty():
            output.note(f"No hit in {output.plural(status.total, 'session')}.")
        raise _NoHitError
    return Exit.OK


def _with_greps_codes(run: Callable[..., Any]) -> Callable[..., Any]:
    """Other subcommands exit with 1 for some failures, as Python does. Here 1 means no hit."""

    @wraps(run)
    def coded(**arguments: Any) -> None:
        try:
            run(**arguments)
        except _NoHitError:
            raise typer.Exit(NO_HIT) from None
        except typer.Exit as end:
            kept = end.exit_code in (Exit.OK, Exit.STOPPED, Exit.PIPE_CLOSED)
            raise typer.Exit(end.exit_code if kept else FAILED) from None
        except Exception:
            traceback.print_exc()
            raise typer.Exit(FAILED) from None

    return coded


for registered in app.registered_commands:
    registered.callback = registered.callback and _with_greps_codes(registered.callback)


def _from_stdin() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()


@contextmanager
def _advice_on_words(ids: list[str] | None) -> Iterator[None]:
    """The second word of a pattern without quotes is taken for an id."""
    try:
        yield
    except InvalidInputError as error:
        if not (ids and " has no session " in str(error)):
            raise
        raise InvalidInputError(f"{error} Put a pattern of several words in quotes.") from None


@contextmanager
def _killed_by_interrupt() -> Iterator[None]:
    """An expression that backtracks on the I/O thread keeps Python from ever handling Ctrl-C."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _Status:
    """A line of progress on a terminal. Unlike a bar, it gives way to each hit."""

    def __init__(self) -> None:
        self.total = 0
        self._active = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._shown, self._next = "", 0.0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self.aside():
            self._active = False

    def show(self, done: int, total: int) -> None:
        """On the store's I/O thread, which must not wait for a reader of stdout."""
        self.total = total
        if time.monotonic() >= self._next and self._lock.acquire(blocking=False):
            try:
                self._draw(f"Searching: {done:,} of {output.plural(total, 'session')}")
                self._next = time.monotonic() + STATUS_SECONDS
            finally:
                self._lock.release()

    @contextmanager
    def aside(self) -> Iterator[None]:
        with self._lock:
            self._draw("")
            yield

    def _draw(self, text: str) -> None:
        if self._active and text != self._shown:
            typer.echo(f"\r{text:{len(self._shown)}}\r", err=True, nl=False)
            self._shown = text


def _print_id(hit: "Hit") -> None:
    output.say(hit.session)


def _print_json(hit: "Hit") -> None:
    when = hit.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    output.print_json_line(hit._asdict() | {"time": when})


class _Printer:
    """A terminal gets a heading for each session. A pipe gets four columns, parted by tabs."""

    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty()
        self._colour = self._terminal and not environ.get("NO_COLOR")
        self._last: object = None

    def print(self, hit: "Hit") -> None:
        when, where = output.when(hit.time), output.safe(_speaker(hit))
        if not self._terminal:
            where = " ".join(filter(None, (where, output.safe(_marks(hit)))))
            typer.echo("\t".join((output.safe(hit.session), when, where, output.safe(hit.excerpt))))
            return
        if self._last != (hit.key, hit.life):
            self._print_heading(hit)
        room = shutil.get_terminal_size().columns - len(f"  {when}  {where}  ")
        label = self._style(f"{when}  {where}", dim=True)
        typer.echo(f"  {label}  {self._highlighted(hit, room)}")

    def _print_heading(self, hit: "Hit") -> None:
        if self._last:
            output.say()
        self._last = hit.key, hit.life
        parts = hit.session, hit.project, _marks(hit), " ".join(hit.title.split())
        output.say(output.fit("  ".join(filter(None, parts)), at_least=60), bold=True)

    def _highlighted(self, hit: "Hit", room: int) -> str:
        text, parts = hit.excerpt.replace("\t", " "), list[str]()
        # The line may wrap, but its first match should come before that.
        done = max(hit.spans[0][0] - max(room // 3, 12), 0) if len(text) > room else 0
        parts += ["…"] if done else []
        left = max(room - (hit.spans[-1][1] - done) - len(parts), 12)
        for start, end in hit.spans:
            parts.append(output.safe(text[done:start]))
            parts.append(self._style(output.safe(text[start:end]), fg="red", bold=True))
            done = end
        rest = text[done:] if len(text) - done <= left else text[done : done + left - 1] + "…"
        return "".join(parts) + output.safe(rest)

    def _style(self, text: str, **style: Any) -> str:
        return typer.style(text, **style) if self._colour else text


def _speaker(hit: "Hit") -> str:
    """As in `assistant > Bash command`, `tool < Bash` or `agent-a1: assistant (thinking)`."""
    words: list[str | None] = [hit.role]
    if hit.subagent:
        words.insert(0, hit.subagent.removeprefix("subagents/") + ":")
    if hit.tool:
        words += [">" if hit.kind == "call" else "<", hit.tool]
    words += [hit.field, hit.file and f"{hit.file}:{hit.line}"]
    if hit.kind in ("thinking", "queued", "attachment"):
        words.append(f"({hit.kind})")
    return " ".join(filter(None, words)) + (" (replaced)" if hit.replaced else "")


def _marks(hit: "Hit") -> str:
    marks = [f"tenant {hit.tenant}"] if hit.tenant else []
    marks += [hit.state] if hit.state != "live" else []
    marks += [f"--life {hit.life}"] if hit.life else []
    return f"({', '.join(marks)})" if marks else ""
