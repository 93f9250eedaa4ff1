"""A page is a part of what `load` returns, and costs what that part does."""

import asyncio
import pickle
from random import Random

import pytest
import trio

from benchmarks.workload import Conversation
from fsstore import (
    ConfigurationError,
    DamagedLogError,
    HistoryChangedError,
    InvalidInputError,
    Page,
    archive,
)
from fsstore.formats.names import Key
from fsstore.limits import Limits
from fsstore.store import leased, operate
from fsstore.store.following import follow
from tests.archive.helpers import age
from tests.archive.integrity.helpers import accept, flip, forged
from tests.bucket import WatchedBucket
from tests.store.helpers import KEY, MAIN, SIDECAR, SUB, fill, segment, title, turn, turns
from tests.store.test_backlog import limit_bodies

on_both = pytest.mark.parametrize("key", [KEY, SUB], ids=["main", "subagent"])


async def paged(new_store, key, size):
    """Each page comes from another host."""
    page = await new_store().read(key, last=size)
    entries = page.entries
    while page.earlier:
        assert len(page.entries) == size
        page = await new_store().read(key, before=page.earlier, last=size)
        assert page.entries
        entries = page.entries + entries
    return entries


async def cost(bucket, store, job):
    """A job's result, round trips, requests and bytes.

    Replies are held back until no more requests come, and then given all at once.
    """
    waiting, trips, before = [], 0, store.counters

    async def release():
        nonlocal trips
        for _ in range(200):
            await asyncio.sleep(0)
        trips += 1
        while waiting:
            waiting.pop().set()

    async def hold(method, name):
        waiting.append(reply := asyncio.Event())
        await (release() if len(waiting) == 1 else reply.wait())

    bucket.before = hold
    result = await job
    bucket.before, now = None, store.counters
    return result, trips, now.requests - before.requests, now.bytes_read - before.bytes_read


# What a page holds


@on_both
async def test_pages_and_polls_on_every_storage(new_store, key):
    writer = new_store()
    assert await writer.read(key, last=5) is None
    entries = await fill(writer, 11, key)
    assert await paged(new_store, key, 9) == entries
    page = await new_store().read(key, last=3)
    assert (page.entries, len(page.cursor) < 120) == (entries[-3:], True)
    assert (await new_store().read(key, after=page.cursor))[:2] == ([], page.cursor)
    requests = writer.counters.requests
    await writer.read(key, after=page.cursor)
    assert writer.counters.requests - requests == 2
    await writer.append(key, turn(11))
    assert (await new_store().read(key, after=page.cursor)).entries == turn(11)
    assert (await new_store().read(key, after=page.earlier)).entries == entries[-3:] + turn(11)
    await writer.delete(KEY)
    assert await new_store().read(key, after=page.cursor) is None
    assert await new_store().read(key, before=page.earlier) is None


async def test_without_a_number_it_is_everything_and_with_zero_only_a_cursor(bucket):
    entries = await fill(store := bucket.store(), 3)
    for last in None, 6, 10**400:
        assert (await store.read(KEY, last=last))[::2] == (entries, None)
    page = await store.read(KEY, last=0)
    assert page.entries == (await store.read(KEY, after=page.cursor)).entries == []
    assert (await store.read(KEY, before=page.earlier)).entries == entries


async def test_a_session_of_only_subagents_is_absent_as_it_is_for_load(bucket):
    await fill(store := bucket.store(), 1, SUB)
    assert await store.load(KEY) is await store.read(KEY, last=0) is await store.info(KEY) is None


@on_both
@pytest.mark.parametrize("seed", range(6))
async def test_a_log_with_edits_is_paged_in_the_order_of_load(bucket, key, seed):
    bucket.limit(pack_every=2, most_packs=2, spare_bytes=1000 * (seed % 3), first_page=3)
    random, store = Random(seed), bucket.store()
    for number in range(30):
        if random.random() < 0.7:
            await bucket.store().append(key, turn(number))
        if random.random() < 0.3:  # a re-import, with holes to fill and a revision
            first = max(number - random.choice([2, 5, 30]), 0)
            again = turn(first, "revised") + turns(*range(first + 1, number + 1))
            await bucket.store().append(key, again)
    assert any(b'"edits"' in it.data for it in bucket.objects.values())
    for size in 1, 7:
        assert await paged(bucket.store, key, size) == await store.load(key)


@on_both
async def test_cursors_outlast_compaction_and_renewal(bucket, key):
    bucket.limit(spare_bytes=0)
    entries = await fill(bucket.store(), 20, key)
    page = await bucket.store().read(key, last=5)

    async def check():
        assert await paged(bucket.store, key, 9) == entries
        assert (await bucket.store().read(key, after=page.cursor)).entries == entries[40:]
        assert (await bucket.store().read(key, before=page.earlier)).entries == entries[:35]

    age(bucket, 2)
    assert (await archive.compact(bucket.store())).sessions == 1
    await check()
    await archive.apply_ttl(bucket.store(), 10)
    for number in range(20, 24):
        age(bucket, 7)
        await bucket.store().append(key, turn(number))
        entries += turn(number)
        for name in bucket.names("sessions/"):  # as the bucket's rule does
            if bucket.wall() - bucket.objects[name].modified > 23 * 86400:
                bucket.delete(name)
        await check()
    assert bucket.names("-pack-1-")


@on_both
async def test_a_poll_sees_that_the_session_has_expired(bucket, key):
    await archive.apply_ttl(bucket.store(), 10)
    await fill(store := bucket.store(), 2, key)
    page = await store.read(key, last=1)
    age(bucket, 9)
    assert (await store.read(key, after=page.cursor)).entries == []
    age(bucket, 2)
    assert await store.read(key, after=page.cursor) is await store.info(key) is None


@on_both
async def test_a_poll_sees_a_delete_that_could_remove_nothing(bucket, key):
    await fill(store := bucket.store(), 2, key)
    page, bucket.refusal = await store.read(key, last=1), "denied"
    for deleted in key, KEY:
        with pytest.raises(ConfigurationError, match="hidden"):
            await bucket.store().delete(deleted)
        assert await store.read(key, after=page.cursor) is None


async def test_a_subagents_poll_sees_a_prune_that_stopped_before_its_marker(bucket):
    def stop(method, name):
        if method == "put" and name.endswith("deleted.json"):
            raise ConfigurationError("denied")

    await fill(store := bucket.store(), 2, SUB)
    page = await store.read(SUB, last=1)
    age(bucket, 3)

    async def end(repository):
        with repository.session(Key.of(KEY)) as session:
            await session.end(await session.head())

    bucket.before = stop
    with pytest.raises(ConfigurationError):
        await operate(bucket.store(), end)
    assert await bucket.store().load(SUB) is await store.read(SUB, after=page.cursor) is None


# Damage


async def test_damage_raises_in_the_page_that_it_is_in(bucket):
    entries = await fill(store := bucket.store(), 6)
    flip(bucket, segment(1))
    page = await store.read(KEY, last=5)
    assert page.entries == entries[-5:]
    with pytest.raises(DamagedLogError, match="0000000001"):
        await store.read(KEY, before=page.earlier, last=5)


@pytest.mark.parametrize("number", [2, 3, 4])
async def test_a_forged_segment_is_caught_by_the_chain_also_across_pages(bucket, number):
    async with bucket.store() as store:
        await fill(store, 5)
    bucket.replace(segment(number), forged(bucket.objects[segment(number)].data))
    with pytest.raises(DamagedLogError):
        await paged(bucket.store, KEY, 2)


async def test_a_lost_newest_segment_is_noticed(bucket):
    async with bucket.store() as store:
        await fill(store, 3)
    page = await store.read(KEY, last=1)
    bucket.delete(segment(2))
    for asked in {"last": 1}, {"after": page.cursor}:
        with pytest.raises(DamagedLogError, match="is missing"):
            await store.read(KEY, **asked)


@pytest.mark.parametrize("days", [0, 3])
@pytest.mark.parametrize("seen", [1, 3], ids=["some are left", "none is left"])
async def test_a_poll_notices_that_the_newest_segments_are_lost(bucket, seen, days):
    async with bucket.store() as store:
        await fill(store, seen)
        page = await store.read(KEY, last=1)
        for number in range(seen, 5):
            await store.append(KEY, turn(number))
    for number in 3, 4:
        bucket.delete(segment(number))
    age(bucket, days)
    store = bucket.store()
    if days and seen == 3:  # its third request goes to the settings
        assert (await store.read(KEY, after=page.cursor))[:2] == ([], page.cursor)
    for _ in range(2):
        with pytest.raises(DamagedLogError, match="is missing"):
            await store.read(KEY, after=page.cursor)


@pytest.mark.parametrize("harm", ["lost", "forged"])
async def test_a_pack_stands_in_for_a_segment(bucket, harm):
    bucket.limit(spare_bytes=0, first_page=1)
    entries = await fill(bucket.store(), 10)
    bucket.replace(segment(5), forged(bucket.objects[segment(5)].data))
    if harm == "lost":
        bucket.delete(segment(5))
    assert await paged(bucket.store, KEY, 3) == entries


async def test_a_poll_waits_at_a_gap_and_goes_on_once_it_is_filled(bucket):
    limit_bodies(bucket, 2000)
    writer, reader, large = bucket.store(), bucket.store(), turn(1, "x" * 3000)[:1]
    await writer.append(KEY, turn(0))
    page = await reader.read(KEY)
    with pytest.raises(ConfigurationError):
        await writer.append(KEY, large)
    await writer.append(KEY, turn(2) + turn(3))
    for asked in {"last": 9}, {"after": page.cursor}:
        with pytest.raises(DamagedLogError, match="a batch that storage refused"):
            await reader.read(KEY, **asked)
    past = await reader.read(KEY, last=1)
    limit_bodies(bucket, None)
    await writer.aclose()
    assert (await reader.read(KEY, after=page.cursor)).entries == large + turns(2, 3)
    assert await paged(bucket.store, KEY, 1) == await reader.load(KEY)
    with pytest.raises(HistoryChangedError):
        await reader.read(KEY, after=past.cursor)


# Cursors


async def filled_in(bucket):
    await bucket.store().append(KEY, turns(0, 1, 2, 3))


async def revised(bucket):
    await bucket.store().append(KEY, turn(0, "other"))


async def repaired(bucket):
    bucket.delete(segment(0))
    assert (await accept(bucket.store())).ok


async def restored(bucket):
    bucket.delete(segment(2))
    bucket.delete(SIDECAR)


async def restored_and_continued(bucket):
    await restored(bucket)
    await bucket.store().append(KEY, turn(7))


async def begun_again(bucket):
    await bucket.store().delete(KEY)
    await fill(bucket.store(), 3)


async def begun_again_with_no_trace(bucket):
    bucket.objects.clear()
    await fill(bucket.store(), 3)


@pytest.mark.parametrize(
    "change",
    [
        *(filled_in, revised, repaired, restored, restored_and_continued),
        *(begun_again, begun_again_with_no_trace),
    ],
)
async def test_a_cursor_says_when_history_has_changed_under_it(bucket, change):
    async with bucket.store() as store:
        for number in 0, 2, 3:
            await store.append(KEY, turn(number))
    page = await store.read(KEY, last=1)
    await change(bucket)
    for asked in {"after": page.cursor}, {"before": page.earlier, "last": 1}:
        with pytest.raises(HistoryChangedError, match="read again without a cursor") as caught:
            await bucket.store().read(KEY, **asked)
        ended = change.__name__.startswith("begun_again")
        assert pickle.loads(pickle.dumps(caught.value)).ended == ended
    assert await paged(bucket.store, KEY, 2) == await bucket.store().load(KEY)


async def test_edits_after_a_cursor_leave_it_good(bucket):
    await fill(store := bucket.store(), 2)
    page = await store.read(KEY, last=1)
    await store.append(KEY, turn(3))
    await store.append(KEY, turns(1, 2, 3))
    assert (await store.read(KEY, after=page.cursor)).entries == turns(2, 3)
    assert (await store.read(KEY, before=page.earlier)).entries == turns(0, 1)[:-1]


async def test_a_cursor_is_good_on_a_copy_of_the_bucket(bucket):
    await fill(store := bucket.store(), 2)
    page = await store.read(KEY, last=1)
    for name, stored in bucket.objects.items():
        bucket.objects[name] = stored._replace(version=f"copied {name}")
    page = await bucket.store().read(KEY, after=page.cursor)
    assert page.entries == []
    assert await bucket.count(store.read(KEY, after=page.cursor)) == ["get", "page"]


async def test_a_cursor_that_is_malformed_or_another_keys_is_refused_with_no_request(bucket):
    store = bucket.store()
    keys = [KEY, SUB, {**KEY, "session_id": "b"}, {**KEY, "project_key": "b"}]
    keys.append({**KEY, "subpath": "b"})
    for key in keys:
        await fill(store, 2, key)
    cursors = [(await store.read(key, last=1)).cursor for key in keys]
    bucket.requests.clear()
    for key, own in zip(keys, cursors, strict=True):
        altered = [own[:at] + "10"[own[at] == "1"] + own[at + 1 :] for at in range(len(own))]
        cut = [own[:at] for at in range(len(own))]
        for bad in *altered, *cut, *(set(cursors) - {own}), own + "\n", own.encode(), 7, "\ud800":
            for side in "before", "after":
                with pytest.raises(InvalidInputError, match="cursor"):
                    await store.read(key, **{side: bad})
            with pytest.raises(InvalidInputError, match="cursor"):
                store.follow(key, after=bad)
    for asked in {"last": -1}, {"last": "5"}, {"last": True}, {"last": 5, "after": cursors[0]}:
        with pytest.raises(InvalidInputError, match="`last`"):
            await store.read(KEY, **asked)
    assert bucket.requests == []


# Cost


@pytest.mark.parametrize("per_append", [1, 3, 30])
async def test_the_last_50_of_3000_take_two_round_trips_and_under_400_kb(bucket, per_append):
    # A sidecar that lags costs a round trip only where segments are large.
    bucket.limit(sidecar_seconds=3600 if per_append < 30 else 0)
    talk, writer, costs = Conversation("pages"), bucket.store(), []
    entries = [entry for _ in range(1100) for entry in talk.batch()]
    for stop in range(per_append, len(entries) + 1, per_append):
        await writer.append(KEY, entries[stop - per_append : stop])
        if stop >= 3000 and (stop < 3010 or per_append > 1):  # each stage of packing
            cold = bucket.store()
            page, *spent = await cost(bucket, cold, cold.read(KEY, last=50))
            assert page.entries == entries[stop - 50 : stop]
            costs.append(spent)
    trips, requests, size = map(max, zip(*costs, strict=True))
    assert (trips, requests <= 30, size < 400_000) == (2, True, True)


async def test_an_earlier_page_costs_no_more_however_far_back_and_despite_edits(bucket):
    talk, writer = Conversation("earlier"), bucket.store()
    for number in range(400):
        batches = talk.batch(), talk.batch(), talk.batch()
        await writer.append(KEY, batches[0])
        await writer.append(KEY, batches[2] if number % 100 == 99 else batches[1] + batches[2])
        if number % 100 == 99:
            await bucket.store().append(KEY, [entry for batch in batches for entry in batch])
    store, earlier, entries = bucket.store(), None, []
    while earlier or not entries:
        page, _, requests, size = await cost(
            bucket, store, store.read(KEY, before=earlier, last=50)
        )
        assert (requests <= 50, size < 500_000) == (True, True), (len(entries), requests, size)
        entries, earlier = page.entries + entries, page.earlier
    assert entries == await store.load(KEY)


@pytest.mark.parametrize("days", [0, 3])
async def test_an_empty_poll_is_one_round_trip_of_at_most_three_requests(bucket, days):
    await archive.apply_ttl(bucket.store(), 10)
    await fill(writer := bucket.store(), 100)
    await fill(writer, 20, SUB)
    main, sub = [(await writer.read(key, last=1)).cursor for key in (KEY, SUB)]
    age(bucket, days)
    store = bucket.store()
    page, *spent, _ = await cost(bucket, store, store.read(KEY, after=main))
    assert (page.entries, spent) == ([], [1, 3])  # with the root's record
    sidecar = len(bucket.objects[SIDECAR].data)
    assert (await cost(bucket, store, store.read(KEY, after=main)))[1:] == (1, 2, sidecar)
    assert (await cost(bucket, store, store.read(SUB, after=sub)))[1:] == (1, 2, 0)


async def test_a_poll_reads_only_what_is_new(bucket):
    await fill(writer := bucket.store(), 100)
    page = await (store := bucket.store()).read(KEY, last=1)
    await writer.append(KEY, turn(100))
    await writer.append(KEY, turn(101))
    page, *spent = await cost(bucket, store, store.read(KEY, after=page.cursor))
    size = sum(len(bucket.objects[segment(number)].data) for number in (100, 101))
    size += len(bucket.objects[SIDECAR].data)
    assert (page.entries, spent) == (turns(100, 101), [2, 4, size])


async def test_reading_pages_costs_the_next_append_nothing(bucket):
    await fill(store := bucket.store(), 3)
    await bucket.store().append(KEY, turn(3))
    await store.read(KEY, last=2)
    assert "page" not in await bucket.count(store.append(KEY, turn(4)))


# One session's title and size


async def test_a_title_and_size_are_one_request_and_as_a_listing_has_them(bucket):
    bucket.limit(sidecar_seconds=3600)
    await (writer := bucket.store()).append(KEY, title("The deploy"))
    await fill(writer, 3)
    size = sum(len(bucket.objects[name].data) for name in bucket.names(MAIN))
    assert (await writer.info(KEY)).size == size  # though it has put the sidecar off
    await writer.aclose()
    (listed,) = await archive.list_sessions(store := bucket.store())
    assert (listed.title, listed.size) == ("The deploy", size)
    assert await bucket.count(store.info(KEY)) == ["get"]
    assert await store.info(SUB) == listed
    bucket.delete(SIDECAR)
    assert await bucket.store().info(KEY) == listed
    await writer.delete(KEY)
    assert await store.info(KEY) is await store.info({**KEY, "session_id": "unknown"}) is None


# Following


@pytest.mark.parametrize("ending", [None, begun_again])
async def test_follow_yields_what_others_append_and_ends_with_the_session(bucket, ending):
    bucket.limit(follow_pause=0.001)
    await fill(writer := bucket.store(), 2)
    seen = []
    async for page in bucket.store().follow(KEY):
        seen.append(page.entries)
        if len(seen) < 3:
            await writer.append(KEY, turn(len(seen) + 1))
        else:
            await (ending(bucket) if ending else writer.delete(KEY))
    assert seen == [turns(0, 1), turn(2), turn(3)]


async def followed(store, key=KEY):
    async for page in store.follow(key):
        return page.entries
    return None


@pytest.mark.parametrize("ending", ["a turn", "no turn", "a delete"])
async def test_follow_waits_for_a_first_turn_while_its_session_is_checked_out(bucket, ending):
    bucket.limit(follow_pause=0.001, follow_idle_pause=0.001)
    assert await followed(bucket.store()) is None
    async with leased(bucket.store(), Key.of(KEY), wait=0) as holder:
        following = asyncio.create_task(followed(bucket.store()))
        assert not (await asyncio.wait([following], timeout=0.2))[0]
        if ending == "a turn":
            await holder.append(Key.of(KEY), turn(0))
        elif ending == "a delete":
            await bucket.store().delete(KEY)
            await following
    assert await following == (turn(0) if ending == "a turn" else None)


async def test_follow_has_a_first_turn_that_is_stored_between_its_two_looks(bucket):
    async def store_first(method, name):
        if name.endswith(".lease"):
            bucket.before = None
            await bucket.store().append(KEY, turn(0))

    bucket.before = store_first
    assert await followed(bucket.store()) == turn(0)


async def test_follow_raises_when_history_changes(bucket):
    bucket.limit(follow_pause=0.001)
    await fill(store := bucket.store(), 2)
    with pytest.raises(HistoryChangedError):
        async for _ in store.follow(KEY):
            await revised(bucket)


async def test_follow_backs_off_while_idle_and_hurries_after_news():
    pages = iter([*[Page([], "c", "c")] * 10, Page([{}], "d", "c"), Page([], "d", "d"), None])
    pauses = []

    async def read(cursor):
        return next(pages)

    async def sleep(seconds):
        pauses.append(seconds)

    assert [page.cursor async for page in follow(read, sleep, "c", Limits())] == ["d"]
    assert pauses[:10] == sorted(pauses[:10])
    assert (pauses[0], pauses[8:]) == (0.25, [5, 5, 0.25, 0.375])


def test_follow_runs_on_trio_and_stops_when_cancelled():
    bucket, seen = WatchedBucket(follow_pause=0.001), []

    async def main():
        await fill(store := bucket.store(), 1)
        with trio.CancelScope() as scope:
            async for page in store.follow(KEY):
                seen.extend(page.entries)
                await (store.append(KEY, turn(1)) if len(seen) == 2 else cancel(scope))
        await bucket.close()

    async def cancel(scope):
        scope.cancel()

    trio.run(main)
    assert seen == turns(0, 1)


async def test_a_tenant_reads_only_its_own_and_with_its_own_cursors(bucket):
    store = bucket.store()
    await fill(acme := store.tenant("acme"), 2)
    page = await acme.read(KEY, last=1)
    assert (await acme.info(KEY)).tenant == "acme"
    for other in store, store.tenant("other"):
        assert await other.read(KEY) is await other.info(KEY) is None
        await fill(other, 2)
        with pytest.raises(InvalidInputError, match="tenant"):
            await other.read(KEY, after=page.cursor)


async def test_a_conversation_is_a_sessions_own_and_takes_entries_of_any_shape(bucket):
    store = bucket.store()
    assert await store.conversation(KEY) is None
    odd = {"uuid": "b", "parentUuid": "a0", "subtype": "compact_boundary"}
    odd["compactMetadata"] = {"preservedMessages": {"uuids": [[], "gone"], "anchorUuid": []}}
    await store.append(KEY, [*turn(0), *title("a"), {"uuid": [], "parentUuid": {}}])
    assert await store.conversation(KEY) == turn(0)
    await store.append(KEY, [odd])
    assert await store.conversation(KEY) == [odd]
    with pytest.raises(InvalidInputError, match="subpath"):
        await store.conversation(SUB)
