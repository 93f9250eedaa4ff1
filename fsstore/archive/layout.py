"""Which local files make up a session, and where each belongs under an agent's config folder.

A file's *name* is the same on every host and in every project:

    (empty)                   projects/<project>/<id>.jsonl, the transcript
    subagents/agent-a.jsonl   projects/<project>/<id>/subagents/agent-a.jsonl, and so for the rest
    @tasks/1.json             tasks/<id>/1.json
    @plans/<slug>.md          plans/<slug>.md
    @session.json             projects/<project>/<id>-session.json, Qoder's metadata
    @transcript.jsonl         projects/<project>/transcript/<id>.jsonl, where Qoder has both
    @stub.jsonl               projects/<project>/<id>.jsonl, where that holds no conversation
    @memory/MEMORY.md         projects/<project>/memory/MEMORY.md, in a checkout's folder

Anywhere else a project's `memory/` is the user's, and belongs to none of its sessions. A session's
own then lies with the rest, as projects/<project>/<id>/@memory/MEMORY.md.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath

from fsstore.archive.notice import Notice
from fsstore.formats.directories import Agent as Agent
from fsstore.formats.directories import project_key as project_key
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.names import MAX_PART, Key, escape

Notify = Callable[[Notice], None]

TRANSCRIPT = ""
STUB = "@stub.jsonl"
QODER_METADATA = "@session.json"
QODER_SECOND = "@transcript.jsonl"
TASKS = "@tasks/"
PLANS = "@plans/"
MEMORY = "@memory/"
SUBAGENTS = "subagents/"
TOOL_RESULTS = "tool-results/"

CHECKOUT_PROJECT = "session"
"""In a checkout's folder, the one folder under `projects`, whatever the working directory."""

TENANTS = "tenants"
"""In an export of several tenants, it holds a config folder for each."""

QODER_SUFFIX = "-session.json"
METADATA_SUFFIX = ".meta.json"

SLUG = re.compile(rb'"slug": ?"([A-Za-z0-9_-]{1,200})"')
"""The field by which a transcript's entries name its plan. In a string the quotes are escaped."""

_PLAN = re.compile(r"([A-Za-z0-9_-]+?)(-agent-[A-Za-z0-9_-]+)?\.md")


def name_of(key: Key) -> str:
    """The name of the file that a log holds, unless that was too long for a key."""
    return f"{key.subpath}.jsonl" if key.subpath and key.kind == "sub" else key.subpath


def subpath_of(name: str) -> str | None:
    """That of a subagent's transcript. One too long for a key is archived as a plain file."""
    stem = name.removesuffix(".jsonl")
    fits = name.startswith(SUBAGENTS) and stem != name and len(escape(stem)) <= MAX_PART
    return stem if fits else None


def read_metadata(path: Path | None) -> Entry | None:
    """A `.meta.json` as the SDKs store it. One that is not a JSON object stays a plain file."""
    try:
        entry = path and {**json.loads(path.read_bytes()), "type": "agent_metadata"}
        return freeze([entry]).entries[0]
    except (OSError, TypeError, ValueError, RecursionError):
        return None


def is_safe(session: Key, name: str) -> bool:
    """Keys are opaque, so any of their parts may be one that a path cannot hold."""
    parts = [session.project, session.session, *(name.split("/") if name else ())]
    return not any(part in ("", ".", "..") or {"/", os.sep, "\0"} & set(part) for part in parts)


def checkout_key(session: str) -> Key:
    """What a session's files go by in a checkout's folder, whoever's it is."""
    return Key(CHECKOUT_PROJECT, session, tenant="")


def place(session: Key, name: str, *, private: bool = False) -> PurePosixPath:
    """Where a file goes, from the config folder, which may be `private` to this session.

    The caller checks that the name `is_safe`.
    """
    project = PurePosixPath("projects", session.project)
    if private and name.startswith(MEMORY):
        return project / "memory" / name.removeprefix(MEMORY)
    if name in (TRANSCRIPT, STUB):
        return project / f"{session.session}.jsonl"
    if name == QODER_METADATA:
        return project / f"{session.session}{QODER_SUFFIX}"
    if name == QODER_SECOND:
        return project / "transcript" / f"{session.session}.jsonl"
    if name.startswith(TASKS):
        return PurePosixPath("tasks", session.session, name.removeprefix(TASKS))
    if name.startswith(PLANS) and _PLAN.fullmatch(plan := name.removeprefix(PLANS)):
        return PurePosixPath("plans", plan)
    return project / session.session / name


def only_grows(name: str) -> bool:
    """Whether the agent never rewrites this file, as it does its tasks, plans and metadata."""
    is_transcript = name.startswith(SUBAGENTS) and name.endswith(".jsonl")
    return is_transcript or name.startswith(TOOL_RESULTS)


def config_of(project: Path) -> Path | None:
    """The config folder that a folder of transcripts lies in, if it does."""
    nearest = project, project.parent, project.parent.parent
    return next((folder.parent for folder in nearest if folder.name == "projects"), None)


def side_files(project: Path, session: str, notify: Notify) -> dict[str, Path]:
    """A session's files by name, but for the transcript and the plans that only it can name."""
    files = _under(project / session, "", notify)
    if (metadata := project / f"{session}{QODER_SUFFIX}").is_file() and not metadata.is_symlink():
        files[QODER_METADATA] = metadata
    if config := config_of(project):
        files |= _under(config / "tasks" / session, TASKS, notify)
        files.pop(f"{TASKS}.lock", None)  # the running agent's
    return files


def private_files(project: Path, notify: Notify) -> dict[str, Path]:
    """What else is a session's, in a config folder that it has to itself."""
    plans = _under(project.parent.parent / "plans", "", notify).items()
    named = {PLANS + name: path for name, path in plans if _PLAN.fullmatch(name)}
    return named | _under(project / "memory", MEMORY, notify)


def slugs_of(plan: str) -> list[str]:
    """Those by which a transcript may mean the file of this name in `plans/`."""
    match = _PLAN.fullmatch(plan)
    return [match[1], plan.removesuffix(".md")] if match else []


class Plans:
    """A config folder's plans, which are kept together for all of its sessions."""

    def __init__(self, config: Path, notify: Notify) -> None:
        self._by_slug: dict[str, dict[str, Path]] = {}
        for name, path in _under(config / "plans", "", notify).items():
            for slug in slugs_of(name):
                self._by_slug.setdefault(slug, {})[PLANS + name] = path

    def __bool__(self) -> bool:
        return bool(self._by_slug)

    def of(self, slugs: Collection[str]) -> dict[str, Path]:
        """The plans of a transcript with these slugs, and of its subagents, by name."""
        return {
            n: path for slug in sorted(slugs) for n, path in self._by_slug.get(slug, {}).items()
        }


def _under(folder: Path, prefix: str, notify: Notify) -> dict[str, Path]:
    return {prefix + path.relative_to(folder).as_posix(): path for path in _walk(folder, notify)}


def _walk(path: Path, notify: Notify) -> Iterator[Path]:
    """The plain files under a path. A link may lead to anything, so none is followed."""
    try:
        if not os.path.lexists(path):
            return
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            notify(Notice("ignored", str(path), "Links and special files are not archived."))
        elif path.is_dir():
            for child in sorted(path.iterdir()):
                if child.is_file() and not child.is_symlink():
                    yield child
                else:
                    yield from _walk(child, notify)
    except OSError as error:
        notify(Notice.failure(path, error))
