"""What the first few objects under a root say of it, for when no record does."""

import re
from contextlib import suppress

from fsstore.backends.storage import Storage
from fsstore.errors import ConfigurationError, UnsupportedError
from fsstore.formats.names import (
    ERASED,
    MARKER,
    SESSIONS,
    SETTINGS,
    SUMMARIES,
    leases_prefix,
    parse_sidecar,
)
from fsstore.formats.seal import CorruptError
from fsstore.formats.settings import Settings, decode_settings
from fsstore.formats.sidecar import decode_sidecar
from fsstore.runtime import both
from fsstore.store.liveness import state_of

SAMPLE = 20

PROBES = "@doctor/"
"""No key escapes to this, so no listing of sessions shows what is written there."""

_LEASES = leases_prefix("")
_STORED = re.compile(
    r"(.*)/(?:sessions/(?:@[^/]+/)?[^/]+/[^/]+/(?:main|(?:sub|files)/[0-9a-f]+/[^/]+)/\d{6}/[^/]+"
    r"|summaries/(?:@[^/]+/)?[^/]+/(?:[0-9a-f-]{36}\.json|@index\.json\.zst)"
    r"|erased/(?:@[^/]+/)?[0-9a-f]{64})"
)


async def sample(storage: Storage, prefix: str) -> list[str]:
    found, _, complete = await storage.list(prefix, limit=SAMPLE)
    if not complete and found[-1].name.startswith(_LEASES):  # they must not crowd out the sidecars
        found += (await storage.list(prefix, after=f"{_LEASES}~", limit=SAMPLE)).objects
    return [stat.name for stat in found if not stat.name.startswith((prefix + PROBES, _LEASES))]


async def has_sidecars(mutable: Storage) -> bool:
    return any(map(parse_sidecar, await sample(mutable, SUMMARIES)))


async def was_used(mutable: Storage) -> bool:
    """Whether a store was here, though all of its sessions may have expired or been removed."""
    if await mutable.get(SETTINGS):
        return True
    with suppress(ConfigurationError):  # as under the roles of 0.1.0
        return bool(await sample(mutable, ERASED))
    return False


async def read_settings(storage: Storage) -> Settings:
    with suppress(CorruptError):  # whoever needs them reports that
        if blob := await storage.get(SETTINGS):
            return decode_settings(blob.data)
    return Settings()


async def check_unrecorded(logs: Storage, mutable: Storage) -> None:
    """Refuse a URL that is inside a store, or a store whose summaries are plainly elsewhere."""
    try:
        sessions, summaries = await both(sample(logs, SESSIONS), sample(mutable, SUMMARIES))
    except ConfigurationError:  # whatever needs these listings will report that
        return
    if not sessions:
        await check_not_nested(logs)
    ended = tuple(name.removesuffix(MARKER) for name in sessions if name.endswith(MARKER))
    live = any("/main/" in name and not name.startswith(ended) for name in sessions)
    # A bucket's rule may take the last sidecar before the last log, also of a TTL since removed.
    if live and not summaries and not (await read_settings(mutable)).horizon(mutable.clock.now()):
        raise ConfigurationError(
            f"{logs.backend.url} holds sessions, but {mutable.backend.url} has none of their "
            "summaries. Give the right --summaries-store (summaries_url), or for a store to copy "
            "--source-summaries, and record it with `fsstore root set`. If they are lost, "
            "`root set --lost` starts them again."
        )


async def check_not_nested(logs: Storage) -> None:
    """`s3://bucket/sessions` may be a fine URL for a store. Only what lies there can tell."""
    names = []
    if any(f"/{folder}" in logs.locate("") for folder in (SESSIONS, SUMMARIES, ERASED)):
        with suppress(ConfigurationError):  # a role may list only the store's own prefixes
            names = await sample(logs, "")
    for name in names:
        match = _STORED.fullmatch(logs.locate(name))
        if match and len(match[1]) < len(logs.backend.url):
            raise part_of(logs, match[1])


def enclosing(url: str) -> list[str]:
    """The roots in whose own folders this URL would lie, if they were stores."""
    folders = re.finditer(rf"(?<=[^/])/(?={SESSIONS}|{SUMMARIES}|{ERASED})", f"{url}/")
    return [url[: it.start()] for it in folders]


def part_of(logs: Storage, store: str) -> ConfigurationError:
    return ConfigurationError(
        f"{logs.backend.url} is a part of the store {store}. Give that URL instead."
    )


async def check_not_shared(logs: Storage, mutable: Storage, summaries: list[str]) -> None:
    """Refuse the summaries of live sessions that `logs` has nothing of."""
    horizon = (await read_settings(mutable)).horizon(mutable.clock.now())
    for key in filter(None, map(parse_sidecar, summaries)):
        with suppress(CorruptError, UnsupportedError):
            blob = await mutable.get(key.sidecar)
            if blob and state_of(decode_sidecar(key.sidecar, blob.data), horizon) == "live":
                if (await logs.list(key.folder, limit=1)).objects:
                    continue
                raise ConfigurationError(
                    f"{mutable.locate(key.sidecar)} is the summary of a session that is not in "
                    f"{logs.backend.url}. Two stores cannot share their summaries: give each a "
                    "prefix or a folder of its own. If the session was lost from this store, run "
                    "`fsstore root set --take-over`."
                )
