"""What GCS and Azure share: timeouts, the pool, and errors that hold no URL."""

import asyncio
import traceback
from contextlib import asynccontextmanager

import aiohttp
import pytest

from fsstore.backends.http import Connections
from fsstore.errors import ConfigurationError, UnavailableError
from tests.servers import free_port
from tests.servers.proxy import DROP

on_both = pytest.mark.places("gcs", "azure")

STALL = 1.0
LARGE = 48 * 2**20  # far more than the kernel's buffers take


@pytest.fixture
async def connections():
    connections = Connections(aiohttp.ClientSession(), aiohttp.ClientTimeout(sock_read=STALL))
    yield connections
    await connections.close()


@asynccontextmanager
async def listening(handle):
    handlers = []

    async def accept(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            await reader.readuntil(b"\r\n\r\n")
            await handle(reader, writer)
        except asyncio.CancelledError:
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


async def test_an_upload_may_outlast_the_timeout_while_it_moves(connections):
    async def read_slowly(reader, writer):
        for _ in range(12):
            await asyncio.sleep(STALL / 8)
            await reader.readexactly(LARGE // 12)
        writer.write(b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")

    async with listening(read_slowly) as url:
        assert (await connections.send("PUT", url, {}, [bytes(LARGE)])).ok


@pytest.mark.parametrize("size", [0, 10, LARGE])
async def test_a_server_that_goes_silent_is_given_up(connections, size):
    async with listening(lambda *_: asyncio.Event().wait()) as url:
        with pytest.raises(UnavailableError, match="timed out"):
            await connections.send("PUT", url, {}, [bytes(size)])


async def test_a_refusal_that_comes_before_the_upload_ends_is_the_reply(connections):
    async def refuse(reader, writer):
        writer.write(b"HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\n\r\n")
        await asyncio.Event().wait()

    async with listening(refuse) as url:
        assert (await connections.send("PUT", url, {}, [bytes(LARGE)])).status_code == 409


async def test_no_traceback_holds_the_query(connections):
    async def babble(reader, writer):
        writer.write(b"not HTTP\r\n\r\n")

    query = "?sig=" + "hush" * 2
    async with listening(babble) as babbler:
        for url in (babbler, f"http://127.0.0.1:{free_port()}"):
            with pytest.raises(UnavailableError, match=r"127\.0\.0\.1") as caught:
                await connections.send("GET", f"{url}/a{query}", {})
            assert query not in "".join(traceback.format_exception(caught.value))


async def test_an_endpoint_that_is_no_url_is_a_fault_of_the_set_up(connections):
    with pytest.raises(ConfigurationError, match="https://host"):
        await connections.send("GET", "127.0.0.1/a", {})


@on_both
async def test_the_default_timeouts_are_short_and_none_caps_a_transfer(backend):
    assert backend.client.connections.timeout == aiohttp.ClientTimeout(sock_connect=3, sock_read=10)


@on_both
async def test_the_pool_carries_sixty_four_requests_at_once(place, connect):
    arrived = asyncio.Barrier(64)

    async def answer_together(reader, writer):
        await arrived.wait()
        head = "HTTP/1.1 200 OK\r\nETag: 1\r\nX-Goog-Generation: 1\r\nContent-Length: 0\r\n\r\n"
        writer.write(head.encode())

    async with listening(answer_together) as url:
        backend = await connect(place.through(url))
        assert await asyncio.gather(*(backend.get("a") for _ in range(64))) == [(b"", "1")] * 64


@on_both
async def test_a_request_on_a_reused_connection_is_not_sent_twice(place, proxy, connect):
    backend = await connect(place.through(proxy.url))
    await backend.get("a")
    proxy.inject(DROP, times=1)
    with pytest.raises(UnavailableError):
        await backend.put("a", b"1", None)
    assert proxy.count() == 2


@on_both
async def test_a_page_from_some_other_server_is_not_taken_for_storage(place, proxy, connect):
    backend = await connect(place.through(proxy.url))
    proxy.inject(200, body=b"<html>Sign in to the network</html>")
    listing = backend.page("", after="", delimited=False, limit=9, cursor=None)
    for call in (backend.get("a"), backend.put("a", b"1", None), listing):
        with pytest.raises(ConfigurationError, match="Check the endpoint"):
            await call
