"""Segments, packs of them, and deletion markers."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fsstore.formats.features import FIELDS as FEATURE_FIELDS
from fsstore.formats.features import REDACTING, Features
from fsstore.formats.jsonl import Dialect, Entry, parse
from fsstore.formats.names import SEGMENT, LogObject, folder_of
from fsstore.formats.order import Edit, Ref
from fsstore.formats.redaction import Masks, Redaction, Redactions, line_of, mask_entry, mask_source
from fsstore.formats.seal import SEAL_FIELDS, CorruptError, digest_in, expand, is_time, seal, unseal
from fsstore.limits import DEFAULTS

MAX_PACK_BYTES = DEFAULTS.batch_bytes + 64 * 2**20

WRITER_LENGTH = 5
"""A batch's id opens with so many characters that name the store object which it was given to."""

Span = tuple[int, int]
"""Segment numbers from the first to the last, both included."""


class Gap(NamedTuple):
    """A batch that storage would not take. The log is incomplete until a segment `fills` it."""

    id: str
    uuid: str | None
    """The batch's last, by which a re-import is seen to hold it."""
    before: Ref | None = None
    """The entry that it would have gone in front of, if it was not for the end."""


@dataclass(slots=True)
class Header:
    """A segment's first line. docs/format.md describes each field."""

    log: str
    number: int
    id: str
    prev: str | None
    time: float
    count: int = 0
    json: Dialect = "plain"
    edits: tuple[Edit, ...] = ()
    end: bool = False
    dated: float | None = None
    source: dict[str, Any] | None = None
    gap: Gap | None = None
    fills: tuple[int, ...] = ()
    fence: int = 0
    redaction: Redaction | None = None
    was: str | None = None
    masked: int = 0
    """Of a redacted segment: its first digest, and how many redactions have changed it."""
    # Carried from each segment to the next, so that the newest speaks for the whole log:
    birth: str = ""
    renewed: float = 0.0
    edited: bool = False
    lost: tuple[Span, ...] = ()
    compacted: int = 0
    hold_changed: float = 0.0
    redactions: tuple[int, ...] = ()
    features: Features = Features()  # noqa: RUF009 (immutable)
    extra: dict[str, Any] = field(default_factory=dict)
    """A later version's fields, which this one only keeps."""

    def successor(self, number: int, write_id: str, prev: str | None, time: float) -> "Header":
        """A header that carries on from this one and says nothing new."""
        blank = Header(self.log, number, write_id, prev, time)
        return replace(blank, **{name: getattr(self, name) for name in _CARRIED})


_CARRIED = (
    "birth",
    "renewed",
    "edited",
    "lost",
    "compacted",
    "hold_changed",
    "redactions",
    "features",
    "extra",
)
_OPTIONAL = (
    "edits",
    "end",
    "dated",
    "source",
    "gap",
    "fills",
    "fence",
    "edited",
    "lost",
    "compacted",
    "hold_changed",
    "redaction",
    "redactions",
    "was",
    "masked",
)
_ALWAYS = ("log", "number", "id", "prev", "time", "count", "json", "birth", "renewed")
_USUAL = frozenset((*SEAL_FIELDS, *_ALWAYS))
_KNOWN = _USUAL.union(_OPTIONAL, FEATURE_FIELDS)


class Segment(NamedTuple):
    """One verified batch."""

    header: Header
    digest: str
    """By which the chain knows it."""
    data: bytes
    parsed: list[Entry] | None = None
    """Its entries, where they are at hand already."""

    @property
    def sha256(self) -> str:
        """Of its bytes as they are now."""
        return digest_in(self.data)

    def lines(self) -> list[bytes]:
        return self.data.split(b"\n")[1:-1]

    def entries(self) -> list[Entry]:
        if self.parsed is not None:
            return self.parsed
        try:
            entries = parse(self.lines(), self.header.json)
        except (ValueError, RecursionError):
            raise CorruptError("holds a line that is not JSON") from None
        if len(entries) != self.header.count or not {dict}.issuperset(map(type, entries)):
            raise CorruptError("does not hold the entries that its header counts")
        return entries


def encode(header: Header, lines: Iterable[bytes]) -> Segment:
    fields = {name: getattr(header, name) for name in _ALWAYS}
    fields |= {name: value for name in _OPTIONAL if (value := getattr(header, name))}
    if header.redaction:
        fields["redaction"] = header.redaction.as_field()
    fields |= header.features.as_fields() | header.extra
    data, digest = seal("segment", fields, b"".join(lines))
    return Segment(header, digest, data)


def decode(obj: LogObject, data: bytes, limit: int = MAX_PACK_BYTES) -> list[Segment]:
    """The segments in an object, each verified and each where its header says it belongs."""
    if obj.rank != SEGMENT:
        data = expand(data, min(obj.size, limit))
    folder = folder_of(obj.name)
    segments, start = [], 0
    for number in range(obj.first, obj.last + 1):
        fields, end = unseal("segment", data, start)
        header = _header(fields)
        if header.log != folder or header.number != number:
            raise CorruptError("belongs somewhere else")
        segments.append(Segment(header, header.was or fields["sha256"], data[start:end]))
        start = end
    if start != len(data) or not segments:
        raise CorruptError("has bytes added")
    return segments


def redact(segment: Segment, masks: Masks) -> Segment:
    """The segment with these masks applied, or itself if they change nothing."""
    header, entries = segment.header, segment.entries()
    new, source = [mask_entry(it, masks) for it in entries], mask_source(header.source, masks)
    if new == entries and source == header.source:
        return segment
    fields = unseal("segment", segment.data)[0]
    fields = {name: it for name, it in fields.items() if name not in SEAL_FIELDS}
    fields |= {"was": segment.digest, "masked": header.masked + 1}
    fields |= header.features.union(REDACTING).as_fields() | ({"source": source} if source else {})
    lines = (
        line + b"\n" if after == before else line_of(after, header.json)
        for line, before, after in zip(segment.lines(), entries, new, strict=True)
    )
    data, _ = seal("segment", fields, b"".join(lines))
    return Segment(_header(unseal("segment", data)[0]), segment.digest, data)


def up_to_date(segment: Segment, redactions: Redactions) -> Segment:
    """The segment as its log's redactions have left it, whichever form an object holds it in."""
    for redaction in _due(segment.header, redactions):
        segment = redact(segment, redaction.masks)
    return segment


def is_behind(header: Header, redactions: Redactions) -> bool:
    return bool(_due(header, redactions))


def _due(header: Header, redactions: Redactions) -> list[Redaction]:
    own = (redactions[it] for it in sorted(redactions) if header.number in redactions[it].segments)
    return list(own)[header.masked :]


def encode_marker(folder: str, time: float, last: int = -1) -> bytes:
    return seal("deleted", {"log": folder, "time": time} | ({"last": last} if last > 0 else {}))[0]


def marker_last(data: bytes, folder: str) -> int:
    """The number that the life had reached when it ended, or -1 if its marker does not tell."""
    last = unseal("deleted", data)[0].get("last") if is_marker_of(data, folder) else None
    return last if isinstance(last, int) else -1


def marker_time(data: bytes, folder: str) -> float | None:
    """When the life ended, if these bytes are its own deletion marker. No other hides a log."""
    try:
        fields, _ = unseal("deleted", data)
        return float(fields["time"]) if fields["log"] == folder else None
    except (CorruptError, KeyError, TypeError, ValueError, OverflowError):
        return None


def is_marker_of(data: bytes, folder: str) -> bool:
    return marker_time(data, folder) is not None


def _header(fields: dict[str, Any]) -> Header:
    try:
        header = Header(
            fields["log"],
            int(fields["number"]),
            str(fields["id"]),
            fields["prev"],
            float(fields["time"]),
            int(fields["count"]),
            fields["json"],
            birth=str(fields["birth"]),
            renewed=float(fields["renewed"]),
        )
        if len(fields) > len(_USUAL):
            header.edits = tuple(
                Edit(op, (int(a), int(b)), int(count), (int(c), int(d)))
                for op, (a, b), count, (c, d) in fields.get("edits", ())
            )
            header.lost = tuple((int(a), int(b)) for a, b in fields.get("lost", ()))
            header.end, header.edited = bool(fields.get("end")), bool(fields.get("edited"))
            header.dated = float(fields.get("dated", 0)) or None
            header.source = dict(fields.get("source", {})) or None
            header.compacted = int(fields.get("compacted", 0))
            header.hold_changed = float(fields.get("hold_changed", 0))
            header.redactions = tuple(map(int, fields.get("redactions", ())))
            if "redaction" in fields:
                header.redaction = Redaction.of(fields["redaction"])
            if "was" in fields:
                header.was, header.masked = str(fields["was"]), int(fields["masked"])
            if gap := fields.get("gap"):
                before = (int(gap[2][0]), int(gap[2][1])) if gap[2] else None
                header.gap = Gap(str(gap[0]), str(gap[1]) if gap[1] else None, before)
            header.fills = tuple(map(int, fields.get("fills", ())))
            header.fence = int(fields.get("fence", 0))
            header.features = Features.of(fields)
            header.extra = {name: value for name, value in fields.items() if name not in _KNOWN}
    except (LookupError, TypeError, ValueError, OverflowError):
        raise CorruptError("has a malformed header") from None
    # The birth becomes part of other logs' names.
    if not (header.birth.isalnum() and is_time(header.time) and is_time(header.dated or 0)):
        raise CorruptError("has a malformed header")
    return header
