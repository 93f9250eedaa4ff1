"""`ls` and `show`."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fsstore.cli import output
from fsstore.cli.options import Json, Project, parse_duration
from fsstore.cli.runner import command

if TYPE_CHECKING:
    from fsstore import FsSessionStore

app = Typer()


@command(app, "ls")
async def ls(
    store: "FsSessionStore",
    project: Project = None,
    since: Annotated[
        str | None, Option(metavar="AGE", help="Only sessions active within this, such as 7d.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List sessions, newest first."""
    from fsstore import archive

    start = time.time() - parse_duration(since).total_seconds() if since else 0
    found = await archive.list_sessions(
        store, project=project, since=datetime.fromtimestamp(max(start, 0), UTC)
    )
    if as_json:
        output.print_json({"sessions": found})
        return
    rows = [(s.session, output.when(s.active), output.size(s.size), s.title) for s in found]
    output.table(("SESSION", "ACTIVE", "SIZE", "TITLE"), rows, right={"SIZE"})
