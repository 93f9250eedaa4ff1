"""A file as entries, and what the segment with its last one says of it."""

from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Any

from fsstore.formats.jsonl import Entry

PIECE_BYTES = 2 * 2**20
MARGIN_BYTES = 2**16
"""So much on each side of a piece shows whether a redacted text runs over its edge."""


def piece_entry(data: bytes) -> Entry:
    """Text stays text, so that it can be searched where it lies."""
    try:
        return {"type": "fsstore.file", "text": data.decode()}
    except UnicodeDecodeError:
        return {"type": "fsstore.file", "base64": b64encode(data).decode()}


def piece_data(entry: Entry) -> bytes:
    return entry["text"].encode() if "text" in entry else b64decode(entry["base64"])


def labelled_pieces(path: str, data: bytes | None, size: int = PIECE_BYTES) -> list[Entry]:
    """One version of a file, or with `None` its removal, as entries for a batch each.

    They may wait in a queue, so each says what it is a part of, and none goes by a log's head.
    """
    content = data or b""
    file = {"path": path, "sha256": sha256(content).hexdigest(), "size": len(content)}
    file |= {"removed": True} if data is None else {}
    starts = range(0, len(content) or 1, size)
    pieces = []
    for number, start in enumerate(starts, 1):
        end = start + size
        piece = piece_entry(content[start:end]) | {"file": file, "piece": [number, len(starts)]}
        margins = content[max(start - MARGIN_BYTES, 0) : start], content[end : end + MARGIN_BYTES]
        if any(margins):
            piece["margins"] = [b64encode(it).decode() for it in margins]
        pieces.append(piece)
    return pieces


def margins_of(piece: Entry) -> list[bytes]:
    """The bytes before and after a labelled piece. They are queued with it, and never stored."""
    return [b64decode(it) for it in piece.get("margins", ("", ""))]


def without_margins(piece: Entry) -> Entry:
    return {name: value for name, value in piece.items() if name != "margins"}


def source_of(piece: Entry, segment: int) -> dict[str, Any] | None:
    """The header's `source`, if this labelled piece is the last of its version."""
    number, count = piece["piece"]
    span = {"first": segment - count + 1, "last": segment}
    return {**piece["file"], **span} if number == count else None
