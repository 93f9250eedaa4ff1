"""What a log holds, from a listing that skips whatever its packs already cover."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter

from fsstore.backends.base import Stat
from fsstore.backends.storage import PAGE_SIZE, Storage
from fsstore.formats import names
from fsstore.formats.names import SEGMENT, SMALLEST, Piece
from fsstore.formats.segment import marks
from fsstore.runtime import together

SHORT_PAGE = 40
"""Enough for the packs that a log of a thousand appends is read from."""


@dataclass(slots=True)
class Life:
    """The objects of a log between one deletion and the next."""

    log: str
    number: int = 0
    pieces: list[Piece] = field(default_factory=list)
    marker: Stat | None = None
    aside: list[str] = field(default_factory=list)

    @property
    def content(self) -> list[str]:
        """The names of all that a delete removes."""
        return [*self.aside, *(piece.name for piece in self.pieces)]

    @property
    def folder(self) -> str:
        return names.life_folder(self.log, self.number)

    @property
    def last(self) -> int:
        return max((piece.last for piece in self.pieces), default=-1)

    @property
    def packed(self) -> int:
        """How many segments, from the first on, packs cover without a gap."""
        count = 0
        for piece in tile(piece for piece in self.pieces if piece.rank != SEGMENT):
            if piece.first <= count:
                count = piece.last + 1
        return count


async def survey(
    storage: Storage,
    prefix: str,
    *,
    page: int | None = PAGE_SIZE,
    meanwhile: Callable[[Life], None] | None = None,
) -> list[Life]:
    """The lives under a prefix, in order. With `page=None`, every object in them.

    `meanwhile` is given the life in which a page ended, before the next page is asked for.
    """
    lives: dict[str, Life] = {}
    after = ""
    while True:
        listing = await storage.list(prefix, after=after, limit=page)
        life, piece = None, None
        for stat in listing.objects:
            life, piece = _file(lives, stat)
        if listing.complete:
            return sorted(lives.values(), key=attrgetter("log", "number"))
        after = listing.objects[-1].name
        if life and piece:
            after = max(after, _skip(life, piece))
            if after >= names.segment_name(life.folder, 0):
                page = PAGE_SIZE
                if meanwhile:
                    meanwhile(life)


async def lives_of(
    storage: Storage, log: str, *, meanwhile: Callable[[Life], None] | None = None
) -> list[Life]:
    """A log's lives, in order. One that was never written has an empty first."""
    lives = await survey(storage, log, page=SHORT_PAGE, meanwhile=meanwhile)
    return [life for life in lives if life.log == log] or [Life(log)]


async def newest(storage: Storage, log: str, *, page: int | None = PAGE_SIZE) -> Life:
    """A log's highest life."""
    lives = await survey(storage, log, page=page)
    return next((life for life in reversed(lives) if life.log == log), Life(log))


async def is_deleted(storage: Storage, folder: str) -> bool:
    blob = await storage.get(folder + names.MARKER)
    return blob is not None and marks(blob.data, folder)


async def deleted_among(storage: Storage, lives: Iterable[Life]) -> list[Life]:
    """Those whose listed marker proves to be their own."""
    marked = [life for life in lives if life.marker]
    deleted = await together(*(is_deleted(storage, life.folder) for life in marked))
    return list(compress(marked, deleted))


def tile(pieces: Iterable[Piece], start: int = 0) -> list[Piece]:
    """The fewest pieces that hold every stored segment from `start` on.

    A pack wins over a segment, which may be a late stray, and a newer pack over an older one.
    """
    waiting = sorted(pieces, key=attrgetter("first"), reverse=True)
    chosen = []
    while waiting:
        start = max(start, waiting[-1].first)
        reached = []
        while waiting and waiting[-1].first <= start:
            reached.append(waiting.pop())
        best = max(reached, key=lambda p: (p.last, p.rank != SEGMENT, p.modified, p.name))
        if best.last >= start:
            chosen.append(best)
            start = best.last + 1
    return chosen


def _file(lives: dict[str, Life], stat: Stat) -> tuple[Life | None, Piece | None]:
    """Add an object to its life. Whatever fsstore did not name is left alone."""
    folder, _, leaf = stat.name.rpartition("/")
    log, _, number = folder.rpartition("/")
    piece = names.parse_piece(*stat)
    aside = leaf.startswith(names.ASIDE)
    if not (piece or aside or leaf == names.MARKER) or not (
        len(number) == 6 and number.isdecimal()
    ):
        return None, None
    if (life := lives.get(folder)) is None:
        life = lives[folder] = Life(f"{log}/", int(number))
    if piece:
        life.pieces.append(piece)
    elif aside:
        life.aside.append(stat.name)
    else:
        life.marker = stat
    return life, piece


def _skip(life: Life, piece: Piece) -> str:
    """The last name that a listing, which has reached `piece`, need not see."""
    packed = life.packed
    if piece.last >= packed:
        return piece.name
    if piece.rank < SMALLEST:
        return names.rank_prefix(life.folder, piece.rank) + "z"
    return names.segment_name(life.folder, packed - 1)
