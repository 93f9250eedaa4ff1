"""A load is whole, or it raises and names the object."""

import asyncio
import json

import pytest

from fsstore import ConfigurationError, DamagedLogError, UnavailableError
from fsstore.formats import seal
from tests.store.helpers import (
    KEY,
    MAIN,
    SIDECAR,
    SUB,
    down,
    fill,
    resealed,
    segment,
    title,
    titles,
    turn,
    turns,
)


def remove(bucket, name, other):
    del bucket.objects[name]


def cut(bucket, name, other):
    bucket.replace(name, bucket.objects[name].data[:-7])


def cut_at_a_line(bucket, name, other):
    bucket.replace(name, b"".join(bucket.objects[name].data.splitlines(keepends=True)[:-1]))


def edit(bucket, name, other):
    data = bytearray(bucket.objects[name].data)
    data[-20] ^= 1
    bucket.replace(name, bytes(data))


def overwrite(bucket, name, other):
    bucket.objects[name] = bucket.objects[other]


def swap(bucket, name, other):
    bucket.objects[name], bucket.objects[other] = bucket.objects[other], bucket.objects[name]


HARMS = [remove, cut, cut_at_a_line, edit, overwrite, swap]


async def written(bucket, count, key=KEY):
    async with bucket.store() as store:
        return await fill(store, count, key)


@pytest.mark.parametrize("harm", HARMS)
async def test_no_harm_to_any_object_gives_a_wrong_transcript(bucket, harm):
    entries = await written(bucket, 12)
    async with bucket.store() as store:
        await store.append({**KEY, "session_id": "other"}, turn(0))
        await store.delete({**KEY, "session_id": "other"})
    del bucket.objects["fsstore.root"]  # whose damage stops every call: see test_roots.py
    pristine, loud = dict(bucket.objects), 0
    for name in pristine:
        for other in [n for n in pristine if n != name][: None if harm in (overwrite, swap) else 1]:
            bucket.objects.clear()
            bucket.objects.update(pristine)
            harm(bucket, name, other)
            try:
                assert await bucket.store().load(KEY) == entries, (name, other)
            except DamagedLogError as error:
                assert name in str(error) or other in str(error)
                loud += 1
    assert loud >= 4  # the segments that no pack covers


@pytest.mark.parametrize("harm", HARMS[:-1])
@pytest.mark.parametrize("number", [0, 2, 4])
async def test_damage_is_named_salvaged_and_blocks_no_append(bucket, harm, number):
    await written(bucket, 5)
    harm(bucket, segment(number), segment(1))
    await bucket.store().append(KEY, turn(5))

    with pytest.raises(DamagedLogError, match=f"{segment(number)}.*salvage.*repair session"):
        await bucket.store().load(KEY)
    entries, faults = await bucket.store().salvage(KEY)
    assert entries == turns(*(n for n in range(6) if n != number))
    assert [(f.first, f.last, f.name) for f in faults] == [(number, number, segment(number))]


async def test_a_damaged_subagent_is_loud_too(bucket):
    await written(bucket, 3, SUB)
    del bucket.objects[bucket.names("/sub/")[1]]
    with pytest.raises(DamagedLogError, match="0000000001"):
        await bucket.store().load(SUB)


async def test_a_log_that_is_gone_without_a_delete_is_loud_and_still_listed(bucket):
    await written(bucket, 3)
    for name in bucket.names(MAIN):
        del bucket.objects[name]
    with pytest.raises(DamagedLogError):
        await bucket.store().load(KEY)
    assert len(await bucket.store().list_sessions("project")) == 1


@pytest.mark.parametrize("number", [0, 1, 2])
async def test_a_sound_segment_from_another_store_is_noticed(bucket, number):
    await written(bucket, 3)
    foreign = bucket.objects[segment(number)]
    bucket.objects.clear()
    await written(bucket, 3)
    bucket.objects[segment(number)] = foreign
    with pytest.raises(DamagedLogError, match=segment(number)):
        await bucket.store().load(KEY)


@pytest.mark.parametrize("number", [1, 2])
async def test_a_segment_that_was_edited_and_sealed_again_is_noticed(bucket, number):
    await written(bucket, 3)
    header, _, body = bucket.objects[segment(number)].data.partition(b"\n")
    fields = {name: value for name, value in json.loads(header).items() if name != "sha256"}
    bucket.replace(segment(number), seal.seal("segment", fields, body.replace(b"text", b"lies"))[0])
    with pytest.raises(DamagedLogError, match=segment(number)):
        await bucket.store().load(KEY)


async def test_a_misplaced_marker_hides_nothing_in_silence(bucket):
    await written(bucket, 2)
    other = {**KEY, "session_id": "other"}
    await written(bucket, 1, other)
    await bucket.store().delete(other)
    bucket.objects[f"{MAIN}deleted.json"] = bucket.objects[bucket.names("deleted")[0]]
    with pytest.raises(DamagedLogError, match="deleted"):
        await bucket.store().load(KEY)


async def test_an_unknown_format_is_refused_by_name(bucket):
    await written(bucket, 1)
    bucket.replace(segment(0), resealed(bucket.objects[segment(0)].data, format=99))
    store = bucket.store()
    for call in store.load(KEY), store.append(KEY, turn(1)):
        with pytest.raises(ConfigurationError, match="format 99"):
            await call


@pytest.mark.parametrize("state", ["missing", "garbled", "stale"])
@pytest.mark.parametrize("then", ["load", "append"])
async def test_a_sidecar_is_rebuilt(bucket, state, then):
    store = bucket.store()
    await store.append(KEY, title("old"))
    old = bucket.objects[SIDECAR]
    await store.append(KEY, title("new"))
    bucket.objects[SIDECAR] = old
    if state != "stale":
        (remove if state == "missing" else edit)(bucket, SIDECAR, None)

    mender = bucket.store()
    await (mender.load(KEY) if then == "load" else mender.append(KEY, turn(0)))
    assert json.loads(bucket.objects[SIDECAR].data)["data"]["custom_title"] == "new"


@pytest.mark.parametrize("harm", [remove, edit])
async def test_a_listing_does_not_need_the_sidecar(bucket, harm):
    await bucket.store().append(KEY, title("kept"))
    harm(bucket, SIDECAR, None)
    assert await titles(bucket.store()) == {"session": "kept"}


async def test_a_late_retry_does_not_take_its_segment_for_a_stray_beside_damage(bucket):
    bucket.limit(retry_seconds=0.01, backlog_pause=3600)
    await fill(frozen := bucket.store(), 2)

    def lose_reply(method, name):
        if (method, name) == ("put", segment(2)):
            bucket.before = down
            raise UnavailableError("lost")

    bucket.after = lose_reply
    with pytest.raises(UnavailableError):
        await frozen.append(KEY, turn(2))
    bucket.before = bucket.after = None
    async with bucket.store() as other:
        await other.append(KEY, turn(3))
    intact = bucket.objects[segment(1)]
    bucket.replace(segment(1), b"rot")
    bucket.ahead = 3700
    await frozen.aclose()
    bucket.objects[segment(1)] = intact
    assert await bucket.store().load(KEY) == turns(0, 1, 2, 3)


async def test_a_read_ahead_that_failed_does_not_fail_a_later_load(bucket):
    bucket.limit(retry_seconds=0.01)
    async with bucket.store() as writer:
        await fill(writer, 2, SUB)

    def fail(method, name):
        if method == "get" and "/sub/" in name:
            raise UnavailableError("down")

    store, bucket.before = bucket.store(), fail
    await store.list_subkeys(KEY)
    await asyncio.sleep(0.3)
    bucket.before = None
    assert await store.load(SUB) == turns(0, 1)
