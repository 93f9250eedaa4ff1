"""Which of the stored copies of each segment is the one that was written."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fsstore.backends.versions import Version
from fsstore.formats.names import segment_name
from fsstore.formats.segment import Header, Span
from fsstore.formats.sidecar import Sidecar


class Copy(NamedTuple):
    """A segment that passes its checksum, and the object that holds it."""

    header: Header
    digest: str
    holder: str
    in_place: bool
    """The holder is current, whole and rightly named, so a load may read it."""
    old: Version | None = None
    uuids: Sequence[int] = ()
    """For a copy in its place, a hash of each entry's uuid, or 0."""
    sha256: str = ""
    """For such a copy, its seal. That is not its `digest` once it has been redacted."""


class Chain:
    """One life's segments. Each vouches for the one before, so they are chosen from the last."""

    def __init__(self, copies: Sequence[Copy], checkpoint: Sidecar | None = None) -> None:
        self.birth = _birth(copies, checkpoint)
        self.checkpoint = checkpoint if checkpoint and checkpoint.birth == self.birth else None
        self.segments: dict[int, Copy] = {}
        self.foreign = {it.holder for it in copies if it.in_place and it.header.birth != self.birth}
        self.altered: set[int] = set()
        """Where no copy is the one vouched for. `segments` has the one that a load would give."""
        self.displaced: set[int] = set()
        """Where an old version shows that the number was given to two batches."""

        by_number: dict[int, list[Copy]] = {}
        for copy in sorted(copies, key=_preference):
            if copy.header.birth == self.birth:
                by_number.setdefault(copy.header.number, []).append(copy)
        for number in sorted(by_number, reverse=True):
            self._choose(number, by_number[number])

        headers = [copy.header for copy in self.segments.values()]
        self.head = headers[0] if headers else None
        self.compacted = max((header.compacted for header in headers), default=0)

    @property
    def headers(self) -> list[Header]:
        """Oldest first."""
        return [self.segments[number].header for number in sorted(self.segments)]

    def runs(self) -> Iterator[Span]:
        """The unbroken stretches. The last digest of each vouches for all of it."""
        return iter(merge((n, n) for n in self.segments if n not in self.altered))

    def missing(self, last: int) -> Iterator[Span]:
        """The stretches up to `last` of which there is no copy."""
        start = 0
        for number in *sorted(self.segments), last + 1:
            if start < number:
                yield start, number - 1
            start = number + 1

    def _choose(self, number: int, copies: list[Copy]) -> None:
        successor, first = self.segments.get(number + 1), _first_version(copies)
        if successor and successor.header.prev:
            wanted = successor.header.prev
        elif first and first.header.id == copies[0].header.id:
            wanted = first.digest  # one write in two forms: the later is an edit
        elif self.checkpoint and self.checkpoint.last == number and self.checkpoint.digest:
            wanted = self.checkpoint.digest
        else:
            wanted = copies[0].digest
        chosen = self.segments[number] = next((c for c in copies if c.digest == wanted), copies[0])
        if chosen.digest != wanted:
            self.altered.add(number)
        elif first and first.digest != wanted:
            self.displaced.add(number)


def merge(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The fewest spans that hold the same numbers, in order."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)


def by_folder(copies: Iterable[Copy]) -> Mapping[str, list[Copy]]:
    """Copies under the life that their headers name, wherever they were found."""
    folders: dict[str, list[Copy]] = {}
    for copy in copies:
        folders.setdefault(copy.header.log, []).append(copy)
    return folders


def _birth(copies: Sequence[Copy], checkpoint: Sidecar | None) -> str:
    """The sidecar's, if any copy bears it out. Else that of most segments."""
    if checkpoint and (not copies or any(copy.header.birth == checkpoint.birth for copy in copies)):
        return checkpoint.birth
    voters = [copy for copy in copies if copy.in_place] or copies
    votes = sorted({(copy.header.number, copy.header.birth) for copy in voters})
    return next((birth for birth, _ in Counter(b for _, b in votes).most_common(1)), "")


def _preference(copy: Copy) -> tuple[bool, tuple[float, int], str]:
    age = (copy.old.modified, copy.old.rank) if copy.old else (0.0, 0)
    # Packs sort before segments, and a load prefers them too.
    return not copy.in_place, age, copy.holder


def _first_version(copies: Sequence[Copy]) -> Copy | None:
    """The oldest of the old versions under the segment's own name."""
    name = segment_name(copies[0].header.log, copies[0].header.number)
    return next((copy for copy in copies if copy.old and copy.holder == name), None)
