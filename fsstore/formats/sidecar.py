"""A session's summary sidecar, and the index that rolls up a project's."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, get_type_hints

from fsstore.formats.jsonl import Entry, freeze, parse
from fsstore.formats.seal import CorruptError, compress, expand, is_time, seal, unseal

MAX_INDEX_BYTES = 2**30
MAX_INDEX_RATIO = 1000  # each row holds a digest, so no real index comes near
TITLE_LENGTH = 200


class Sidecar(NamedTuple):
    """What a main log came to at segment `last`. docs/format.md describes each field."""

    life: int
    birth: str
    last: int = -1
    digest: str | None = None
    time: float = 0.0
    dated: float = 0.0
    saved: float = 0.0
    size: int = 0
    empty: bool = True
    stale: bool = False
    deleted: bool = False
    label: dict[str, str] = {}  # noqa: RUF012 (replaced, never changed)
    data: dict[str, Any] | None = None
    source: dict[str, Any] | None = None

    @property
    def title(self) -> str:
        return self.label.get("custom") or self.label.get("ai") or self.label.get("prompt", "")

    @property
    def content(self) -> tuple[object, ...]:
        """What a listing shows."""
        return self.empty, self.stale, self.label, self.data


_TYPES = [
    {float: float | int, dict[str, str]: dict, dict[str, Any] | None: dict | None}.get(hint, hint)
    for hint in get_type_hints(Sidecar).values()
]


class Row(NamedTuple):
    """A sidecar as it was at one version."""

    version: str
    sidecar: Sidecar


def encode_sidecar(name: str, sidecar: Sidecar) -> bytes:
    return seal("summary", {"name": name, **sidecar._asdict()})[0]


def decode_sidecar(name: str, data: bytes) -> Sidecar:
    fields, end = unseal("summary", data, loads=json.loads)
    if fields.get("name") != name or end != len(data):
        raise CorruptError("belongs somewhere else")
    return _sidecar(fields)


def encode_index(name: str, rows: Mapping[str, Row], nonce: str) -> bytes:
    """The nonce gives each write a new version, also where a version is a hash of the bytes."""
    lines, _, dialect = freeze(
        [{"session": s, "version": v, **sidecar._asdict()} for s, (v, sidecar) in rows.items()]
    )
    fields = {"name": name, "id": nonce, "json": dialect}
    return compress(seal("index", fields, b"".join(lines))[0])


def decode_index(name: str, data: bytes) -> dict[str, Row]:
    data = expand(data, min(MAX_INDEX_BYTES, 2**20 + MAX_INDEX_RATIO * len(data)))
    fields, end = unseal("index", data)
    if fields.get("name") != name or end != len(data):
        raise CorruptError("belongs somewhere else")
    try:
        rows = parse(data.split(b"\n")[1:-1], fields["json"])
        return {row["session"]: Row(row["version"], _sidecar(row)) for row in rows}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise CorruptError("holds a malformed row") from None


def fold_label(label: Mapping[str, str], entries: Iterable[Entry]) -> dict[str, str]:
    """What `fsstore ls` shows of a session. The SDK's summary is opaque, and may be absent."""
    folded = dict(label)
    for entry in entries:
        for field, name in ("customTitle", "custom"), ("aiTitle", "ai"):
            if isinstance(title := entry.get(field), str):
                folded[name] = title[:TITLE_LENGTH]
        if "cwd" not in folded and isinstance(cwd := entry.get("cwd"), str):
            folded["cwd"] = cwd
        if "prompt" not in folded and (prompt := _prompt(entry)):
            folded["prompt"] = " ".join(prompt[:TITLE_LENGTH].split())
    return folded


def _prompt(entry: Entry) -> str:
    """The words that a person typed, as opposed to tool results and the agent's own markup."""
    message = entry.get("message")
    if entry.get("type") != "user" or entry.get("isMeta") or not isinstance(message, dict):
        return ""
    content = message.get("content")
    blocks = content if isinstance(content, list) else [{"text": content}]
    texts = (block.get("text") for block in blocks if isinstance(block, dict))
    stripped = (text.strip() for text in texts if isinstance(text, str))
    markup = ("<command-", "<local-command-", "<system-reminder", "<ide_")
    return next((text for text in stripped if text and not text.startswith(markup)), "")


def _sidecar(fields: Mapping[str, Any]) -> Sidecar:
    try:
        sidecar = Sidecar._make(map(fields.__getitem__, Sidecar._fields))
    except KeyError:
        raise CorruptError("lacks a field") from None
    if not (
        all(map(isinstance, sidecar, _TYPES))
        and {str}.issuperset(map(type, sidecar.label.values()))
        and all(map(is_time, (sidecar.time, sidecar.dated, sidecar.saved)))
    ):
        raise CorruptError("has a malformed field")
    return sidecar
