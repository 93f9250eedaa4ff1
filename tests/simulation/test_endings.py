"""Interleavings of expiry, prune, deletes and long freezes that once broke a promise."""

from asyncio import sleep

from fsstore.archive.prune import prune_repository
from fsstore.formats.names import INDEX, MARKER
from fsstore.store.raw import context_of
from fsstore.timing import DAY
from tests.simulation.process import Process
from tests.simulation.scripted import (
    MAIN,
    SUBAGENT,
    append,
    apply_rule,
    loaded,
    send,
    simulated,
    stop_at,
)


async def prune(root):
    await prune_repository(root, 2 * DAY)


async def run_prune(world):
    janitor = world.spawn()
    await janitor.do(janitor.engine.run(prune))


async def delete(world, key=MAIN):
    process = world.spawn()
    await process.do(process.delete(key))


async def die_at(process, verb, pattern, job):
    await stop_at(process, verb, pattern, lambda: process.start(job))
    process.kill()


async def freeze_before_reply(process, verb, pattern, job):
    trap, call = process.link.trap(verb, pattern), process.start(job)
    await trap.sprung
    process.freeze()
    trap.release()
    return call


async def keep_alive(world, days):
    writer = world.spawn()
    for _ in range(days):
        await sleep(DAY)
        await append(writer)


@simulated(idle=2 * DAY)
async def test_an_append_is_not_acknowledged_in_a_number_that_a_prune_has_freed(world):
    writer = world.spawn()
    await append(writer)
    await sleep(3 * DAY)
    slow = writer.link.trap("put", "0000000001.jsonl")
    tag = send(writer)
    await slow.sprung
    await run_prune(world)
    slow.release()
    await sleep(5)
    assert await loaded(world) == [tag]


@simulated(idle=2 * DAY)
async def test_a_load_unlists_a_session_whose_prune_stopped_halfway(world):
    await append(world.spawn())
    await sleep(3 * DAY)
    janitor, reader = world.spawn(), world.spawn()
    await die_at(janitor, "put", MARKER, janitor.engine.run(prune))
    assert await loaded(world) is None
    assert await reader.do(reader.list_sessions()) == {}


@simulated(ttl_days=2)
async def test_a_create_that_lands_days_late_does_not_hide_the_log_that_began_since(world):
    world.late_creates = True
    frozen = world.spawn()
    await append(frozen)
    await delete(world)
    thaw = await stop_at(frozen, "put", "000001/0000000000.jsonl", lambda: send(frozen))
    await sleep(4 * DAY)
    apply_rule(world)
    tag = await append(world.spawn())
    thaw()
    frozen.kill()
    await sleep(1)
    assert await loaded(world) == [tag]


@simulated(ttl_days=2)
async def test_a_create_that_lands_days_late_does_not_expire_the_log_that_it_lands_in(world):
    world.late_creates = True
    frozen, writer = world.spawn(), world.spawn()
    await append(frozen)
    thaw = await stop_at(frozen, "put", "0000000001.jsonl", lambda: send(frozen))
    await sleep(4 * DAY)
    apply_rule(world)
    tag = await append(writer, SUBAGENT)
    world.bucket.delete(MAIN.sidecar)
    thaw()
    frozen.kill()
    await sleep(1)
    assert await loaded(world, SUBAGENT) == [tag]


@simulated(ttl_days=2)
async def test_a_create_that_lands_days_late_does_not_revive_a_later_log_that_has_expired(world):
    world.late_creates = True
    frozen, writer = world.spawn(), world.spawn()
    await append(frozen)
    await append(frozen)
    thaw = await stop_at(frozen, "put", "0000000002.jsonl", lambda: send(frozen))
    await sleep(4 * DAY)
    apply_rule(world)
    for _ in range(2):
        await append(writer, SUBAGENT)
    await sleep(4 * DAY)
    apply_rule(world, keep="0000000000.jsonl")
    thaw()
    frozen.kill()
    await sleep(1)
    assert await loaded(world, SUBAGENT) is await loaded(world) is None


@simulated(ttl_days=2)
async def test_a_writer_frozen_at_any_step_before_its_create_sends_nothing_days_later(world):
    world.strikes = [Process.freeze]
    for steps in range(16):
        await append(writer := world.spawn())
        send(writer)
        writer.strike(after=steps)
        await sleep(4 * DAY)
        apply_rule(world)
        told = len(world.story())
        writer.thaw()
        await sleep(5)
        assert "0000000001.jsonl -> True" not in world.story()[told:]
        writer.kill()
        await sleep(4 * DAY)
        apply_rule(world)


@simulated()
async def test_a_removal_frozen_between_two_objects_spares_the_log_that_began_since(world):
    frozen = world.spawn()
    for _ in range(3):
        await append(frozen)
    await freeze_before_reply(frozen, "delete", ".jsonl", frozen.delete(MAIN))
    for days in 8, 2:
        await sleep(days * DAY)
        await run_prune(world)
    writer = world.spawn()
    tags = [await append(writer) for _ in range(3)]
    frozen.thaw()
    await sleep(5)
    assert await loaded(world) == tags


@simulated(ttl_days=2)
async def test_a_load_frozen_past_the_ttl_does_not_miss_a_session_that_others_kept_alive(world):
    tag, reader = await append(world.spawn()), world.spawn()
    load = await freeze_before_reply(reader, "get", "0000000000.jsonl", reader.load(MAIN))
    await keep_alive(world, days=3)
    reader.thaw()
    await sleep(5)
    assert load.result()[0]["customTitle"] == tag


@simulated(ttl_days=2)
async def test_a_listing_frozen_past_the_ttl_does_not_miss_a_session_kept_alive(world):
    await append(world.spawn())
    lister = world.spawn()
    listing = await freeze_before_reply(lister, "get", MAIN.sidecar, lister.list_sessions())
    await keep_alive(world, days=3)
    lister.thaw()
    await sleep(5)
    assert list(listing.result()) == [MAIN.session]


@simulated(ttl_days=2)
async def test_a_subagent_that_expires_under_a_frozen_load_is_not_returned_in_part(world):
    writer, reader = world.spawn(), world.spawn()
    for _ in range(2):
        await append(writer, SUBAGENT)
    load = await freeze_before_reply(reader, "list", "/sub/", reader.load(SUBAGENT))
    await sleep(4 * DAY)
    apply_rule(world, keep="/a/000000/0000000000.jsonl")
    reader.thaw()
    await sleep(5)
    assert load.result() is None


@simulated(idle=2 * DAY)
async def test_a_marker_that_is_pruned_during_a_load_is_no_damage(world):
    await append(world.spawn(), SUBAGENT)
    await delete(world, SUBAGENT)
    await keep_alive(world, days=2)
    reader = world.spawn()
    slow = reader.link.trap("get", f"/sub/.*{MARKER}")
    load = reader.start(reader.load(SUBAGENT))
    await slow.sprung
    await run_prune(world)
    slow.release()
    await sleep(5)
    assert load.result() is None


@simulated(idle=2 * DAY)
async def test_a_load_of_a_deleted_session_does_not_settle_where_it_begins_again(world):
    await append(world.spawn())
    await delete(world)
    await sleep(3 * DAY)
    resumer = world.spawn()
    await resumer.do(resumer.load(MAIN))
    await run_prune(world)
    tags = [await append(world.spawn()), await append(resumer)]
    assert await loaded(world) == tags


@simulated(ttl_days=2)
async def test_a_deleted_subagent_does_not_come_back_when_the_bucket_takes_its_marker(world):
    process = world.spawn()
    await append(process, SUBAGENT)
    await die_at(process, "delete", "", process.delete(SUBAGENT))
    assert await loaded(world, SUBAGENT) is None
    await keep_alive(world, days=4)
    apply_rule(world, keep="/a/000000/0000000000.jsonl")
    assert await loaded(world, SUBAGENT) is None


@simulated(ttl_days=2)
async def test_deleting_a_subagent_of_an_expired_session_removes_its_bytes(world):
    await append(world.spawn(), SUBAGENT)
    await sleep(2.5 * DAY)
    await delete(world, SUBAGENT)
    assert world.holding() == []


@simulated(ttl_days=2)
async def test_a_delete_buries_a_summary_that_has_outlasted_its_life(world):
    writer = world.spawn()
    await append(writer)
    await sleep(2.5 * DAY)
    await append(writer)
    await sleep(4 * DAY)
    apply_rule(world, keep=("000000/0000000000.jsonl", MAIN.sidecar))
    await delete(world)
    assert world.holding() == []


@simulated()
async def test_a_writer_that_meets_a_marker_removes_the_pack_that_it_sent_too_late(world):
    writer = world.spawn()
    slow = writer.link.trap("put", "-pack-")
    while not slow.sprung.done():
        send(writer)
        await sleep(0.5)
    await delete(world)
    slow.release()
    await sleep(5)
    tag = await append(writer)
    assert tag in await loaded(world)
    assert [name for name, *_ in world.holding() if "/000000/" in name] == []


@simulated(ttl_days=2)
async def test_a_delete_reaches_an_index_that_is_all_that_is_left(world):
    world.limit(index_rewrite_at=1)
    process = world.spawn()
    await append(process)
    await process.do(process.list_sessions())
    await sleep(4 * DAY)
    apply_rule(world, keep=INDEX)
    await delete(world)
    assert world.holding() == []


@simulated(ttl_days=2)
async def test_a_delete_frozen_between_requests_spares_the_log_that_began_since(world):
    world.delete_limit = 1
    process = world.spawn()
    for _ in range(2):
        await append(process)
    await freeze_before_reply(process, "delete", "", process.delete(MAIN))
    await sleep(4 * DAY)
    apply_rule(world)
    tags = [await append(world.spawn()) for _ in range(2)]
    process.thaw()
    await sleep(5)
    assert await loaded(world) == tags


@simulated(ttl_days=2)
async def test_a_delete_frozen_until_its_marker_has_expired_does_not_claim_success(world):
    process = world.spawn()
    await append(process)
    await freeze_before_reply(process, "put", "index", process.delete(MAIN))
    await sleep(4 * DAY)
    apply_rule(world, keep=".jsonl")
    process.thaw()
    await sleep(5)
    assert world.holding()
    assert [delete.acknowledged for delete in world.model.deletes] == [False]


@simulated(ttl_days=2)
async def test_a_delete_frozen_in_line_for_a_connection_spares_it_too(world):
    world.limit(requests_in_flight=1)
    process = world.spawn()
    await append(process)
    storage = context_of(await process.do(process.engine.connect())).logs
    blocker = process.link.trap("get", "")
    process.start(storage.get("anything"))
    process.start(storage.delete([f"{MAIN.log()}000000/0000000000.jsonl"]))
    await blocker.sprung
    await sleep(0.1)
    process.freeze()
    blocker.release()
    await sleep(4 * DAY)
    apply_rule(world)
    tag = await append(world.spawn())
    process.thaw()
    await sleep(5)
    assert await loaded(world) == [tag]


@simulated(ttl_days=2)
async def test_a_late_test_of_the_server_leaves_no_stray_where_a_session_was(world):
    world.trusted, world.late_creates = False, True
    await append(world.spawn())
    writer = world.spawn()
    create = writer.link.trap("put", "0000000001.jsonl")
    send(writer)
    await create.sprung
    thaw = await stop_at(writer, "put", "0000000001.jsonl", create.release)
    await delete(world)
    await sleep(4 * DAY)
    apply_rule(world)
    thaw()
    await sleep(5)
    assert world.holding() == []


@simulated(ttl_days=2)
async def test_a_clock_that_was_ahead_does_not_make_an_earlier_life_count(world):
    ahead = world.spawn(skew=30)
    await append(ahead)
    await die_at(ahead, "delete", "", ahead.delete(MAIN))
    await append(world.spawn())
    await sleep(4 * DAY)
    apply_rule(world, keep=".jsonl")
    await delete(world)
    assert world.holding() == []


@simulated()
async def test_a_command_that_meets_a_stores_first_write_does_not_refuse_the_store(world):
    janitor, writer = world.spawn(), world.spawn()
    listing = janitor.link.trap("list", "sessions/")
    command = janitor.start(janitor.operate(prune_repository))
    await listing.sprung
    await sleep(0.5)
    await append(writer)
    listing.release()
    await sleep(5)
    assert command.result() is None


@simulated()
async def test_a_create_that_lands_in_a_swept_log_is_no_damage_to_a_slow_reader(world):
    slow, writer, reader = world.spawn(), world.spawn(), world.spawn()
    await append(slow)
    create = slow.link.trap("put", "0000000001.jsonl")
    send(slow)
    await sleep(0.5)
    slow.freeze()
    for _ in range(2):
        await append(writer)
    get = reader.link.trap("get", "0000000001.jsonl")
    load = reader.start(reader.load(MAIN))
    await sleep(0.5)
    await writer.do(writer.delete(MAIN))
    create.release()
    await sleep(0.5)
    get.release()
    await sleep(1)
    assert load.result() is None
