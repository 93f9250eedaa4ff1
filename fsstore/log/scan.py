"""One verified pass over a life's segments."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import NamedTuple

from fsstore.backends.base import Blob
from fsstore.backends.storage import Storage
from fsstore.errors import UnavailableError
from fsstore.formats.names import LogObject, segment_name
from fsstore.formats.redaction import Redactions
from fsstore.formats.seal import CorruptError
from fsstore.formats.segment import Header, Segment, Span, decode, up_to_date
from fsstore.log.ahead import note_ahead
from fsstore.log.listing import Life, cover, is_deleted, list_lives

WINDOW_BYTES = 32 * 2**20


class Fault(NamedTuple):
    """The segments from `first` to `last` cannot be relied on, because of the object `name`.

    Both are -1 when the fault lies outside the chain, where no loss can be accepted.
    """

    first: int
    last: int
    name: str
    reason: str

    def __str__(self) -> str:
        more = f" (segments {self.first} to {self.last})" if self.last > self.first else ""
        return f"{self.name} {self.reason}{more}"

    def within(self, spans: Iterable[Span]) -> bool:
        return any(first <= self.first and self.last <= last for first, last in spans)


def unlinked(folder: str, number: int) -> Fault:
    reason = f"is not the segment that number {number + 1} was written after"
    return Fault(number, number, segment_name(folder, number), reason)


def note_gaps(gaps: dict[int, Fault], header: Header) -> None:
    """Bring a log's open gaps up to its next segment."""
    if header.gap:
        name = segment_name(header.log, header.number)
        reason = "stands for a batch that storage refused, which may still be queued on its host"
        gaps[header.number] = Fault(header.number, header.number, name, reason)
    for number in header.fills:
        gaps.pop(number, None)


class LifeEndedError(UnavailableError):
    """The log was deleted, or all its objects replaced, while it was being read."""


class Fetcher:
    """Objects asked for ahead of their use. Unless it `keeps` them, each serves once."""

    def __init__(
        self, storage: Storage, known: Mapping[str, Blob] | None = None, *, keeps: bool = False
    ) -> None:
        self.storage = storage
        self._keeps = keeps
        self._known = dict(known or {})
        self._asked: dict[str, asyncio.Task[Blob | None]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._asked or name in self._known

    def ask(self, name: str) -> None:
        if name not in self:
            self._asked[name] = self.storage.runtime.spawn(self.storage.get(name))
            note_ahead(self._asked[name])

    def ask_ahead(self, objects: Iterable[LogObject], budget: int = WINDOW_BYTES) -> int:
        """Ask for the first objects, as many as fit the budget. Returns their size."""
        size = 0
        for index, obj in enumerate(objects):
            if index == self.storage.runtime.limits.requests_in_flight or size + obj.size > budget:
                break
            self.ask(obj.name)
            size += obj.size
        return size

    def ask_unless_begun(self, objects: Sequence[LogObject]) -> None:
        """For a reader that may stop at any of these, and so may have enough on its way."""
        if objects and objects[0].name not in self:
            self.ask_ahead(objects)

    async def take(self, obj: LogObject) -> Blob | None:
        early = self._known.pop(obj.name, None)
        if task := self._asked.pop(obj.name, None):
            note_ahead(task)  # an earlier call may have asked for it
            was_done = task.done()  # then its error may be of an outage that is over
            await asyncio.wait([task])
            early = None if task.cancelled() or (was_done and task.exception()) else task.result()
        # We asked before the listing came back. The name may have been written only in between,
        # or written anew, so the answer counts only if it has the version that was listed, if any.
        sound = early and obj.version in (early.version, "")
        blob = early if sound else await self.storage.get(obj.name)
        if blob and self._keeps:
            self._known[obj.name] = blob
        return blob


class Verified(NamedTuple):
    """A listed object, and what it was found to hold."""

    obj: LogObject
    segments: list[Segment]


class Scan:
    """Yields a life's intact segments in order, and notes the rest in `faults`.

    It reads the `preferred` objects until one fails, and otherwise the life's cover. An object
    that an earlier scan has `verified` is neither fetched nor hashed again.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        life: Life,
        start: int = 0,
        stop: int | None = None,
        birth: str = "",
        preferred: Sequence[LogObject] = (),
        redactions: Redactions | None = None,
        verified: Verified | None = None,
        *,
        deleted: bool = False,
    ) -> None:
        self._was_marked = deleted or life.marker is not None
        """Then a marker is no news."""
        self._preferred, self._redactions, self._verified = preferred, redactions, verified
        self.faults: list[Fault] = []
        self.gaps: dict[int, Fault] = {}
        """The records of refused batches that no segment has filled so far."""
        self.used: list[LogObject] = []
        self.foreign: set[str] = set()
        """The objects that are intact, and another log's."""
        self.newest: Verified | None = None
        """The last object used, if it was the one listed and is small enough to keep."""
        self._fetcher = fetcher
        self._life = life
        self._birth = birth  # if not given, the first intact segment's
        self._start = start
        self._stop = life.last if stop is None else stop
        self._objects = {obj.name: obj for obj in life.objects}
        self._bad: dict[str, str] = {}
        self._previous: Segment | None = None
        self._looked_again = False
        self._met_another = False
        """Whether an object was not the one that was listed."""

    async def __aiter__(self) -> AsyncIterator[Segment]:
        position = self._start
        queue = deque(self._preferred) or self._plan(position)
        while position <= self._stop:
            if not queue or queue[0].first > position:
                if self._looked_again:
                    position = self._give_up(position, queue[0].first if queue else self._stop + 1)
                    continue
                await self._look_again()
            elif segments := await self._open(queue):
                for segment in segments:
                    if position == segment.header.number <= self._stop:
                        await self._check_link(segment)
                        note_gaps(self.gaps, segment.header)
                        yield up_to_date(segment, self._redactions) if self._redactions else segment
                        position += 1
                await asyncio.sleep(0)
                continue
            queue = self._plan(position)

    def _plan(self, position: int) -> deque[LogObject]:
        sound = (obj for obj in self._objects.values() if obj.name not in self._bad)
        return deque(obj for obj in cover(sound, position) if obj.first <= self._stop)

    async def _open(self, queue: deque[LogObject]) -> list[Segment]:
        known = self._verified
        self._fetcher.ask_ahead(it for it in queue if not (known and it == known.obj))
        obj = queue.popleft()
        if known and obj == known.obj and known.segments[0].header.birth == self._birth:
            self.used.append(obj)
            return known.segments
        blob = await self._fetcher.take(obj)
        if blob is None:
            # A newer pack may have replaced it, or the log may have been deleted.
            self._bad[obj.name] = "is missing"
            self._looked_again = False
            return []
        self._met_another |= blob.version != obj.version
        try:
            segments = decode(obj, blob.data)
            self._birth = self._birth or segments[0].header.birth
            if segments[0].header.birth != self._birth:
                self.foreign.add(obj.name)
                raise CorruptError("belongs to another log of this name")
        except CorruptError as error:
            self._bad[obj.name] = str(error)
            return []
        self.used.append(obj)
        keeps = blob.version == obj.version and obj.size <= WINDOW_BYTES // 4
        self.newest = Verified(obj, segments) if keeps else None
        return segments

    async def _look_again(self) -> None:
        storage, life = self._fetcher.storage, self._life
        found = next(iter(await list_lives(storage, life.folder, page=None)), Life(life.log))
        marked = found.marker and not self._was_marked and await is_deleted(storage, life.folder)
        # With nothing left of what was listed, whatever is there now may be another log.
        known = {(obj.name, obj.version) for obj in self._objects.values()}
        gone = known and known.isdisjoint((obj.name, obj.version) for obj in found.objects)
        if marked or gone:
            raise LifeEndedError(f"{storage.locate(life.log)} was removed during the read.")
        self._objects |= {obj.name: obj for obj in found.objects}
        self._looked_again = True

    def _give_up(self, first: int, resume: int) -> int:
        """Note that nothing holds the segments from `first` up to `resume`."""
        bad = (self._objects[name] for name in self._bad if name in self._objects)
        blamed = (obj.name for obj in bad if obj.first <= first <= obj.last)
        name = max(blamed, default=segment_name(self._life.folder, first))
        self.faults.append(Fault(first, resume - 1, name, self._bad.get(name, "is missing")))
        return resume

    async def _check_link(self, segment: Segment) -> None:
        number, previous = segment.header.number, self._previous
        adjacent = previous and previous.header.number == number - 1
        if previous and adjacent and segment.header.prev not in (None, previous.digest):
            # We list the log, it is deleted, and a slow create lands in a swept segment's place.
            if self._met_another:
                await self._look_again()
            self.faults.append(unlinked(self._life.folder, number - 1))
        self._previous = segment
