"""From the caller's `ClaudeAgentOptions` to what they ask for, and to the copy that is yielded."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from fsstore.archive.checkouts import TEMPORARY
from fsstore.archive.layout import project_key
from fsstore.checkout.folder import PROJECT
from fsstore.checkout.permissions import denials
from fsstore.errors import InvalidInputError
from fsstore.formats.names import Project, check_part
from fsstore.limits import MIB
from fsstore.store import FsSessionStore

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions

CONFIG_DIR = "CLAUDE_CONFIG_DIR"
PROJECT_DIR_NAME = "CLAUDE_CODE_PROJECT_DIR_NAME"
LOGIN_DIR = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
TEMPORARY_DIR = "CLAUDE_CODE_TMPDIR"
NO_TRANSCRIPT = "CLAUDE_CODE_SKIP_PROMPT_HISTORY"
CACHE_DIR = "XDG_CACHE_HOME"

MOVES_CACHE = sys.platform != "darwin"
"""On macOS caches lie in `~/Library/Caches`, and only another HOME would move that."""

RESERVED = (CONFIG_DIR, PROJECT_DIR_NAME, NO_TRANSCRIPT)
"""With any of these in its settings, the CLI would keep no transcript in the private folder."""

BUFFER_BYTES = 64 * MIB
"""Mirrored entries count against the SDK's buffer, and two images outgrow its default."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SESSION_FLAGS = "resume continue session-id fork-session from-pr no-session-persistence"


class Request(NamedTuple):
    project: Project
    directory: Path
    resume: str | None
    resume_newest: bool
    fork: bool
    new_id: str | None
    """For a new session or a fork, if the caller has chosen one."""
    env: Mapping[str, str]
    """What the CLI would have had without a checkout."""
    sources: tuple[str, ...]
    """The settings that it loads."""


class Opened(NamedTuple):
    config: Path
    session: str
    resumed: str | None
    """The session whose transcript is in the folder. For a fork, that is the original."""
    hidden: tuple[Path, ...] = ()
    """The other folders on this host that hold the store's sessions."""


def is_session_id(text: object) -> bool:
    """The CLI takes no other, and the id becomes a file's name."""
    return isinstance(text, str) and bool(_UUID.fullmatch(text))


def read_request(options: "ClaudeAgentOptions", store: FsSessionStore) -> Request:
    _check_type(options)
    if problem := _problem(options, store):
        raise InvalidInputError(problem)
    env, directory = os.environ | options.env, Path(options.cwd or ".").resolve()
    project = env.get(PROJECT_DIR_NAME) or project_key(str(directory), "claude")
    return Request(
        Project(check_part("project's name", project), store.tenant_name or ""),
        directory,
        options.resume,
        options.continue_conversation and not options.resume,
        options.fork_session,
        options.session_id,
        env,
        _sources(options),
    )


class Yielded:
    """The options that a block is given, and the copies that are made of them.

    All must follow the session, and keep the CLI in its folder. The SDK asks the store before it
    starts a CLI only if `resume` is set. But it always reads the options, so that is where what a
    caller has replaced is put back, or refused.
    """

    def __init__(
        self,
        given: "ClaudeAgentOptions",
        opened: Opened,
        view: object,
        hear: Callable[[str], None],
    ) -> None:
        self._view, self._hear, self._session = view, hear, opened.session
        self._copies = copies = WeakValueDictionary[int, "ClaudeAgentOptions"]()
        self._has_ended = False
        self._denials = denials(opened.config, opened.hidden)
        self._defaults = {
            LOGIN_DIR: _login_folder(given.env),
            TEMPORARY_DIR: str(opened.config / TEMPORARY),
        }
        self._reserved = {
            CONFIG_DIR: str(opened.config),
            # Else the CLI moves the session's files whenever it enters or leaves a git worktree.
            PROJECT_DIR_NAME: PROJECT,
            NO_TRANSCRIPT: "",
        }
        if MOVES_CACHE:  # the CLI logs MCP servers' errors and stderr there
            self._reserved[CACHE_DIR] = str(opened.config / TEMPORARY)

        def new(kind: type["ClaudeAgentOptions"], /, *_: object, **__: object) -> object:
            copy = object.__new__(kind)
            copies[id(copy)] = copy
            return copy

        def read(copy: "ClaudeAgentOptions", name: str) -> object:
            value = object.__getattribute__(copy, name)
            if name == "session_store":  # the first that the SDK reads
                self._check(copy, value)
            elif (kept := self._kept(name, value)) is not value and kept != value:
                setattr(copy, name, value := kept)
            return value

        # `dataclasses.replace` and `copy.copy` both make an object of their original's class.
        methods = {"__new__": new, "__getattribute__": read}
        kind = type(type(given).__name__, (type(given),), methods)
        values = {it.name: getattr(given, it.name) for it in fields(given) if it.init}
        # Each is put right at once, for whoever reads `vars(options)`.
        values = {name: self._kept(name, value) for name, value in values.items()}
        self.options: ClaudeAgentOptions = kind(**values | _changes(opened, view))

    def go_on_with(self, session: str) -> None:
        """A second `query` goes on from the first, and neither forks nor rewinds again."""
        for copy in list(self._copies.values()):
            if (copy.session_id or copy.resume) in (self._session, session):
                _resume(copy, session)
        self._session = session

    def end(self) -> None:
        for copy in list(self._copies.values()):
            _resume(copy, self._session)
        self._has_ended = True

    def _kept(self, name: str, value: Any) -> object:
        """A field's value, with what the checkout needs of it. The caller's own is not changed."""
        match name:
            case "env" if isinstance(value, Mapping):
                return {**self._defaults, **value, **self._reserved}
            case "disallowed_tools":
                rules = list(value or ())
                return rules + [it for it in self._denials if it not in rules]
            case "max_buffer_size":
                return value or BUFFER_BYTES
            case "stderr" if getattr(value, "func", None) is not _pass_on:
                return partial(_pass_on, self._hear, value)
            case "resume" if self._has_ended:  # so that the SDK asks the view, which refuses
                return self._session
        return value

    def _check(self, copy: "ClaudeAgentOptions", store: object) -> None:
        if store is not self._view:
            raise InvalidInputError(
                "These options were yielded by a checkout, and their session_store has been "
                "replaced. Leave it as it is. For a query outside the session, make new options."
            )
        if problem := _problem_for_cli(copy):
            raise InvalidInputError(problem)


def _changes(opened: Opened, view: object) -> dict[str, Any]:
    is_new = opened.resumed != opened.session
    return {
        "session_store": view,
        "resume": opened.resumed,
        "session_id": opened.session if is_new else None,
        "fork_session": bool(opened.resumed and is_new),
        "continue_conversation": False,
    }


def _pass_on(
    hear: Callable[[str], None], callback: Callable[[str], None] | None, line: str
) -> None:
    """Without a callback the CLI would have shared this process's stderr."""
    hear(line)
    if callback:
        callback(line)
    elif sys.stderr:
        sys.stderr.write(f"{line}\n")


def _resume(options: "ClaudeAgentOptions", session: str) -> None:
    options.resume, options.session_id, options.fork_session = session, None, False
    options.resume_session_at = options.resume_drops_turn = None


def _sources(options: "ClaudeAgentOptions") -> tuple[str, ...]:
    if (flag := options.extra_args.get("setting-sources")) is not None:
        return tuple(filter(None, map(str.strip, flag.split(","))))
    if options.setting_sources is not None:
        return tuple(options.setting_sources)
    return ("user", "project", "local") if options.skills is None else ("user", "project")


def _reserved_in_settings(options: "ClaudeAgentOptions") -> Iterator[tuple[str, str]]:
    """Each variable and its place, in those settings of which a checkout makes no copy."""
    files = {"project": ".claude/settings.json", "local": ".claude/settings.local.json"}
    loaded = [files[it] for it in _sources(options) if it in files]
    for given in filter(None, (options.settings, options.extra_args.get("settings"), *loaded)):
        # Settings that cannot be read are for the CLI to report.
        with suppress(OSError, AttributeError, KeyError, TypeError, ValueError):
            is_text = str(given).lstrip().startswith("{")
            text = given if is_text else Path(options.cwd or ".", given).read_bytes()
            env = json.loads(text)["env"]
            # Empty, the other two still take the place of the checkout's.
            found = (it for it in RESERVED if (env.get(it) if it == NO_TRANSCRIPT else it in env))
            yield from ((it, "`settings`" if is_text else given) for it in found)


def _login_folder(env: Mapping[str, str]) -> str:
    """The CLI reads and refreshes the login where it lies, so no token is copied.

    The options outrank the environment, or an inherited value could select another account.
    """
    inherited = os.environ.get(LOGIN_DIR, os.environ.get(CONFIG_DIR, ""))
    return env.get(CONFIG_DIR, inherited)


def _check_type(options: object) -> None:
    sdk = sys.modules.get("claude_agent_sdk")
    if sdk and isinstance(options, sdk.ClaudeAgentOptions):
        return
    if any(kind.__module__.startswith("qoder_agent_sdk") for kind in type(options).__mro__):
        raise InvalidInputError(
            "checkout works only with the Claude Agent SDK. With Qoder's, give "
            "QoderAgentOptions(session_store=store), which stores the transcripts."
        )
    raise InvalidInputError(f"checkout takes ClaudeAgentOptions, not {type(options).__name__}.")


def _problem(options: "ClaudeAgentOptions", store: object) -> str | None:
    resumes = options.resume or options.continue_conversation
    if options.session_store not in (None, store):
        return (
            "These options have another session_store, or were yielded by a checkout. Give "
            "options that have none, with `resume` set to go on with a session."
        )
    if not isinstance(options.resume, str | None) or options.resume == "":
        return "resume is a session's id, as a string. Give None to start a new session."
    if options.session_id is not None and not is_session_id(options.session_id):
        return "session_id is a UUID, as a string. Leave it out to have one chosen."
    if options.session_id and resumes and not options.fork_session:
        return "session_id names a new session. Leave it out to resume one, or set fork_session."
    return _problem_for_cli(options)


def _problem_for_cli(options: "ClaudeAgentOptions") -> str | None:
    """What is refused on entering, and again whenever the SDK is about to start a CLI."""
    for name, values in ("env", str), ("extra_args", object):
        given = getattr(options, name)
        if not (
            isinstance(given, Mapping) and all(isinstance(it, values) for it in given.values())
        ):
            return f"{name} is a dict of strings. Leave it out to give none."
    if flags := sorted(set(_SESSION_FLAGS.split()).intersection(options.extra_args)):
        return f"A checkout decides which session runs, so take {flags[0]!r} out of extra_args."
    for variable, place in _reserved_in_settings(options):
        return f"With {variable} set, nothing would be stored. Take it out of the env of {place}."
    if options.user:
        return "A checkout's folder is private to this OS user, so the CLI cannot run as `user`."
    if options.enable_file_checkpointing:
        return "The SDK cannot checkpoint files with a store. Turn enable_file_checkpointing off."
    return None
