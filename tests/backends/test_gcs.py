"""What is peculiar to GCS. Every request goes to the test server."""

import asyncio
import json
import socket
import threading
import traceback
from contextlib import nullcontext
from dataclasses import replace

import aiohttp
import fsspec
import google.auth.credentials
import pytest
from gcsfs.core import GCSFileSystem
from google.auth.exceptions import RefreshError, TransportError
from google.oauth2.credentials import Credentials

from fsstore.backends.storage import Counters, Storage
from fsstore.errors import ConfigurationError, RejectedError, UnavailableError
from fsstore.runtime import Runtime
from tests.servers import free_port
from tests.servers.gcs import Gcs, failure, gcs_server
from tests.servers.scripted import Answer

SECRET = "hush" * 2


class Watched(Gcs):
    """Keeps every call, and gives the answers in `script` before any of its own."""

    def __init__(self):
        super().__init__(write_interval=0)
        self.calls, self.script = [], []

    def __call__(self, call):
        self.calls.append(call)
        return self.script.pop(0) if self.script else super().__call__(call)


class Account(google.auth.credentials.Credentials):
    def __init__(self, error=None):
        super().__init__()
        self.error, self.refreshed_on = error, []

    def refresh(self, request):
        self.refreshed_on.append(threading.current_thread())
        if self.error:
            raise self.error
        self.token = f"token-{len(self.refreshed_on)}"


@pytest.fixture
def gcs():
    return Watched()


@pytest.fixture
def bucket(gcs):
    with gcs_server(gcs) as place:
        yield place.child("root")


@pytest.fixture
async def backend(bucket, connect):
    return await connect(bucket)


async def use_every_call(backend):
    await backend.put("a", b"1", None)
    await backend.get("a")
    await backend.page("", after="", delimited=False, limit=9, cursor=None)
    await backend.delete(["a"])


async def test_the_precondition_is_on_the_wire(gcs, backend):
    first = await backend.put("a", b"1", None)
    await backend.put("a", bytes(2**20), first)
    assert [call.query["ifGenerationMatch"] for call in gcs.calls] == ["0", first]


async def test_gcsfs_reads_what_was_written_under_the_same_name(bucket, backend):
    await backend.put("-a%2Fb/@index", b"1", None)
    fs = GCSFileSystem(**bucket.options, asynchronous=True, skip_instance_cache=True)
    async with await fs._set_session():
        assert await fs._cat_file(f"{bucket.url}/-a%2Fb/@index", start=0) == b"1"


async def test_a_second_write_within_the_interval_is_throttled_at_once(gcs, backend):
    gcs.write_interval = 3600
    version = await backend.put("a", b"1", None)
    with pytest.raises(UnavailableError, match="429"):
        await backend.put("a", b"2", version)
    assert await backend.put("a", b"2", None) is None
    assert (len(gcs.calls), gcs.throttled) == (3, 1)


@pytest.mark.parametrize(
    ("status", "reason"), [(503, "backendError"), (409, "conflict"), (403, "rateLimitExceeded")]
)
async def test_one_passing_failure_costs_one_retry(gcs, backend, status, reason):
    storage = Storage(backend, Runtime(), Counters())
    gcs.script = [failure(status, reason, "Later.")]
    assert await storage.put("a", b"1")
    assert (len(gcs.calls), storage.counters.retries) == (2, 1)


async def test_a_listing_starts_at_the_server(gcs, backend):
    for name in "abc":
        await backend.put(name, b"", None)
    page = await backend.page("", after="b0", delimited=False, limit=1, cursor=None)
    assert ([stat.name for stat in page.objects], page.cursor) == (["c"], None)


async def test_a_folder_made_in_the_console_is_no_object(backend):
    await backend.put("folder/", b"", None)
    assert await backend.page("", after="", delimited=False, limit=9, cursor=None) == ([], [], None)


async def test_a_locked_bucket_takes_creates_and_refuses_the_rest(gcs, backend):
    gcs.locked = True
    version = await backend.put("a", b"1", None)
    with pytest.raises(ConfigurationError, match="summaries_url"):
        await backend.put("a", b"2", version)
    refused = await backend.delete(["a", "absent"])
    assert list(refused) == ["a"]
    assert "retentionPolicyNotMet" in refused["a"]


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("retentionPolicyNotMet", "Too young."),
        ("forbidden", "It cannot be deleted, overwritten or archived until hold is removed."),
    ],
)
async def test_a_create_that_meets_a_lock_is_a_conflict(gcs, backend, reason, message):
    gcs.script = [failure(403, reason, message)]
    assert await backend.put("a", b"1", None) is None


async def test_a_role_that_may_only_create_can_lose_a_race(gcs, backend):
    denied = "Caller does not have storage.objects.{} access to the Google Cloud Storage object."
    rights = ("delete", "delete", "create")
    gcs.script = [failure(403, "forbidden", denied.format(right)) for right in rights]
    assert await backend.put("a", b"1", None) is None
    for expect in "1", None:
        with pytest.raises(ConfigurationError, match="denied"):
            await backend.put("a", b"1", expect)


@pytest.mark.parametrize("reason", ["orgPolicyConstraintFailed", "conditionNotMet"])
async def test_a_412_from_an_organisation_policy_is_no_conflict(gcs, backend, reason):
    gcs.script = [failure(412, reason, "Request violates constraint 'restrictNonCmekServices'")]
    with pytest.raises(ConfigurationError, match="restrictNonCmekServices"):
        await backend.put("a", b"1", None)


@pytest.mark.parametrize(("status", "advice"), [(401, "Sign in"), (403, "storage.objectUser")])
async def test_a_refusal_gives_the_cause_and_the_next_step(gcs, backend, status, advice):
    gcs.script = [failure(status, "", "No storage.objects.get access.", "download")]
    with pytest.raises(ConfigurationError, match=f"root/a .*storage.objects.get.*{advice}"):
        await backend.get("a")


async def test_a_delete_fails_whole_when_the_fault_is_not_the_objects(
    gcs, bucket, backend, connect
):
    gcs.script = [failure(401, "authError", "Invalid."), failure(403, "rateLimitExceeded", "Slow.")]
    with pytest.raises(ConfigurationError, match="Sign in"):
        await backend.delete(["a"])
    with pytest.raises(UnavailableError):
        await backend.delete(["a"])
    with pytest.raises(ConfigurationError, match="bucket does not exist"):
        await (await connect(replace(bucket, url="gcs://other"))).delete(["a"])


async def test_the_users_settings_reach_every_request(gcs, bucket, connect):
    backend = await connect(
        bucket,
        token=Account(),
        requester_pays="payer",
        kms_key_name="projects/p/cryptoKeys/k",
        session_kwargs={"headers": {"X-Goog-Custom-Audit-Job": "7"}},
    )
    await use_every_call(backend)
    assert len(gcs.calls) == 4
    assert gcs.calls[0].query["kmsKeyName"] == "projects/p/cryptoKeys/k"
    for call in gcs.calls:
        assert call.query["userProject"] == "payer"
        assert call.headers["X-Goog-Custom-Audit-Job"] == "7"
        assert call.headers["Authorization"] == "Bearer token-1"


async def test_fsspecs_own_configuration_applies(gcs, bucket, connect, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gcs", bucket.options | {"kms_key_name": "k"})
    await (await connect(replace(bucket, options={}))).put("a", b"1", None)
    assert gcs.calls[0].query["kmsKeyName"] == "k"


@pytest.mark.parametrize(
    "options", [{"requests_timeout": 7}, {"session_kwargs": {"timeout": aiohttp.ClientTimeout(7)}}]
)
async def test_the_users_timeout_wins(bucket, connect, options):
    backend = await connect(bucket, **options)
    assert backend.client.connections.timeout == aiohttp.ClientTimeout(total=7)


async def test_no_filesystem_is_shared_with_the_application(bucket, connect):
    GCSFileSystem.clear_instance_cache()
    await connect(bucket, skip_instance_cache=False)
    assert not GCSFileSystem._cache


async def test_a_token_is_fetched_once_and_off_the_loop(gcs, bucket, connect):
    account = Account()
    backend = await connect(bucket, token=account)
    await asyncio.gather(*(backend.get("a") for _ in range(8)))
    [thread] = account.refreshed_on
    assert thread is not threading.current_thread()
    account.token = None  # as good as expired
    await backend.get("a")
    assert gcs.calls[-1].headers["Authorization"] == "Bearer token-2"


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (RefreshError(f"invalid_grant: {SECRET}"), RejectedError, "invalid_grant"),
        (RuntimeError(SECRET), RejectedError, "RuntimeError"),
        (RefreshError(SECRET, retryable=True), UnavailableError, "token service"),
        (TransportError(SECRET), UnavailableError, "token service"),
    ],
)
async def test_nothing_is_sent_without_a_token(gcs, bucket, connect, error, kind, words):
    backend = await connect(bucket, token=Account(error))
    with pytest.raises(kind, match=words) as caught:
        await backend.get("a")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert gcs.calls == []


async def test_default_credentials_that_are_broken_do_not_turn_anonymous(
    bucket, connect, monkeypatch
):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", json.dumps({"private_key": SECRET}))
    with pytest.raises(ConfigurationError, match="GOOGLE_APPLICATION_CREDENTIALS") as caught:
        await connect(bucket, token=None)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_default_credentials_are_used_with_any_project(gcs, bucket, connect, monkeypatch):
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Account(), "home"))
    for project in ({}, {"project": "other"}):
        await (await connect(bucket, token=None, requester_pays=True, **project)).get("a")
    assert [call.query["userProject"] for call in gcs.calls] == ["home", "other"]


@pytest.mark.parametrize(
    ("endpoint", "trusted"),
    [
        (None, True),
        ("https://storage.europe-west3.rep.googleapis.com", True),
        ("https://storage.googleapis.com.example", False),
        ("http://127.0.0.1:4443", False),
    ],
)
async def test_only_googles_endpoints_are_trusted(bucket, connect, monkeypatch, endpoint, trusted):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    assert (await connect(bucket, endpoint_url=endpoint)).trusted is trusted  # sends nothing


async def test_a_token_that_is_refused_early_is_replaced_once(gcs, bucket, connect):
    for refusals, outcome in ((1, nullcontext()), (2, pytest.raises(ConfigurationError))):
        storage = Storage(await connect(bucket, token=Account()), Runtime(), Counters())
        gcs.calls, gcs.script = [], [Answer(401)] * refusals
        with outcome:
            assert await storage.put("a", b"1")
        assert [call.headers["Authorization"][-1] for call in gcs.calls] == ["1", "2"]


async def test_a_token_service_that_hangs_is_given_up(bucket, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        user = Credentials(None, "refresh", token_uri=uri, client_id="i", client_secret="s")
        backend = await connect(bucket, token=user)
        backend.client.token_wait.seconds = 0.1
        with pytest.raises(UnavailableError, match="token service"):
            await backend.get("a")


async def test_the_environments_proxy_is_used(gcs, bucket, connect, monkeypatch):
    monkeypatch.setenv("http_proxy", bucket.endpoint)
    monkeypatch.setenv("no_proxy", "")
    host = f"127.0.0.1:{free_port()}"
    await (await connect(bucket.through(f"http://{host}"))).get("a")
    assert gcs.calls[0].headers["Host"] == host
