"""What fsstore needs from a provider.

Names are relative to the store's root and use `/`. Every method makes one attempt, with no
retry, and raises only `UnavailableError` (try again) or
`ConfigurationError` (trying again will not help). It sends a further request only to fetch a
token, to tell a wrong key from a denial, or to learn once how the server differs from the
provider's.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from fsstore.backends.rules import Rules
from fsstore.backends.versions import Versions

TOO_LARGE = "Storage, or a proxy in front of it, takes no body of this size. Raise its limit."


class Blob(NamedTuple):
    """An object's bytes, and the version that they belong to."""

    data: bytes
    version: str


class Stat(NamedTuple):
    """An object in a listing. Its version is spelt as `get` and `put` spell it."""

    name: str
    size: int
    version: str
    modified: float  # epoch seconds, by the storage's clock


class Page(NamedTuple):
    """One reply to a listing. It may be short, or empty, and still have a cursor."""

    objects: list[Stat]
    folders: list[str]  # full prefixes that end in "/"; only in a delimited listing
    cursor: str | None


class Exchange:
    """One attempt at a request. A backend reports to it what its result does not tell."""

    def __init__(self, moved: Callable[[int], None], wants_date: bool) -> None:
        self.moved = moved
        """To be called whenever so many more bytes have gone out or come in."""
        self.wants_date = wants_date
        """Whether to find out storage's time even where that costs something, as in a folder."""
        self.wants_new_connection = False
        """Whether another attempt has stalled, so that idle connections may be dead too."""
        self.sending: Callable[[float], None] = lambda grace: None
        """To be called as a request goes onto a network, where it is sent again if it stalls. It
        takes the seconds by which the user's timeout is longer than the default."""
        self.refuse_if_stale: Callable[[], None] = lambda: None
        """To be called just before each change to storage, since the process may have been frozen
        since the last. `sending` does so."""
        self.date: float | None = None

    def dated(self, seconds: float) -> None:
        """Storage's clock, during this attempt. It may be cut to the second."""
        self.date = seconds

    def begin(self) -> None:
        """Make this the attempt that `exchange()` gives to the current task."""
        _exchange.set(self)

    def end(self) -> None:
        """Let go of the request. A connection that it opened keeps this object while it lives."""
        self.moved = self.sending = lambda _: None


_exchange: ContextVar[Exchange] = ContextVar("exchange")


def exchange() -> Exchange:
    """The attempt that this task is making."""
    return _exchange.get(None) or Exchange(lambda _: None, wants_date=False)


class Backend(Protocol):
    """One root in one provider's storage. Built, used and closed on one event loop."""

    url: str
    """The root, fit for messages: it holds no credential."""

    trusted: bool
    """Whether the server is known to enforce conditions. Any other is put to the test."""

    delete_limit: int
    """How many names a `delete` takes. Few where each is a request, since one failure fails all."""

    @property
    def ordered(self) -> bool:
        """Whether each page of a listing holds only names that sort after the pages before it."""

    @property
    def versions(self) -> Versions | None:
        """`None` for storage that keeps no old versions, such as a folder."""

    @property
    def rules(self) -> Rules | None:
        """`None` where the credentials for data reach no lifecycle rules."""

    @property
    def account(self) -> str:
        """The account that the bucket's name is relative to, where there is one."""

    async def get(self, name: str) -> Blob | None:
        """Read an object and its version in one request. `None` means that it is absent."""

    async def put(self, name: str, data: bytes, expect: str | None) -> str | None:
        """Write atomically and durably, only if the object's version is `expect`.

        `expect=None` means only if the object is absent. Returns the new version, or `None`
        when the condition failed. A write whose first reply was lost can fail its own condition.
        """

    async def page(
        self, prefix: str, *, after: str, delimited: bool, limit: int, cursor: str | None
    ) -> Page:
        """List up to `limit` names under `prefix`, which is empty or ends in `/`.

        `after` is a hint that names up to it are not wanted; a server may ignore it. A delimited
        listing stops at the next `/` and reports what lies deeper as folders.
        """

    async def delete(self, names: Sequence[str]) -> dict[str, str]:
        """Remove objects. Returns the reason for each one that storage refused.

        An object that is already absent counts as removed.
        """

    async def close(self) -> None:
        """Release the connections."""
