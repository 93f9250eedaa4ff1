"""What the store has of one transcript, and so what of its file is still to be stored."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from fsstore.archive.importing.lines import Lines
from fsstore.checkout.titles import is_naming
from fsstore.formats.jsonl import Entry, fingerprint
from fsstore.limits import DEFAULTS

_BLOCK_BYTES = 2**16

_NEVER_MIRRORED = ("api-request", "api-request-blob", "api-request-shape")
"""The CLI's own copies of its requests. They are most of a file, and no resume reads them."""


class Mirror:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.newest: str | None = None
        """The last uuid."""
        self.metadata: Entry | None = None
        self._uuids = set[str]()
        self._closing = list[Entry]()
        """The entries after it, which have none."""
        self.add(entries)

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if uuid := _uuid(entry):
                self._uuids.add(uuid)
                self.newest, self._closing = uuid, []
            elif entry.get("type") == "agent_metadata":
                self.metadata = entry
            else:
                self._closing.append(entry)

    def lacks_messages_of(self, entries: Iterable[Entry]) -> bool:
        return not self._uuids.issuperset(filter(None, map(_uuid, entries)))

    def rest_of(self, path: Path) -> list[Entry]:
        """What the file has after its last stored message: a client's closing entries, or a turn
        that was cut short."""
        rest: list[Entry] = []
        for entry in _mirrored_backwards(path):
            if _uuid(entry) in self._uuids:
                break
            rest.append(entry)
        stored, unstored = Counter(map(fingerprint, self._closing)), []
        for entry in reversed(rest):
            stored[digest := fingerprint(entry)] -= 1
            if stored[digest] < 0:
                unstored.append(entry)
        return unstored

    def from_first_hole(self, path: Path, stored: Sequence[Entry]) -> list[Entry]:
        """If the store lacks a message and has a later one: the file from the message before on.

        The stored messages show where the others belong. The first is given as it is stored,
        since the file's copy of an earlier turn may name other paths.
        """
        count, is_behind_stored, is_in_hole = 0, False, False
        for number, uuid in enumerate(map(_uuid, _mirrored_backwards(path)), 1):
            is_stored = uuid in self._uuids
            is_in_hole |= bool(uuid) and is_behind_stored and not is_stored
            count = number if is_in_hole else count
            is_behind_stored, is_in_hole = (
                is_behind_stored or is_stored,
                is_in_hole and not is_stored,
            )
        entries = list(islice(_mirrored_backwards(path), count))[::-1]
        if entries and (before := _uuid(entries[0])):
            entries[0] = next((it for it in stored if _uuid(it) == before), entries[0])
        return entries

    def has_gone_on_from(self, path: Path) -> bool:
        """Whether the store has a later turn than this file knows of."""
        return bool(self.newest) and self.newest not in map(_uuid, _backwards(path))


def has_message(entries: Iterable[Entry]) -> bool:
    """The CLI resumes no other transcript, such as one that a rename has begun after a delete."""
    return any(map(_uuid, entries))


def is_torn(path: Path, after: str | None) -> bool:
    """Whether a write has failed halfway, later than the message with this uuid."""
    for lines in _parsed_backwards(path):
        if lines.damaged:
            return True
        if after and after in map(_uuid, lines.entries):
            break
    return False


def titles_before(path: Path, rest: Sequence[Entry]) -> list[Entry]:
    """For each kind of title or tag in a file's last entries, the one that comes before them."""
    left, found = Counter(it["type"] for it in rest if is_naming(it)), []
    for entry in filter(is_naming, _backwards(path)) if left else ():
        if left.get(kind := entry["type"]) == 0:
            found.append(entry)
            del left[kind]
        elif kind in left:
            left[kind] -= 1
        if not left:
            break
    return found


def is_written_elsewhere(path: Path, entries: Iterable[Entry]) -> bool:
    """Whether a batch has a message that this file lacks. The CLI mirrors what it has written."""
    first = next(filter(None, map(_uuid, entries)), None)
    return first is not None and first not in map(_uuid, _backwards(path))


def _uuid(entry: Entry) -> str | None:
    """A message's. The SDK gives one to a title or a tag too."""
    return uuid if isinstance(uuid := entry.get("uuid"), str) and not is_naming(entry) else None


def _mirrored_backwards(path: Path) -> Iterator[Entry]:
    return (entry for entry in _backwards(path) if entry.get("type") not in _NEVER_MIRRORED)


def _backwards(path: Path) -> Iterator[Entry]:
    """A torn line is passed over."""
    for lines in _parsed_backwards(path):
        yield from reversed(lines.entries)


def _parsed_backwards(path: Path) -> Iterator[Lines]:
    for line in _lines_backwards(path) if path.is_file() else ():
        (lines := Lines(DEFAULTS.entry_bytes)).add(line + b"\n", 0)
        yield lines


def _lines_backwards(path: Path) -> Iterator[bytes]:
    """A transcript may be gigabytes long, and what is wanted is nearly always at its end."""
    with path.open("rb") as file:
        end, first = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(end - max(_BLOCK_BYTES, len(first)), 0))
            first, *whole = (file.read(end - start) + first).split(b"\n")
            yield from reversed(whole)
            end = start
        yield first
