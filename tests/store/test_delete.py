"""A deleted session is gone at once and stays gone, and its key can be used again."""

import asyncio

import pytest

from fsstore import ConfigurationError, UnavailableError
from fsstore.formats.sidecar import decode_index
from fsstore.timing import DAY
from tests.store.helpers import INDEX, KEY, SUB, down, fill, holds, segment, title, titles, turn


async def test_no_content_is_left(bucket):
    store = bucket.store()
    for number in range(10):
        await store.append({**KEY, "session_id": f"s{number}"}, title("another"))
        await store.append(KEY, turn(number, "private"))
        await store.append(SUB, turn(number, "private"))
    await store.list_sessions("project")
    assert "session" in decode_index(INDEX, bucket.objects[INDEX].data).rows

    await bucket.store().delete(KEY)
    assert not holds(bucket, "private")
    assert not bucket.names("-pack-")
    assert len(decode_index(INDEX, bucket.objects[INDEX].data).rows) == 10
    assert await store.load(SUB) is None
    assert await store.list_subkeys(KEY) == []
    assert "session" not in await titles(store)


async def test_deleting_an_unknown_key_writes_nothing(bucket):
    await bucket.store().delete(KEY)
    await bucket.store().delete(SUB)
    assert bucket.objects == {}


@pytest.mark.parametrize("deleted", [KEY, SUB], ids=["session", "subagent"])
@pytest.mark.parametrize("count", [1, 8])
async def test_a_writer_that_outlives_a_delete_starts_afresh(new_store, deleted, count):
    writer = new_store()
    await fill(writer, count, deleted)
    await new_store().delete(deleted)
    await writer.append(deleted, title("after"))
    assert await new_store().load(deleted) == title("after")


async def test_a_new_life_has_none_of_the_old_subagents_or_summary(bucket):
    writer = bucket.store()
    await writer.append(KEY, [{"type": "tag", "tag": "private"}])
    await writer.append(SUB, turn(0, "private"))
    await bucket.store().delete(KEY)
    await writer.append(KEY, title("after"))
    assert await writer.list_subkeys(KEY) == []
    assert not holds(bucket, "private")
    await writer.append(SUB, turn(1))
    assert await bucket.store().load(SUB) == turn(1)


@pytest.mark.parametrize("key", [KEY, SUB], ids=["main", "subagent"])
async def test_a_repeat_after_a_delete_elsewhere_is_stored_again(bucket, key):
    writer = bucket.store()
    await writer.append(key, turn(0))
    await writer.append(key, turn(0))
    await bucket.store().delete(KEY)
    await writer.append(key, turn(0))
    assert await bucket.store().load(key) == turn(0)


@pytest.mark.parametrize("when", ["between calls", "as the create goes out"])
async def test_a_writer_frozen_past_the_markers_removal_is_still_read(bucket, when):
    writer = bucket.store()
    await fill(writer, 3)

    def days_pass(method="put", name=segment(3)):  # noqa: B008
        if (method, name) == ("put", segment(3)):
            bucket.before = None
            bucket.objects.clear()
            bucket.ahead += 3 * DAY

    if when == "between calls":
        days_pass()
    else:
        bucket.before = days_pass
    await writer.append(KEY, title("after"))
    assert await bucket.store().load(KEY) == title("after")


@pytest.mark.parametrize("by", ["this host", "another"])
async def test_a_backlog_goes_with_its_session(bucket, by):
    writer = bucket.store()
    await writer.append(KEY, turn(0))
    bucket.before = down
    with pytest.raises(UnavailableError):
        await writer.append(KEY, turn(1, "private"))
    bucket.before = None
    await (writer if by == "this host" else bucket.store()).delete(KEY)
    await writer.aclose()
    assert await bucket.store().load(KEY) is None
    assert not holds(bucket, "private")
    assert writer.counters.queued_batches == 0


async def test_a_delete_takes_its_turn_among_appends(bucket):
    store = bucket.store()
    bucket.before = lambda method, name: asyncio.sleep(0.002)
    await asyncio.gather(
        store.append(KEY, title("before")),
        store.append(SUB, title("before")),
        store.delete(KEY),
        store.append(KEY, title("after")),
    )
    assert await bucket.store().load(KEY) == title("after")
    assert await bucket.store().load(SUB) is None


async def test_a_refused_removal_hides_the_session_and_says_so(bucket):
    bucket.refusal = "under retention"
    store = bucket.store()
    await fill(store, 60)
    with pytest.raises(ConfigurationError, match=r"hidden.*under retention"):
        await store.delete(KEY)
    assert await bucket.store().load(KEY) is None
    assert await bucket.store().list_sessions("project") == []
    await store.append(KEY, title("after"))
    assert await bucket.store().load(KEY) == title("after")


async def test_a_pack_that_lands_after_a_delete_is_taken_back(bucket):
    await fill(store := bucket.store(), 7)
    await store.append(KEY, turn(7, "private"))

    async def delete_first(method, name):
        if method == "put" and "-pack-" in name:
            bucket.before = None
            await asyncio.sleep(0.05)  # for the create and the look that go out beside it
            await bucket.store().delete(KEY)
            bucket.ahead += 2

    bucket.before = delete_first
    await store.append(KEY, turn(8))
    assert bucket.before is None
    assert not holds(bucket, "private")
