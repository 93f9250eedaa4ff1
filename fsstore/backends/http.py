"""What the cloud backends share: one HTTP request, made once.

Their filesystems settle the endpoint and the credentials. Their calls are not used, since they
retry by themselves and drop the part of a reply that tells one failure from another.
"""

import os
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from fsstore.backends.transfer import Sender
from fsstore.errors import ConfigurationError, UnavailableError
from fsstore.limits import CONNECT_SECONDS, STALL_SECONDS
from fsstore.runtime import each

DEFAULT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=STALL_SECONDS)
DELETES_AT_ONCE = 32


class Reply(NamedTuple):
    status_code: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status_code < 300


def is_passing(status: int) -> bool:
    """Whether the same request may succeed later."""
    return status in (408, 429, 499) or (500 <= status != 501)


class Connections:
    """A pool of connections."""

    def __init__(self, session: aiohttp.ClientSession, timeout: aiohttp.ClientTimeout) -> None:
        session._retry_connection = False  # or it sends a request again after a disconnect
        self.timeout = timeout
        self._session = session
        self._sender = Sender(session, timeout)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: Sequence[bytes] = ()
    ) -> Reply:
        """Send `body`'s parts to a URL that is already escaped. Any status is a reply."""
        target = URL(url, encoded=True)
        try:
            response = await self._sender.send(
                method, target, body, headers=headers, allow_redirects=False, raise_for_status=False
            )
            return Reply(response.status, response.headers, await response.read())
        # aiohttp's errors quote the URL, which may hold a signature, so none is chained.
        except aiohttp.ClientConnectorCertificateError:
            raise ConfigurationError(
                f"The certificate of {target.host} is not trusted. Check the endpoint and this "
                "host's clock, or name your authority's certificate in SSL_CERT_FILE."
            ) from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise ConfigurationError(
                "The endpoint or the proxy is not a URL. Write it as https://host."
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            raise UnavailableError(f"{target.host} did not answer: {_cause(error)}.") from None

    async def close(self) -> None:
        await self._session.close()


@contextmanager
def understood(url: str) -> Iterator[None]:
    """Turn a success that cannot be parsed, such as a proxy's sign-in page, into our error."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise ConfigurationError(
            f"The server behind {url} does not answer as the provider does. Check the endpoint "
            "and any proxy."
        ) from error


async def delete_each(
    delete: Callable[[str], Awaitable[str | None]], names: Sequence[str]
) -> dict[str, str]:
    """Run `delete`, which returns storage's reason if it refuses, on every name."""
    refused: dict[str, str] = {}

    async def attempt(name: str) -> None:
        if reason := await delete(name):
            refused[name] = reason

    await each(attempt, names, width=DELETES_AT_ONCE)
    return refused


def new_pool() -> aiohttp.TCPConnector:
    """With no limit. Each store that shares it has its own, and must not wait behind another."""
    return aiohttp.TCPConnector(limit=0)


def proxy_for(url: str) -> str | None:
    """The environment's proxy. aiohttp would look it up in a thread on every request."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)


def disarm(filesystem: object) -> None:
    """Cancel a filesystem's finalisers. In a forked child they wait on a loop that is gone."""
    for reference in weakref.getweakrefs(filesystem):
        if isinstance(reference.__callback__, weakref.finalize):
            reference.__callback__.detach()


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found"
    if isinstance(error, OSError) and error.errno and not isinstance(error, aiohttp.ClientSSLError):
        return os.strerror(error.errno).lower()
    return type(error).__name__
