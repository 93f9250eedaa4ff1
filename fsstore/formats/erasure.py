"""The record that a log, or a whole tenant, was deleted. It names either only by a digest."""

from hashlib import sha256

from fsstore.formats.names import ERASED, parse_log, parse_session
from fsstore.formats.seal import CorruptError, is_time, seal, unseal
from fsstore.formats.tenants import digest_of, tenant_folder


def erasure_name(log: str) -> str:
    """Its last part is the same under every tenant, so that a copy can carry it to another.

    A subagent's has no birth in it, since each copy of its session has a birth of its own.
    """
    tenant, parsed = _tenant_of(log), parse_log(log)
    log = parsed[0].log() if parsed else log
    bare = log.replace(tenant_folder(tenant), "", 1)
    return erasures_prefix(tenant) + sha256(bare.encode()).hexdigest()


def erasure_names(log: str) -> list[str]:
    """The records that bind a log: its own, and that of its whole tenant."""
    tenant = _tenant_of(log)
    return [erasure_name(log), *([tenant_erasure_name(tenant)] if tenant else ())]


def tenant_erasure_name(tenant: str) -> str:
    return f"{erasures_prefix(tenant)}all"


def erasures_prefix(tenant: str) -> str:
    return f"{ERASED}@{digest_of(tenant)}/" if tenant else ERASED


def _tenant_of(log: str) -> str:
    key = parse_session(log)
    return key.tenant if key else ""


def encode_erasure(name: str, time: float) -> bytes:
    return seal("erased", {"name": name, "time": time})[0]


def decode_erasure(name: str, data: bytes) -> float | None:
    """When the log was last deleted. `None` for bytes that are not this record."""
    try:
        fields, _ = unseal("erased", data)
        time = float(fields["time"])
        return time if fields["name"] == name and is_time(time) else None
    except (CorruptError, KeyError, TypeError, ValueError, OverflowError):
        return None
