"""Where entries stand in a transcript when redelivery has placed some before the end."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

Ref = tuple[int, int]
"""An entry's address: its segment's number, and its line there, counted from 0."""

_END: Ref = (-1, -1)


class Edit(NamedTuple):
    """Move `count` lines, from `entry` on, `before` the target; or one line `over` it."""

    op: Literal["before", "over"]
    entry: Ref
    count: int  # type: ignore[assignment]
    target: Ref


class Order:
    """A transcript as a ring of addresses, built one segment at a time."""

    def __init__(self) -> None:
        self._next: dict[Ref, Ref] = {_END: _END}
        self._previous: dict[Ref, Ref] = {_END: _END}

    def __contains__(self, ref: Ref) -> bool:
        return ref != _END and ref in self._next

    def __iter__(self) -> Iterator[Ref]:
        ref = _END
        while (ref := self._next[ref]) != _END:
            yield ref

    @property
    def last(self) -> Ref | None:
        return self.before(_END)

    def after(self, ref: Ref) -> Ref | None:
        return None if (found := self._next[ref]) == _END else found

    def before(self, ref: Ref) -> Ref | None:
        return None if (found := self._previous[ref]) == _END else found

    def add(self, number: int, count: int, edits: Iterable[Edit] = ()) -> None:
        """Put a segment's entries at the end, then apply its edits in turn."""
        for line in range(count):
            self._link((number, line), _END)
        for op, (source, first), lines, target in edits:
            for line in range(first, first + lines):
                # A lost segment takes its entries, and the edits that name them, with it.
                if (ref := (source, line)) in self and target in self and ref != target:
                    self._unlink(ref)
                    self._link(ref, target)
                    if op == "over":
                        self._unlink(target)

    def _link(self, ref: Ref, successor: Ref) -> None:
        predecessor = self._previous[successor]
        self._next[predecessor] = self._previous[successor] = ref
        self._previous[ref], self._next[ref] = predecessor, successor

    def _unlink(self, ref: Ref) -> None:
        predecessor, successor = self._previous.pop(ref), self._next.pop(ref)
        self._next[predecessor], self._previous[successor] = successor, predecessor
