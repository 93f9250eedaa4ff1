"""What takes a minute to happen to a lease, one interleaving at a time."""

import asyncio

import pytest

from fsstore import SessionBusyError, SessionNotFoundError
from fsstore.formats.jsonl import freeze
from fsstore.store.lease import Lease
from fsstore.timing import HOUR, LEASE_RENEWAL, MINUTE
from tests.simulation.scripted import MAIN, simulated


def said(uuid, parent=None):
    return freeze([{"uuid": uuid, "parentUuid": parent}])


async def take(host, wait=0):
    lease = Lease(host.engine, MAIN)
    await host.do(lease.take(wait, existing=False))
    return lease


async def refused(host, error, job):
    async def run():
        with pytest.raises(error):
            await job

    await host.do(run())


async def stored(world):
    reader = world.spawn()
    return [entry.get("uuid") for entry in await reader.do(reader.engine.load(MAIN)) or ()]


@simulated()
async def test_a_live_holder_keeps_its_lease_however_long_it_is_idle(world):
    holder, other = world.spawn(), world.spawn(skew=HOUR)
    lease = await take(holder)
    await refused(other, SessionBusyError, Lease(other.engine, MAIN).take(HOUR, existing=False))
    await holder.do(lease.append(MAIN, said("first")))
    await holder.do(lease.release())


@simulated()
async def test_a_dead_holders_lease_lapses_within_a_minute_whatever_the_clocks_say(world):
    for skew in 0, HOUR, -HOUR:
        for lifetime in 0, 9, 11:
            holder = world.spawn(skew=skew)
            await take(holder, wait=MINUTE)
            await asyncio.sleep(lifetime)
            holder.kill()
    await take(world.spawn(), wait=MINUTE)


@simulated()
async def test_a_frozen_holder_displaces_no_later_turn_and_is_told(world):
    frozen, later = world.spawn(), world.spawn()
    lease = await take(frozen)
    await frozen.do(lease.append(MAIN, said("first")))
    frozen.freeze()
    next_lease = await take(later, wait=MINUTE)
    await later.do(next_lease.append(MAIN, said("later", "first")))
    frozen.thaw(wall_only=True)
    await refused(frozen, SessionBusyError, lease.append(MAIN, said("thawed", "first")))
    # A resume goes by the last of these, so it must not come last either.
    closing = freeze([{"type": "last-prompt", "leafUuid": "thawed"}])
    await refused(frozen, SessionBusyError, lease.append(MAIN, closing))
    await refused(frozen, SessionBusyError, lease.release())
    assert await stored(world) == ["first", "thawed", None, "later"]
    await later.do(next_lease.append(MAIN, said("last", "later")))
    await later.do(next_lease.release())


@simulated()
async def test_a_holder_whose_clock_is_put_back_as_it_wakes_is_told(world):
    frozen = world.spawn()
    lease = await take(frozen)
    await frozen.do(lease.append(MAIN, said("first")))
    frozen.freeze()
    await take(world.spawn(), wait=MINUTE)
    frozen.machine.skew -= HOUR
    frozen.thaw(wall_only=True)
    await refused(frozen, SessionBusyError, lease.append(MAIN, said("thawed", "first")))


@simulated()
async def test_a_frozen_holder_that_nobody_waited_for_goes_on(world):
    holder = world.spawn()
    lease = await take(holder)
    holder.freeze()
    await asyncio.sleep(HOUR)
    holder.thaw()
    await holder.do(lease.append(MAIN, said("first")))
    await holder.do(lease.release())
    assert await stored(world) == ["first"]


@simulated()
async def test_the_rest_of_a_turn_does_not_begin_a_deleted_session_again(world):
    holder, deleter = world.spawn(), world.spawn()
    lease = await take(holder)
    await holder.do(lease.append(MAIN, said("first")))
    await deleter.do(deleter.engine.delete(MAIN))
    await refused(holder, SessionNotFoundError, lease.append(MAIN, said("second", "first")))
    assert await stored(world) == []


@simulated()
async def test_a_holder_that_appends_nothing_learns_of_a_delete_at_its_next_renewal(world):
    holder, deleter = world.spawn(), world.spawn()
    for batches in [], [said("first")], []:  # in a first turn, a later one, and a later life's
        lease, losses = await take(holder), []
        lease.on_loss = losses.append
        for batch in batches:
            await holder.do(lease.append(MAIN, batch))
        await asyncio.sleep(MINUTE)
        assert losses == []
        await deleter.do(deleter.engine.delete(MAIN))
        await asyncio.sleep(LEASE_RENEWAL + 2)
        assert list(map(type, losses)) == [SessionNotFoundError]
        await refused(holder, SessionNotFoundError, lease.release())


@simulated()
async def test_nobody_waits_for_a_session_that_is_deleted_under_its_holder(world):
    async def delete_later():
        await asyncio.sleep(5)
        await deleter.engine.delete(MAIN)

    def resume(wait):
        return Lease(waiter.engine, MAIN).take(wait, existing=True)

    holder, waiter, deleter = world.spawn(), world.spawn(), world.spawn()
    lease = await take(holder)
    await holder.do(lease.append(MAIN, said("first")))
    deleter.start(delete_later())
    for wait in 30, 0:
        await refused(waiter, SessionNotFoundError, resume(wait))
    await refused(holder, SessionNotFoundError, lease.release())
    await take(holder)  # the id is used again, and its first turn is worth waiting for
    await refused(waiter, SessionBusyError, resume(30))
