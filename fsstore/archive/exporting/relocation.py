"""Making a transcript tell of the paths that its session has on this machine.

The model is given absolute paths to its large tool results, its plan and its memory, and goes on
using them.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from fsstore.archive import layout
from fsstore.archive.checkouts import NAME
from fsstore.archive.projects import match_as_written
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.names import Key

_SIGNED = ("thinking", "redacted_thinking")
_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_CHECKOUT = re.compile(
    rf"/fsstore-\d+/{NAME}"
    rf"(?:/projects/{layout.CHECKOUT_PROJECT}(?:/memory|/{_ID})?|/tasks/{_ID})?(?![\w-])"
)
"""The end of what differs between a file's path in one checkout's folder and anywhere else."""
_PATH_START = re.compile(r"""(?:/[^/`"\\\0-\x1f]+(?<![ '=:,;|&<>(\[{@]))*\Z""")
"""A folder's name may have spaces in it. One that would end like this is the text before a path."""
_RELATIVE = re.compile(r"(?<!\\)[A-Za-z0-9_.~]")
"""Just before a slash, where no absolute path begins. A backslash makes it an escape."""
_OWN_MEMORY = re.compile(rf'`(/[^`"\\]{{0,1024}}/{layout.MEMORY})`')

SIGN_OF_CHECKOUT = "/fsstore-"


def home_of(entry: Entry, project: str) -> str | None:
    """An entry's working directory, if that is the one from which its session is resumed."""
    cwd = entry.get("cwd")
    return cwd if isinstance(cwd, str) and match_as_written([project], cwd) else None


def has_left_checkout(old: Entry, new: Entry) -> bool:
    """Whether `new` is `old` with other paths for those of a checkout, as an export writes it."""
    *heads, tail = _CHECKOUT.split(_spelled(old))
    if not heads or old == new:
        return False
    first, *others = (head[: _start_of_path(head)] for head in heads)
    text, place = _spelled(new), len(first)
    for between in others:
        if (found := text.find(between, place)) < 0 or '"' in text[place:found]:
            return False
        place = found + len(between)
    return text.startswith(first) and text.endswith(tail) and '"' not in text[place : -len(tail)]


def _spelled(entry: Entry) -> str:
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":"))


def _start_of_path(text: str) -> int:
    """Of the one that this text ends in."""
    found = _PATH_START.search(text, max(len(text) - 1024, 0))
    return found.start() if found else len(text)


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_with_strings(it, change) for it in value]
    # The API refuses a thinking block whose text no longer fits its signature.
    if isinstance(value, dict) and value.get("type") not in _SIGNED:
        return {name: _with_strings(it, change) for name, it in value.items()}
    return value


class Relocation:
    """For one transcript. A checkout's paths are known by their shape. Any other old path is
    learnt from the entry that first gives it."""

    is_private = False
    """Whether the session has the config folder to itself."""

    def __init__(
        self, stored: Key, directory: Path, config: Path, local: Key, files: Iterable[str]
    ) -> None:
        """The session's `files`, by the names of `layout`, are to lie in `config` under `local`."""
        self._project, self._directory = stored.project, directory
        self._config, self._local = config, local
        plans = (self._place(it) for it in files if it.startswith(layout.PLANS))
        self._plans = {it.name: it for it in plans}
        self._memory = f"{self._place(layout.MEMORY)}{os.sep}"
        self._home: str | None = None
        self._moves: dict[str, str] = {}
        self._result = re.compile(
            r'(?:saved to:? |"persistedOutputPath":")((?:/|[A-Za-z]:\\\\)(?:[^"\\]|\\\\){0,4096}?'
            rf"[/\\]+{re.escape(stored.session)}[/\\]+tool-results(?:/|\\\\))"
        )

    def line(self, line: bytes) -> bytes:
        entry = json.loads(line)
        moved = self.entry(entry)
        return line if moved == entry else freeze([moved]).lines[0].rstrip()

    def entry(self, entry: Entry) -> Entry:
        self._home = self._home or home_of(entry, self._project)
        entry = self._with_new_paths(entry)
        cwd = entry.get("cwd")
        if self._home and isinstance(cwd, str) and PureWindowsPath(cwd).is_relative_to(self._home):
            below = PureWindowsPath(cwd).relative_to(self._home).parts  # it takes either slash
            return entry | {"cwd": str(self._directory.joinpath(*below))}
        return entry

    def _place(self, name: str) -> Path:
        return self._config / layout.place(self._local, name, private=self.is_private)

    def _with_new_paths(self, entry: Entry) -> Entry:
        if SIGN_OF_CHECKOUT in (text := _spelled(entry)):
            text = _spelled(entry := _with_strings(entry, self._out_of_checkouts))
        self._learn(text)
        is_named = any(json.dumps(old, ensure_ascii=False)[1:-1] in text for old in self._moves)
        return _with_strings(entry, self._moved) if is_named else entry

    def _out_of_checkouts(self, text: str) -> str:
        """Whichever folder and id they name: a fork has those of all its forebears."""
        parts, done = [], 0
        for end in _CHECKOUT.finditer(text):
            head = text[done : end.start()]
            start = _start_of_path(head)
            if head.endswith(own := str(self._config.parent.parent)) and self.is_private:
                start = min(start, len(head) - len(own))  # however odd its name is
            is_relative = start and _RELATIVE.match(head, start - 1)
            parts += [head, end[0]] if is_relative else [head[:start], str(self._instead(end[0]))]
            done = end.end()
        return "".join([*parts, text[done:]])

    def _instead(self, end: str) -> Path:
        match end.split("/")[3:]:
            case ["tasks", _]:
                return self._place(layout.TASKS)
            case ["projects", _]:
                return self._place(layout.TRANSCRIPT).parent
            case ["projects", _, "memory"]:
                return self._place(layout.MEMORY)
            case ["projects", _, _]:
                return self._place(layout.TOOL_RESULTS).parent
        return self._config

    def _learn(self, text: str) -> None:
        for spelt in self._result.findall(text):
            self._moves[json.loads(f'"{spelt}"')] = f"{self._place(layout.TOOL_RESULTS)}{os.sep}"
        for old in _OWN_MEMORY.findall(text) if '"type":"prompt_snapshot"' in text else ():
            self._moves[old] = self._memory
        for spelt in re.findall(r'"planFilePath":("(?:[^"\\]|\\.)*")', text):
            if new := self._plan_for(PureWindowsPath(old := json.loads(spelt))):
                self._moves[old] = str(new)

    def _plan_for(self, old: PureWindowsPath) -> Path | None:
        """The agent is told where to write its plan before there is one. A `plansDirectory` lies
        in the working directory, and does not move."""
        if not old.root:
            return None
        is_in_project = not self._home or old.is_relative_to(self._home)
        if old.parent.name == "plans" and layout.slugs_of(old.name) and not is_in_project:
            return self._place(layout.PLANS + old.name)
        return self._plans.get(old.name)

    def _moved(self, text: str) -> str:
        olds = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        return re.sub(olds, lambda match: self._moves[match[0]], text)


class OutOfCheckout(Relocation):
    """For a session that stays in its project. Only the paths of a checkout's folder change.

    That folder is gone. An agent that wrote to its memory there would lose it, and would leave a
    parent folder that is not private, which every later checkout on its host refuses.
    """

    def line(self, line: bytes) -> bytes:
        return super().line(line) if SIGN_OF_CHECKOUT.encode() in line else line

    def entry(self, entry: Entry) -> Entry:
        """The model is sent no entry without a uuid, and a changed one would import as new."""
        return _with_strings(entry, self._out_of_checkouts) if "uuid" in entry else entry
