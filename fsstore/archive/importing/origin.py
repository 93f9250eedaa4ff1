"""What an import needs from wherever sessions come from."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

from fsstore.archive.attachments import Attachment
from fsstore.archive.importing.choice import Exclusions
from fsstore.archive.importing.clock import HostClock
from fsstore.archive.importing.report import ImportReport
from fsstore.archive.layout import Notify
from fsstore.formats.jsonl import Batch, Entry
from fsstore.formats.names import Key
from fsstore.formats.order import Edit
from fsstore.limits import Limits
from fsstore.redelivery import meta_of

CHUNK_BYTES = 4 * 2**20

Source = dict[str, Any]
"""A header's record of how much of an origin the log holds. Each kind of feed has its own."""


class DivergedError(Exception):
    """What the log holds is not the start of this feed, so the two must be merged."""


class Chunk(NamedTuple):
    """A segment's worth of a transcript."""

    batch: Batch
    source: Source
    dated: float | None
    """When the conversation moved, if these entries tell."""
    last: bool
    edits: tuple[Edit, ...] = ()
    damage: Attachment | None = None
    """The raw bytes of the lines that could not be read as they were."""
    size: int = 0
    """How much of the session's `size` this accounts for."""
    earlier: Mapping[int, Sequence[Entry]] = {}
    """What revised entries said before, oldest first, by their places in the batch."""


class Feed(Protocol):
    """One transcript. Each pass ends with a chunk that is `last`, and may be empty."""

    @property
    def size(self) -> int: ...
    @property
    def birth(self) -> str:
        """That of the log which it is read from, if it is."""

    async def began(self) -> float | None:
        """A time no later than its first entry, if that can be told."""

    def after(self, source: Source | None, number: int) -> AsyncIterator[Chunk]:
        """What follows `source`, as the segments from `number` on. May raise `DivergedError`."""

    def whole(self) -> AsyncIterator[Chunk]:
        """All of it, in the transcript's order."""


class Part(NamedTuple):
    """One log of a session, opened when its turn comes."""

    key: Key
    name: str
    open: Callable[[], Awaitable[Feed | Attachment | None]]
    formerly: str | None = None
    """The id under which 0.1.0 stored it as a session of its own."""


class Dates(NamedTuple):
    """A session's times, by storage's clock."""

    began: float | None
    """No later than its first entry, if that can be told."""
    dated: float
    """When the conversation last moved."""
    active: float
    """What a TTL counts from."""
    continued: float | None
    """It was certainly in use this late."""


class Incoming(Protocol):
    """One session."""

    @property
    def key(self) -> Key: ...
    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...

    @property
    def has_parts(self) -> bool:
        """Whether it had more than a main log when it was stamped."""

    async def stamp(self, exclusions: Exclusions, report: ImportReport) -> str:
        """Leave out what is excluded. The digest changes whenever any of the rest does."""

    async def dates(self) -> Dates: ...

    def home(self) -> str:
        """The project that it began in, before any move. It has been opened."""

    async def first_text(self, field: str) -> str | None:
        """A field's value in the first entry of its main log that has one."""

    async def sessions_named(self) -> set[str]:
        """The ids anywhere in its main log. A fork keeps its forebears' in one field or another."""

    async def open(self, notify: Notify, limits: Limits) -> "Opened | None":
        """Its logs, as they are no earlier than the stamp. `None` if it has none."""


class Opened(NamedTuple):
    main: Feed
    others: list[Part]
    changed: float
    """When any of it was last written."""
    active: float | None = None
    """The last activity of a stored session, which its copy keeps."""
    problems: Sequence[str] = ()
    """What the origin is known to lack."""
    as_stub: "Opened | None" = None
    """If it holds no conversation: the same with its transcript as a file, which no SDK lists."""


def digest(facts: Iterable[object]) -> str:
    return sha256(ascii(list(facts)).encode()).hexdigest()[:32]


def latest(entries: list[Entry], written: float, clock: HostClock) -> float | None:
    """The last timestamp. A file's own time is only a bound, since copying it resets that."""
    times = (meta_of(entry).time for entry in reversed(entries) if "timestamp" in entry)
    return min(clock.written(last), written) if (last := next(filter(None, times), 0)) else None
