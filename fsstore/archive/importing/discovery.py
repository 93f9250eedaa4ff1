"""Which sessions lie under a path, in any of the layouts that the agents have written.

projects/<project>/<id>.jsonl              both agents
projects/<project>/agent-<agent>.jsonl     a subagent, before sessions had folders
projects/<project>/transcript/<id>.jsonl   Qoder
projects/<id>.jsonl                        Qoder, with the directory in <id>-session.json
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fsstore.archive import layout
from fsstore.archive.importing import peek
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.local import LocalSession
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.layout import Agent
from fsstore.archive.notice import Notice
from fsstore.errors import InvalidInputError
from fsstore.formats.names import Key

NO_PROJECT = "unknown-project"
"""For a transcript that neither lies in a project's folder nor names its directory."""

DRAFT_PREFIX, DRAFT_SUFFIX = ".fsstore-", ".tmp"
"""Of a file that an export is writing, or was when it was killed."""

_SESSION_FOLDERS = ("subagents", "tool-results")
_TRANSCRIPTS = "transcript"


def default_folder(agent: Agent) -> str:
    return f"{os.environ.get(f'{agent.upper()}_CONFIG_DIR') or f'~/.{agent}'}/projects"


@dataclass
class _Folder:
    """A project's folder, or `projects` itself, sorted into sessions and the rest."""

    path: Path
    transcripts: dict[str, list[Path]] = field(default_factory=dict)
    """By session. Only a folder or a subagent may be left of one."""
    subagents: dict[str, list[Path]] = field(default_factory=dict)
    rest: list[Path] = field(default_factory=list)


class Finder:
    def __init__(self, report: ImportReport, clock: HostClock, tenant: str) -> None:
        self._report, self._clock, self._tenant = report, clock, tenant
        self._folder = cache(_read_folder)
        self._plans = cache(lambda config: layout.Plans(config, report.notify))

    def find(self, given: str) -> list[LocalSession]:
        """The sessions in a config folder, a projects folder, a project, or at a session's path."""
        # Not `resolve`: the agent takes a project's key from a link's name, not from its target's.
        path = Path(os.path.abspath(expanded := os.path.expanduser(given)))  # noqa: PTH100, PTH111
        try:
            if expanded.startswith("~") and not path.exists():
                user = Path(given).parts[0]
                raise InvalidInputError(f"{user} is no user's home folder. Give the whole path.")
            return self._find(path)
        except OSError as error:
            raise InvalidInputError(f"{path} cannot be read: {error.strerror}.") from None

    def _find(self, path: Path) -> list[LocalSession]:
        # A config folder keeps the typed prompts in history.jsonl, which is no transcript.
        if (path / "projects").is_dir() or (path / "history.jsonl").is_file():
            if (path / layout.TENANTS).is_dir():
                message = "Import each folder in it by itself, with its --tenant."
                self._report.notify(Notice("ignored", str(path / layout.TENANTS), message))
            path /= "projects"
        if not path.exists():
            raise InvalidInputError(
                f"{path} does not exist. Give the agent's folder, or a transcript."
            )
        for part in path, *path.parents:
            if part.name in _SESSION_FOLDERS and Path(f"{part.parent}.jsonl").is_file():
                raise InvalidInputError(f"{path} is part of a session. Import {part.parent}.jsonl.")
        if path.is_dir() and not _is_session_folder(path):
            return self._all(self._folder(_project_of(path)))
        if not (path.is_dir() or (path.is_file() and path.suffix == ".jsonl")):
            raise InvalidInputError(
                f"{path} is not a transcript: those are files named <id>.jsonl."
            )
        name = path.name if path.is_dir() else _parent_of(path) or path.stem
        folder = self._folder(_project_of(path.parent))
        if name not in folder.transcripts and path.is_file():  # whatever it is, it was asked for
            folder.transcripts[name] = [path]
        return self._sessions(folder, name)

    def _all(self, folder: _Folder, *, descend: bool = True) -> list[LocalSession]:
        found = [it for name in sorted(folder.transcripts) for it in self._sessions(folder, name)]
        has_projects = descend and (folder.path.name == "projects" or not found)
        for path in folder.rest:
            if has_projects and os.path.isdir(path) and path.name != "memory":  # noqa: PTH112
                try:
                    found += self._all(self._folder(path), descend=False)
                except OSError as error:
                    self._report.notify(Notice.failure(path, error))
            else:
                self._report.pass_over(path, "It is no part of a session.")
        return found

    def _sessions(self, folder: _Folder, name: str) -> list[LocalSession]:
        project = folder.path
        transcript, *second = folder.transcripts.get(name) or [project / f"{name}.jsonl"]
        files: dict[str, Path] = {}
        for home in dict.fromkeys((project, transcript.parent)):
            files |= layout.side_files(home, name, self._report.notify)
        for part, path in list(files.items()):
            if path.name.startswith(DRAFT_PREFIX) and path.suffix == DRAFT_SUFFIX:
                self._report.pass_over(files.pop(part), "It is an export's unfinished file.")
        # The two are merged only if they tell the same story.
        opening = peek.first_text(transcript, "uuid") if second else None
        same = [path for path in second if opening and peek.first_text(path, "uuid") == opening]
        files |= {layout.QODER_SECOND: second[0]} if second and not same else {}
        for path in folder.subagents.get(name, ()):
            # An export writes it into the session's folder, and either copy may have grown since.
            other = files.setdefault(layout.SUBAGENTS + path.name, path)
            if other != path:
                shorter, files[layout.SUBAGENTS + path.name] = sorted((path, other), key=_size)
                self._report.pass_over(shorter, "It is a second copy of a subagent.")
        project_key = flat_key(transcript) if project.name == "projects" else project.name
        key = Key(project_key, name, tenant=self._tenant)
        config = layout.config_of(project)
        plans = self._plans(config) if config else None
        formerly = {path: path.stem for path in folder.subagents.get(name, ())}
        paths = transcript, *same
        return [LocalSession(key, it, dict(files), plans, formerly, self._clock) for it in paths]


def _read_folder(path: Path) -> _Folder:
    folder, flat = _Folder(path), path.name == "projects"
    inner = path / _TRANSCRIPTS
    children = sorted(path.iterdir())
    if not flat and inner.is_dir() and not _is_session_folder(inner):
        children = [*(child for child in children if child != inner), *sorted(inner.iterdir())]
    others = []
    for child in children:
        # macOS leaves a `._name` beside each file that it copies to another file system.
        if child.name.startswith("."):
            folder.rest.append(child)
        elif child.suffix != ".jsonl" or not (child.is_file() or not child.exists()):
            others.append(child)
        elif parent := _parent_of(child):
            folder.subagents.setdefault(parent, []).append(child)
            folder.transcripts.setdefault(parent, [])
        elif flat and not any("message" in entry for entry in peek.opening(child)):
            folder.rest.append(child)
        else:
            folder.transcripts.setdefault(child.stem, []).append(child)
    for child in others:
        if not flat and _is_session_folder(child):
            folder.transcripts.setdefault(child.name, [])
    folder.rest += (
        child
        for child in others
        if child.name.removesuffix(layout.QODER_SUFFIX) not in folder.transcripts
    )
    return folder


def _project_of(folder: Path) -> Path:
    is_inner = folder.name == _TRANSCRIPTS and folder.parent.name != "projects"
    return folder.parent if is_inner else folder


def _parent_of(path: Path) -> str | None:
    """The session of a subagent that lies beside it."""
    parent = peek.first_text(path, "sessionId") if path.name.startswith("agent-") else None
    is_id = parent and parent != path.stem and parent.replace("-", "").isalnum()
    return parent if is_id else None


def flat_key(transcript: Path) -> str:
    directory = peek.first_text(transcript, "cwd")
    with suppress(OSError, ValueError, RecursionError, KeyError, TypeError):
        metadata = transcript.with_name(transcript.stem + layout.QODER_SUFFIX)
        directory = json.loads(metadata.read_bytes())["working_dir"] or directory
    return (
        layout.project_key(directory, "qoder")
        if directory and type(directory) is str
        else NO_PROJECT
    )


def _is_session_folder(path: Path) -> bool:
    return any(os.path.isdir(path / name) for name in _SESSION_FOLDERS)  # noqa: PTH112 (no raise)


def _size(path: Path) -> int:
    return path.stat().st_size
