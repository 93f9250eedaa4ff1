"""A session's other files, such as tool results, each kept in a log of its own.

A segment holds one entry, and that one piece of the file. A changed file is appended whole, and
counts once its last segment, whose header says what the pieces come to, is stored.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple

from fsstore.errors import DamagedLogError
from fsstore.formats.advice import command
from fsstore.formats.names import MAX_PART, Key, escape, parse_session
from fsstore.formats.pieces import MARGIN_BYTES, PIECE_BYTES, piece_data
from fsstore.formats.redaction import Redaction, is_masked_start, mask_bytes
from fsstore.formats.segment import Header
from fsstore.runtime import in_thread
from fsstore.store import Snapshot


class Attachment(NamedTuple):
    path: str
    """Relative to the session's folder, with `/`."""
    sha256: str
    dated: float
    size: int
    pieces: Callable[[], AsyncIterator[bytes]]
    written: float = 0.0
    """When this content was put where it is: in a file, or in its first archive."""
    turn: float = 0.0
    """The last timestamp in the transcript that lay beside it, or 0."""
    log: Snapshot | None = None
    """That which holds it, if it is stored."""
    removed: bool = False
    """This version has no bytes, and says that the file is gone."""

    @classmethod
    def of(cls, path: str, data: bytes, dated: float) -> "Attachment":
        async def pieces() -> AsyncIterator[bytes]:
            for start in range(0, len(data), PIECE_BYTES):
                yield data[start : start + PIECE_BYTES]

        return cls(path, sha256(data).hexdigest(), dated, len(data), pieces)

    @classmethod
    def stored(cls, log: Snapshot, last: Header) -> "Attachment":
        """The version that ends with this segment."""
        source = last.source or {}

        async def pieces() -> AsyncIterator[bytes]:
            hashed = sha256()
            async for segment in log.segments(source["first"], source["last"]):
                for entry in segment.entries():
                    data = piece_data(entry)
                    hashed.update(data)
                    yield data
            if hashed.hexdigest() != source["sha256"]:
                key = parse_session(log.head.log)
                again = command("import --force", key.tenant if key else "")
                raise DamagedLogError(
                    f"{log.url} has lost part of its file. "
                    f"If you still have the original, run {again} on its session."
                )

        facts = source["path"], source["sha256"], log.head.dated, source["size"]
        times = source.get("time", last.time), source.get("turn", 0.0)
        return cls(*facts, pieces, *times, log, bool(source.get("removed")))

    async def masked(
        self, redactions: Sequence[Redaction], archived: "Attachment | None" = None
    ) -> "Attachment":
        """Without the texts that were taken out. It is read once more, for its digest.

        If it has grown from a file that is `archived` and redacted, it has the same bytes masked.
        """

        async def pieces() -> AsyncIterator[bytes]:
            own, before, earlier = self.pieces(), b"", archived.pieces() if archived else None
            data = await anext(own, b"")
            while data:
                after, old = await anext(own, b""), await anext(earlier, b"") if earlier else b""
                new = await in_thread(mask_bytes, before, data, after[:MARGIN_BYTES], redactions)
                yield old + new[len(old) :] if is_masked_start(old, data) else new
                before, data = data[-MARGIN_BYTES:], after

        hashed = sha256()
        async for piece in pieces():
            hashed.update(piece)
        digest = hashed.hexdigest()
        return self if digest == self.sha256 else self._replace(sha256=digest, pieces=pieces)

    async def extends(self, earlier: "Attachment") -> bool:
        """Whether it starts with all of that file, which may have been stored half written."""
        hashed, left = sha256(), earlier.size
        async for piece in self.pieces():
            hashed.update(piece[:left])
            left = max(left - len(piece), 0)
        return hashed.hexdigest() == earlier.sha256


def is_superseded(versions: Sequence[Attachment], digest: str, written: float, turn: float) -> bool:
    """Whether a file is an earlier version that was left behind, and was not changed back to that.

    A change back is made after the next version was archived, and by a host that has the turns
    which came with that. The turns still tell where copying the file has reset its time.
    """
    digests = [(it, None if it.removed else it.sha256) for it in versions]
    following = [
        new for (_, before), (new, after) in pairwise(digests) if before == digest != after
    ]
    return bool(following) and (written <= following[-1].written or 0 < turn < following[-1].turn)


def attachment_key(session: Key, path: str) -> Key:
    """A path that is too long for a key goes by its hash. The log records the path itself."""
    if len(escape(path)) > MAX_PART:
        path = sha256(path.encode(errors="surrogatepass")).hexdigest()
    return session._replace(subpath=path, kind="files")


def is_version(header: Header) -> bool:
    """Whether this header names a version of a file. A repair's has a `source` too."""
    return bool(header.source and "sha256" in header.source)


def ends_version(header: Header) -> bool:
    """A redaction's record only repeats the `source` before it."""
    return is_version(header) and bool(header.count)


async def open_attachment(log: Snapshot) -> Attachment | None:
    """The newest version, unless that is the file's removal."""
    file = await newest_version(log)
    return None if file and file.removed else file


async def newest_version(log: Snapshot) -> Attachment | None:
    """The last that was stored to its end."""
    header = log.head.header
    if header and is_version(header) and not log.faults:
        return Attachment.stored(log, header)
    return next(reversed(await versions_of(log)), None)


async def versions_of(log: Snapshot) -> list[Attachment]:
    """All versions, oldest first. It reads the whole log."""
    headers = (segment.header async for segment in log.segments())
    return [Attachment.stored(log, header) async for header in headers if ends_version(header)]
