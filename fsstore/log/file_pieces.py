"""A checkout's piece of a file, on its way into a session that may have been redacted.

A piece waits in a queue on its own, and a redaction may come between any two. So each is masked as
it is stored, and the last says what the stored ones come to.
"""

from dataclasses import replace
from hashlib import sha256
from typing import Any

from fsstore.formats.jsonl import Entry, freeze
from fsstore.formats.pieces import piece_data, source_of, without_margins
from fsstore.formats.redaction import Redactions, mask_piece
from fsstore.log.snapshot import Snapshot
from fsstore.log.writes import FilePiece
from fsstore.runtime import in_thread


async def prepare(write: FilePiece, log: Snapshot, of_session: Redactions) -> FilePiece:
    """The write as it is to be stored at this head."""
    (queued,) = write.batch.entries
    redactions = [*log.head.redactions.values(), *of_session.values()]
    piece = await in_thread(mask_piece, queued, redactions) if redactions else queued
    piece, source = without_margins(piece), source_of(piece, log.head.next)
    if source and redactions:
        source |= await _as_stored(log, piece)
    return replace(write, batch=write.batch if piece == queued else freeze([piece]), source=source)


async def _as_stored(log: Snapshot, last: Entry) -> dict[str, Any]:
    """Where the version starts, and its digest. Nothing if a piece is lost, so that reads raise."""
    count, first, hashed = last["piece"][1], log.head.next, sha256()
    labels: list[object] = []
    if count > 1:
        # The log's own records may lie among the pieces.
        start = max(log.head.next - (count - 1) - len(log.head.redactions), 0)
        async for segment in log.scan(start):
            for piece in segment.entries():
                if piece.get("piece") == [1, count]:
                    first, hashed, labels = segment.header.number, sha256(), []
                labels.append((piece.get("file"), piece.get("piece")))
                hashed.update(piece_data(piece))
    hashed.update(piece_data(last))
    is_whole = labels == [(last["file"], [number, count]) for number in range(1, count)]
    return {"first": first, "sha256": hashed.hexdigest()} if is_whole else {}
