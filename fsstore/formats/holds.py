"""Holds: what the settings say is held, and the record of each hold and release."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal, NamedTuple

from fsstore.formats.names import HOLDS, Key, sessions_prefix
from fsstore.formats.seal import CorruptError, is_time, seal, unseal

Holds = Mapping[str, frozenset[str]]
"""For each hold's id, the digests of the sessions and tenants that it covers."""


class HoldRecord(NamedTuple):
    id: str
    """That of a hold's first record is the hold's own."""
    action: Literal["hold", "release"]
    holds: list[str]
    by: str
    reason: str
    time: float
    sessions: list[Key]
    tenants: list[str]
    """Those that are meant whole."""

    @property
    def digests(self) -> set[str]:
        return {*map(session_digest, self.sessions), *map(tenant_digest, self.tenants)}


RECOVERED = "Its hold was lost with fsstore.json"
"""The reason of the hold that takes the place of lost ones."""

LOST = (
    "it has a held copy that no release is known to explain, as when fsstore.json was lost. "
    "Restore that, or run `fsstore root enable holds`, which holds the session again"
)

UNRECORDED = (
    "A record of the hold {0} is missing, and the hold is in force. Restore it from a backup, or "
    "hold its sessions under another reason and run `fsstore release --hold {0}`."
)


class HoldHistory:
    """What records, oldest first, say of each session, whatever the settings say."""

    def __init__(self, records: Sequence[HoldRecord]) -> None:
        self._records = records
        self._reasons = {it.holds[0]: it.reason for it in records if it.action == "hold"}
        self._naming: dict[str, list[int]] = {}
        for number, record in enumerate(records):
            for digest in record.digests:
                self._naming.setdefault(digest, []).append(number)

    def held_since(self, key: Key) -> float | None:
        """Since when it has been held without a break. `None` if no hold awaits its release."""
        standing, since = set[tuple[str, str]](), 0.0
        for record, digest in self._of(key):
            # By reason, since a hold that stopped after its record is placed again on a later day.
            own = {(self._reasons.get(it, it), digest) for it in record.holds}
            since = since if standing else record.time
            if record.action == "release":
                standing -= own
            else:
                standing = own if record.reason == RECOVERED else standing | own
        return since if standing else None

    def is_released(self, key: Key) -> bool:
        return bool(self._of(key)) and self.held_since(key) is None

    def was_lifted(self, hold: str, key: Key) -> bool:
        return any(it.action == "release" and hold in it.holds for it, _ in self._of(key))

    def unrecorded(self, holds: Holds) -> Holds:
        """What these cover although no record says so."""
        left = {name: set(covered) for name, covered in holds.items()}
        for record in self._records:
            if record.action == "hold" and record.holds[0] in left:
                left[record.holds[0]] -= record.digests
        return {name: frozenset(covered) for name, covered in left.items() if covered}

    def _of(self, key: Key) -> list[tuple[HoldRecord, str]]:
        digests = session_digest(key), tenant_digest(key.tenant)
        found = sorted((number, it) for it in digests for number in self._naming.get(it, ()))
        return [(self._records[number], digest) for number, digest in found]


def record_id(time: float, token: str) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y%m%d}-{token[:8]}"


def day_of(hold: str) -> float:
    """The start of the day on which it was first placed."""
    with suppress(ValueError):
        return datetime.strptime(hold[:8], "%Y%m%d").replace(tzinfo=UTC).timestamp()
    return 0.0


def session_digest(key: Key) -> str:
    """Every tenant's role can read the settings, so they name nobody."""
    return _digest(key.folder)


def tenant_digest(tenant: str) -> str:
    return _digest(sessions_prefix(tenant))


def holds_on(holds: Holds, key: Key) -> list[str]:
    if not holds:
        return []
    digests = session_digest(key), tenant_digest(key.tenant)
    return sorted(name for name, covered in holds.items() if not covered.isdisjoint(digests))


def record_name(record_id: str) -> str:
    return f"{HOLDS}{record_id}.json"


def encode_record(record: HoldRecord) -> bytes:
    sessions = [[key.tenant, key.project, key.session] for key in record.sessions]
    fields = {"name": record_name(record.id), **record._asdict(), "sessions": sessions}
    return seal("hold", fields)[0]


def decode_record(name: str, data: bytes) -> HoldRecord:
    fields, _ = unseal("hold", data)
    try:
        record = HoldRecord._make(map(fields.__getitem__, HoldRecord._fields))
        keys = [Key(it[1], it[2], tenant=it[0]) for it in fields["sessions"]]
        if fields["name"] == name and is_time(record.time):
            return record._replace(sessions=keys)
    except (LookupError, TypeError):
        pass
    raise CorruptError("is not the record of a hold or a release")


def _digest(prefix: str) -> str:
    return sha256(prefix.encode()).hexdigest()[:16]
