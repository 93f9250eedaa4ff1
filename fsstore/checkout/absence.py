"""Telling a session that is not stored yet from one that there is no trace of."""

from contextlib import suppress

from fsstore.errors import FsStoreError, SessionNotFoundError
from fsstore.formats.names import Key
from fsstore.store.engine import Engine
from fsstore.store.lease import is_deleted_under
from fsstore.store.lease_object import LeaseObject


async def not_stored_yet(engine: Engine, key: Key) -> SessionNotFoundError | None:
    """The error for an absent session, if a checkout has begun it and has not said how it ended.

    A holder that leaves names its log's end in the lease. A waiter that takes a lapsed lease and
    finds no session releases it with none, so the sign outlasts that.
    """
    with suppress(FsStoreError):  # the caller has an answer already
        async with engine.unless_silent():
            repository = await engine.connect()
            lease, _ = await LeaseObject(repository.roots, key).read()
            if not lease or lease.last is not None:
                return None
            with repository.session(key) as session:
                is_begun = (await session.head()).started or await session.has_summary()
                if not (is_begun or await is_deleted_under(session, lease)):
                    return SessionNotFoundError(
                        f"Session {key.session!r} was begun by a checkout that has stored no turn "
                        "of it. If that host is cut off or was killed, the session appears once "
                        "the host sends what it has. Try again later, or start a new session."
                    )
    return None
