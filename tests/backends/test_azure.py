"""What is peculiar to Azure. Requests go to a test server, or are caught before they are sent."""

import asyncio
import os
import socket
import threading
import time
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import formatdate, parsedate_to_datetime

import aiohttp
import pytest
from adlfs import AzureBlobFileSystem
from azure.core.credentials import AccessToken, AzureSasCredential
from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError
from azure.identity.aio import ChainedTokenCredential, ClientSecretCredential
from azure.storage.blob import BlobServiceClient, generate_container_sas

from fsstore.backends.http import Connections, Reply
from fsstore.backends.storage import Counters, Storage
from fsstore.errors import ConfigurationError, RejectedError, UnavailableError
from fsstore.runtime import Runtime
from tests.servers import Place
from tests.servers.azure_hns import HierarchicalAccount, azure_hns_server, failure
from tests.servers.azurite import ACCOUNT, CONTAINER, KEY, connection_string
from tests.servers.scripted import Answer

on_azurite = pytest.mark.places("azure")

SECRET = "hush" * 2
CLOUD = Place("azure", "az://box@acct/root")


class Watched(HierarchicalAccount):
    """Keeps every call, and gives the answers in `script` before any of its own."""

    def __init__(self):
        super().__init__()
        self.calls, self.script = [], []

    def __call__(self, call):
        self.calls.append(call)
        return self.script.pop(0) if self.script else super().__call__(call)


class Identity:
    """A blocking credential."""

    def __init__(self, error=None):
        self.error, self.asked_on, self.closed = error, [], False

    def get_token(self, *scopes, **options):
        self.asked_on.append(threading.current_thread())
        if self.error:
            raise self.error
        return AccessToken("token", int(time.time()) + 3600)

    def close(self):
        self.closed = True


class AsyncIdentity(Identity):
    async def get_token(self, *scopes, **options):
        return super().get_token(*scopes, **options)


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    """A run with FSSTORE_TEST_URL keeps the user's variables, and adlfs would prefer them."""
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def account():
    return Watched()


@pytest.fixture
def lake(account):
    with azure_hns_server(account) as place:
        yield place.child("root")


@pytest.fixture
async def hierarchical(lake, connect):
    return Storage(await connect(lake), Runtime(), Counters())


@pytest.fixture
def unsent(monkeypatch):
    """The URL and headers of each request, which finds no blob and never leaves the process."""
    requests = []

    async def send(self, method, url, headers, body=()):
        requests.append((url, headers))
        return Reply(404, {"x-ms-error-code": "BlobNotFound"}, b"")

    monkeypatch.setattr(Connections, "send", send)
    return requests


def signed(place, permission, hours=1):
    expiry = datetime.now(UTC) + timedelta(hours=hours)
    sas = generate_container_sas(ACCOUNT, CONTAINER, KEY, permission=permission, expiry=expiry)
    text = connection_string(place.endpoint, f"SharedAccessSignature={sas}")
    return replace(place, options={"connection_string": text}), sas.rpartition("sig=")[2]


async def use_every_call(backend):
    version = await backend.put("a", b"1", None)
    assert await backend.get("a") == (b"1", version)
    await backend.page("", after="", delimited=False, limit=9, cursor=None)
    assert await backend.delete(["a"]) == {}


@on_azurite
async def test_the_precondition_is_on_the_wire(place, proxy, connect):
    backend = await connect(place.through(proxy.url))
    first = await backend.put("a", b"1", None)
    await backend.put("a", bytes(2**20), first)
    create, swap = proxy.requests()
    assert (create.headers["if-none-match"], swap.headers["if-match"]) == ("*", f'"{first}"')


@on_azurite
async def test_azures_own_client_reads_what_was_written_under_the_same_name(place, backend):
    await backend.put("-a%2Fb/@index", b"1", None)
    with BlobServiceClient.from_connection_string(place.options["connection_string"]) as service:
        blob = service.get_blob_client(CONTAINER, f"{backend.prefix}-a%2Fb/@index")
        assert blob.download_blob().readall() == b"1"


@on_azurite
async def test_one_503_costs_one_retry(place, proxy, connect):
    storage = Storage(await connect(place.through(proxy.url)), Runtime(), Counters())
    proxy.inject(503, times=1)
    assert await storage.put("a", b"1")
    assert (proxy.count(), storage.counters.retries) == (2, 1)


@on_azurite
async def test_a_flat_account_is_ordered_and_has_no_folder_to_delete(place, proxy, connect):
    backend = await connect(place.through(proxy.url))
    await backend.put("a", b"a blob that is named like the folder", None)
    await backend.put("a/b", b"1", None)
    await backend.page("", after="", delimited=True, limit=9, cursor=None)
    proxy.reset()
    await backend.delete(["a/b"])
    assert proxy.count() == 1
    assert backend.ordered
    assert await backend.get("a")


@on_azurite
async def test_a_sas_token_for_the_container_is_enough(place, connect):
    await use_every_call(await connect(signed(place, "rwdl")[0]))


@on_azurite
async def test_a_delete_without_permission_reports_each_blob(place, backend, connect):
    await backend.put("a", b"1", None)
    reader = await connect(signed(place, "rl")[0])
    assert await reader.delete(["a"]) == {"a": "AuthorizationPermissionMismatch"}


@on_azurite
@pytest.mark.parametrize(("permission", "hours"), [("l", 1), ("rwdl", -1)])
async def test_a_refused_sas_token_is_loud_and_never_repeated(place, connect, permission, hours):
    place, signature = signed(place, permission, hours)
    backend = await connect(place)
    with pytest.raises(ConfigurationError, match="403") as caught:
        await backend.get("a")
    assert signature[:8] not in "".join(traceback.format_exception(caught.value)) + backend.url


@on_azurite
@pytest.mark.parametrize(
    ("secret", "words"),
    [("AccountKey=d3Jvbmc=", "403"), (f"AccountKey={SECRET}!x", "cannot sign"), ("a=b", "no key")],
)
async def test_bad_credentials_are_not_a_missing_blob(place, connect, secret, words):
    text = connection_string(place.endpoint, secret)
    with pytest.raises(ConfigurationError, match=words) as caught:
        await (await connect(place, connection_string=text)).get("a")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_a_container_that_hides_from_strangers_is_not_a_missing_blob(account, hierarchical):
    account.script = [failure(404, "ResourceNotFound")]
    with pytest.raises(ConfigurationError, match="anonymous"):
        await hierarchical.get("a")


@pytest.mark.parametrize("code", ["BlobImmutableDueToPolicy", "BlobImmutableDueToLegalHold"])
async def test_a_lock_is_a_conflict_to_a_create_and_a_refusal_to_the_rest(
    account, hierarchical, code
):
    version = await hierarchical.put("a", b"1")
    await hierarchical.list("")
    account.script = [failure(409, code)] * 3
    assert await hierarchical.put("a", b"2") is None
    with pytest.raises(ConfigurationError, match="summaries_url"):
        await hierarchical.put("a", b"2", version)
    assert await hierarchical.delete(["a"]) == {"a": code}


async def test_a_lease_is_no_conflict(account, hierarchical):
    account.script = [failure(412, "LeaseIdMissing")]
    with pytest.raises(ConfigurationError, match="LeaseIdMissing"):
        await hierarchical.put("a", b"2", "0x1")


async def test_the_users_settings_reach_every_request(account, lake, connect):
    backend = await connect(
        lake, encryption_scope="scope", timeout=5, connection_timeout=6, read_timeout=7
    )
    await use_every_call(backend)
    assert [call.query["timeout"] for call in account.calls] == ["5"] * 4
    assert account.calls[0].headers["x-ms-encryption-scope"] == "scope"
    assert backend.client.connections.timeout == aiohttp.ClientTimeout(sock_connect=6, sock_read=7)


async def test_the_environments_proxy_is_used(account, lake, connect, monkeypatch):
    monkeypatch.setenv("http_proxy", lake.endpoint)
    monkeypatch.setenv("no_proxy", "")
    await (await connect(lake.through("http://127.0.0.1:1"))).get("a")
    assert account.calls[0].headers["Host"] == "127.0.0.1:1"


async def test_no_filesystem_is_shared_with_the_application(lake, connect):
    AzureBlobFileSystem.clear_instance_cache()
    await connect(lake, skip_instance_cache=False)
    assert not AzureBlobFileSystem._cache


async def test_a_real_folder_is_no_object(hierarchical):
    await hierarchical.put("a/b/c", b"")
    assert [stat.name for stat in (await hierarchical.list("")).objects] == ["a/b/c"]
    assert await hierarchical.get("a/b") is None


async def test_a_short_listing_misses_nothing_where_the_slash_sorts_lowest(hierarchical):
    for name in ("a/1", "a/2", "a/3", "a-b"):
        await hierarchical.put(name, b"")
    listing = await hierarchical.list("", limit=2)
    assert [stat.name for stat in listing.objects] == ["a-b", "a/1", "a/2", "a/3"]


async def test_azure_itself_is_told_where_to_start_and_skips_nothing(account, hierarchical):
    hierarchical.backend.trusted = True
    names = ["p/1/01.x", "p/1/02.x", "p/1/03.x", "p/a-b", "p/a/1"]
    for name in names:
        await hierarchical.put(name, b"")
    for after, start in [("p/1/02.x", "root/p/1/02"), ("p/a-b", "root/p/a"), ("p/-", None)]:
        listing = await hierarchical.list("p/", after=after)
        assert [stat.name for stat in listing.objects] == [name for name in names if name > after]
        assert account.calls[-1].query.get("startFrom") == start


async def test_a_first_delete_lists_nothing_that_a_role_may_not(account, hierarchical):
    await hierarchical.put("sessions/a/b", b"1", None)
    assert await hierarchical.delete(["sessions/a/b"]) == {}
    listed = [call.query["prefix"] for call in account.calls if "comp" in call.query]
    assert listed == [f"{hierarchical.backend.prefix}sessions/"]
    assert not any("sessions" in name for name in account.nodes)


async def test_a_delete_takes_the_folders_that_it_empties_and_spares_the_root(
    account, hierarchical
):
    for name in ("p/s/main/1", "p/s/sub/x/1", "p/t/1"):
        await hierarchical.put(name, b"")
    assert await hierarchical.delete(["p/s/main/1", "p/s/sub/x/1"]) == {}
    assert sorted(account.nodes) == ["root", "root/p", "root/p/t", "root/p/t/1"]
    assert await hierarchical.delete(["p/t/1"]) == {}
    assert list(account.nodes) == ["root"]


@pytest.mark.parametrize(
    ("url", "options", "host", "trusted"),
    [
        ("az://box/r", {"account_name": "acct"}, "acct.blob.core.windows.net", True),
        ("az://box@acct/r", {}, "acct.blob.core.windows.net", True),
        ("abfss://box@acct.dfs.core.windows.net/r", {}, "acct.blob.core.windows.net", True),
        ("abfs://acct.dfs.core.windows.net/box/r", {}, "acct.blob.core.windows.net", True),
        (
            "abfs://box@acct.dfs.core.chinacloudapi.cn/r",
            {},
            "acct.blob.core.chinacloudapi.cn",
            True,
        ),
        ("az://box@acct/r", {"account_host": "gateway.example"}, "gateway.example", False),
    ],
)
async def test_each_form_of_url_finds_its_account(unsent, connect, url, options, host, trusted):
    backend = await connect(Place("azure", url, options), sas_token="sig=s")
    await backend.get("a")
    assert [url for url, _ in unsent] == [f"https://{host}/box/r/a?sig=s"]
    assert backend.trusted is trusted


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("az://box", {"account_key": SECRET}, "account is not named"),
        ("az://box", {"connection_string": SECRET}, "malformed"),
        ("az://box@one", {"connection_string": f"AccountName=two;AccountKey={SECRET}"}, "agree"),
        ("az://acct.blob.core.windows.net", {"account_key": SECRET}, "no container"),
        ("az://box@acct/Acme Inc.", {"account_key": SECRET}, "another prefix"),
        ("az://box@acct/v1./agents", {"account_key": SECRET}, "another prefix"),
        ("az://box@acct/a\\b", {"account_key": SECRET}, "another prefix"),
    ],
)
async def test_settings_that_name_no_one_place_are_refused(unsent, connect, url, options, words):
    with pytest.raises(ConfigurationError, match=words) as caught:
        await connect(Place("azure", url, options))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "options",
    [
        {"sas_token": "?sv=1&sig=a%2Bb"},
        {"credential": "sv=1&sig=a%2Bb"},
        {"credential": AzureSasCredential("sv=1&sig=a%2Bb")},
    ],
)
async def test_a_sas_token_is_sent_however_it_is_given(unsent, connect, options):
    await (await connect(CLOUD, **options)).get("a")
    [(url, _)] = unsent
    assert url.endswith("/box/root/a?sv=1&sig=a%2Bb")


@pytest.mark.parametrize("kind", [Identity, AsyncIdentity])
async def test_a_users_credential_is_asked_once_never_blocks_and_stays_open(unsent, connect, kind):
    identity = kind()
    backend = await connect(CLOUD, credential=identity)
    await backend.get("a")
    await backend.get("a")
    await backend.close()
    assert [headers["Authorization"] for _, headers in unsent] == ["Bearer token"] * 2
    [thread] = identity.asked_on
    assert (thread is threading.current_thread()) == (kind is AsyncIdentity)
    assert not identity.closed


async def test_the_default_credential_is_used_and_closed(unsent, connect, monkeypatch):
    pair = AsyncIdentity(), Identity()
    monkeypatch.setattr(AzureBlobFileSystem, "_get_default_azure_credential", lambda self: pair)
    backend = await connect(CLOUD)
    await backend.get("a")
    await backend.close()
    assert unsent[0][1]["Authorization"] == "Bearer token"
    assert all(identity.closed for identity in pair)


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (ClientAuthenticationError(f"AADSTS7000215: {SECRET}"), RejectedError, "AADSTS7000215"),
        (RuntimeError(SECRET), RejectedError, "RuntimeError"),
        (ServiceRequestError(SECRET), UnavailableError, "token service"),
    ],
)
async def test_nothing_is_sent_without_a_token(unsent, connect, error, kind, words):
    backend = await connect(CLOUD, credential=AsyncIdentity(error))
    with pytest.raises(kind, match=words) as caught:
        await backend.get("a")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert unsent == []


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (ClientAuthenticationError(f"AADSTS7000222: {SECRET}"), RejectedError, "AADSTS7000222"),
        (ServiceRequestError(SECRET), UnavailableError, "token service"),
    ],
)
async def test_a_challenge_that_no_new_token_answers_is_our_error(
    connect, monkeypatch, error, kind, words
):
    identity = AsyncIdentity()
    challenge = (
        "Bearer authorization_uri=https://login.example/tenant/oauth2/authorize "
        "resource_id=https://storage.azure.com"
    )

    async def send(self, method, url, headers, body=()):
        identity.error = error
        return Reply(401, {"WWW-Authenticate": challenge}, b"")

    monkeypatch.setattr(Connections, "send", send)
    backend = await connect(CLOUD, credential=identity)
    with pytest.raises(kind, match=words) as caught:
        await backend.get("a")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("hangs", [False, True])
async def test_a_token_service_that_is_down_is_a_passing_failure(unsent, connect, chained, hangs):
    with socket.socket() as service:
        service.bind(("127.0.0.1", 0))
        authority = f"https://127.0.0.1:{service.getsockname()[1]}"
        identity = ClientSecretCredential("t", "c", SECRET, authority=authority, retry_total=0)
        async with ChainedTokenCredential(identity) if chained else identity as credential:
            backend = await connect(CLOUD, credential=credential)
            if hangs:
                service.listen()
                backend.client.token_wait.seconds = 0.2
            with pytest.raises(UnavailableError, match="token service"):
                await backend.get("a")
    assert unsent == []


async def test_a_credential_that_is_always_slow_is_given_longer(unsent, connect):
    class Slow(AsyncIdentity):
        async def get_token(self, *scopes, **options):
            await asyncio.sleep(0.3)
            return await super().get_token(*scopes, **options)

    storage = Storage(await connect(CLOUD, credential=Slow()), Runtime(), Counters())
    storage.backend.client.token_wait.seconds = 0.1
    assert await storage.get("a") is None
    assert (storage.counters.retries, len(unsent)) == (2, 1)


async def test_a_signature_refused_for_its_time_is_made_with_azures(account, hierarchical):
    date = time.time() + 7200
    refusal = {"x-ms-error-code": "AuthenticationFailed", "Date": formatdate(date, usegmt=True)}
    account.script = [Answer(403, refusal)]
    assert await hierarchical.get("a") is None
    signed = parsedate_to_datetime(account.calls[1].headers["x-ms-date"])
    assert signed.timestamp() == pytest.approx(date, abs=60)


async def test_an_account_that_refuses_the_newer_version_is_listed_without(account, hierarchical):
    hierarchical.backend.trusted = True
    await hierarchical.put("p/2", b"")
    account.script = [failure(400, "InvalidHeaderValue")]
    for _ in range(2):
        assert [it.name for it in (await hierarchical.list("p/", after="p/1")).objects] == ["p/2"]
    versions = [call.headers["x-ms-version"] for call in account.calls]
    assert versions == ["2025-01-05", "2026-02-06", "2025-01-05", "2025-01-05"]
