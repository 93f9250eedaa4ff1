"""Making a transcript tell of the paths that its session has on this machine.

The model is given absolute paths to its large tool results, its plan and its memory, and goes on
using them.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from fsstore.archive import layout
from fsstore.archive.checkouts import NAME
from fsstore.archive.projects import match_as_written
from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.names import Key

_SIGNED = ("thinking", "redacted_thinking")
_CHECKOUT = re.compile(rf"/fsstore-\d+/{NAME}/(?:projects/{layout.CHECKOUT_PROJECT}/(?:memory/)?)?")
"""The end of what differs between a file's path in a checkout's folder and in an export."""
_OWN_MEMORY = re.compile(
    rf'`(/[^`"\\]{{0,1024}}/(?:projects/{layout.CHECKOUT_PROJECT}/memory/|{layout.MEMORY}))`'
)
_PATH_START = re.compile(r'(?:/[^/`"\\]*(?<! ))+$')


def home_of(entry: Entry, project: str) -> str | None:
    """An entry's working directory, if that is the one from which its session is resumed."""
    cwd = entry.get("cwd")
    return cwd if isinstance(cwd, str) and match_as_written([project], cwd) else None


def has_left_checkout(old: Entry, new: Entry) -> bool:
    """Whether `new` is `old` with other paths for those of a checkout, as an export writes it."""
    *heads, tail = _CHECKOUT.split(_spelled(old))
    if not heads or old == new:
        return False
    first, *others = (head[:-1024] + _PATH_START.sub("", head[-1024:]) for head in heads)
    text, place = _spelled(new), len(first)
    for between in others:
        if (found := text.find(between, place)) < 0 or '"' in text[place:found]:
            return False
        place = found + len(between)
    return text.startswith(first) and text.endswith(tail) and '"' not in text[place : -len(tail)]


def _spelled(entry: Entry) -> str:
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":"))


class Relocation:
    """For one transcript. It learns each old path from the entry that first gives it."""

    def __init__(
        self, stored: Key, directory: Path, results: Path, plans: Mapping[str, Path]
    ) -> None:
        """`results` is the new folder of tool results, and `plans` the new paths, by file name."""
        self._project, self._directory = stored.project, directory
        self._results, self._plans = results, plans
        self._memory = f"{results.parent / layout.MEMORY}{os.sep}"
        """The session's own. A checkout has it elsewhere."""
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
        entry = self._with_new_paths(entry)
        self._home = self._home or home_of(entry, self._project)
        cwd = entry.get("cwd")
        if self._home and isinstance(cwd, str) and PureWindowsPath(cwd).is_relative_to(self._home):
            below = PureWindowsPath(cwd).relative_to(self._home).parts  # it takes either slash
            return entry | {"cwd": str(self._directory.joinpath(*below))}
        return entry

    def _with_new_paths(self, entry: Entry) -> Entry:
        self._learn(text := _spelled(entry))
        is_named = any(json.dumps(old, ensure_ascii=False)[1:-1] in text for old in self._moves)
        return self._moved(entry) if is_named else entry

    def _learn(self, text: str) -> None:
        for spelt in self._result.findall(text):
            self._moves[json.loads(f'"{spelt}"')] = f"{self._results}{os.sep}"
        for old in _OWN_MEMORY.findall(text) if '"type":"prompt_snapshot"' in text else ():
            self._moves[old] = self._memory
        for spelt in re.findall(r'"planFilePath":("(?:[^"\\]|\\.)*")', text):
            old = json.loads(spelt)
            path = PureWindowsPath(old)
            if path.root and path.name in self._plans:
                self._moves[old] = str(self._plans[path.name])

    def _moved(self, value: Any) -> Any:
        if isinstance(value, str):
            olds = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
            return re.sub(olds, lambda match: self._moves[match[0]], value)
        if isinstance(value, list):
            return list(map(self._moved, value))
        # The API refuses a thinking block whose text no longer fits its signature.
        if isinstance(value, dict) and value.get("type") not in _SIGNED:
            return dict(zip(value, map(self._moved, value.values()), strict=True))
        return value


class OutOfCheckout(Relocation):
    """For a session that stays in its project. Only the paths of a checkout's folder change.

    That folder is gone. An agent that wrote to its memory there would lose it, and would leave a
    parent folder that is not private, which every later checkout on its host refuses.
    """

    def line(self, line: bytes) -> bytes:
        return super().line(line) if b"/fsstore-" in line else line

    def entry(self, entry: Entry) -> Entry:
        """The model is sent no entry without a uuid, and a changed one would import as new."""
        return self._with_new_paths(entry) if "uuid" in entry else entry

    def _learn(self, text: str) -> None:
        if "/fsstore-" in text:
            super()._learn(text)
            self._moves = {old: new for old, new in self._moves.items() if _CHECKOUT.search(old)}
