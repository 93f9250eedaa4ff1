"""From an `async def` that takes a store to a subcommand with options and an exit code."""

import inspect
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from fsstore.cli import output
from fsstore.cli.options import VARIABLES, default_store, open_store, view_of
from fsstore.errors import (
    ConfigurationError,
    DeniedError,
    FsStoreError,
    InvalidInputError,
    UnavailableError,
)

if TYPE_CHECKING:
    from fsstore import FsSessionStore


class Exit(IntEnum):
    OK = 0
    ATTENTION = 1  # damage, or work that was left undone
    USAGE = 2
    CONFIGURATION = 3
    UNAVAILABLE = 4
    STOPPED = 130  # interrupted, or not confirmed
    PIPE_CLOSED = 141  # what a shell reports for any command that `| head` cuts short


Job = Callable[..., Awaitable[Exit | None]]

_NARROW_ROLES = (
    "A role that is confined to a tenant needs --tenant. One from fsstore 0.1.0 needs "
    "--summaries-store, if the summaries are kept apart."
)
_CODES = {
    InvalidInputError: Exit.USAGE,
    ConfigurationError: Exit.CONFIGURATION,
    UnavailableError: Exit.UNAVAILABLE,
}


def command(
    app: typer.Typer, name: str, *, needs_store: bool = True, cls: type[TyperCommand] = TyperCommand
) -> Callable[[Job], Job]:
    """Register a subcommand. The store options stand in for the job's first parameter.

    It fails where there is no store, unless it has no need of one.
    """

    def register(job: Job) -> Job:
        _, *own = inspect.signature(job).parameters.values()
        *shared, _ = inspect.signature(open_store).parameters.values()
        _, *scope = inspect.signature(view_of).parameters.values()
        shared += scope
        both = {p.name for p in own} & {p.name for p in shared}  # the job wants to see these too
        own = [p for p in own if p.name not in both]
        given = inspect.Parameter(
            "context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context
        )

        def run(context: typer.Context, **arguments: Any) -> None:
            where = {option.name: arguments.pop(option.name) for option in shared}
            arguments |= {name: where[name] for name in both}
            for name, variable in VARIABLES.items():
                if where[name] is None:  # click takes an empty variable for one that is not set
                    where[name] = os.environ.get(variable)
            if arguments.get("qoder") and where["store"] is None:
                where["store"] = default_store(qoder=True)
            where["wiring"] = context.obj
            raise typer.Exit(_run(lambda store: job(store, **arguments), where, needs_store))

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (given, *own, *shared)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        text = inspect.getdoc(job) or ""
        app.command(name, cls=cls, help=text, short_help=text.partition("\n")[0])(run)
        return job

    return register


def confirm(question: str, *, yes: bool) -> None:
    """Return only if `--yes` was given or the person at the terminal agrees."""
    if yes:
        return
    if not output.is_interactive():
        raise InvalidInputError(f"{question} There is no terminal to ask on: pass --yes.")
    if not typer.confirm(output.safe(question), err=True):
        output.note("Nothing was changed.")
        raise typer.Exit(Exit.STOPPED)


@contextmanager
def _announcements() -> Iterator[None]:
    """Print the library's word that it is starting a new store."""
    logger, handler = logging.getLogger("fsstore.new"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.note(record.getMessage())


def _run(
    job: Callable[["FsSessionStore"], Awaitable[Exit | None]],
    where: dict[str, Any],
    needs_store: bool,
) -> Exit:
    import asyncio

    from fsstore.archive import require_store

    tenant, no_tenant = where.pop("tenant"), where.pop("no_tenant")

    async def main() -> Exit:
        whole = open_store(**where)
        try:
            store = view_of(whole, tenant, no_tenant)
            if needs_store:
                await require_store(store)
            return await job(store) or Exit.OK
        finally:
            if whole.counters.requests:  # closing an unused store would send the queue on disk
                await whole.aclose()

    try:
        # Not `runner.run`: it puts Ctrl-C off until the next await, and so past a prompt.
        with output.messages(), _announcements(), asyncio.Runner() as runner:
            return runner.get_loop().run_until_complete(main())
    except FsStoreError as error:
        output.error(str(error))
        if isinstance(error, DeniedError):
            output.note(_NARROW_ROLES)
        return next((c for kind, c in _CODES.items() if isinstance(error, kind)), Exit.ATTENTION)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return Exit.PIPE_CLOSED
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        return Exit.CONFIGURATION
    except (KeyboardInterrupt, typer.Abort):
        output.note("Stopped.")
        return Exit.STOPPED
