"""Old versions: on S3 servers, and for GCS and Azure on replies written after their references."""

import json
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import BlobServiceClient

from fsstore import ConfigurationError, UnavailableError, archive
from fsstore.backends.history import History
from fsstore.backends.storage import Counters, Storage
from fsstore.backends.versions import Lock, Protection, Version
from fsstore.runtime import Runtime
from tests.servers import Place
from tests.servers.azurite import CONTAINER, connection_string
from tests.servers.gcs import failure
from tests.servers.moto import new_bucket, s3_client
from tests.servers.scripted import Answer, serving
from tests.store.helpers import KEY, segment, turn

OLD = Version("a", "1", current=False, modified=0, size=3)
LATER = datetime(2040, 1, 1, tzinfo=UTC)


def history_of(backend):
    return History.of(Storage(backend, Runtime(), Counters()))


async def listed(history, prefix="", **options):
    return [version async for version in history.walk(prefix, **options)]


@pytest.mark.places("local", "memory")
async def test_storage_without_versions_has_no_history(backend):
    assert history_of(backend) is None


@pytest.mark.places("moto", "minio", "gcs", "azure", "azure-hns")
async def test_without_versioning_every_object_is_current(backend):
    await backend.put("a/b", b"", None)
    assert [(it.name, it.current) for it in await listed(history_of(backend))] == [("a/b", True)]


@pytest.mark.places("moto", "minio")
async def test_s3_versions_are_listed_page_by_page_read_and_deleted(place, connect):
    name = f"versions-{uuid.uuid4().hex[:8]}"
    backend = await connect(new_bucket(place.name, place.endpoint, name).child("root"))
    history = history_of(backend)
    assert await history.protection() == Protection(False, locks=False, lockable=False)
    with closing(s3_client(place)) as s3:
        s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    assert await history.protection() == Protection(True, locks=False, lockable=False)
    await backend.put("a%2Fb", b"two!", await backend.put("a%2Fb", b"one", None))
    await backend.put("c", b"", None)
    await backend.delete(["c"])

    def one_to_a_page(params, **_):
        params["MaxKeys"] = 1

    versions = await listed(history)
    if place.name == "minio":  # moto pages by object, and drops delete markers as it does
        backend.client.meta.events.register(
            "provide-client-params.s3.ListObjectVersions", one_to_a_page
        )
        assert {it[:5] for it in await listed(history)} == {it[:5] for it in versions}
    shapes = {(it.name, it.current, it.size) for it in versions}
    assert shapes == {("a%2Fb", True, 4), ("a%2Fb", False, 3), ("c", True, None), ("c", False, 0)}
    old, new = sorted((it for it in versions if it.size), key=lambda it: it.rank)
    assert new.current
    assert (await history.get(old), await history.lock(old)) == (b"one", Lock())
    assert await history.delete(old) is await history.delete(old) is await history.get(old) is None


@contextmanager
def scripted(*answers):
    """A server that gives these answers in turn. Yields its endpoint, and the calls it has had."""
    calls, waiting = [], list(answers)
    with serving(lambda call: calls.append(call) or waiting.pop(0)) as endpoint:
        yield endpoint, calls


def place_at(kind, endpoint):
    if kind == "azure":
        options = {"connection_string": connection_string(endpoint)}
        return Place(kind, "az://container/root", options)
    options = {"token": "anon"} if kind == "gcs" else {"anon": True}
    return Place(kind, f"{kind}://bucket/root", options | {"endpoint_url": endpoint})


def gcs_json(**fields):
    return Answer(200, body=json.dumps(fields).encode())


def gcs_item(generation, **fields):
    created = "2030-01-01T00:00:00.000Z"
    return {
        "name": "root/a",
        "size": "3",
        "generation": generation,
        "timeCreated": created,
    } | fields


async def test_gcs_generations_holds_and_soft_delete(connect):
    later = "2040-01-01T00:00:00Z"
    with scripted(
        gcs_json(items=[gcs_item("1", timeDeleted=later, temporaryHold=True)], nextPageToken="t"),
        gcs_json(items=[gcs_item("2", retentionExpirationTime=later)]),
        Answer(200, body=b"old"),
        failure(403, "retentionPolicyNotMet", "It is retained."),
        Answer(204),
        gcs_json(items=[gcs_item("1", hardDeleteTime=later)]),
        failure(400, "invalid", "Soft delete policy is required to list soft-deleted versions"),
        gcs_json(retentionPolicy={"retentionPeriod": "60"}),
        failure(403, "forbidden", "No storage.buckets.get."),
    ) as (endpoint, calls):
        history = history_of(await connect(place_at("gcs", endpoint)))
        old, live = await listed(history, "a")
        assert (old.name, old.is_old, old.lock) == ("a", True, Lock(held=True))
        assert (live.current, live.lock) == (True, Lock(LATER))
        assert await history.get(old) == b"old"
        assert [await history.delete(old) for _ in "12"] == ["retentionPolicyNotMet", None]
        assert [it.lock for it in await listed(history, soft_deleted=True)] == [Lock(LATER)]
        assert await listed(history, soft_deleted=True) == []
        assert await history.protection() == Protection(False, True, write_once=True, lock_days=1)
        with pytest.raises(ConfigurationError, match="denied"):
            await history.protection()
    assert (
        calls[1].query.items() >= {"versions": "true", "prefix": "root/a", "pageToken": "t"}.items()
    )
    assert calls[2].path == "/download/storage/v1/b/bucket/o/root%2Fa"
    assert [call.query["generation"] for call in calls[2:5]] == ["1"] * 3
    assert (calls[5].query["softDeleted"], "versions" in calls[5].query) == ("true", False)


def azure_page(*blobs, marker=""):
    inner = f"<Blobs>{''.join(blobs)}</Blobs><NextMarker>{marker}</NextMarker>"
    return Answer(200, body=f"<EnumerationResults>{inner}</EnumerationResults>".encode())


def azure_blob(version, state="", properties=""):
    return (
        f"<Blob><Name>root/a</Name><VersionId>{version}</VersionId>{state}<Properties>"
        "<Last-Modified>Tue, 01 Jan 2030 00:00:00 GMT</Last-Modified>"
        f"<Content-Length>3</Content-Length>{properties}</Properties></Blob>"
    )


async def test_azure_versions_immutability_and_soft_delete(connect):
    until = (
        "<ImmutabilityPolicyUntilDate>Sun, 01 Jan 2040 00:00:00 GMT</ImmutabilityPolicyUntilDate>"
    )
    current = azure_blob("v2", "<IsCurrentVersion>true</IsCurrentVersion>", until)
    days = "<RemainingRetentionDays>6</RemainingRetentionDays>"
    with scripted(
        azure_page(azure_blob("v1", properties="<LegalHold>true</LegalHold>"), marker="m"),
        azure_page(current),
        Answer(200, body=b"old"),
        Answer(409, {"x-ms-error-code": "BlobImmutableDueToLegalHold"}),
        Answer(202),
        azure_page(azure_blob("v1", "<Deleted>true</Deleted>", days), current),
        Answer(200, {"x-ms-has-immutability-policy": "true"}),
    ) as (endpoint, calls):
        history = history_of(await connect(place_at("azure", endpoint)))
        old, live = await listed(history, "a")
        assert (old.name, old.is_old, old.lock) == ("a", True, Lock(held=True))
        assert (live.current, live.lock) == (True, Lock(LATER))
        assert await history.get(old) == b"old"
        assert [await history.delete(old) for _ in "12"] == ["BlobImmutableDueToLegalHold", None]
        (binned,) = await listed(history, soft_deleted=True)
        assert timedelta(days=6) < binned.lock.until - datetime.now(UTC) <= timedelta(days=7)
        assert await history.protection() == Protection(None, locks=True, write_once=True)
    assert (calls[1].query["prefix"], calls[1].query["marker"]) == ("root/a", "m")
    assert "versions" in calls[1].query["include"].split(",")
    assert {(call.path[-17:], call.query["versionid"]) for call in calls[2:5]} == {
        ("/container/root/a", "v1")
    }


async def test_what_an_overwrite_leaves_under_azures_soft_delete_is_listed(connect):
    """It is a deleted snapshot, which Azure lists only to a request that asks for both."""
    taken = "2030-01-02T00:00:00.0000000Z"
    left = azure_blob("", f"<Snapshot>{taken}</Snapshot><Deleted>true</Deleted>")

    def answer(call):
        asks = {"deleted", "snapshots"} <= set(call.query["include"].split(","))
        return azure_page(left * asks, azure_blob(""))

    with serving(answer) as endpoint:
        history = history_of(await connect(place_at("azure", endpoint)))
        (binned,) = await listed(history, soft_deleted=True)
        assert (binned.name, binned.is_old, taken in binned.id) == ("a", True, True)
        assert [it.current for it in await listed(history)] == [True]


@pytest.mark.places("azure")
async def test_a_redaction_leaves_no_text_in_an_azure_snapshot(place, backend, watch):
    store = watch.store(place.url, place.options)
    await store.append(KEY, turn(0, "sk-live-4711"))
    with BlobServiceClient.from_connection_string(place.options["connection_string"]) as service:
        container = service.get_container_client(CONTAINER)
        container.get_blob_client(backend.prefix + segment(0)).create_snapshot()
        assert (await archive.redact(store, "sk-live-4711")).ok
        for it in container.list_blobs(backend.prefix, include="snapshots"):
            blob = container.get_blob_client(it.name, it.snapshot)
            assert b"sk-live-4711" not in blob.download_blob().readall()
    assert await store.load(KEY) == turn(0, "[REDACTED]")


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("gcs", failure(404, "notFound", "The specified bucket does not exist.")),
        ("azure", Answer(404, {"x-ms-error-code": "ContainerNotFound"})),
        ("azure", Answer(404, {"x-ms-error-code": "ResourceNotFound"})),
        ("s3", Answer(404, body=b"<html>Not found</html>")),
    ],
)
async def test_a_bucket_that_is_out_of_reach_is_not_a_version_that_is_gone(connect, kind, answer):
    with serving(lambda _: answer) as endpoint:
        history = history_of(await connect(place_at(kind, endpoint)))
        for call in history.get, history.delete:
            with pytest.raises(ConfigurationError, match=r"does not (exist|answer as S3)"):
                await call(OLD)


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
async def test_a_page_from_some_other_server_is_no_empty_list_of_versions(connect, kind):
    with scripted(Answer(200, body=b"<html>Sign in to the network</html>")) as (endpoint, _):
        history = history_of(await connect(place_at(kind, endpoint)))
        with pytest.raises(ConfigurationError, match="Check the endpoint"):
            await listed(history)


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("gcs", gcs_json(nextPageToken="t")),
        ("azure", azure_page(marker="m")),
        ("s3", Answer(200, body=b"<Result><IsTruncated>true</IsTruncated></Result>")),
    ],
)
async def test_a_listing_of_versions_that_never_advances_ends(connect, kind, answer):
    with scripted(*[answer] * 5, *[Answer(400)] * 5) as (endpoint, _):
        history = history_of(await connect(place_at(kind, endpoint)))
        with pytest.raises(UnavailableError, match="same page"):
            await listed(history)


async def test_a_directory_bucket_is_known_to_keep_no_versions(connect):
    """S3 has no GetBucketVersioning for it."""
    with serving(lambda _: Answer(405)) as endpoint:
        place = replace(place_at("s3", endpoint), url="s3://logs--use1-az4--x-s3/a")
        protection = await history_of(await connect(place)).protection()
    assert protection == Protection(False, locks=False, lockable=False)
