"""The one way to read a log: list it, ask `resolve` which life counts, and scan that."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fsstore.backends.storage import Storage
from fsstore.errors import UnavailableError
from fsstore.formats.jsonl import Entry
from fsstore.formats.names import MARKER, SEGMENT, segment_name
from fsstore.formats.redaction import Redactions
from fsstore.formats.runs import transcript
from fsstore.formats.seal import CorruptError
from fsstore.formats.segment import Header, Segment, is_behind, is_marker_of, marker_last
from fsstore.log import resolve
from fsstore.log.contents import Contents, Depth
from fsstore.log.head import LogHead
from fsstore.log.listing import Life, cover, lives_of
from fsstore.log.resolve import Checkpoint
from fsstore.log.scan import WINDOW_BYTES, Fault, Fetcher, LifeEndedError, Scan, Verified
from fsstore.log.snapshot import Snapshot
from fsstore.log.window import Window
from fsstore.runtime import Moment, both, together
from fsstore.timing import READ_VALIDITY, STRAY_LAG

MOST_READS = 8

FetchCheckpoint = Callable[[], Awaitable[Checkpoint | None]]


async def no_checkpoint() -> None:
    return None


class Read(NamedTuple):
    head: LogHead
    faults: list[Fault]
    """Less the losses that a repair has accepted."""
    contents: Contents
    entries: list[Entry]
    """The transcript, at `Depth.ENTRIES`."""
    newest: list[Segment]
    """The segments after the checkpoint, if they are few."""
    verified: Verified | None

    def snapshot(self, storage: Storage) -> Snapshot:
        recent = dict(self.contents.recent)
        return Snapshot(storage, self.head, tuple(self.faults), recent, _verified=self.verified)


async def read(
    storage: Storage, log: str, depth: Depth, fetch_checkpoint: FetchCheckpoint = no_checkpoint
) -> Read:
    """Read the life that counts. A deleted log reads as the empty life that comes next."""
    for _ in range(MOST_READS):
        with suppress(LifeEndedError):
            if found := await _read_once(Fetcher(storage), log, depth, fetch_checkpoint):
                return found
    raise restless(storage.locate(log))


async def read_near(
    storage: Storage, log: str, window: Window, fetch_checkpoint: FetchCheckpoint
) -> Snapshot:
    """As `read` for the head, with the objects that a page will need asked for beside it."""
    for _ in range(MOST_READS):
        ahead = _Foresight(Fetcher(storage, keeps=True), window, fetch_checkpoint)
        with suppress(LifeEndedError):
            if found := await _read_once(ahead.fetcher, log, Depth.HEAD, ahead.checkpoint, ahead):
                return ahead.snapshot(found)
    raise restless(storage.locate(log))


async def read_end(storage: Storage, life: Life, listed: Moment, first: int) -> Snapshot:
    """The head of a life of which only the end was listed, for a read from `first` on."""
    ahead = _Foresight(Fetcher(storage, keeps=True), Window(since=first), no_checkpoint)
    ahead.listed([life])
    return ahead.snapshot(await _read_life(ahead.fetcher, life, listed, Depth.HEAD))


def restless(url: str) -> UnavailableError:
    return UnavailableError(f"{url} changed under every read. Try again.")


class _Foresight:
    """Asks for a window's objects as soon as it can tell which they are."""

    def __init__(self, fetcher: Fetcher, window: Window, fetch_checkpoint: FetchCheckpoint) -> None:
        self.fetcher = fetcher
        self._window, self._fetch_checkpoint = window, fetch_checkpoint
        self._limits = fetcher.storage.runtime.limits
        self._lives: Sequence[Life] = ()
        self._cut_short: Life | None = None
        self._checkpoints: list[Checkpoint | None] = []

    async def checkpoint(self) -> Checkpoint | None:
        self._checkpoints.append(await self._fetch_checkpoint())
        self._guess()
        return self._checkpoints[0]

    async def lives_of(self, log: str) -> list[Life]:
        def meanwhile(life: Life) -> None:
            self._cut_short = life
            self._guess()

        # The small packs, which a load can do without, come after all the merged ones.
        page = 2 * self._limits.first_page
        return await lives_of(self.fetcher.storage, log, page=page, meanwhile=meanwhile)

    def listed(self, lives: Sequence[Life]) -> None:
        self._lives = lives
        if not lives[-1].marker:
            self.fetcher.ask_unless_begun(
                self._window.objects(lives[-1], self._limits, self.fetcher)
            )

    def snapshot(self, found: Read) -> Snapshot:
        listed = [obj for it in self._lives if it.number == found.head.life for obj in it.objects]
        faults = tuple(found.faults)
        return Snapshot(self.fetcher.storage, found.head, faults, {}, listed, self.fetcher)

    def _guess(self) -> None:
        """Beside the rest of the listing."""
        if (life := self._cut_short) and self._checkpoints:
            checkpoint = self._checkpoints[0]
            recorded = checkpoint.last if checkpoint and checkpoint.life == life.number else -1
            self.fetcher.ask_ahead(self._window.guess(life, recorded, self._limits))


async def read_listed(
    storage: Storage, lives: Sequence[Life], listed: Moment, *, hidden: bool = False
) -> Snapshot:
    """The head of a log whose lives are at hand. With `hidden`, no marker hides it."""
    fetcher = Fetcher(storage)
    if not hidden:
        return (await read_counting(fetcher, lives, listed, Depth.HEAD, None)).snapshot(storage)
    stored = {life.number: life for life in lives if life.objects}
    life = await counting_life(fetcher, [replace(it, marker=None) for it in stored.values()])
    found = await _read_life(fetcher, stored[life.number], listed, Depth.HEAD)
    head, marker = found.head._replace(deleted=True), await storage.get(life.folder + MARKER)
    if marker and (last := marker_last(marker.data, life.folder)) >= head.next:
        name = segment_name(life.folder, head.next)
        found.faults.append(Fault(head.next, last, name, "is missing"))
    return found._replace(head=head).snapshot(storage)


async def read_if_unchanged(
    fetcher: Fetcher, life: Life, listed: Moment, depth: Depth
) -> Read | None:
    """Read a log's only life, listed a moment ago. `None` if it has moved, or seems damaged.

    Asking for the two objects that could have come since is quicker and cheaper than a listing.
    """
    probes = segment_name(life.folder, life.last + 1), life.folder + MARKER
    with suppress(LifeEndedError):
        newer, found = await both(
            together(*map(fetcher.storage.get, probes)),
            read_counting(fetcher, [life], listed, depth, None),
        )
        if not (any(newer) or found.faults or _is_stale(fetcher.storage, listed)):
            return found
    return None


async def counting_life(fetcher: Fetcher, lives: Sequence[Life]) -> Life:
    return resolve.counting_life(lives, _activity(await _rival_heads(fetcher, lives)))


async def _rival_heads(fetcher: Fetcher, lives: Sequence[Life]) -> dict[int, LogHead]:
    if not (rivals := resolve.rivals(lives)):
        return {}
    now = fetcher.storage.runtime.now()
    reads = await together(*(_read_life(fetcher, life, now, Depth.HEAD) for life in rivals))
    return {found.head.life: found.head for found in reads}


def _activity(heads: dict[int, LogHead]) -> dict[int, float]:
    return {number: head.in_use for number, head in heads.items()}


async def _read_once(
    fetcher: Fetcher,
    log: str,
    depth: Depth,
    fetch_checkpoint: FetchCheckpoint,
    ahead: _Foresight | None = None,
) -> Read | None:
    """`None` if the process was frozen meanwhile, so that objects may have gone for good reason."""
    storage = fetcher.storage

    def ask_early(life: Life) -> None:
        # Beside the rest of the listing: the packs, and the few segments that can follow them.
        if depth:
            fetcher.ask_ahead(cover(life.objects))
            for number in range(packed := life.packed, packed + storage.runtime.limits.pack_every):
                fetcher.ask(segment_name(life.folder, number))

    started = storage.runtime.now()
    listing = ahead.lives_of(log) if ahead else lives_of(storage, log, meanwhile=ask_early)
    lives, checkpoint = await both(listing, fetch_checkpoint())
    if checkpoint and not checkpoint.deleted and _is_ahead(checkpoint, lives):
        # A writer may have stored a segment after our listing, and its sidecar before our GET.
        lives = await lives_of(storage, log)
    if _is_stale(storage, started):
        return None
    if ahead:
        ahead.listed(lives)
    found = await read_counting(fetcher, lives, started, depth, checkpoint)
    return None if found.faults and _is_stale(storage, started) else found


async def read_counting(
    fetcher: Fetcher,
    lives: Sequence[Life],
    listed: Moment,
    depth: Depth,
    checkpoint: Checkpoint | None,
) -> Read:
    rivals = await _rival_heads(fetcher, lives)
    life = resolve.counting_life(lives, _activity(rivals))
    shadowed = tuple(rivals[it.number] for it in resolve.shadowed(lives, _activity(rivals)))
    passed_over = 0 if life is lives[-1] else lives[-1].number
    life = resolve.life_to_read(life, await _is_marked(fetcher.storage, life), checkpoint)
    found = await _read_life(fetcher, life, listed, depth, checkpoint)
    birth = resolve.expected_birth(life, checkpoint)
    if birth and found.head.birth not in ("", birth):
        # The first object may be another log's, so read again for the checkpoint's birth.
        vouched = await _read_life(fetcher, life, listed, depth, checkpoint, birth)
        if vouched.head.birth:
            found = vouched
        else:
            found.faults.append(Fault(-1, -1, life.folder, "is not the log that was summarised"))
    head, faults = resolve.with_checkpoint(found.head, life, checkpoint)
    if life.marker:
        faults.append(Fault(-1, -1, life.marker.name, "is not this log's marker"))
    head = head._replace(passed_over=passed_over, shadowed=shadowed)
    return found._replace(head=head, faults=found.faults + faults)


async def _read_life(
    fetcher: Fetcher,
    life: Life,
    listed: Moment,
    depth: Depth,
    checkpoint: Checkpoint | None = None,
    birth: str = "",
    redactions: Redactions | None = None,
) -> Read:
    limits = fetcher.storage.runtime.limits
    contents, last = Contents(depth, limits, life.last), life.last
    scan = Scan(fetcher, life, 0 if depth else max(last, 0), birth=birth, redactions=redactions)
    head, intact = LogHead(life.log, life.number, listed), None
    batches: list[tuple[Header, list[Entry]]] = []
    newest: list[Segment] = []
    headers: list[Header] = []
    parses, keeps, room = bool(depth), Depth.ENTRIES in depth, WINDOW_BYTES // 8
    async for segment in scan:
        number, obj = segment.header.number, scan.used[-1]
        try:
            segment = segment._replace(parsed=segment.entries()) if parses else segment
        except CorruptError as error:
            scan.faults.append(Fault(number, number, obj.name, str(error)))
            continue
        contents.add(intact := segment)
        headers.append(segment.header)
        if obj.rank == SEGMENT and number > last - 2 * limits.pack_every:
            contents.remember(obj, segment)
        if keeps:
            batches.append((segment.header, segment.entries()))
        if checkpoint and number > checkpoint.last and (room := room - len(segment.data)) > 0:
            newest.append(segment)
        if checkpoint and resolve.contradicts(checkpoint, segment):
            reason = "is not the segment that the summary recorded"
            scan.faults.append(Fault(number, number, obj.name, reason))
    head = head.after(intact) if intact else head
    if head.header and head.header.redactions:
        head = head._replace(redactions=await _redactions(fetcher, life, headers, scan.faults))
        # An object that is yet to be replaced was read before the record that masks it.
        if not redactions and any(is_behind(it, head.redactions) for it in headers):
            return await _read_life(
                fetcher, life, listed, depth, checkpoint, birth, head.redactions
            )
    vouched = checkpoint and checkpoint.birth == head.birth
    if not depth and (
        scan.faults or (not vouched and await _ends_in_stray(fetcher, life, head.header))
    ):
        return await _read_life(fetcher, life, listed, Depth.IDS, checkpoint, birth)

    contents.trim()
    head = head._replace(cover=tuple(scan.used if depth else cover(life.objects)))
    faults = head.unaccepted([*scan.faults, *(scan.gaps.values() if keeps else ())])
    head, verified = resolve.with_listing(head, life, scan.foreign), None if depth else scan.newest
    return Read(head, faults, contents, transcript(batches), newest, verified)


async def _redactions(
    fetcher: Fetcher, life: Life, headers: Sequence[Header], faults: list[Fault]
) -> Redactions:
    """The records that the newest of these headers names. Adds a fault for any that is lost."""
    newest, known = headers[-1], {it.number: it for it in headers}

    async def fetch(number: int) -> None:
        scan = Scan(fetcher, life, number, number, newest.birth)
        known.update({it.header.number: it.header async for it in scan})
        faults.extend(scan.faults)

    await together(*(fetch(number) for number in newest.redactions if number < headers[0].number))
    return {n: record for n in sorted(known) if (record := known[n].redaction)}


async def _is_marked(storage: Storage, life: Life) -> bool:
    if life.marker is None:
        return False
    if (marker := await storage.get(life.marker.name)) is None:
        raise LifeEndedError(f"{storage.locate(life.marker.name)} has been removed.")
    return is_marker_of(marker.data, life.folder)


async def _ends_in_stray(fetcher: Fetcher, life: Life, newest: Header | None) -> bool:
    """Whether the newest segment is a frozen writer's, from an earlier log of this name.

    Taken for the head, its old stamp would expire the log that it landed in.
    """
    if not (newest and newest.number):
        return False
    if max(obj.modified for obj in life.objects) - newest.time < STRAY_LAG:
        return False
    before = Scan(fetcher, life, newest.number - 1, newest.number - 1, newest.birth)
    return not [segment async for segment in before]


def _is_ahead(checkpoint: Checkpoint, lives: Sequence[Life]) -> bool:
    listed = next((life for life in lives if life.number == checkpoint.life), None)
    return (
        checkpoint.last > listed.last and not listed.marker
        if listed
        else checkpoint.life > lives[-1].number
    )


def _is_stale(storage: Storage, listed: Moment) -> bool:
    return storage.runtime.since(listed) > READ_VALIDITY
