"""Where entries stand in a transcript when redelivery has placed some before the end."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Ref = tuple[int, int]
"""An entry's address: its segment's number, and its line there, counted from 0."""

END = 0
"""The index that closes the ring: it stands after the last entry and before the first."""

_GONE = -1


class Edit(NamedTuple):
    """Move `count` lines, from `entry` on, `before` the target; or one line `over` it."""

    op: Literal["before", "over"]
    entry: Ref
    count: int  # type: ignore[assignment]
    target: Ref


class Order:
    """A transcript as a ring of addresses, built one segment at a time.

    Inside, an entry is its *index*: its rank in storage, from 1. That costs 16 bytes an entry.
    """

    def __init__(self) -> None:
        self._next = array("q", [END])
        self._previous = array("q", [END])
        self._segments: dict[int, range] = {}
        self._numbers: list[int] = []
        self._starts: list[int] = []
        self.heirs: dict[int, int] = {}
        """For each entry that has left the transcript, the one that took its place."""

    def __contains__(self, ref: Ref) -> bool:
        return self.index(ref) is not None

    def __iter__(self) -> Iterator[Ref]:
        return map(self.ref, self.onward(self.after(END)))

    @property
    def size(self) -> int:
        """The index that the next entry will get."""
        return len(self._next)

    def index(self, ref: Ref) -> int | None:
        """An entry's index, if it stands in the transcript."""
        number, line = ref
        segment = self._segments.get(number, ())
        if 0 <= line < len(segment) and self._next[segment[line]] != _GONE:
            return segment[line]
        return None

    def ref(self, index: int) -> Ref:
        rank = bisect_right(self._starts, index) - 1
        return self._numbers[rank], index - self._starts[rank]

    def segment(self, index: int) -> range:
        """The entries stored together with this one."""
        return self._segments[self.ref(index)[0]]

    def since(self, number: int) -> range:
        """The entries stored after that segment."""
        rank = bisect_right(self._numbers, number)
        return range(self._starts[rank] if rank < len(self._starts) else self.size, self.size)

    def after(self, index: int) -> int:
        return self._next[index]

    def before(self, index: int) -> int:
        return self._previous[index]

    def onward(self, index: int) -> Iterator[int]:
        """This entry and all that stand after it."""
        while index != END:
            yield index
            index = self._next[index]

    def precedes(self, first: int, second: int) -> bool:
        """Whether `first` stands before `second`, in as many steps as lie between them."""
        # Walk on from both at once: one meets the other, or the later one runs out first.
        from_first, from_second = first, second
        while from_first != END and from_second != first:
            if from_first == second or from_second == END:
                return True
            from_first, from_second = self._next[from_first], self._next[from_second]
        return False

    def add(self, number: int, count: int, edits: Iterable[Edit] = ()) -> None:
        """Put a segment's entries at the end, then apply its edits in turn."""
        self._extend(number, count)
        for op, (source, first), lines, target_ref in edits:
            # A lost segment takes its entries, and the edits that name them, with it.
            for index in self._segments.get(source, ())[first : first + lines]:
                target = self.index(target_ref)
                if target is None or target == index or self._next[index] == _GONE:
                    continue
                self._unlink(index)
                self._link(index, target)
                if op == "over":
                    self._unlink(target)
                    self.heirs[target] = index

    def _extend(self, number: int, count: int) -> None:
        start, last = self.size, self._previous[END]
        self._segments[number] = range(start, start + count)
        self._numbers.append(number)
        self._starts.append(start)
        if count:
            self._next.extend([*range(start + 1, start + count), END])
            self._previous.extend([last, *range(start, start + count - 1)])
            self._next[last], self._previous[END] = start, start + count - 1

    def _link(self, index: int, successor: int) -> None:
        predecessor = self._previous[successor]
        self._next[predecessor] = self._previous[successor] = index
        self._previous[index], self._next[index] = predecessor, successor

    def _unlink(self, index: int) -> None:
        predecessor, successor = self._previous[index], self._next[index]
        self._next[predecessor], self._previous[successor] = successor, predecessor
        self._next[index] = _GONE
