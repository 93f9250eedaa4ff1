"""Walk a batch along the transcript, stepping past what is stored and inserting what is not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fsstore.formats.order import END, Edit, Ref
from fsstore.formats.redelivery.marks import Mark
from fsstore.formats.redelivery.outline import Outline

_MAX_DOUBTFUL = 10_000

Move = tuple[int, int]
"""The index of an entry, and of the one that it goes before, or over."""


@dataclass(frozen=True)
class Carry:
    """Where a writer's last batch left off. The next may hold nothing that places it."""

    place: int = END
    """The entry that the replay has come to."""
    adding: bool = False
    """Whether its last entry was new."""
    chunk: int = 0
    """The size to which the importer cuts its batches."""
    doubtful: tuple[Move, ...] = ()
    """Where bare entries that were taken for live ones belong, should the replay go on."""
    end: int | None = None
    """Where the writer's queued batches go."""
    claimed: bytes = b""
    """For a delivery, a flag for each entry that it has matched or stored."""


class Plan(NamedTuple):
    keep: list[int]
    """The batch's entries that make up the segment."""
    edits: list[Edit]
    carry: Carry | None


def plan(
    outline: Outline,
    marks: Sequence[Mark],
    number: int,
    *,
    carry: Carry | None = None,
    follows: int | None = None,
    delivery: bool = False,
) -> Plan:
    """Decide what a batch changes, as segment `number`. No argument is altered.

    `follows` is the segment that was the newest when the batch was queued: what is new in it goes
    in front of what other hosts have appended since. A `delivery` is a chunk of one file, sent
    from its start: it is known to be a replay, and is never compared with its earlier chunks.
    """
    if carry is None or not _fits(carry, outline):
        carry = Carry(outline.order.after(END) if delivery else END)
    end = END
    if follows is not None:
        end = outline.end_after(follows) if carry.end is None else outline.current(carry.end)

    walk = _Walk(outline, marks, carry, end)
    if delivery:
        walk.run()
    elif any(mark.uuid for mark in marks):
        walk.find_start()
        walk.run()
    else:
        walk.run_in_doubt()

    carry = Carry(
        place=END if walk.place == end else walk.place,
        adding=walk.adding,
        chunk=len(marks) if any(mark.uuid for mark in marks) else carry.chunk,
        doubtful=tuple(walk.doubtful[-_MAX_DOUBTFUL:]),
        end=None if follows is None else end,
        claimed=bytes(walk.claimed) if delivery else b"",
    )
    matters = delivery or follows is not None or carry.place != END or carry.doubtful
    return Plan(walk.keep, walk.edits(number), carry if matters else None)


def _fits(carry: Carry, outline: Outline) -> bool:
    """False if the log has shrunk under the carry, as when it was deleted and begun again."""
    named = [carry.place, carry.end or END, len(carry.claimed) - 1, *map(max, carry.doubtful)]
    return max(named) < outline.order.size


class _Walk:
    """One batch's way along the transcript. New entries go in front of `place`."""

    def __init__(self, outline: Outline, marks: Sequence[Mark], carry: Carry, end: int) -> None:
        self.outline, self.order, self.marks, self.end = outline, outline.order, marks, end
        self.place = outline.current(carry.place) or end
        self.adding, self.chunk = carry.adding, carry.chunk
        self.doubtful = list(carry.doubtful)
        self.unsettled = {index for index, _ in carry.doubtful}
        self.claimed = bytearray(carry.claimed.ljust(self.order.size, b"\0"))
        self.keep: list[int] = []
        self.moves: list[Move] = []
        self.replacements: list[Move] = []

        self.copies = self._match_uuids()
        self.anchors = self._find_anchors()

    # Reading the batch

    def _match_uuids(self) -> dict[int, int]:
        """The stored copy of each line that has one. No copy serves two lines."""
        matches, latest = {}, self.place
        for line, mark in enumerate(self.marks):
            free = [i for i in self.outline.copies(mark.uuid) if not self.claimed[i]]
            if fitting := [i for i in free if self._has_held(i, mark)] or free:
                matches[line] = latest = next((i for i in fitting if i >= latest), fitting[0])
                self.claimed[latest] = True
        return matches

    def _has_held(self, copy: int, mark: Mark) -> bool:
        return any(self.outline.digests[i] == mark.digest for i in self.outline.revisions(copy))

    def _find_anchors(self) -> list[int]:
        """For each line, the next stored entry that the batch shows it to precede, or END."""
        anchors, anchor = [], END
        for line in reversed(range(len(self.marks))):
            if line in self.copies:
                anchor = self.outline.current(self.copies[line])
            else:
                anchor = self._orphan_of(line) or anchor
            anchors.append(anchor)
        return anchors[::-1]

    def _orphan_of(self, line: int) -> int | None:
        """The entry that waits for this line as its parent, unless the file has the child first."""
        orphan = self.outline.orphan_of(self.marks[line].uuid)
        return None if orphan is None or self._is_passed(orphan, line) else orphan

    def _is_passed(self, index: int, line: int) -> bool:
        return bool(self.claimed[index]) and not any(
            later > line and self.outline.current(copy) == index
            for later, copy in self.copies.items()
        )

    # Finding where it starts

    def find_start(self) -> None:
        line = next(line for line, mark in enumerate(self.marks) if mark.uuid)
        if self._continues(line):
            if len(self.marks) <= self.chunk:
                self.moves += [(i, self.outline.current(to)) for i, to in self.doubtful]
        elif line in self.copies:
            anchor = self.anchors[line]
            self.place, self.adding = [*self.outline.lead(anchor), anchor][0], False
            self._take_back_opening(line)
        else:
            self.place, self.adding = self._home(line), False
        self.doubtful = []

    def _continues(self, line: int) -> bool:
        """Whether the batch's first uuid takes up the replay where the carry left it."""
        mark = self.marks[line]
        if self.outline.stands_from(mark.parent, self.place):
            return False
        if line in self.copies:
            return not self.order.precedes(self.anchors[line], self.place)
        if self.place == self.end or self._is_news(line):
            return False
        following = self.outline.next_message(self.place)
        return bool(mark.parent or self.anchors[line]) or (
            0 < mark.time < self.outline.times[following]
        )

    def _home(self, line: int) -> int:
        """The place of a new uuid that nothing leads up to: a hole that it fits, or the end."""
        mark = self.marks[line]
        successors = [self.anchors[line]] if self.anchors[line] else []
        if mark.time and mark.parent is not None:
            orphans = self.outline.orphans_newer_than(mark.time)
            successors = successors or [i for i in orphans if not self._is_passed(i, line)]
        for successor in successors:
            if not self.outline.stands_from(mark.parent, successor):
                return self.outline.hole_before(successor)
        return self.end

    def _take_back_opening(self, line: int) -> None:
        """Undo the bare chunks that a re-import opened with: alone, they passed for live ones."""
        if self.order.before(self.place) != END:
            return
        opening = self.outline.lead(self.anchors[line])
        opening = opening[: max(len(opening) - line, 0)]
        latest = range(self.order.size - len(opening), self.order.size)
        if (
            opening
            and max(self.anchors[line], *opening) < latest[0] == self.order.segment(latest[0])[0]
            and len(self.order.segment(latest[0])) >= len(self.marks)
            and all(
                self.outline.digests[i] == self.outline.digests[twin]
                for i, twin in zip(latest, opening, strict=True)
            )
        ):
            self.replacements += zip(latest, opening, strict=True)
            self.unsettled.update(latest)
            self._step_past(opening[-1])

    # Walking

    def run(self) -> None:
        for line, mark in enumerate(self.marks):
            if line in self.copies:
                self._revisit(line)
            elif mark.uuid:
                self._seek(line)
                self._insert(line, self.place)
            elif twin := self._twin(line):
                self._step_past(twin)
            else:
                self._insert(line, self.place)

    def run_in_doubt(self) -> None:
        """Walk a bare batch, which may be the replay's next chunk or a live rename."""
        if self.place == self.end or (self._twin(0) == self.place and not self.doubtful):
            self.run()
            return
        for line, mark in enumerate(self.marks):
            if twin := self._twin(line):
                self._step_past(twin)
                continue
            index = self._insert(line, self.place if self._is_dated(mark) else self.end)
            if len(self.marks) == self.chunk and self.place != END:
                self.doubtful.append((index, self.place))

    def _is_dated(self, mark: Mark) -> bool:
        """Whether an unmatched bare entry shows that it is from the past."""
        first = self.outline.bare.get(mark.digest)
        if mark.time:
            return first is None and mark.time < self.outline.newest
        # A file closes by restating its title, once, among other entries that are not mirrored.
        restated = first is not None and first < self.place and self.adding
        return restated and all(
            self.outline.digests[i] != mark.digest for i in self.outline.lead(self.place)
        )

    def _revisit(self, line: int) -> None:
        copy = self.copies[line]
        if not self._has_held(copy, self.marks[line]):
            self.replacements.append((self._store(line), self.outline.current(copy)))
        self._step_past(self.outline.current(copy))

    def _seek(self, line: int) -> None:
        """Move to where a new uuid belongs: after its parent, and before its child."""
        parent = self.marks[line].parent
        if orphan := self._orphan_of(line):
            strays = self.outline.strays(orphan, parent)
            if self.order.precedes(orphan, self.place) or self.outline.stands_from(
                parent, self.place
            ):
                self.place = self.outline.hole_before(orphan)
            self.moves += [(index, self.place) for index in strays]
            self.unsettled.update(strays)
        elif self._is_news(line):
            self.place = self.end
        elif self.outline.stands_from(parent, self.place):
            self.place = self._home(line)

    def _is_news(self, line: int) -> bool:
        return self.marks[line].time > self.outline.newest and not self.anchors[line]

    def _twin(self, line: int) -> int | None:
        """The stored entry, between here and the next message, that a bare line repeats."""
        mark = self.marks[line]
        if mark.digest not in self.outline.bare:
            return None
        for index in self.outline.gap(self.place):
            if self.claimed[index] or index in self.unsettled:
                continue
            if self.outline.digests[index] == mark.digest:
                return index
            # The same timeless entry recurs in every turn: do not take another turn's for it.
            if not mark.time and (
                self.adding or (self.outline.times[index] and not self.anchors[line])
            ):
                break
        return None

    def _step_past(self, index: int) -> None:
        onward = self.order.onward(self.order.after(index))
        self.place = next((i for i in onward if i not in self.unsettled), END)
        self.adding = False

    def _insert(self, line: int, place: int) -> int:
        index = self._store(line)
        if place != END:
            self.moves.append((index, place))
        self.adding = True
        return index

    def _store(self, line: int) -> int:
        self.keep.append(line)
        self.claimed.append(True)
        return len(self.claimed) - 1

    # The result

    def edits(self, number: int) -> list[Edit]:
        def ref(index: int) -> Ref:
            size = self.order.size
            return self.order.ref(index) if index < size else (number, index - size)

        edits: list[Edit] = []
        for index, place in self.moves:
            (source, line), target = ref(index), ref(place)
            count = edits[-1].count if edits else 0
            if edits and edits[-1] == ("before", (source, line - count), count, target):
                edits[-1] = edits[-1]._replace(count=count + 1)
            else:
                edits.append(Edit("before", (source, line), 1, target))
        # Last, since a move may name an entry that these take out of the transcript.
        return edits + [Edit("over", ref(new), 1, ref(old)) for new, old in self.replacements]
