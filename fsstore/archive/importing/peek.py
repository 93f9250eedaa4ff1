"""What the two ends of a transcript tell, without reading all of it.

Whatever cannot be read or parsed is passed over here, and reported when the file is imported.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import islice
from pathlib import Path

from fsstore.formats.jsonl import Entry
from fsstore.redelivery import meta_of

MOST_LINES = 1000
"""At either end. A conversation's own fields come within the first few."""
MOST_BYTES = 32 * 2**20
"""Of one line at the start, and of all that is read at the end."""

_FIRST_BYTES = 2**14
_SESSION_ID = re.compile(rb'essionId": ?"([0-9a-f-]{36})"')
"""As in `sessionId`, and in the `requestSessionId` of a reply."""
_BESIDE = (
    "summary",
    "file-history-snapshot",
    "queue-operation",
    "custom-title",
    "ai-title",
    "last-prompt",
)


def opening(path: Path) -> Iterator[Entry]:
    with suppress(OSError), path.open("rb") as file:
        yield from opening_of(file)


def opening_of(file: BufferedReader) -> Iterator[Entry]:
    return _entries(islice(iter(lambda: file.readline(MOST_BYTES), b""), MOST_LINES))


def first_text(path: Path, field: str) -> str | None:
    return first_of(opening(path), field)


def first_of(entries: Iterable[Entry], field: str) -> str | None:
    values = (entry.get(field) for entry in entries)
    return next((value for value in values if value and isinstance(value, str)), None)


def sessions_in(data: bytes) -> set[str]:
    return {it.decode() for it in _SESSION_ID.findall(data)}


def first_time(entries: Iterable[Entry]) -> float:
    """0 if there is none."""
    return next(filter(None, (meta_of(it).time for it in entries if "timestamp" in it)), 0.0)


def last_time(path: Path) -> float:
    """0 if there is none."""
    with suppress(OSError), path.open("rb") as file:
        size, reach = file.seek(0, os.SEEK_END), _FIRST_BYTES
        while reach <= MOST_BYTES:
            file.seek(max(size - reach, 0))
            lines = file.read(reach).rsplit(b"\n", MOST_LINES)
            if (time := first_time(_entries(reversed(lines)))) or reach >= size:
                return time
            reach *= 2
    return 0.0


def is_conversation(entry: Entry) -> bool:
    """As opposed to the summaries, titles and snapshots that the agent keeps beside one."""
    return "uuid" in entry or "message" in entry or "type" not in entry


def is_stub(path: Path) -> bool:
    """Whether a transcript holds only what goes beside a conversation. None can be resumed."""
    types = []
    for entry in opening(path):
        if is_conversation(entry):
            return False
        types.append(entry["type"])
    return any(it in _BESIDE for it in types) and not _may_have_messages(path)


def _may_have_messages(path: Path) -> bool:
    """In a damaged line too, or past the opening."""
    with suppress(OSError), path.open("rb") as file:
        lines = iter(lambda: file.readline(MOST_BYTES), b"")
        return any(b'"uuid"' in line or b'"message"' in line for line in lines)
    return True


def _entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    for line in lines:
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(entry, dict):
            yield entry
