"""One client for all backends whose settings are equal. Building one can take 14 MB.

A client reads its credentials as it is built. So it is lent only while all that it could have read
them from is unchanged: a store that is opened after a rotation must not get the old ones.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from fsspec.config import conf

from fsstore.runtime import in_thread

T = TypeVar("T")

_FILES = (
    "~/.aws/config",
    "~/.aws/credentials",
    "~/.azure/azureProfile.json",
    *(
        f"{folder}/application_default_credentials.json"
        for folder in ("~/.config/gcloud", "$APPDATA/gcloud", "$CLOUDSDK_CONFIG")
    ),
)
_NAMES_A_FILE = re.compile(r"(AWS|AZURE|GOOGLE)_\w*(FILE|CREDENTIALS|PATH)")


@dataclass
class _Shared(Generic[T]):
    identity: Hashable
    close: Callable[[T], Awaitable[None]]
    client: T = field(init=False)
    opened: asyncio.Event = field(default_factory=asyncio.Event)
    users: int = 1

    def withdraw(self) -> None:
        if _lent.get(self.identity) is self:
            del _lent[self.identity]


_lent: WeakValueDictionary[Hashable, _Shared[Any]] = WeakValueDictionary()


class Loan(Generic[T]):
    """One backend's use of a client. The last to be released closes it."""

    def __init__(self, shared: _Shared[T]) -> None:
        self.client = shared.client
        self.withdraw = shared.withdraw
        """Lend it to nobody else, since storage has rejected its credentials."""
        self._shared: _Shared[T] | None = shared

    async def release(self) -> None:
        if shared := self._shared:
            self._shared = None
            shared.users -= 1
            if not shared.users:
                shared.withdraw()
                await shared.close(shared.client)


async def borrow(
    provider: str,
    options: Mapping[str, Any],
    open_client: Callable[[], Awaitable[T]],
    close: Callable[[T], Awaitable[None]],
) -> Loan[T]:
    """A client serves only the process and the event loop that it was built for."""
    settings = await in_thread(_settings, options)
    identity = os.getpid(), asyncio.get_running_loop(), provider, settings
    if shared := _lent.get(identity):
        await shared.opened.wait()
        if _lent.get(identity) is shared:
            shared.users += 1
            return Loan(shared)
    # If the one that we waited for has failed, we try at once, and get an error of our own.
    shared = _lent[identity] = _Shared(identity, close)
    try:
        shared.client = await open_client()
    except BaseException:
        shared.withdraw()
        raise
    finally:
        shared.opened.set()
    return Loan(shared)


def _settings(options: Mapping[str, Any]) -> Hashable:
    # Shells and AWS Lambda change variables with such names all the time.
    variables = {name: text for name, text in os.environ.copy().items() if name[:1] != "_"}
    named = (text for name, text in variables.items() if _NAMES_A_FILE.fullmatch(name))
    # gcsfs takes a key file's path as its token.
    paths = [*map(os.path.expandvars, _FILES), *named, options.get("token")]
    return _frozen([options, conf, variables, list(map(_version, paths))])


def _version(path: object) -> tuple[int, int, int] | None:
    if isinstance(path, str | os.PathLike):
        with suppress(OSError, ValueError, RuntimeError):
            stat = Path(path).expanduser().stat()
            return stat.st_ino, stat.st_size, stat.st_mtime_ns
    return None


def _frozen(value: object) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if value is None or isinstance(value, str | bytes | int | float | Path):
        return type(value).__name__, value
    return object()  # equal to nothing: the same session may have been given other credentials
