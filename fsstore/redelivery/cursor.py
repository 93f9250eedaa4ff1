"""What one batch of a replay hands on to the next. It names entries by their `Order` index."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fsstore.formats.order import END


@dataclass(frozen=True)
class Trail:
    """An ordered set of entries that is never altered, yet is cheap to extend.

    Each part is over twice the size of the next, so there are few, and an entry is seldom copied.
    An import passes every entry of a log, and dicts would take ten times the memory.
    """

    parts: "tuple[array[int], ...]" = ()
    _bits: bytes = b""
    """One for each index."""

    def __contains__(self, index: int) -> bool:
        return index >> 3 < len(self._bits) and bool(self._bits[index >> 3] & 1 << (index & 7))

    def __reversed__(self) -> Iterator[int]:
        for part in reversed(self.parts):
            yield from reversed(part)

    def plus(self, entries: Iterable[int]) -> "Trail":
        if not (last := array("q", (it for it in dict.fromkeys(entries) if it not in self))):
            return self
        parts, bits = list(self.parts), bytearray(self._bits.ljust((max(last) >> 3) + 1, b"\0"))
        for index in last:
            bits[index >> 3] |= 1 << (index & 7)
        while parts and len(parts[-1]) <= 2 * len(last):
            last = parts.pop() + last
        return Trail((*parts, last), bytes(bits))


@dataclass(frozen=True)
class ReplayCursor:
    """Where a writer's last batch left off. The next may hold nothing that places it."""

    place: int = END
    """The entry that the replay has come to."""
    passed: Trail = Trail()
    """The entries that it has matched or stored. They stand in this order."""
    moved: int = END
    """The last of them that it has moved back."""
    time: float = 0
    """That of its last message."""
    rooted: bool = False
    """Whether it has passed the start of a chain."""
    adding: bool = False
    """Whether its last entry was new."""
    chunk: int = 0
    """The size of its last chunk. 0 if there is no replay."""
    since: int = 0
    """The first entry stored after that chunk."""
    undecided: Trail = Trail()
    """Entries that have gone to the end since, but may yet prove to be of the replay."""
    live: int = 0
    """How many batches since were clearly live."""
    follows: int | None = None
    end: int = END
    """Where the batches go that were queued behind that segment."""
    size: int = 0
    """The `Order.size` that the log had reached. A smaller log is another log."""
