"""The kinds of write that a log takes, and the ways in which one can end."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from fsstore.formats.jsonl import Batch
from fsstore.formats.lease import Fence
from fsstore.formats.order import Edit
from fsstore.formats.redaction import Redaction
from fsstore.formats.segment import Gap, Span
from fsstore.log.head import LogHead
from fsstore.redelivery import Plan, ReplayCursor

NO_ENTRIES = Batch([], [])


class Outcome(Enum):
    STORED = auto()
    """A segment holds the write, from this try or from one whose reply was lost."""
    DUPLICATE = auto()
    """The log had all of it already."""
    CONFLICT = auto()
    """Another writer has taken the number."""
    DELETED = auto()
    """The life that it was meant for has ended."""
    STALE = auto()
    """What the try went by is out of date. It says nothing about the write."""


class Appended(NamedTuple):
    outcome: Outcome
    head: LogHead
    """Where the log stands, as far as this write has learnt."""
    number: int = -1
    """That of the segment which holds the write."""
    added: int = 0
    """The entries that were new."""
    cursor: ReplayCursor | None = None
    """For the next batch, should that be the next chunk of the same replay."""
    overtaken: bool = False
    """The write has a fence, and the log holds a later holder's."""
    forked: bool = False
    """It answers a message from which another turn had gone on already."""

    @property
    def done(self) -> bool:
        return self.outcome in (Outcome.STORED, Outcome.DUPLICATE)


class Delay(NamedTuple):
    """Why a batch that an outage has held back is no ordinary append. By storage's clock."""

    called: float
    writers: tuple[str, ...]
    """What the ids of the batches start with that were queued ahead of it."""
    since: float
    """When the first of those was held back. Other hosts' later batches stay behind them all."""
    outlives: float
    """If its session has ended later than this, it is dropped."""


@dataclass(frozen=True, slots=True)
class Append:
    """A batch from an SDK. What the log has of it already is left out."""

    batch: Batch
    cursor: ReplayCursor | None = None
    birth: str = ""
    """Of the life that the cursor is in."""
    delay: Callable[[], Delay | None] = lambda: None
    """Is asked at each try, since a batch can become late while one is under way."""
    gap: Gap | None = None
    """In place of entries: a record that a batch could not be stored."""
    fence: Fence | None = None
    defers_summary: bool = False
    """Its lease's release will write the sidecar, so the append need not wait for that."""


@dataclass(frozen=True, slots=True)
class FilePiece(Append):
    """One labelled piece of a file. The version that is stored last counts, so a piece cannot go
    in front of a later holder's. It is left out instead."""

    source: dict[str, Any] | None = None
    """For the header, if it is the last of its version."""


@dataclass(frozen=True, slots=True)
class Touch:
    """An empty segment in a main log, for activity in one of the session's other logs."""

    dated: float | None = None


@dataclass(frozen=True, slots=True)
class ImportChunk:
    """A part of an origin, for exactly the number after `expect`."""

    expect: LogHead
    batch: Batch
    dated: float
    source: dict[str, Any] | None = None
    edits: tuple[Edit, ...] = ()
    merge: bool = False
    """Compare it with the log, as the part of one file that follows `cursor`."""
    cursor: ReplayCursor | None = None
    plan: Plan | None = None
    """What that comparison came to at `expect`, if it has been made."""
    active: float | None = None
    """For a copy, which is no activity of its own: when the original was last active."""
    redaction: Redaction | None = None


@dataclass(frozen=True, slots=True)
class Control:
    """Bookkeeping for exactly the number after `expect`. It is no activity."""

    expect: LogHead
    end: bool = False
    compacted: int = 0
    renewed: float = 0.0
    source: dict[str, Any] | None = None
    lost: tuple[Span, ...] = ()
    batch: Batch = NO_ENTRIES
    """A repair's stand-ins."""
    edits: tuple[Edit, ...] = ()
    birth: str = ""
    time: float = 0.0
    """What a repair knows of these two, where the log itself has lost them."""
    dated: float | None = None
    hold_changed: bool = False
    """Tell running writers to read the holds again."""
    redaction: Redaction | None = None


Write = Append | Touch | ImportChunk | Control
